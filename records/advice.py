"""Advice: what is wrong with a run or a sync, and the actions that can mend it."""

import json
import re
import shlex
from collections.abc import Iterator, Mapping, Sequence
from typing import Any, Literal, NotRequired, TypedDict

ActionName = Literal["resume", "run", "retry", "verify", "discard", "show", "failures", "dead-letters", "differences"]
ProblemKind = Literal["stopped", "different", "owed", "dropped", "overdue"]

_PLAIN_TEXT = re.compile(r"(?!(?i:null|true|false|nan|infinity)$)([A-Za-z][\w.-]*|\d{4}-\d\d-\d\d[\w:.+-]*)")


class Action(TypedDict):
    action: ActionName
    purpose: str  # When to take it and what it does, in words that suit a terminal and a page alike.
    sync: str
    job_run_id: NotRequired[str]  # The run that it acts on. With none, it acts on the sync.
    options: dict[str, Any]  # Named as in the API's bodies.


class Problem(TypedDict):
    kind: ProblemKind
    message: str
    job_run_id: NotRequired[str]  # The run that stopped.
    actions: list[Action]  # Best first.


def command(action: Action) -> str:
    """The command line that takes an action."""
    name, sync, run = action["action"], action["sync"], action.get("job_run_id")
    if name == "differences":
        words = ["verify", sync, f"--job-run-id={run}", "--keys"]
    elif name in ("run", "verify"):
        words = [name, sync]
    else:
        words = [name, run] if run else [name, "--sync", sync]
    return shlex.join(["rowcall", *words, *_flags(action["options"])])


def instruction(action: Action) -> str:
    return f"{action['purpose']}: {command(action)}"


def first_step(problems: Sequence[Problem]) -> str:
    """The best action as an instruction, or nothing where there is none."""
    return next((instruction(action) for problem in problems for action in problem["actions"]), "")


def without(problems: Sequence[Problem], *names: str) -> list[Problem]:
    """The problems less these actions, such as the one that the reader has just taken."""
    return [it | {"actions": [action for action in it["actions"] if action["action"] not in names]} for it in problems]


def _flags(options: Mapping[str, Any]) -> Iterator[str]:
    for name, value in options.items():
        if name == "parameters":
            yield from (word for each in value.items() for word in ("--param", _assignment(*each)))
        elif name == "tables":
            yield from (word for pattern in value for word in ("--table", pattern))
        else:
            yield f"--{name.replace('_', '-')}" + ("" if value is True else f"={value}")


def _assignment(name: str, value: object) -> str:
    """Text is quoted as JSON wherever `--param` might take it for something else."""
    return f"{name}={value if isinstance(value, str) and _PLAIN_TEXT.fullmatch(value) else json.dumps(value)}"
