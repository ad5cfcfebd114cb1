"""Finding the `:name` parameters of a SQL query."""

import re
from collections.abc import Callable, Collection, Iterator
from dataclasses import dataclass
from typing import Literal

from ...config.sync import PARAMETER_NAME

Syntax = Literal["postgres", "mysql", "sqlite", "standard"]

_STANDARD = r"""'[^']*'?|"[^"]*"?"""
_QUOTED: dict[Syntax, str] = {
    "postgres": rf"[Ee]'(?:[^'\\]|\\.|'')*'?|{_STANDARD}|(?P<tag>\$(?:[^\W\d]\w*)?\$).*?(?:(?P=tag)|\Z)",
    "mysql": r"""'(?:[^'\\]|\\.)*'?|"(?:[^"\\]|\\.)*"?|`[^`]*`?""",
    "sqlite": rf"{_STANDARD}|`[^`]*`?|\[[^\]]*\]?",
    "standard": _STANDARD,
}
_LINE_COMMENTS = {"mysql": r"(?:--(?=\s|\Z)|#)[^\n]*", "postgres": r"--[^\r\n]*"}
_COMMENT_EDGE = re.compile(r"/\*|\*/")
_OPERAND_END = re.compile(r"""[\w$'")\]]""")


@dataclass(frozen=True, slots=True)
class Query:
    """A query cut at its parameters. `texts` has one more entry than `names`, which stand between them."""

    texts: list[str]
    names: list[str]

    def joined(self, placeholders: list[str], escape: Callable[[str], str] = str) -> str:
        return "".join(escape(text) + gap for text, gap in zip(self.texts, [*placeholders, ""], strict=True))


def parse_query(sql: str, syntax: Syntax, declared: Collection[str]) -> Query:
    """Cuts a query at its parameters, and drops a final semicolon.

    In `list[:n]`, `:n` is a parameter only if it is `declared`; otherwise it is a slice up to the column n.
    """
    texts, names = [], []
    start = end = 0
    previous = ""
    brackets: list[Literal["subscript", "array", "round"]] = []
    for token in _tokens(sql, syntax):
        text = token[0]
        if token["name"]:
            if brackets[-1:] == ["subscript"]:
                is_other = token["name"] not in declared if previous == "[" else _OPERAND_END.match(previous[-1])
            else:
                is_other = token.start() > 0 and _OPERAND_END.match(sql, token.start() - 1)  # json_object('a':b)
            if not is_other:
                texts.append(sql[start : token.start()])
                names.append(token["name"])
                start = token.end()
        elif text == "(":
            brackets.append("round")
        elif text == "[":
            is_subscript = previous.lower() != "array" and _OPERAND_END.match(previous[-1:])
            brackets.append("subscript" if is_subscript else "array")
        elif text in (")", "]"):
            del brackets[-1:]
        previous = text
        end = end if text == ";" else token.end()
    return Query([*texts, sql[start:end]], names)


def _tokens(sql: str, syntax: Syntax) -> Iterator[re.Match[str]]:
    """The query's tokens, without spaces and comments."""
    line_comment = _LINE_COMMENTS.get(syntax, r"--[^\n]*")
    pattern = re.compile(
        rf"(?P<blank>\s+|{line_comment})|/\*|{_QUOTED[syntax]}|::|:(?P<name>{PARAMETER_NAME})|\w[\w$]*|.", re.DOTALL
    )
    position = 0
    while token := pattern.match(sql, position):
        position = token.end()
        if token[0] == "/*":
            position = _end_of_comment(sql, position, nests=syntax == "postgres")
        elif not token["blank"]:
            yield token


def _end_of_comment(sql: str, start: int, *, nests: bool) -> int:
    depth = 1
    for edge in (_COMMENT_EDGE if nests else re.compile(r"\*/")).finditer(sql, start):
        depth += 1 if edge[0] == "/*" else -1
        if not depth:
            return edge.end()
    return len(sql)
