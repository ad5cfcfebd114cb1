"""Commands about what a sync remembers: its marks, and what became of a key."""

from collections.abc import Sequence
from pathlib import Path
from typing import TYPE_CHECKING

import click

from ..records.errors import UsageError
from ..records.wording import counted, listing
from . import options
from .options import Group
from .output import advice_lines, print_json, print_table, printable

if TYPE_CHECKING:
    from ..config.sync import Sync
    from ..service.state import KeyCount, Mark, Owner

commands = Group()

_USAGE = (
    "Use `rowcall state [SYNC]`, or `rowcall state` with `set SYNC MARK`, `reset SYNC`, `adopt SYNC` or `drop SYNC`."
)
_WORDS_AFTER = {"set": [2], "reset": [1], "adopt": [1], "drop": [1]}
_NEXT_RUN = {"reset": "sends every row that it reads", "adopt": "takes its source and destination as they are"}
_FILES_SHOWN = 40
_OUTCOMES = {"not_published": "read, but its run did not publish"}


@commands.command()
@click.argument(
    "words",
    nargs=-1,
    metavar="[SYNC | set SYNC MARK | reset SYNC | adopt SYNC | drop SYNC]",
    shell_complete=options.sync_names,
)
@options.table
@options.param
@options.file
@options.json
def state(words: Sequence[str], tables: Sequence[str], param: Sequence[str], file: Path, json: bool) -> None:
    """Show where incremental syncs have got to.

    `set` moves a mark, `reset` has every row sent again, and `adopt` goes on after a `state_mismatch`.
    `drop` removes the replication slot and publication of a sync with `cdc`.
    """
    from ..service import projects, stores
    from ..service import state as states

    action, names = (words[0], words[1:]) if words and words[0] in _WORDS_AFTER else ("show", words)
    if len(names) not in _WORDS_AFTER.get(action, [0, 1]) or (action == "drop" and tables):
        raise UsageError(_USAGE)
    if tables and not names:
        raise UsageError("Name the sync whose tables --table picks.")
    syncs = [projects.one_sync(file, names[0])] if names else list(projects.load(file).syncs.values())
    if action == "drop":
        _drop(file, syncs[0], json=json)
        return
    with stores.open_store(file) as conn:
        if action == "set":
            states.set_mark(conn, syncs[0], names[1], options.assignments(param), tables)
        elif action == "reset":
            states.reset(conn, syncs[0], options.assignments(param), tables)
        elif action == "adopt":
            states.adopt(conn, syncs[0], options.assignments(param), tables)
        if action in _NEXT_RUN and not json:
            only = f", for {listing(tables)}" if tables else ""
            print(f"The next run of {syncs[0].name} {_NEXT_RUN[action]}{only}.")
        else:
            of_files = {sync.name for sync in syncs if sync.source.type == "file"}
            _print_state(*states.remembered(conn, syncs, tables), of_files, json=json)


def _drop(file: Path, sync: "Sync", *, json: bool) -> None:
    from ..service import change_capture

    dropped = change_capture.drop(file, sync)
    if json:
        print_json({"sync": sync.name, "dropped": dropped})
    else:
        print(f"Dropped {listing(dropped)} from the source." if dropped else "The source had nothing to drop.", end=" ")
        print(f"The next run of {sync.name} makes a new slot, and copies every table.")


def _print_state(marks: list["Mark"], known: list["KeyCount"], of_files: set[str], *, json: bool) -> None:
    if json:
        for entry in [*marks, *known]:
            print_json(entry)
        return
    lines = [
        [
            _owner(mark),
            ", ".join(filter(None, [*(f"{k}={v}" for k, v in mark["parameters"].items()), mark.get("for_each")])),
            counted(len(mark["bookmarks"]), "file" if mark["sync"] in of_files else "bookmark")
            if "bookmarks" in mark
            else mark["mark"],
            f"{mark['set_at'][:19]}Z by {mark['set_by']}",
        ]
        for mark in marks
    ]
    if lines:
        print_table(["sync", "for", "mark", "set"], lines)
    for mark in marks:
        if mark["sync"] in of_files and "bookmarks" in mark:
            _print_files(mark)
    for count in known:
        print(f"{_owner(count)} knows {counted(count['delivered_keys'], 'key')} that it has delivered.")
    if not (lines or known):
        print("Nothing is remembered yet.")


def _print_files(mark: "Mark") -> None:
    names = sorted(mark["bookmarks"])
    print(f"\n{_owner(mark)} has read:")
    if len(names) > _FILES_SHOWN:  # The last by name are most often the newest.
        print(f"  {len(names) - _FILES_SHOWN:,} files that only --json lists, and")
    for name in names[-_FILES_SHOWN:]:
        print(f"  {printable(name)}")


def _owner(entry: "Owner") -> str:
    return printable(f"{entry['sync']} {entry.get('table', '')}".rstrip())


@commands.command()
@options.sync
@click.argument("key", nargs=-1, required=True, metavar="KEY...", help="One value for each field of the sync's key.")
@options.table
@options.file
@options.json
def trace(sync: str, key: Sequence[str], tables: Sequence[str], file: Path, json: bool) -> None:
    """Say what last happened to one key."""
    from ..service import failures, runs, stores, tracing

    with stores.open_store(file) as conn:
        traced = tracing.sync_to_trace(conn, runs.applied(conn, sync), tables)
        found = tracing.trace(conn, traced, key)
        advice = failures.advise(conn, failures.subject(conn, None, sync, tables)) if found["owed"] else []
    if json:
        print_json(found)
        return
    outcome = found["outcome"] or "not met by any run that is still on record"
    print(printable(f"{_owner(found)} {' '.join(key)}: {_OUTCOMES.get(outcome, outcome)}"))
    for event in found["events"]:
        why = " ".join(str(event.get(name, "")) for name in ("code", "reason", "error")).strip()
        print(printable(f"  {event['at'][:19]}Z  {event['job_run_id']}  {event['outcome']}  {why}".rstrip()))
    if found["owed"]:
        print("\n".join(["It is owed.", *advice_lines(advice)]))
