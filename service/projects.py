"""Reading, checking and starting project files."""

import json
import os
from collections.abc import Iterable
from pathlib import Path

from ..config import environment
from ..config.project import Project, load_project
from ..config.schema import project_schema
from ..config.secrets import variables_of
from ..config.sync import Sync
from ..connectors.registry import settings_types
from ..records.errors import UsageError


def load(file: Path, content: bytes | None = None) -> Project:
    project = load_project(file, settings_types(), content)
    for sync in project.usable.values():
        if sync.verify:
            from ..engine.runs.orders import check_can_be_verified  # Only now, since `check` must start quickly.

            check_can_be_verified(sync, repair=sync.verify.repair)
    return project


def one_sync(file: Path, name: str) -> Sync:
    syncs = load(file).select([name])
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
    return [name for name in variables(syncs) if name not in os.environ]


def require_variables(syncs: Iterable[Sync]) -> None:
    if unset := unset_variables(syncs):
        raise UsageError(f"Set {', '.join(unset)} in the environment: the project file refers to it.")
