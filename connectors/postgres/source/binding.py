"""Binding a query's parameters so that each acts as a literal would in its place."""

import re
from collections.abc import Mapping
from decimal import Decimal

from psycopg import Connection, errors
from psycopg.types.numeric import Int4

from ...shared.queries import Query
from .columns import Column, describe


def bind(conn: Connection, query: Query, parameters: Mapping[str, object]) -> tuple[str, list[object], list[Column]]:
    """The query as a relation, the values for it, and its columns.

    Text and null take their type from their surroundings, so each use of a name is a parameter of its own.
    """
    as_text: set[int] = set()
    shares = False
    while True:
        owners = _owners(query, as_text) if shares else list(range(len(query.names)))
        bound = list(dict.fromkeys(owners))
        marks = [f"(${bound.index(owner) + 1}{'::text' if owner in as_text else ''})" for owner in owners]
        relation = f"({query.joined(marks)}\n)"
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
