"""SOQL text: its `:name` parameters, its literals, and its outermost clauses."""

import re
from collections.abc import Mapping
from datetime import date, datetime
from decimal import Decimal

from ...records.rows import Scalar
from ..shared.queries import Query, parse_query

_TOKEN = re.compile(r"'(?:[^'\\]|\\.)*'?|[\w.:]+|\S", re.DOTALL)
_AFTER_WHERE = ("WITH", "GROUP", "ORDER", "LIMIT", "FOR", "UPDATE")
_ESCAPES = str.maketrans({"\\": r"\\", "'": r"\'", "\n": r"\n", "\r": r"\r", "\t": r"\t", "\b": r"\b", "\f": r"\f"})
_DATE_KEYWORD = re.compile(r"(?i)(?<![\w.])DATE\s+\Z")
_DATE = re.compile(r"\d{4}-\d\d-\d\d(T\d\d:\d\d:\d\d(\.\d{1,3})?(Z|[+-]\d\d:\d\d))?", re.ASCII)


def parse(soql: str) -> Query:
    return parse_query(soql, "mysql", ())  # Whose strings are escaped as SOQL's are.


def check_query(soql: str) -> None:
    words = " ".join(token.upper() for token in _TOKEN.findall(soql) if not token.startswith("'"))
    if re.search(r"(^| )OFFSET [\d:]", words):
        raise ValueError("cannot have OFFSET, with which Salesforce may stop at 2,000 rows; Rowcall pages by itself")
    if re.search(r"(^| )COUNT \( \)", words):
        raise ValueError("cannot have COUNT(), which returns no rows; write COUNT(Id)")


def literal(value: Scalar | Decimal) -> str:
    if isinstance(value, str):
        return f"'{value.translate(_ESCAPES)}'"
    if value is None or isinstance(value, bool):
        return "null" if value is None else str(value).lower()
    number = Decimal(str(value))
    if not number.is_finite():
        raise ValueError("SOQL takes only finite numbers")
    return f"{number:f}"


def bind(soql: str, parameters: Mapping[str, Scalar]) -> str:
    """Replace each `:name` with its literal. SOQL's dates have no quotes, so they are asked for as `DATE :name`."""
    query, bound = parse(soql), ""
    for text, name in zip(query.texts, query.names, strict=False):
        value = parameters[name]
        if keyword := _DATE_KEYWORD.search(text):
            bound += text[: keyword.start()] + _date_literal(name, value)
        else:
            bound += text + literal(value)
    return bound + query.texts[-1]


def _date_literal(name: str, value: Scalar) -> str:
    try:
        if isinstance(value, str) and (match := _DATE.fullmatch(value)):
            (datetime if match[1] else date).fromisoformat(value)
            return value
    except ValueError:
        pass
    raise ValueError(f"The parameter {name!r} follows DATE, so it must be like 2030-01-31 or 2030-01-31T08:00:00Z")


def outer_words(soql: str) -> list[re.Match[str]]:
    """The tokens from the outermost FROM on, without those in brackets."""
    depth = 0
    words: list[re.Match[str]] = []
    for token in _TOKEN.finditer(soql):
        depth += (token[0] == "(") - (token[0] == ")")
        if not depth and (words or token[0].upper() == "FROM"):
            words.append(token)
    return words


def narrowed(soql: str, condition: str) -> str:
    words = outer_words(soql)[2:]  # An object may be named Order or Group.
    end = next((word.start() for word in words if word[0].upper() in _AFTER_WHERE), len(soql))
    where = next((word for word in words if word[0].upper() == "WHERE"), None)
    if where:
        return f"{soql[: where.end()]} ({soql[where.end() : end].strip()}) AND ({condition}) {soql[end:]}".strip()
    return f"{soql[:end].rstrip()} WHERE {condition} {soql[end:]}".strip()


def may_be_sorted_by_id(soql: str) -> bool:
    """Whether it selects `Id`, and ORDER BY Id may be added to its end with no change to its meaning."""
    clauses = {word[0].upper() for word in outer_words(soql)[2:]}
    return "id" in map(str.lower, plain_fields(soql)) and not clauses.intersection(_AFTER_WHERE)


def plain_fields(soql: str) -> list[str]:
    """The selected fields that are the object's own, and stand in no function or subquery."""
    words = outer_words(soql)
    selected = re.sub(r"(?i)^\s*SELECT\b", "", soql[: words[0].start()] if words else "")
    while (flatter := re.sub(r"\([^()]*\)|(?is:\bTYPEOF\b.*?\bEND\b)", "?", selected)) != selected:
        selected = flatter
    return [name for name in map(str.strip, selected.split(",")) if name.isidentifier()]
