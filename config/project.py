"""The project file: named blocks, defaults and syncs, put together into whole definitions."""

import re
from collections.abc import Callable, Iterator, Mapping, Sequence
from contextlib import contextmanager, suppress
from dataclasses import dataclass
from fnmatch import fnmatchcase
from pathlib import Path
from typing import Any, NamedTuple

import msgspec

from ..records.errors import Side, UsageError
from .assembly import assemble, check_end, stand_ins, with_cursor_field
from .document import Node, Problem, parse_document, read_document
from .fields import Settings, Text
from .ordering import After, circle_in, upstream_of
from .reader import choose, entries, read, read_part, refuse_unknown, suggest
from .schedules import CONTINUOUS
from .scopes import may_be_apart
from .sync import Endpoint, EndpointSettings, ForEach, Sync, SyncOptions
from .tables import TABLE_KEYS, check_tables

Types = Mapping[Side, Mapping[str, type[EndpointSettings]]]

_SIDES: tuple[Side, Side] = ("source", "destination")
_TOP_KEYS = ("workspace", "sources", "destinations", "defaults", "syncs")
# Beside those of the connector.
_OWN_KEYS = {"source": ("type", "account", "for_each"), "destination": ("type", "account")}
_MERGED_KEYS = ("params", "headers", "variables")
_NAME = re.compile(r"\w[\w.-]{0,127}")
_PROBLEMS_SHOWN = 10


class Unusable(UsageError):
    """A sync cannot run, though others of its file may: it is invalid, or its type's plug-in cannot be loaded."""


@dataclass(frozen=True, slots=True)
class Project:
    path: Path
    usable: dict[str, Sync]
    unusable: dict[str, str]  # Why, by the sync's name.
    problems: list[str]  # Each is `file:line: problem`. With any, the syncs that they stop are `unusable`.

    @property
    def syncs(self) -> dict[str, Sync]:
        return {sync.name: sync for sync in self.select(["*"])}

    @property
    def after(self) -> After:
        return {name: sync.after for name, sync in self.usable.items()}

    def check(self) -> None:
        if self.problems:
            raise UsageError("\n".join(self.problems[:_PROBLEMS_SHOWN]))

    def select(self, patterns: Sequence[str]) -> list[Sync]:
        """The syncs that these names or globs match, each once. All must be usable."""
        chosen, left_out = self.select_usable(patterns)
        if left_out:
            raise Unusable(left_out[0])
        return chosen

    def select_usable(self, patterns: Sequence[str]) -> tuple[list[Sync], list[str]]:
        """As `select`, but a glob may also match unusable syncs. Returns the others, and why those cannot run."""
        chosen: dict[str, Sync] = {}
        left_out: dict[str, None] = {}
        for pattern in patterns:
            reasons = [why for name, why in self.unusable.items() if fnmatchcase(name, pattern)]
            matches = {name: sync for name, sync in self.usable.items() if fnmatchcase(name, pattern)}
            if reasons and not matches:
                raise Unusable("\n".join(list(dict.fromkeys(reasons))[:_PROBLEMS_SHOWN]))
            if not matches:
                hint = suggest(pattern, [*self.usable, *self.unusable])
                raise UsageError(f"{self.path} has no sync that matches `{pattern}`. {hint}")
            chosen |= matches
            left_out |= dict.fromkeys(reasons)
        return list(chosen.values()), list(left_out)


def load_project(
    path: Path, types: Types, content: bytes | None = None, *, check: Callable[[Sync], None] = lambda sync: None
) -> Project:
    """Raises UsageError, with a `file:line: problem` line for each, if a problem concerns the whole file.

    `content` is read in place of the file, as if it were there. `check` may refuse a sync with a UsageError.
    """
    loader = _Loader(types, path, check)
    try:
        loader.load(read_document(path) if content is None else parse_document(content))
    except Problem as problem:
        loader.note(problem)
        loader.project().check()
    except FileNotFoundError:
        raise UsageError(f"There is no {path}. Write one with `rowcall init`, or name yours with -f.") from None
    except OSError as error:
        raise UsageError(f"Cannot read {path}: {error.strerror}.") from None
    return loader.project()


