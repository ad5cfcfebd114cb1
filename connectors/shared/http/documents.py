"""Finds things in the JSON of a reply: values by path, errors, counts and flags.

Nothing here quotes a reply's values, which may be customers' data.
"""

import re
from collections.abc import Callable, Iterable
from typing import Any

import jmespath
from jmespath.exceptions import JMESPathError
from jmespath.parser import ParsedResult

from ....config.references import strings_in

_NEXT_FIELD = re.compile(
    r"(?i)(@?odata\.|@|__?)?(next[_-]?(page)?[_-]?(url|uri|link|href|cursor|token|key|offset|records?url)?"
    r"|has[_-]?(more|next)([_-]?page)?|continuation[_-]?(token)?)"
)
_CURSOR = re.compile(r"(?i)((after|end)[_-]?)?cursor|after|offset|marker|bookmark|_?scroll[_-]?id|page[_-]?token")
_SEARCH_DEPTH = 3
_CODE = re.compile(r"[\w./-]{1,60}", re.ASCII)
_QUOTED_NAME = re.compile(r"""['"`]\$?(\w{1,60})(?=['"`])""")
_MOST_NAMED = 3


def _is_bad_status(value: Any) -> bool:
    if isinstance(value, str):
        return value.lower() in ("error", "fail", "failed", "failure", "rejected")
    return isinstance(value, int) and 400 <= value < 600


_ERROR_FIELDS: dict[str, Callable[[Any], bool]] = {
    **dict.fromkeys(("error", "errors"), bool),
    **dict.fromkeys(("ok", "success"), lambda value: value is False),
    **dict.fromkeys(("code", "status", "statusCode", "status_code"), _is_bad_status),
}


class Path:
    """A JMESPath expression. A reply that it cannot be applied to gives null."""

    def __init__(self, expression: str, tree: Any = None) -> None:
        """`tree` is a part of the expression's syntax tree, to use in place of the whole."""
        self.expression = expression
        self.tree: Any = tree or jmespath.compile(expression).parsed
        self._compiled = ParsedResult(expression, self.tree)
        self.names = _field_names(self.tree)
        self.is_plain = self.tree["type"] == "current" or _is_plain(self.tree)

    def is_apart_from(self, other: "Path") -> bool:
        """Whether this is sure to read nothing at, above or below that plain path."""
        operands = _operands(self.tree)
        paths = [_field_names(node) for node in operands if node["type"] != "literal"]
        apart = (any(own != its for own, its in zip(names, other.names, strict=False)) for names in paths)
        return all(node["type"] == "literal" or _is_plain(node) for node in operands) and all(apart)

    def find(self, document: Any) -> Any:
        try:
            return self._compiled.search(document)
        except (JMESPathError, TypeError):
            return None

    def test(self, document: Any) -> Any:
        """Like `find`, but null where none of the fields is there, since comparing a misspelt one would give false."""
        fields = _fields_used(self.tree)
        return self.find(document) if not fields or any(_has(document, names) for names in fields) else None

    def finds_explicit_null(self, document: Any) -> bool:
        """Whether the field is there and null. JMESPath gives null for a missing field too."""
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


def error_fields(document: dict[str, Any]) -> list[str]:
    """The fields that report an error in one of the common ways, such as `ok: false` inside a 200."""
    return [name for name, says_no in _ERROR_FIELDS.items() if name in document and says_no(document[name])]


def reports_error(document: Any, records: Path) -> bool:
    return isinstance(document, dict) and any([name] != records.names[:1] for name in error_fields(document))


def error_details(codes: Iterable[Any], messages: Any, written: Any) -> str:
    """What a message may show of an error: its codes, and the names in it that the user has `written`."""
    own = {word for text in strings_in(written) for word in re.findall(r"\w+", text)}
    names = [f"`{name}`" for text in strings_in(messages) for name in _QUOTED_NAME.findall(text) if name in own]
    bounded = [code for code in codes if isinstance(code, str) and _CODE.fullmatch(code)]
    parts = [
        f"{label} {', '.join(list(dict.fromkeys(items))[:_MOST_NAMED])}"
        for label, items in (("code", bounded), ("about", names))
        if items
    ]
    return f" ({'; '.join(parts)})" if parts else ""


def stray_next_field(document: Any, *, cursors: bool, depth: int = _SEARCH_DEPTH) -> str | None:
    """The path of a field that looks like a next link or token."""
    for name, value in document.items() if isinstance(document, dict) and depth else ():
        inner = stray_next_field(value, cursors=cursors, depth=depth - 1)
        filled = any(value.values()) if isinstance(value, dict) else value not in (None, False, "", "false", [])
        if filled and (_NEXT_FIELD.fullmatch(name) or (cursors and isinstance(value, str) and _CURSOR.fullmatch(name))):
            return str(name)
        if inner and re.fullmatch(r"[\w@.]{1,30}", name):
            return f"{name}.{inner}"
    return None


def as_count(value: Any) -> int | None:
    """A total as an integer, even from "812" or 812.0. None for a negative one, which means "unknown"."""
    match = re.fullmatch(r"([0-9]{1,18})(\.0*)?", str(value).strip())
    return int(match[1]) if match else None


def as_flag(value: Any) -> bool | None:
    """A value as true or false. None for null or an empty value, which say nothing either way."""
    if isinstance(value, str) and value.lower() in ("false", "0", "no"):
        return False
    return None if value in (None, "", [], {}) else bool(value)
