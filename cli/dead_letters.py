"""The command that lists input which could not be read."""

from itertools import islice
from pathlib import Path

from . import options
from .group import Group
from .output import print_json, print_table

commands = Group()

_LETTERS_SHOWN = 20
_BODY_CHARACTERS_SHOWN = 60


@commands.command()
@options.optional_run
@options.owing_sync
@options.file
@options.json
def dead_letters(of_run: str | None, sync: str | None, file: Path, json: bool) -> None:
    """List input that could not be read as rows."""
    from ..service import dead_letters, failures, stores

    with stores.open_store(file) as conn:
        letters = dead_letters.letters(conn, failures.subject(conn, of_run, sync))
        if json:
            for letter in letters:
                print_json(letter)
            return
        shown = list(islice(letters, _LETTERS_SHOWN + 1))
    if not shown:
        print("No dead letters.")
        return
    print_table(
        ["where", "reason", "why", "begins"],
        [
            [
                " ".join(f"{name} {value}" for name, value in letter["position"].items()).removeprefix("file "),
                letter["reason"],
                letter["headers"]["X-DLQ-Error"],
                letter.get("body", "(not text)")[:_BODY_CHARACTERS_SHOWN],
            ]
            for letter in shown[:_LETTERS_SHOWN]
        ],
    )
    subject = of_run or f"--sync {sync}"
    print(f"\n{'There are more. ' if len(shown) > _LETTERS_SHOWN else ''}To send them again, corrected:\n")
    print(f"  rowcall dead-letters {subject} --json > letters.jsonl    # then edit each `body`")
    print(f"  rowcall retry {subject} --corrected letters.jsonl")