class _Loader:
    def __init__(self, types: Types, path: Path, check: Callable[[Sync], None]) -> None:
        self._types = types
        self._path = path
        self._directory = path.absolute().parent
        self._check = check
        self._blocks: dict[Side, dict[str, Node]] = {}
        self._clearing: dict[str, dict[str, Sync]] = {}  # The syncs that remove rows, by table and name.
        self._rivals: dict[str, str] = {}  # For a valid sync, an invalid one that would delete its rows.
        self._syncs: dict[str, Sync] = {}
        self._unusable: dict[str, str] = {}
        self._problems: dict[int, str] = {}

    def project(self) -> Project:
        after = {name: sync.after for name, sync in self._syncs.items()}
        unusable = {name: self._unusable[rival] for name, rival in self._rivals.items()} | self._unusable
        for name in after if self._problems else ():
            if upstream := upstream_of(name, after) & unusable.keys():
                unusable.setdefault(name, f"{name} is after {min(upstream)}, which cannot run.")
        usable = {name: sync for name, sync in self._syncs.items() if name not in unusable}
        return Project(self._path, usable, unusable, [text for _, text in sorted(self._problems.items())])

    def note(self, problem: Problem) -> str:
        return self._problems.setdefault(problem.line, f"{self._path}:{problem.line}: {problem.message}")

    @contextmanager
    def _noting_problems(self, sync: str | None = None) -> Iterator[None]:
        try:
            yield
        except (Problem, Unusable) as error:
            why = self.note(error) if isinstance(error, Problem) else f"The sync {sync} cannot run. {error}"
            if sync is not None:
                self._unusable[sync] = why

    def load(self, root: Node) -> None:
        if not isinstance(root.value, dict):
            raise Problem(root.line, "the file must be a mapping with the key `syncs`")
        top = root.value
        refuse_unknown(top, _TOP_KEYS, "")
        self._workspace = top.get("workspace", Node("default", 1))
        for side in _SIDES:
            self._blocks[side] = entries(top.get(f"{side}s"), f"{side}s")
            for name, block in self._blocks[side].items():
                with self._noting_problems():
                    self._check_block(side, _valid_name(name, block), block)
        defaults = self._defaults = top.get("defaults", Node(None, 1))
        read_part(SyncOptions, defaults, "defaults", also=_SIDES)
        syncs = self._sync_nodes = entries(top.get("syncs"), "syncs")
        if not syncs:
            raise Problem(top.get("syncs", root).line, "the file defines no sync; add one under `syncs`")
        for name, node in syncs.items():
            with self._noting_problems(name):
                self._syncs[name] = self._sync(_valid_name(name, node))
                self._check_after(name)
                try:
                    self._check(self._syncs[name])
                except UsageError as error:
                    raise Problem(node.line, str(error)) from None
        if circle := circle_in({name: sync.after for name, sync in self._syncs.items()}):
            message = f"`syncs.{circle[0]}.after` makes a circle, so none could start: {' after '.join(circle)}"
            raise Problem(self._line_of_after(circle[0]), message)

    def _check_after(self, name: str) -> None:
        for upstream in self._syncs[name].after:
            if upstream in self._sync_nodes and self._is_continuous(upstream):
                message = f"`syncs.{name}.after` names a sync with `schedule: continuous`, which never comes to an end"
                raise Problem(self._line_of_after(name), message)
            if upstream not in self._sync_nodes:
                hint = suggest(upstream, self._sync_nodes.keys() - {name})
                raise Problem(self._line_of_after(name), f"`syncs.{name}.after` names no sync. {hint}")

    def _is_continuous(self, name: str) -> bool:
        schedule = (entries(self._defaults, "defaults") | entries(self._sync_nodes[name], name)).get("schedule")
        return bool(schedule and schedule.value == CONTINUOUS)

    def _line_of_after(self, name: str) -> int:
        return (entries(self._defaults, "defaults") | entries(self._sync_nodes[name], name))["after"].line

    def _check_block(self, side: Side, name: str, block: Node) -> None:
        where = f"{side}s.{name}"
        if kind := entries(block, where).get("type"):
            shape = self._types[side][choose(kind, self._types[side], f"{where}.type")]
            read_part(shape, block, where, also=_OWN_KEYS[side])

    def _sync(self, name: str, children: tuple[str, ...] = ()) -> Sync:
        where, node = f"syncs.{name}", self._sync_nodes[name]
        own, shared = entries(node, where), entries(self._defaults, "defaults")
        keys = _merge(shared, own, ("retry", "types", "parameters", "incremental"))
        options = read(SyncOptions, Node(keys, node.line), where, also=_SIDES)
        options = msgspec.structs.replace(options, per_table=_per_table(keys.get("per_table"), f"{where}.per_table"))
        blocks = {}
        for side in _SIDES:
            if side not in keys:
                raise Problem(node.line, f"`{where}` needs the key `{side}`")
            given, default = (_as_block(block.get(side), f"{where}.{side}") for block in (own, shared))
            names_its_own = "use" in given or "type" in given
            block = given if names_its_own else _merge(default, given, _MERGED_KEYS)
            blocks[side] = self._block(side, name, Node(block, keys[side].line))
        source, destination = blocks["source"], blocks["destination"]
        for_each, parent = self._for_each(source, (*children, name))
        with _at(node.line, where):
            sync = assemble(
                options,
                name=name,
                workspace=_valid_name(self._workspace.value, self._workspace),
                directory=str(self._directory),
                source=source.endpoint,
                destination=destination.endpoint,
                destination_settings=destination.settings,
                for_each=for_each,
                parent=parent,
                has_tables=bool(source.settings.table_patterns()[0]),
                cdc=source.settings.reads_log(),
            )
            if sync.per_table and "tables" not in sync.source.settings:
                raise ValueError("has `per_table`, which needs a source with `tables`")
            if sync.has_tables:
                check_tables(sync, source.settings, destination.settings)
                if "tables" not in sync.source.settings:
                    self._check_table_is_its_own(sync, destination.settings)
                return sync
        with _at(destination.line, f"{where}.destination"):
            check_end(destination.settings, options, {})
            self._check_table_is_its_own(sync, destination.settings)
        with _at(source.line, f"{where}.source"):
            check_end(source.settings, options, stand_ins(sync) | (parent.parameters if parent else {}))
            return with_cursor_field(sync, source.settings)

    def _check_table_is_its_own(self, sync: Sync, destination: EndpointSettings) -> None:
        if not (destination.is_table and sync.always_removes_rows):
            return
        sharing = self._clearing.setdefault(repr(destination.location(sync.directory)), {})
        for other in sharing.values():
            if other.name != sync.name and not may_be_apart(sync, other):
                self._rivals[other.name] = sync.name
                raise ValueError(
                    f"is also the table of `{other.name}`, and no field of `within` keeps their rows apart, so each "
                    "would delete the other's. Give both a `within` on the same field, or use `mode: upsert`"
                )
        sharing[sync.name] = sync

    def _for_each(self, source: "_Block", children: tuple[str, ...]) -> tuple[ForEach | None, Sync | None]:
        where, node = f"syncs.{children[-1]}.source.for_each", source.for_each
        if node is None or node.value is None:
            return None, None
        loop = read(ForEach, node, where)
        if loop.sync is None:
            return loop, None
        if loop.sync not in self._sync_nodes:
            raise Problem(node.line, f"`{where}.sync` names no sync. {suggest(loop.sync, self._sync_nodes)}")
        if loop.sync in children:
            raise Problem(node.line, f"`{where}.sync` makes `{loop.sync}` a parent of itself")
        parent = self._sync(loop.sync, children)
        if parent.has_tables:
            raise Problem(node.line, f"`{where}.sync` names a sync of many `tables`; name one that reads one")
        return loop, parent

    def _block(self, side: Side, sync_name: str, node: Node) -> "_Block":
        where = f"syncs.{sync_name}.{side}"
        keys, block_id = entries(node, where), sync_name
        if use := keys.get("use"):
            blocks = self._blocks[side]
            if not isinstance(use.value, str) or use.value not in blocks:
                raise Problem(use.line, f"`{where}.use` names no block in `{side}s`. {suggest(str(use.value), blocks)}")
            block_id = use.value
            keys = _merge(entries(blocks[block_id], f"{side}s.{block_id}"), keys, _MERGED_KEYS)
        types, also = self._types[side], ["use", *_OWN_KEYS[side]]
        if "type" not in keys:
            with suppress(Unusable):
                refuse_unknown(keys, set(also).union(*(shape.__struct_fields__ for shape in types.values())), where)
            raise Problem(node.line, f"`{where}` needs `use`, or a `type`: one of {', '.join(types)}")
        kind = choose(keys["type"], types, f"{where}.type")
        settings = read(types[kind], Node(keys, node.line), where, also=also)
        # A plug-in may have an `account` of its own.
        named = {"account": keys["account"]} if "account" in keys and not hasattr(settings, "account") else {}
        account = read(_Account, Node(named, node.line), where).account
        endpoint = Endpoint(id=block_id, type=kind, settings=msgspec.to_builtins(settings), account=account)
        return _Block(endpoint, settings, keys.get("for_each"), node.line)


