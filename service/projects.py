"""Reading, checking and starting project files."""

import json
import re
from collections.abc import Iterable, Mapping
from functools import cache
from pathlib import Path
from typing import Any

import msgspec
import yaml

from ..config import environment
from ..config.project import Project, load_project
from ..config.schema import project_schema
from ..config.secrets import variables_of
from ..config.sync import Sync
from ..config.variables import Variables
from ..connectors.registry import settings_types
from ..records.errors import UsageError


def load(file: Path, content: bytes | None = None) -> Project:
    """The project, if all of it is valid."""
    project = load_what_is_valid(file, content)
    project.check()
    return project


def load_what_is_valid(file: Path, content: bytes | None = None) -> Project:
    """The project, in which a sync that is invalid stops only itself and those that depend on it."""
    return load_project(file, settings_types(), content, check=_check_verify)


def define(file: Path, workspace: str, syncs: Mapping[str, Any], *, noun: str, with_frames: bool = False) -> list[Sync]:
    """Syncs that no file has. They are checked as if `file` had them, but it is not read."""
    content = yaml.safe_dump({"workspace": workspace, "syncs": syncs}, sort_keys=False).encode()
    try:
        project = load_project(file, settings_types(with_frames=with_frames), content)
        project.check()
    except UsageError as error:
        problem = re.sub(r"^.*?:\d+: ", "", str(error).splitlines()[0])
        for name in syncs:
            place = rf"`syncs\.{re.escape(name)}\.?([\w.]*)`"
            problem = re.sub(place, lambda it: f"{'the' if it.start() else 'The'} {it[1] or noun}", problem)
        raise UsageError(f"{problem[0].upper()}{problem[1:]}{'.' * (problem[-1] not in '.?')}") from None
    return [msgspec.structs.replace(sync, is_unfiled=True) for sync in project.select(["*"])]


def _check_verify(sync: Sync) -> None:
    if sync.verify:
        from ..engine.runs.orders import check_can_be_verified  # Only now, since `check` must start quickly.

        check_can_be_verified(sync, repair=sync.verify.repair)


def one_sync(file: Path, name: str) -> Sync:
    syncs = load_what_is_valid(file).select([name])
    if len(syncs) > 1:
        raise UsageError(f"Name one sync: `{name}` matches {len(syncs)}.")
    return syncs[0]


def init(file: Path) -> None:
    try:
        with file.open("xb") as new:
            new.write(Path(__file__).with_name("example.yaml").read_bytes())
    except FileExistsError:
        raise UsageError(f"{file} already exists, and was left as it is.") from None
    except OSError as error:
        raise UsageError(f"Cannot write {file}: {error.strerror}.") from None


def schema() -> str:
    return json.dumps(project_schema(settings_types()), indent=1)


def variables(syncs: Iterable[Sync]) -> list[str]:
    """The environment variables that these syncs refer to, and that the user must set."""
    return sorted({name for sync in syncs for name in variables_of(sync)} - {environment.LOCAL_URL})


def unset_variables(syncs: Iterable[Sync]) -> list[str]:
    of_project = cache(Variables)
    return sorted({name for sync in syncs for name in variables([sync]) if name not in of_project(sync.directory)})


def require_variables(syncs: Iterable[Sync]) -> None:
    if unset := unset_variables(syncs):
        raise UsageError(f"Set {', '.join(unset)} in the environment or in `.env`: a sync refers to it.")
