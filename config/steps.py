"""The steps of `then`, as the project file gives them."""

import re
import shlex
from collections.abc import Collection, Mapping

from msgspec.structs import force_setattr

from ..records.rows import Scalar
from .fields import Settings, Text

_PLACEHOLDER = re.compile(r"(?<!\$)\{([A-Za-z_][\w.]*)\}")
_SHELL_WORDS = {"|", "||", "&", "&&", ";", "<", ">", ">>", "2>", "2>&1"}


class Step(Settings, frozen=True):
    """Something to do once a run's rows are published: SQL in the destination, or a command."""

    sql: Text | None = None
    command: str | list[str] | None = None
    env: dict[str, str] = {}  # Variables that the command gets, beside the worker's own.
    one_of = ("sql", "command")

    def __post_init__(self) -> None:
        if isinstance(self.command, str):
            force_setattr(self, "command", words_of(self.command))
        if self.command is not None and not any(self.command[:1]):
            raise ValueError("needs a `command` that names a program")
        if self.env and self.command is None:
            raise ValueError("has `env`, which only a `command` takes")
        if not all(re.fullmatch(r"[A-Za-z_]\w*", name, re.ASCII) for name in self.env):
            raise ValueError("has a name in `env` with other than letters, digits and underscores")
        if any("\0" in text for text in (self.sql or "", *self.words, *self.env.values())):
            raise ValueError("holds a NUL character")

    @property
    def words(self) -> list[str]:
        """The program and its arguments. Empty for SQL."""
        return list(self.command or ())

    def check_placeholders(self, declared: Collection[str]) -> None:
        """Refuse a parameter that is not a whole argument or a whole variable, since nothing could quote it there."""
        for text in (*self.words, *self.env.values()):
            whole = _PLACEHOLDER.fullmatch(text)
            if whole and whole[1] not in declared:
                raise ValueError(f"uses {text} in `then`, which is not declared under `parameters`")
            if not whole and any(name in declared for name in _PLACEHOLDER.findall(text)):
                raise ValueError('has a parameter inside other text in `then`; give it a whole value, as "{name}"')
        if self.words and _PLACEHOLDER.fullmatch(self.words[0]):
            raise ValueError("has a parameter as the program of a `command`, which would let a caller run anything")

    def check_arguments(self, parameters: Mapping[str, Scalar]) -> None:
        """Refuse a run's parameter that the program would take for an option."""
        for name, value in parameters.items():
            if f"{{{name}}}" in self.words and isinstance(value, str) and value.startswith("-"):
                raise ValueError(f"The parameter {name!r} is an argument in `then`, so it cannot start with a dash")


def words_of(command: str) -> list[str]:
    """Split a command as a shell would. Do so before variables are filled in, so that a value stays one word."""
    try:
        words = shlex.split(command)
    except ValueError:
        raise ValueError("has an unclosed quote in its `command`") from None
    if _SHELL_WORDS.intersection(words):
        raise ValueError("has a pipe or redirection in its `command`, which no shell will read; put those in a script")
    return words