class _Account(Settings, frozen=True):
    account: Text | None = None


class _Block(NamedTuple):
    endpoint: Endpoint
    settings: EndpointSettings
    for_each: Node | None
    line: int


@contextmanager
def _at(line: int, where: str) -> Iterator[None]:
    try:
        yield
    except ValueError as error:
        raise Problem(line, f"`{where}` {error}") from None


def _per_table(node: Node | None, where: str) -> dict[str, dict[str, Any]]:
    """Each pattern's keys, read as a sync's own are."""
    found = {}
    for pattern, own in entries(node, where).items():
        refuse_unknown(entries(own, f"{where}.{pattern}"), TABLE_KEYS, f"{where}.{pattern}")
        found[pattern] = msgspec.to_builtins(read_part(SyncOptions, own, f"{where}.{pattern}"))
    return found


def _as_block(node: Node | None, where: str) -> dict[str, Node]:
    """`source: shop` is short for `source: {use: shop}`."""
    return {"use": node} if node and isinstance(node.value, str) else entries(node, where)


def _merge(base: dict[str, Node], over: dict[str, Node], merged_keys: Sequence[str]) -> dict[str, Node]:
    keys = base | over
    for name in merged_keys:
        if name in base and name in over and (name != "incremental" or over[name].value is not None):
            keys[name] = Node(entries(base[name], name) | entries(over[name], name), over[name].line)
    return keys


def _valid_name(name: object, node: Node) -> str:
    if not isinstance(name, str) or not _NAME.fullmatch(name):
        raise Problem(node.line, "a name holds up to 128 letters, digits, dots, dashes and underscores")
    return name
