"""The building blocks of settings: a base class, and field types that carry their own checks."""

import re
from collections.abc import Callable
from itertools import pairwise
from typing import Annotated, ClassVar

import msgspec

from .units import parse_allowance, parse_rate


class Settings(msgspec.Struct, frozen=True, kw_only=True, omit_defaults=True):
    """A block of the project file. `__post_init__` may raise ValueError, whose text must not quote a value."""

    one_of: ClassVar[tuple[str, ...]] = ()  # Keys of which exactly one must be given.


def checked(check: Callable[[str], object]) -> msgspec.Meta:
    """Have the project file's reader call `check` on a text field; it raises ValueError to refuse the text."""
    return msgspec.Meta(extra={"check": check})


def check_path(expression: str) -> None:
    import jmespath
    from jmespath.lexer import Lexer

    try:
        jmespath.compile(expression)
        tokens = list(Lexer().tokenize(expression))
    except (ValueError, RecursionError):
        if re.search(r"\{\w+\}", re.sub(r"'[^']*'", "", expression)):
            raise ValueError(
                "is not valid JMESPath. A variable or parameter goes in single quotes, as '${SALT}' or '{day}'"
            ) from None
        raise ValueError(
            "is not valid JMESPath. Text goes in single quotes, numbers in backticks, and an unusual name in double "
            "quotes, which YAML keeps only inside quotes of its own: '\"First name\"'"
        ) from None
    for before, token in pairwise(tokens):
        if before["type"] not in ("eq", "ne", "lt", "lte", "gt", "gte"):
            continue
        if token["type"] == "quoted_identifier":
            raise ValueError(
                "has double quotes after a comparison, which JMESPath reads as the name of a field; use single quotes"
            )
        if token["type"] == "unquoted_identifier" and str(token["value"]).lower() in ("true", "false", "null"):
            word = str(token["value"]).lower()
            raise ValueError(
                f"has a bare {word}, which JMESPath reads as the name of a field; write it in backticks, as `{word}`"
            )


def _check_expression(text: str) -> None:
    from ..records.expressions import Expression

    check_path(text)
    Expression(text)


def _check_url(url: str) -> None:
    if not re.match(r"(?i)https?://[^/?#\s]|\$\{", url):
        raise ValueError("must start with http:// or https://")


Text = Annotated[str, msgspec.Meta(min_length=1)]
Positive = Annotated[int, msgspec.Meta(ge=1, le=10**15)]
HttpUrl = Annotated[str, checked(_check_url)]
JsonPath = Annotated[str, checked(check_path)]
RowExpression = Annotated[str, checked(_check_expression)]
Rate = Annotated[str, checked(parse_rate)]
Allowance = Annotated[str, checked(parse_allowance)]
