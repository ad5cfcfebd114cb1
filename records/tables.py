"""The tables of a database: their names, the patterns that pick them, and what a catalog says of each."""

import re
from collections.abc import Callable, Mapping

import msgspec

_QUOTED = r'"(?:[^"\0]|"")+"'
_PART = rf'{_QUOTED}|[^."\0][^.\0]*'
_WILDCARDS = {"*": ".*", "?": "."}


class Table(msgspec.Struct, frozen=True, kw_only=True, omit_defaults=True):
    """A table or view, as its database's catalog describes it."""

    schema: str
    name: str
    has_schema: bool = True  # False where either end has no schemas, as SQLite has not.
    is_default: bool = False  # Its name alone would find it.
    key: tuple[str, ...] = ()  # Its primary key.
    refers_to: tuple[tuple[str, str], ...] = ()  # The schema and name of each table that its foreign keys point at.
    is_small: bool = False  # A plain table that is not worth cutting into ranges, nor resuming.
    is_view: bool = False
    is_unfilled: bool = False  # A materialised view that has never been refreshed, and so cannot be read.
    has_wider_children: bool = False  # Tables that inherit from it have columns that it lacks.

    @property
    def label(self) -> str:
        """`schema.name`, as receipts have it. As a pattern, it matches this table alone."""
        return ".".join(quoted(part) if re.search(r'^"|[.*?]', part) else part for part in (self.schema, self.name))


def quoted(part: str) -> str:
    return '"' + part.replace('"', '""') + '"'


def _unquoted(part: str) -> str:
    return part[1:-1].replace('""', '"') if re.fullmatch(_QUOTED, part) else part


def split_name(table: str) -> tuple[str | None, str]:
    """The schema and name in `orders`, `sales.orders` or `"v1.2".orders`. Letter case is kept."""
    match = re.fullmatch(rf"(?:({_PART})\.)?({_PART})", table)
    if not match:
        raise ValueError("must be `name` or `schema.name`; put double quotes around a part that holds a dot")
    return match[1] and _unquoted(match[1]), _unquoted(match[2])


def split_pattern(pattern: str) -> tuple[str | None, str]:
    """The parts of a pattern for the schema, if it has one, and for the name. They keep their quotes."""
    parts = re.fullmatch(rf"(?s)(?:({_PART})\.(?=.))?(.*)", pattern)
    assert parts
    return parts[1], parts[2]


def matcher(pattern: str, parameters: Mapping[str, str], *, in_any_schema: bool) -> Callable[[Table], bool]:
    """A test for the tables that a pattern such as `sales.order_*` picks. Quoted parts and parameters are literal.

    A pattern with no schema looks in all of them if `in_any_schema`, and else only where the name alone would be found.
    """
    of_schema, of_name = split_pattern(pattern)

    def compiled(part: str) -> re.Pattern[str]:
        wildcards = {} if _unquoted(part) != part else _WILDCARDS
        pieces = re.findall(r"(?s)\{\w+\}|.", _unquoted(part))
        literals = {f"{{{name}}}": value for name, value in parameters.items()}
        stretches = [""]
        for piece in (wildcards.get(it) or re.escape(literals.get(it, it)) for it in pieces):
            stretches += [""] if piece == ".*" else [stretches.pop() + piece]
        # Each stretch between two stars is taken where it first fits, so that many stars cost no more than one.
        middle = "".join(f"(?>.*?{it})" for it in stretches[1:-1])
        return re.compile(stretches[0] + middle + f".*{stretches[-1]}" * (len(stretches) > 1), re.DOTALL)

    name = compiled(of_name)
    if of_schema is None:
        return lambda table: (in_any_schema or table.is_default) and bool(name.fullmatch(table.name))
    schema = compiled(of_schema)
    return lambda table: bool(schema.fullmatch(table.schema) and name.fullmatch(table.name))
