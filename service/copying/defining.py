"""The syncs of a copy, first as a project file would have them. There is one, or one for each file of a folder."""

import glob
import re
from collections.abc import Sequence
from dataclasses import dataclass, replace
from pathlib import Path, PurePosixPath
from typing import Any

import msgspec

from ...config.addresses import database_address
from ...config.modes import Mode
from ...config.references import map_strings
from ...config.secrets import without_credentials
from ...config.sync import Sync
from ...connectors.files.settings import as_file_name, extension_of
from ...records.errors import SyncError, UsageError
from ...records.identity import digest
from ...records.tables import Table, matcher, quoted, split_name, split_pattern
from ...records.wording import listing
from .. import projects
from .addresses import Address
from .overlap import check_apart

Definition = dict[str, Any]

_WORKSPACE = "copy"  # Its own, so that `apply --prune` leaves copies alone.


@dataclass(frozen=True, slots=True)
class Copy:
    """What the command was given."""

    source: Address
    destination: Address
    table: str | None = None
    tables: Sequence[str] = ()
    mode: str | None = None
    key: Sequence[str] = ()

    @property
    def upserts(self) -> bool:
        return any(mode.upserts for mode in Mode if mode == self.mode)


def definitions_of(copy: Copy, file: Path) -> dict[str, Definition]:
    """Each sync's keys, by its table where the source is many files, and else by ""."""
    if copy.table is not None and copy.tables:
        raise UsageError("Give --table for one table or --tables for many, and not both.")
    if copy.key and not copy.upserts:
        raise UsageError("--key needs `--mode upsert`, `mirror` or `history`.")
    if copy.table is not None:
        try:
            split_name(copy.table)
        except ValueError as error:
            raise UsageError(f"--table {error}.") from None
    directory = str(file.absolute().parent)
    if copy.source.is_database:
        return {"": _from_a_database(copy, directory)}
    if not (copy.source.is_folder or "{table}" in copy.source.text):
        if copy.tables:
            raise UsageError("--tables needs a source that is a database, a folder or a path with {table}.")
        return {"": _from_a_file(copy, directory)}
    files = _files_by_table(copy)
    if len(files) > 1:
        _check_takes_many(copy.destination)
    pattern = replace(copy.source, text=copy.source.text.replace("{table}", "*") + "*" * copy.source.is_folder)
    if not copy.destination.is_database:  # One file's copy may be another of the files.
        check_apart(pattern, _of_one_table(copy.destination, quoted(min(files)))[0], ())
    each = {name: replace(copy, source=it, table=quoted(name)) for name, it in files.items()}
    return {name: _from_a_file(it, directory) for name, it in each.items()}


def syncs_of(copy: Copy, definitions: Sequence[Definition], file: Path) -> list[Sync]:
    """The syncs to run. They are checked as a project file's are, but the file itself is not read."""
    named = {_name(definition, file): definition for definition in definitions}
    syncs = projects.define(file, _WORKSPACE, named, noun="copy")
    return [msgspec.structs.replace(it, is_copy=True, writes_only_copies=not copy.mode) for it in syncs]


def _from_a_database(copy: Copy, directory: str) -> Definition:
    destination, patterns = copy.destination, list(copy.tables or ["*"])
    if copy.table is not None:
        schema, name = split_name(copy.table)
        patterns = [".".join(quoted(part) for part in (schema, name) if part)]
        if copy.key or not copy.upserts:  # Else it goes as one of many, to have its primary key.
            destination, keys = _of_one_table(destination, copy.table)
            check_apart(copy.source, destination, patterns)
            return _definition(copy, {"table": copy.table}, destination, keys, directory)
    elif not copy.tables:
        _check_takes_many(destination)
    names_schemas, keys = any(split_pattern(pattern)[0] for pattern in patterns), {}
    if destination.is_folder:
        destination = replace(
            destination, text=destination.text + "{schema}/" * names_schemas + destination.in_a_folder
        )
    if destination.kind.default_schema and not names_schemas:
        keys = {"schema": destination.kind.default_schema}
    check_apart(copy.source, destination, patterns)
    return _definition(copy, {"tables": patterns}, destination, keys, directory)


def _from_a_file(copy: Copy, directory: str) -> Definition:
    stem = _stem(copy.source.text if copy.source.is_local else copy.source.text.partition("?")[0])
    if copy.table is None and re.search(r"[*?]|^$", stem) and _takes_many(copy.destination):
        raise UsageError("Name the table for these files with --table, or put {table} in the source for one each.")
    table = copy.table or quoted(stem or "file")
    destination, keys = _of_one_table(copy.destination, table)
    check_apart(copy.source, destination, ())
    infers = {"infer_types": True} if destination.has_types and extension_of(copy.source.text) != ".parquet" else {}
    return _definition(copy, {}, destination, keys, directory) | infers


