"""Commands about what a sync remembers: its marks, and what became of a key."""

from collections.abc import Sequence
from pathlib import Path
from typing import TYPE_CHECKING

import click

from ..records.errors import UsageError
from ..records.wording import counted
from . import options
from .options import Group
from .output import print_json, print_table, printable

if TYPE_CHECKING:
    from psycopg import Connection

commands = Group()

_USAGE = "Use `rowcall state [SYNC]`, or `rowcall state` with `set SYNC MARK`, `reset SYNC` or `adopt SYNC`."
_NEXT_RUN = {"reset": "sends every row that it reads", "adopt": "takes its source and destination as they are"}
_OUTCOMES = {"not_published": "read, but its run did not publish"}


@commands.command()
@click.argument("words", nargs=-1, metavar="[SYNC | set SYNC MARK | reset SYNC | adopt SYNC]")
@options.param
@options.file
@options.json
def state(words: Sequence[str], param: Sequence[str], file: Path, json: bool) -> None:
    """Show where incremental syncs have got to.

    `set` moves a mark, `reset` has every row sent again, and `adopt` goes on after a `state_mismatch`.
    """
    from ..service import projects, stores
    from ..service import state as states

    action, names = (words[0], words[1:]) if words and words[0] in ("set", "reset", "adopt") else ("show", words)
    if len(names) not in {"set": [2], "reset": [1], "adopt": [1], "show": [0, 1]}[action]:
        raise UsageError(_USAGE)
    syncs = [projects.one_sync(file, names[0])] if names else list(projects.load(file).syncs.values())
    with stores.open_store(file) as conn:
        if action == "set":
            states.set_mark(conn, syncs[0], names[1], options.assignments(param))
        elif action == "reset":
            states.reset(conn, syncs[0], options.assignments(param))
        elif action == "adopt":
            states.adopt(conn, syncs[0], options.assignments(param))
        if action in _NEXT_RUN and not json:
            print(f"The next run of {syncs[0].name} {_NEXT_RUN[action]}.")
        else:
            _print_state(conn, [sync.name for sync in syncs], json=json)


def _print_state(conn: "Connection", syncs: list[str], *, json: bool) -> None:
    from ..service import state as states

    marks = [mark for sync in syncs for mark in states.list_marks(conn, sync)]
    known = {sync: keys for sync in syncs if (keys := states.delivered_keys(conn, sync))}
    if json:
        for entry in [*marks, *({"sync": sync, "delivered_keys": keys} for sync, keys in known.items())]:
            print_json(entry)
        return
    lines = [
        [
            mark["sync"],
            ", ".join(filter(None, [*(f"{k}={v}" for k, v in mark["parameters"].items()), mark.get("for_each")])),
            counted(len(mark["bookmarks"]), "bookmark") if "bookmarks" in mark else mark["mark"],
            f"{mark['set_at'][:19]}Z by {mark['set_by']}",
        ]
        for mark in marks
    ]
    if lines:
        print_table(["sync", "for", "mark", "set"], lines)
    for sync, keys in known.items():
        print(f"{sync} knows {counted(keys, 'key')} that it has delivered.")
    if not (lines or known):
        print("Nothing is remembered yet.")


@commands.command()
@options.sync
@click.argument("key", nargs=-1, required=True, metavar="KEY...", help="One value for each field of the sync's key.")
@options.file
@options.json
def trace(sync: str, key: Sequence[str], file: Path, json: bool) -> None:
    """Say what last happened to one key."""
    from ..service import runs, stores, tracing

    with stores.open_store(file) as conn:
        found = tracing.trace(conn, runs.applied(conn, sync), key)
    if json:
        print_json(found)
        return
    outcome = found["outcome"] or "not met by any run that is still on record"
    print(printable(f"{sync} {' '.join(key)}: {_OUTCOMES.get(outcome, outcome)}"))
    for event in found["events"]:
        why = " ".join(str(event.get(name, "")) for name in ("code", "reason", "error")).strip()
        print(printable(f"  {event['at'][:19]}Z  {event['job_run_id']}  {event['outcome']}  {why}".rstrip()))
    if found["owed"]:
        print(f"It is owed: rowcall retry --sync {sync}")
