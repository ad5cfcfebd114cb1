"""The process in which a user's function runs. It reads orders and writes answers, each one line: a tag, then JSON."""

import inspect
import os
import pkgutil
import sys
import traceback
from collections.abc import AsyncIterator, Callable, Iterable, Iterator, Mapping
from datetime import datetime
from decimal import Decimal
from functools import cache, partial
from importlib import machinery
from pathlib import Path
from typing import Any

from ...records.poison import Unreadable
from ...records.rows import Row, parse_json, to_json
from . import BatchRefused, Refused, TryAgain
from .values import fields_of, row_from_object

Answers = Iterator[tuple[str, Any]]

_END = object()


def main(directory: Path) -> None:
    orders, answers = os.fdopen(os.dup(0), "rb"), os.fdopen(os.dup(1), "wb")
    # What the function prints goes to the worker's log, and it has nothing to read.
    os.dup2(2, 1)
    os.dup2(os.open(os.devnull, os.O_RDONLY), 0)
    sys.stdout = sys.stderr
    look_first_in(directory)
    for line in orders:
        for tag, body in _answers(parse_json(line), directory):
            answers.write(f"{tag} {to_json(body)}\n".encode())
        answers.flush()


def _answers(order: dict[str, Any], directory: Path) -> Answers:
    try:
        function = load(order["function"], directory)
        yield from _write(function, order) if "rows" in order else _read(function, order)
    except TryAgain as again:
        yield "again", again.seconds
    except Misuse as misuse:
        yield "misused", str(misuse)
    except BaseException as error:
        yield "failed", describe(error, directory)
    else:
        yield "done", None


def _read(function: Callable[..., Any], order: dict[str, Any]) -> Answers:
    offered = {"since": _moment(order["since"]), "config": order["config"]} | order["parameters"]
    result = _settled(bound(function, _with_floats(offered, but="since"))())
    if isinstance(result, Mapping | str | bytes) or not isinstance(result, Iterable):
        raise Misuse(f"returned {_kind(result)}. It must yield rows or lists of rows, or return a list of rows.")
    for yielded in result:
        is_batch = type(yielded) is tuple and all(map(_is_row, yielded))
        for item in yielded if is_batch or isinstance(yielded, list) else [yielded]:
            try:
                yield "row", row_from_object(item)
            except Unreadable as fault:
                yield "poison", [fault.reason, fault.description, repr(item)]


def _write(function: Callable[..., Any], order: dict[str, Any]) -> Answers:
    for name in list(inspect.signature(function).parameters)[1:]:
        if name in order["withheld"] and name != "config":
            raise Misuse(f'has an argument for a parameter. Pass that in `config`, as config: {{{name}: "{{{name}}}"}}')
    rows: list[Row] = order["rows"]
    indexes = {id(row): index for index, row in enumerate(rows)}
    try:
        result = _settled(bound(function, _with_floats({"config": order["config"]}), positional=1)(list(rows)))
        refusals = [] if result is None else list(result) if isinstance(result, Iterator | list | tuple) else [result]
    except BatchRefused as refusal:
        yield "batch_refused", str(refusal)
        return
    for refused in refusals:
        if not isinstance(refused, Refused):
            raise Misuse(f"gave back {_kind(refused)}. It must return nothing, or a `Refused` for each row it refuses.")
        if id(refused.row) not in indexes:
            raise Misuse("refused a row that is not in its batch. Give `Refused` the dict itself, not a copy or a key.")
        yield "refused", [indexes[id(refused.row)], str(refused.why)]


def _is_row(item: Any) -> bool:
    try:
        return fields_of(item) is not None
    except Unreadable:
        return True


def _moment(since: str | Decimal | int | None) -> datetime | Decimal | None:
    return None if since is None else datetime.fromisoformat(since) if isinstance(since, str) else Decimal(since)


def _with_floats(value: Any, but: str | None = None) -> Any:
    """Settings and parameters were floats until they crossed the pipe."""
    if isinstance(value, dict):
        return {name: item if name == but else _with_floats(item) for name, item in value.items()}
    if isinstance(value, list):
        return list(map(_with_floats, value))
    return float(value) if isinstance(value, Decimal) and Decimal(repr(float(value))) == value else value