def _of_one_table(destination: Address, table: str) -> tuple[Address, dict[str, str]]:
    """Where one table goes, and the destination's other keys for that."""
    schema, name = split_name(table)
    if destination.is_database:
        parts = (schema, name) if schema and destination.kind.default_schema else (name,)
        return destination, {"table": ".".join(quoted(it) if re.search(r'^"|\.', it) else it for it in parts)}
    path = (destination.text + destination.in_a_folder * destination.is_folder).replace("{table}", as_file_name(name))
    return replace(destination, text=path.replace("{schema}", as_file_name(schema)) if schema else path), {}


def _definition(copy: Copy, picks: Definition, destination: Address, keys: Definition, directory: str) -> Definition:
    definition = {
        "source": copy.source.settings(directory) | picks,
        "destination": destination.settings(directory) | keys,
        "mode": copy.mode or "replace",
    } | ({"key": list(copy.key)} if copy.key else {})
    literal: Definition = map_strings(definition, lambda text: text.replace("${", "$${"))
    return literal


def _takes_many(destination: Address) -> bool:
    return destination.is_database or destination.is_folder or "{table}" in destination.text


def _check_takes_many(destination: Address) -> None:
    if not _takes_many(destination):
        one, many = "file", "a folder such as out/ or a path such as 'out/{table}.parquet'"
        if destination.kind.type == "delta":
            one, many = "Delta table", "a folder of them, with a final slash, such as delta://lake/"
        raise UsageError(f"One {one} cannot hold many tables. Pick one with --table, or copy to {many}.")


def _files_by_table(copy: Copy) -> dict[str, Address]:
    """The files of a folder, or of a path with {table}, that `--table` or `--tables` pick."""
    from ...connectors.files.source.formats import is_readable

    source, files = copy.source, dict[str, Address]()
    before, _, after = source.text.partition("{table}")
    for path in _paths(source, f"{glob.escape(before)}*{glob.escape(after)}"):
        if is_readable(path) and not PurePosixPath(path).name.startswith((".", "~$")):
            name = _stem(path) if source.is_folder else path.removeprefix(before).removesuffix(after)
            if name in files:
                raise UsageError(f"Two files would both be the table {name}. Pick a format, as in 'in/{{table}}.csv'.")
            files[name] = replace(source, text=path)
    picked: dict[str, Address] = {}
    for pattern in [quoted(split_name(copy.table)[1])] if copy.table else copy.tables or ["*"]:
        test = matcher(pattern, {}, in_any_schema=True)
        if not (found := {name: it for name, it in files.items() if name and test(Table(schema="", name=name))}):
            raise UsageError(
                f"No file matches `{pattern}`. The source has {listing(list(files)) if files else 'none'}."
            )
        picked |= found
    if len(set(map(str.casefold, picked))) < len(picked):
        raise UsageError("Two files have names that differ only in letter case, and would share one destination.")
    return picked


def _paths(source: Address, pattern: str) -> list[str]:
    from fsspec.core import url_to_fs

    from ...connectors.files.filesystems import require_extra, translated_errors

    try:
        if source.kind.scheme == "s3":
            require_extra("s3")
        elif not source.is_local:
            raise UsageError("A web address cannot be listed, so name one file.")
        with translated_errors("source", "folder"):
            fs, pattern = url_to_fs(pattern, use_listings_cache=False)
            found = sorted(
                path for path, facts in fs.glob(pattern, detail=True).items() if facts["type"] != "directory"
            )
    except SyncError as error:
        raise UsageError(error.message) from None
    return found if source.is_local else list(map(fs.unstrip_protocol, found))


def _stem(path: str) -> str:
    from ...connectors.files.source.compression import suffix_of

    return PurePosixPath(path[: len(path) - len(suffix_of(path))]).stem


def _name(definition: Definition, file: Path) -> str:
    """A name that is the same whenever these tables go between these two places, whatever the passwords."""
    directory, ends = str(file.absolute().parent), []
    for end in (definition["source"], definition["destination"]):
        place = database_address(end["url"], directory) if "url" in end else without_credentials(end["path"])
        is_relative = re.match(r"(?!.*://)(\w+:)?[^/]", place) is not None
        ends.append([place, directory * is_relative, end.get("table"), end.get("tables")])
    last = ends[1][2] or PurePosixPath(ends[1][0].partition("?")[0].rpartition(":")[2]).name
    words = "-".join(re.findall(r"[A-Za-z0-9_]+", last.replace("{table}", "")))[:40]
    return "-".join(filter(None, ["copy", words, f"{digest(ascii(ends)) % 2**40:010x}"]))
