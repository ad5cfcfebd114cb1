"""Reading the JSON of a reply. Nothing here quotes its values, which may be customers' data."""

import re
from collections.abc import Callable
from typing import Any

import jmespath
from jmespath.exceptions import JMESPathError

_WAY_ON = re.compile(
    r"(?i)(@?odata\.|@|__?)?(next[_-]?(page)?[_-]?(url|uri|link|href|cursor|token|key|offset|records?url)?"
    r"|has[_-]?(more|next)([_-]?page)?|continuation[_-]?(token)?)"
)
_CURSOR = re.compile(r"(?i)((after|end)[_-]?)?cursor|after|offset|marker|bookmark|_?scroll[_-]?id|page[_-]?token")
_SEARCH_DEPTH = 3


def _is_bad_status(value: Any) -> bool:
    if isinstance(value, str):
        return value.lower() in ("error", "fail", "failed", "failure", "rejected")
    return isinstance(value, int) and 400 <= value < 600


_NO: dict[str, Callable[[Any], bool]] = {
    **dict.fromkeys(("error", "errors"), bool),
    **dict.fromkeys(("ok", "success"), lambda value: value is False),
    **dict.fromkeys(("code", "status", "statusCode", "status_code"), _is_bad_status),
}


class Path:
    """A JMESPath expression. A reply that it cannot be applied to gives null."""

    def __init__(self, expression: str) -> None:
        self.expression = expression
        self._compiled = jmespath.compile(expression)
        self.names = _field_names(self._compiled.parsed)
        self.is_plain = self._compiled.parsed["type"] == "current" or _is_plain(self._compiled.parsed)

    def is_apart_from(self, other: "Path") -> bool:
        """Whether this is sure to read nothing at, above or below that plain path."""
        operands = _operands(self._compiled.parsed)
        paths = [_field_names(node) for node in operands if node["type"] != "literal"]
        apart = (any(own != its for own, its in zip(names, other.names, strict=False)) for names in paths)
        return all(node["type"] == "literal" or _is_plain(node) for node in operands) and all(apart)

    def find(self, document: Any) -> Any:
        try:
            return self._compiled.search(document)
        except (JMESPathError, TypeError):
            return None

    def test(self, document: Any) -> Any:
        """Null where none of the fields is there: a comparison with a misspelt one would answer false."""
        fields = _fields_used(self._compiled.parsed)
        return self.find(document) if not fields or any(_has(document, names) for names in fields) else None

    def finds_explicit_null(self, document: Any) -> bool:
        """JMESPath answers null both to a null and to a field that is not there."""
        for name in self.names:
            if not isinstance(document, dict) or name not in document:
                return False
            document = document[name]
        return document is None


def _is_plain(node: Any) -> bool:
    return all(part["type"] == "field" for part in (node["children"] if node["type"] == "subexpression" else [node]))


def _operands(node: Any) -> list[Any]:
    if node["type"] in ("comparator", "and_expression", "or_expression", "not_expression", "function_expression"):
        return [operand for child in node["children"] for operand in _operands(child)]
    return [node]


def _field_names(node: Any) -> list[str]:
    """The plain fields that an expression starts with: `data.items[].node` gives data and items."""
    if node["type"] == "field":
        return [node["value"]]
    if node["type"] == "subexpression":
        return [name for child in node["children"] for name in _field_names(child)]
    return _field_names(node["children"][0]) if node["children"] and isinstance(node["children"][0], dict) else []


def _fields_used(node: Any) -> list[list[str]]:
    return list(filter(None, map(_field_names, _operands(node))))


def _has(document: Any, names: list[str]) -> bool:
    if not names or isinstance(document, list):
        return True
    return isinstance(document, dict) and names[0] in document and _has(document[names[0]], names[1:])


def fields_that_say_no(document: dict[str, Any]) -> list[str]:
    """The common ways of saying "error" inside a 200."""
    return [name for name, says_no in _NO.items() if name in document and says_no(document[name])]


def reports_error(document: Any, records: Path) -> bool:
    return isinstance(document, dict) and any([name] != records.names[:1] for name in fields_that_say_no(document))


def stray_way_on(document: Any, *, cursors: bool, depth: int = _SEARCH_DEPTH) -> str | None:
    """The path of a field that looks like a next link or token."""
    for name, value in document.items() if isinstance(document, dict) and depth else ():
        inner = stray_way_on(value, cursors=cursors, depth=depth - 1)
        filled = any(value.values()) if isinstance(value, dict) else value not in (None, False, "", "false", [])
        if filled and (_WAY_ON.fullmatch(name) or (cursors and isinstance(value, str) and _CURSOR.fullmatch(name))):
            return str(name)
        if inner and re.fullmatch(r"[\w@.]{1,30}", name):
            return f"{name}.{inner}"
    return None


def as_count(value: Any) -> int | None:
    """Totals also come as text, or as 812.0. Negative ones mean "unknown"."""
    match = re.fullmatch(r"([0-9]{1,18})(\.0*)?", str(value).strip())
    return int(match[1]) if match else None


def as_flag(value: Any) -> bool | None:
    """Null, or an empty value, says nothing either way."""
    if isinstance(value, str) and value.lower() in ("false", "0", "no"):
        return False
    return None if value in (None, "", [], {}) else bool(value)
