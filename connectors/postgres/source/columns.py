"""Describing a table or a query: binding its parameters, finding its columns, and making rows of its records."""

import re
from collections.abc import Mapping, Sequence
from dataclasses import dataclass
from decimal import Decimal
from typing import Any

from psycopg import Connection, errors
from psycopg.types.numeric import Int4

from ....records.copy_text import parse_from_postgres
from ....records.rows import Row, RowWithLiterals
from ...shared.databases import check_column_names
from ...shared.queries import Query
from ..client import once_a_connection, quoted

# Peels domains and one array off each type. What is left is kept if any Postgres can read it back, else it is text.
_TYPES = """
    WITH RECURSIVE peeled (nth, type, modifier, arrays, depth) AS (
        SELECT nth, type, modifier, 0, 0 FROM unnest($1::oid[], $2::int[]) WITH ORDINALITY AS c (type, modifier, nth)
        UNION ALL
        SELECT nth, CASE typtype WHEN 'd' THEN typbasetype ELSE typelem END,
               CASE typtype WHEN 'd' THEN typtypmod ELSE modifier END, arrays + (typtype <> 'd')::int, depth + 1
          FROM peeled JOIN pg_type t ON t.oid = type
         WHERE typtype = 'd' OR typinput = 'array_in'::regproc
    )
    SELECT DISTINCT ON (nth)
           CASE WHEN arrays < 2 AND typnamespace = 'pg_catalog'::regnamespace AND typtype IN ('b', 'r', 'm')
                 AND typarray <> 0 AND typname !~ '^reg|^aclitem$|^(int2|oid|gts)vector$'
                THEN format_type(type, modifier) END,
           arrays = 1, format_type(($1::oid[])[nth], -1)
      FROM peeled JOIN pg_type t ON t.oid = type ORDER BY nth, depth DESC
"""


@dataclass(frozen=True, slots=True, kw_only=True)
class Column:
    name: str
    type: str  # As declared to the destination.
    own_type: str
    is_built_in: bool

    @property
    def sql(self) -> str:
        return f"s.{quoted(self.name)}"

    @property
    def value(self) -> str:
        """SQL for what goes into the row's JSON."""
        if self.type == "money":
            return f"{self.sql}::numeric"
        return self.sql if self.is_built_in else f"{self.sql}::{self.type}"

    @property
    def literal(self) -> str | None:
        """SQL for the value's text where JSON would lose something, such as an array's bounds or a zero's sign."""
        text = f"{self.sql}::text"
        if self.type.endswith("[]") or self.type in ("json", "money"):
            return f"{self.sql}::{self.type}::text"
        if self.type == "jsonb":
            return f"CASE WHEN jsonb_typeof({self.sql}) = 'null' THEN {text} END"
        if self.type in ("real", "double precision"):
            return f"CASE WHEN {self.sql} = 0 THEN nullif({text}, '0') END"
        return None


def describe(conn: Connection, relation: str, values: Sequence[object] = ()) -> list[Column]:
    # Asking for binary results makes the driver use the protocol that admits only one statement.
    cursor = conn.execute(f"SELECT * FROM {relation} s LIMIT 0".encode(), values, binary=True)
    result, names = cursor.pgresult, [column.name for column in cursor.description or ()]
    assert result is not None
    check_column_names(names)
    return columns_of_types(conn, {name: (result.ftype(at), result.fmod(at)) for at, name in enumerate(names)})


def columns_of_types(conn: Connection, typed: Mapping[str, tuple[int, int]]) -> list[Column]:
    """Describes columns, given each one's name with its type's OID and modifier."""
    names, types, known = list(typed), list(typed.values()), _known_types(conn)
    if new := list(set(types) - known.keys()):
        known.update(zip(new, conn.execute(_TYPES, list(map(list, zip(*new, strict=True)))), strict=True))
    return [
        Column(name=name, type=(base or "text") + "[]" * is_array, own_type=own_type, is_built_in=bool(base))
        for name, (base, is_array, own_type) in zip(names, map(known.__getitem__, types), strict=True)
    ]


@once_a_connection
def _known_types(conn: Connection) -> dict[tuple[int, int], tuple[Any, ...]]:
    """What `_TYPES` has said of each type and modifier."""
    return {}


def selection(columns: list[Column], relation: str, extras: Sequence[str] = ()) -> str:
    """A statement whose records hold the row as JSON, then the literals, then `extras`."""
    outputs = ["row_to_json(r.*)::text", *(column.literal for column in columns if column.literal), *extras]
    fields = ", ".join(f"{column.value} AS {quoted(column.name)}" for column in columns)
    return f"SELECT {', '.join(outputs)} FROM {relation} s, LATERAL (SELECT {fields}) r"


def rows_of(records: list[tuple[Any, ...]], columns: list[Column]) -> list[Row]:
    rows: list[Row] = parse_from_postgres(f"[{','.join([record[0] for record in records])}]")
    for nth, name in enumerate((column.name for column in columns if column.literal), 1):
        for index, record in enumerate(records):
            if record[nth] is not None:
                row = rows[index]
                if not isinstance(row, RowWithLiterals):
                    row = rows[index] = RowWithLiterals(row)
                row.literals[name] = record[nth]
    return rows


def bind(conn: Connection, query: Query, parameters: Mapping[str, object]) -> tuple[str, list[object], list[Column]]:
    """Binds a query's parameters so that each acts as a literal would. Returns the relation, its values and columns.

    Text and null take their type from their surroundings, so each use of a name is a parameter of its own.
    """
    as_text: set[int] = set()
    shares = False
    while True:
        owners = _owners(query, as_text) if shares else list(range(len(query.names)))
        bound = list(dict.fromkeys(owners))
        placeholders = [f"(${bound.index(use) + 1}{'::text' if use in as_text else ''})" for use in owners]
        relation = f"({query.joined(placeholders)}\n)"
        values = [_as_literal(parameters[query.names[owner]]) for owner in bound]
        try:
            with conn.transaction():
                return relation, values, describe(conn, relation, values)
        except errors.IndeterminateDatatype as error:
            # Nothing gives it a type, as in `:x IS NULL`.
            number = re.search(r"\$(\d+)", error.diag.message_primary or "")
            if not number or int(number[1]) > len(bound) or bound[int(number[1]) - 1] in as_text:
                raise
            as_text.add(bound[int(number[1]) - 1])
        except (errors.GroupingError, errors.InvalidColumnReference):
            # GROUP BY and DISTINCT know an expression again only if it holds the very same parameter.
            if shares:
                raise
            shares = True


def _owners(query: Query, as_text: set[int]) -> list[int]:
    """For each use of a name, the first use that is bound the same way. A test for null would spoil the others."""
    ways = [
        (name, use in as_text or bool(re.match(r"(?i)\s+is\b", query.texts[use + 1])))
        for use, name in enumerate(query.names)
    ]
    return [ways.index(way) for way in ways]


def _as_literal(value: object) -> object:
    if isinstance(value, float):
        return Decimal(repr(value))
    return Int4(value) if type(value) is int and abs(value) < 2**31 else value