def _settled(result: Any) -> Any:
    """What an `async` function gives, as a plain one would give it."""
    if inspect.isawaitable(result):
        return _event_loop().run_until_complete(result)
    if isinstance(result, AsyncIterator):
        return _each_of(result)
    return result


def _each_of(items: AsyncIterator[Any]) -> Iterator[Any]:
    while (item := _event_loop().run_until_complete(anext(items, _END))) is not _END:
        yield item


@cache
def _event_loop() -> Any:
    import asyncio

    return asyncio.new_event_loop()


def _kind(value: Any) -> str:
    return "None" if value is None else f"a value of type {type(value).__name__}"


class Misuse(Exception):
    """The function cannot be used as it is written. The text is Rowcall's own, and follows the function's name."""


class _UncachedLoader(machinery.SourceFileLoader):
    def path_stats(self, path: str) -> Mapping[str, Any]:
        """Cached bytecode goes by size and whole seconds, so it can outlast an edit."""
        raise OSError


def look_first_in(directory: Path) -> None:
    def finder(entry: str) -> machinery.FileFinder:
        folder = Path(entry)
        if not (folder.is_relative_to(directory) and folder.is_dir()) or "site-packages" in folder.parts:
            raise ImportError
        extensions = (machinery.ExtensionFileLoader, machinery.EXTENSION_SUFFIXES)
        return machinery.FileFinder(entry, extensions, (_UncachedLoader, machinery.SOURCE_SUFFIXES))

    sys.path_hooks.insert(0, finder)
    sys.path_importer_cache.pop(str(directory), None)
    sys.path.insert(0, str(directory))


def load(reference: str, directory: Path) -> Callable[..., Any]:
    module_name, _, name = reference.partition(":")
    top = module_name.partition(".")[0]
    try:
        found: Any = pkgutil.resolve_name(f"{module_name}:")
    except ModuleNotFoundError as error:
        if not f"{module_name}.".startswith(f"{error.name}."):
            raise
        raise Misuse(f"cannot be found: no module {error.name} is in {directory} or installed on the worker.") from None
    own_file = directory / f"{top}.py"
    if own_file.exists() and getattr(sys.modules[top], "__file__", None) != str(own_file):
        raise Misuse(f"is hidden by another module named {top}. Rename {own_file.name}.")
    for part in name.split("."):
        found = getattr(found, part, None)
    if not callable(found):
        raise Misuse(f"cannot be found: {module_name} has no function named {name}.")
    function: Callable[..., Any] = found
    return function


def bound(function: Callable[..., Any], offered: dict[str, Any], *, positional: int = 0) -> Callable[..., Any]:
    """The function, given those of `offered` that its signature names."""
    signature = inspect.signature(function)
    named = signature.parameters
    takes_all = any(parameter.kind is parameter.VAR_KEYWORD for parameter in named.values())
    given = {name: value for name, value in offered.items() if takes_all or name in named}
    try:
        signature.bind(*[None] * positional, **given)
    except TypeError as error:
        can_give = ", ".join(["the batch"] * positional + list(offered))
        raise Misuse(f"cannot be called: {error}. It can be given: {can_give}.") from None
    return partial(function, **given)


def describe(error: BaseException, directory: Path) -> str:
    """The exception's type, and the last place in the user's own code. Its text may quote a row or a secret."""
    places = [(frame.f_code.co_filename, line) for frame, line in traceback.walk_tb(error.__traceback__)]
    if isinstance(error, SyntaxError) and error.filename:
        places.append((error.filename, error.lineno or 0))
    own = [place for place in places if Path(place[0]).is_relative_to(directory) and "site-packages" not in place[0]]
    file, line = (own or places)[-1]
    missing = f" for {error.name}" if isinstance(error, ModuleNotFoundError) else ""
    return f"raised {type(error).__name__}{missing} at {file.removeprefix(f'{directory}/')}, line {line}."


if __name__ == "__main__":
    main(Path(sys.argv[1]))
