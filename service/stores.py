"""Reaching the store: the cluster that the environment names, or else the local stack."""

import os
from collections.abc import Iterator, Sequence
from contextlib import contextmanager
from pathlib import Path

from psycopg import Connection

from ..config import environment
from ..config.ordering import circle_in
from ..config.sync import Sync
from ..engine.runs.cleanup import clean_up
from ..records.errors import Conflict
from ..store import database, definitions, following, migrations, sealing, written_secrets
from . import projects


@contextmanager
def store_url(file: Path, to_run: Sequence[Sync] = (), *, local: bool = False) -> Iterator[str]:
    """The store's URL. The local stack is held for the length of the block, with a worker if there are syncs to run."""
    with _store(file, to_run, local=local) as (url, _):
        yield url


@contextmanager
def _store(file: Path, to_run: Sequence[Sync] = (), *, local: bool = False) -> Iterator[tuple[str, dict[str, str]]]:
    if not local and (url := environment.cluster_database_url()):
        yield url, {}
        return
    from .local import attach
    from .local.home import Home, secret_key

    projects.require_variables(to_run)  # A cluster's workers have their own environment; this one gets ours.
    home = environment.home(file)
    with (
        attach(home, worker=bool(to_run), variables=projects.variables(to_run)) as stack,
        sealing.with_key(lambda: secret_key(Home(home))),
    ):
        # A local store has no older worker to wait for, and no beat to apply retention.
        with database.connect(stack.database_url) as conn:
            _migrate(conn)
            clean_up(conn)
        yield stack.database_url, stack.variables()


@contextmanager
def connect(url: str) -> Iterator[Connection]:
    with database.connect(url) as conn:
        migrations.ensure_current(conn)
        yield conn


@contextmanager
def open_store(file: Path) -> Iterator[Connection]:
    with store_url(file) as url, connect(url) as conn:
        yield conn


@contextmanager
def as_a_worker(file: Path) -> Iterator[None]:
    """Gives this process what a worker has: the store's pool, and the local stack's own variables and key."""
    with _store(file) as (url, variables), connect(url):
        added = {name: value for name, value in variables.items() if not os.environ.get(name)}
        added |= {environment.SECRET_KEY: sealing.key_if_any()} if variables else {}
        earlier = {name: os.environ[name] for name in added if name in os.environ}
        os.environ.update(added)
        try:
            yield
        finally:
            database.close_pool()
            for name in added:
                del os.environ[name]
            os.environ.update(earlier)


def migrate(url: str) -> int:
    with database.connect(url) as conn:
        return _migrate(conn)


def _migrate(conn: Connection) -> int:
    applied = migrations.migrate(conn)
    while applied and written_secrets.tidy(conn):
        pass
    return applied


def apply(conn: Connection, syncs: Sequence[Sync], *, from_workspace: str | None = None) -> None:
    with conn.transaction():
        for sync in sorted(syncs, key=lambda sync: sync.name):  # One order for all, so that two cannot deadlock.
            if from_workspace:
                definitions.move(conn, sync, from_workspace=from_workspace)
            definitions.apply(conn, sync)
        if any(sync.after for sync in syncs) and (circle := circle_in(following.after_of_all(conn))):
            raise Conflict(
                f"With the definitions in the store, `after` would make a circle: {' after '.join(circle)}. "
                "Bring them all up to date with `rowcall apply --prune`."
            )


def apply_project(
    conn: Connection, syncs: Sequence[Sync], *, prune: bool, from_workspace: str | None = None
) -> list[str]:
    """Apply all of a file's syncs. Returns the others of its workspace, which `prune` stops."""
    names = [sync.name for sync in syncs]
    with conn.transaction():
        absent = definitions.absent_from(conn, syncs[0].workspace, names)
        if prune:
            for name in sorted([*names, *absent]):  # In the order that `apply` keeps to.
                definitions.lock(conn, name)
            for name in absent:
                definitions.prune(conn, name)
        apply(conn, syncs, from_workspace=from_workspace)
    return absent


@contextmanager
def served_store_url(file: Path) -> Iterator[str]:
    """The store's URL for a long-lived API. The local stack is held with a worker that has the project's variables."""
    if url := environment.cluster_database_url():
        with database.connect(url) as conn:
            migrations.ensure_current(conn)
        yield url
        return
    from .local import attach

    syncs = list(projects.load(file).syncs.values()) if file.exists() else []
    projects.require_variables(syncs)
    with attach(environment.home(file), worker=True, variables=projects.variables(syncs)), store_url(file) as url:
        yield url
