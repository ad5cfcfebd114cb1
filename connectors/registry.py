"""Finding connectors by their `type`, through the `rowcall.sources` and `rowcall.destinations` entry points."""

import logging
import pkgutil
import traceback
from collections.abc import Iterator, Mapping
from contextlib import contextmanager
from dataclasses import dataclass
from functools import cache
from importlib.metadata import EntryPoint, entry_points
from importlib.util import find_spec
from typing import Any, NamedTuple

import msgspec

from ..config.project import Types, Unusable
from ..config.secrets import Secrets
from ..config.sync import FRAME, Endpoint, EndpointSettings, Sync
from ..records.destinations import DirectDestination, StagedDestination
from ..records.errors import Side, bad_configuration
from ..records.rows import Scalar
from ..records.sources import MessageSource, PagedSource, StreamSource
from .context import Context
from .shared.arrow import prefer_system_allocator

_all_entry_points = cache(entry_points)
_FRAME = EntryPoint(FRAME, f"{__package__}.frame:SOURCE", "rowcall.sources")  # No project file can name it.

log = logging.getLogger(__name__)


class Extra(NamedTuple):
    """The extra that a built-in connector needs before it can be imported, and the modules that it brings."""

    name: str
    modules: tuple[str, ...]


@dataclass(frozen=True, slots=True)
class Connector:
    """`factory` is a "module:name" that takes the resolved settings and a Context. Only workers import it."""

    settings: type[EndpointSettings]
    factory: str
    extra: Extra | None = None


@cache
def _entry_points(side: Side) -> dict[str, list[EntryPoint]]:
    """Those that claim each name. A built-in's name is its own."""
    claims: dict[str, list[EntryPoint]] = {}
    points = [*_all_entry_points().select(group=f"rowcall.{side}s"), *[_FRAME] * (side == "source")]
    for point in sorted(points, key=_is_plug_in):
        earlier = claims.setdefault(point.name, [])
        if earlier and not _is_plug_in(earlier[0]):
            log.warning(
                f"The plug-in {_owner(point)} offers a {side} of type `{point.name}`, which is built in. "
                "The built-in one is used; the plug-in's needs another name."
            )
        else:
            earlier.append(point)
    return claims


def _is_plug_in(point: EntryPoint) -> bool:
    return not point.module.startswith(f"{__package__}.")


def _owner(point: EntryPoint) -> str:
    return point.dist.name if point.dist else point.module


@cache
def _connector(side: Side, name: str) -> Connector:
    """A plug-in is imported only once something names it, so a slow or broken one costs other syncs nothing."""
    point, *rivals = _entry_points(side)[name]
    if rivals:
        owners = " and ".join(sorted(map(_owner, [point, *rivals])))
        raise Unusable(f"The plug-ins {owners} each offer the {side} `{name}`. Uninstall all but one.")
    with _importing(side, name):
        connector = point.load()
    settings = connector.settings if isinstance(connector, Connector) else None
    if not (isinstance(settings, type) and issubclass(settings, EndpointSettings)):
        raise Unusable(
            f"The plug-in {_owner(point)} names {point.value} as the {side} `{name}`, "
            "but that is not a Connector with a subclass of EndpointSettings."
        )
    found: Connector = connector
    return found


_resolved = cache(pkgutil.resolve_name)


def factory_of(side: Side, name: str) -> Any:
    if name not in _entry_points(side):
        raise Unusable(f"This worker has no {side} of type `{name}`. Install it on every worker, and restart them.")
    connector = _connector(side, name)
    if extra := connector.extra:
        if not all(map(find_spec, extra.modules)):
            raise Unusable(
                f"The `{name}` {side} needs an extra that is not installed. Run `pip install 'rowcall[{extra.name}]'` "
                "for every worker, then resume the run."
            )
        prefer_system_allocator()
    with _importing(side, name):
        return _resolved(connector.factory)


@contextmanager
def _importing(side: Side, name: str) -> Iterator[None]:
    try:
        yield
    except (Exception, SystemExit) as error:
        place = traceback.extract_tb(error.__traceback__)[-1]
        names_code = isinstance(error, ImportError | SyntaxError | AttributeError)  # Other text may hold a secret.
        detail = f": {error}" if names_code else f" at {place.filename}, line {place.lineno}"
        raise Unusable(
            f"The {side} `{name}`, from {_owner(_entry_points(side)[name][0])}, cannot be imported "
            f"({type(error).__name__}{detail}). Mend or reinstall that package."
        ) from None


class _SettingsTypes(Mapping[str, type[EndpointSettings]]):
    def __init__(self, side: Side, *, with_frames: bool = False) -> None:
        self._side: Side = side
        self._names = [name for name, [point, *_] in _entry_points(side).items() if with_frames or point is not _FRAME]

    def __getitem__(self, name: str) -> type[EndpointSettings]:
        return _connector(self._side, name).settings

    def __iter__(self) -> Iterator[str]:
        return iter(self._names)

    def __len__(self) -> int:
        return len(self._names)


def settings_types(*, with_frames: bool = False) -> Types:
    """Looking a type up raises Unusable where its plug-in is."""
    return {"source": _SettingsTypes("source", with_frames=with_frames), "destination": _SettingsTypes("destination")}


def settings_of(side: Side, endpoint: Endpoint) -> EndpointSettings:
    """As written, with no variable filled in."""
    return msgspec.convert(endpoint.settings, _connector(side, endpoint.type).settings)


def can_be_read_twice(sync: Sync) -> bool:
    """Whether the sync's source, and those of its parents, can be read again with no effect."""
    return not sync.is_pushed_to and all(settings_of("source", each.source).can_be_read_twice for each in sync.lineage)


def preload() -> None:
    """Import the connectors that most runs use once, before a worker forks."""
    factory_of("source", "http")
    factory_of("destination", "postgres")


def open_source(context: Context) -> PagedSource | StreamSource | MessageSource:
    source: PagedSource | StreamSource | MessageSource = _open("source", context.sync.source, context)
    return source


def open_destination(context: Context) -> StagedDestination | DirectDestination:
    destination: StagedDestination | DirectDestination = _open("destination", context.sync.destination, context)
    return destination


def _open(side: Side, endpoint: Endpoint, context: Context) -> Any:
    try:
        factory = factory_of(side, endpoint.type)
    except Unusable as error:
        raise bad_configuration(str(error)) from None
    return factory(filled_settings(side, endpoint, context.secrets, context.parameters), context)


def filled_settings(
    side: Side, endpoint: Endpoint, secrets: Secrets, parameters: Mapping[str, Scalar]
) -> EndpointSettings:
    """As a connector is given them, with their variables and parameters filled in."""
    try:
        settings = msgspec.convert(secrets.resolve(endpoint.settings), _connector(side, endpoint.type).settings)
    except msgspec.ValidationError as error:
        raise bad_configuration(
            f"The {side}'s settings are not valid once its variables are filled in: {error}."
        ) from None
    try:
        return settings.with_parameters(parameters)
    except ValueError as error:
        raise bad_configuration(f"The {side} {error}.") from None
