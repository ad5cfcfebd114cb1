"""The process that loads and runs a user's function. It reads requests and writes tagged answers, as lines of JSON."""

import inspect
import os
import pkgutil
import sys
import traceback
from base64 import b64encode
from collections.abc import AsyncIterator, Callable, Iterator, Mapping
from datetime import datetime
from decimal import Decimal
from functools import cache, partial
from importlib import machinery
from pathlib import Path
from typing import Any

from ...records.rows import Row, parse_json, to_json
from . import BatchRefused, Refused, TryAgain
from .items import has_rows, items_in
from .values import BadFrame

Answers = Iterator[tuple[str, Any]]

_END = object()
_MOST_CHARACTERS_TOLD = 2**20


class Misuse(Exception):
    """The function cannot be used as it is written. The text is Rowcall's own, and follows the function's name."""


def main(directory: Path) -> None:
    requests, answers = os.fdopen(os.dup(0), "rb"), os.fdopen(os.dup(1), "wb")
    # What the function prints goes to the worker's log, and it has nothing to read.
    os.dup2(2, 1)
    os.dup2(os.open(os.devnull, os.O_RDONLY), 0)
    sys.stdout = sys.stderr
    _import_first_from(directory)
    for line in requests:
        for tag, body in _answers(parse_json(line), directory):
            answers.write(f"{tag} {to_json(body)}\n".encode())
        answers.flush()


def _answers(request: dict[str, Any], directory: Path) -> Answers:
    try:
        function = _load(request["function"], directory)
        yield from _write(function, request) if "rows" in request else _read(function, request)
    except TryAgain as again:
        yield "again", again.seconds
    except Misuse as misuse:
        yield "misused", str(misuse)
    except BaseException as error:
        text = "".join(traceback.format_exception_only(error)).strip()
        yield "failed", [_describe(error, directory), text[:_MOST_CHARACTERS_TOLD]]
    else:
        yield "done", None


def _read(function: Callable[..., Any], request: dict[str, Any]) -> Answers:
    offered = {"since": _moment(request["since"]), "config": request["config"]} | request["parameters"]
    result = _awaited(_bound(function, _with_floats(offered, but="since"))())
    if not has_rows(result):
        raise Misuse(f"returned {_kind(result)}. It must yield rows or frames, or return a list or a frame.")
    try:
        for tag, body in items_in(result):
            yield tag, b64encode(body[1]).decode() if tag == "part" else body
    except BadFrame as fault:
        raise Misuse(f"gave a frame that {fault}") from None


def _write(function: Callable[..., Any], request: dict[str, Any]) -> Answers:
    for name in list(inspect.signature(function).parameters)[1:]:
        if name in request["withheld"] and name != "config":
            raise Misuse(f'has an argument for a parameter. Pass that in `config`, as config: {{{name}: "{{{name}}}"}}')
    rows: list[Row] = request["rows"]
    indexes = {id(row): index for index, row in enumerate(rows)}
    try:
        result = _awaited(_bound(function, _with_floats({"config": request["config"]}), positional=1)(list(rows)))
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


def _moment(since: str | Decimal | int | None) -> datetime | Decimal | None:
    return None if since is None else datetime.fromisoformat(since) if isinstance(since, str) else Decimal(since)


def _with_floats(value: Any, but: str | None = None) -> Any:
    """Turn decimals back into the floats that settings and parameters were before they crossed the pipe."""
    if isinstance(value, dict):
        return {name: item if name == but else _with_floats(item) for name, item in value.items()}
    if isinstance(value, list):
        return list(map(_with_floats, value))
    return float(value) if isinstance(value, Decimal) and Decimal(repr(float(value))) == value else value


def _awaited(result: Any) -> Any:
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


class _UncachedLoader(machinery.SourceFileLoader):
    def path_stats(self, path: str) -> Mapping[str, Any]:
        """Turn off cached bytecode, which goes by size and whole seconds and so can outlast an edit."""
        raise OSError


def _import_first_from(directory: Path) -> None:
    def finder(entry: str) -> machinery.FileFinder:
        folder = Path(entry)
        if not (folder.is_relative_to(directory) and folder.is_dir()) or "site-packages" in folder.parts:
            raise ImportError
        extensions = (machinery.ExtensionFileLoader, machinery.EXTENSION_SUFFIXES)
        return machinery.FileFinder(entry, extensions, (_UncachedLoader, machinery.SOURCE_SUFFIXES))

    sys.path_hooks.insert(0, finder)
    sys.path_importer_cache.pop(str(directory), None)
    sys.path.insert(0, str(directory))


def _load(reference: str, directory: Path) -> Callable[..., Any]:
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


def _bound(function: Callable[..., Any], offered: dict[str, Any], *, positional: int = 0) -> Callable[..., Any]:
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


def _describe(error: BaseException, directory: Path) -> str:
    """Name the exception's type and its last line in the user's code. Its text is left out: it may quote a row."""
    frames = [(frame.f_code.co_filename, line) for frame, line in traceback.walk_tb(error.__traceback__)]
    if isinstance(error, SyntaxError) and error.filename:
        frames.append((error.filename, error.lineno or 0))
    own = [
        (file, line) for file, line in frames if Path(file).is_relative_to(directory) and "site-packages" not in file
    ]
    file, line = (own or frames)[-1]
    missing = f" for {error.name}" if isinstance(error, ModuleNotFoundError) else ""
    return f"raised {type(error).__name__}{missing} at {file.removeprefix(f'{directory}/')}, line {line}."


if __name__ == "__main__":
    main(Path(sys.argv[1]))
