"""Column names in snake case, which SQL takes with no quotes."""

import re
import unicodedata
from collections.abc import Sequence
from hashlib import blake2b

SEPARATOR = "__"  # Between the names of an object and its field.

_MAX_BYTES = 60  # Postgres takes 63, and a name may yet be given a number.
_WORD_START = re.compile(r"(?<=[a-z0-9])(?=[A-Z])|(?<=[A-Z])(?=[A-Z](?!s\b|s_)[a-z])")
# What Postgres or DuckDB would not read as a column, and the same for SQLite. Never add one: it would rename columns.
_RESERVED_WORDS = """
    add all alter analyse analyze and anti any array as asc asof asymmetric at authorization autoincrement between
    binary both by case cast check cmax cmin collate collation column commit concurrently constraint create cross
    ctid current_catalog current_date current_role current_schema current_time current_timestamp current_user
    default deferrable delete desc describe distinct do drop else end escape except exists false fetch for foreign
    freeze from full glob grant group having ilike in index initially inner insert intersect into is isnull join
    lambda lateral leading left like limit localtime localtimestamp natural not nothing notnull null offset on only
    or order outer overlaps pivot pivot_longer pivot_wider placing positional primary qualify references returning
    right select semi session_user set show similar some summarize symmetric system_user table tableoid tablesample
    then to trailing transaction true union unique unpack unpivot update user using values variadic verbose when
    where window with xmax xmin"""
_RESERVED = frozenset(_RESERVED_WORDS.split())


def snake_case(path: Sequence[str]) -> str:
    """The name for a field, or for a nested one by its path. Different fields may get the same."""
    name = SEPARATOR.join(map(_words, path))
    name = f"_{name}" if name[0].isdigit() else f"{name}_" if name in _RESERVED else name
    if len(data := name.encode()) <= _MAX_BYTES:
        return name
    suffix = "_" + blake2b(data, digest_size=4).hexdigest()
    return data[: _MAX_BYTES - len(suffix)].decode(errors="ignore") + suffix


def _words(field: str) -> str:
    plain = re.sub("(?<=[A-Za-z])[\u0300-\u036f]+", "", unicodedata.normalize("NFKD", field))
    spaced = _WORD_START.sub(" ", unicodedata.normalize("NFC", plain)).casefold()
    kept = "".join(each if each == "_" or unicodedata.category(each)[0] in "LMN" else " " for each in spaced)
    return re.sub(" +", "_", re.sub(" *_ *", "_", kept.strip())) or "_"
