"""`${NAME}` references to the environment. `$${` is a literal `${`."""

import re
from collections.abc import Callable, Iterator, Mapping
from typing import Any
from urllib.parse import quote

_REFERENCE = re.compile(r"\$(\$)\{|\$\{([A-Za-z_][A-Za-z0-9_]*)\}")
_REFERENCE_OR_PARAMETER = re.compile(_REFERENCE.pattern + r"|\{([\w.]+)\}")
_CREDENTIALS = re.compile(r"[\w+]+://[^/@]*@")


def strings_in(value: Any) -> Iterator[str]:
    if isinstance(value, str):
        yield value
    elif isinstance(value, dict | list | tuple):
        for item in value.values() if isinstance(value, dict) else value:
            yield from strings_in(item)


def map_strings(value: Any, change: Callable[[str], Any]) -> Any:
    if isinstance(value, str):
        return change(value)
    if isinstance(value, dict):
        return {name: map_strings(item, change) for name, item in value.items()}
    if isinstance(value, list | tuple):
        return [map_strings(item, change) for item in value]
    return value


def names_in(value: Any) -> list[str]:
    return sorted({match[2] for text in strings_in(value) for match in _REFERENCE.finditer(text) if match[2]})


def fill(text: str, variable: Callable[[str], str], parameters: Mapping[str, str]) -> str:
    """Fill in each `${NAME}`, and each `{name}` that is among the parameters. No value is itself filled in."""

    def value_of(match: re.Match[str]) -> str:
        return "${" if match[1] else variable(match[2]) if match[2] else parameters.get(match[3], match[0])

    return _REFERENCE_OR_PARAMETER.sub(value_of, text)


def check_references(text: str) -> None:
    if "${" in _REFERENCE.sub(" ", text):
        raise ValueError("has a broken reference; write ${NAME}, or $${ for a literal ${")


def resolve(text: str, values: Mapping[str, str]) -> str:
    credentials = _CREDENTIALS.match(text)

    def value_of(match: re.Match[str]) -> str:
        if match[1]:
            return "${"
        # A password's own @ or / would otherwise cut the URL short, and send the rest of it to a name server.
        in_credentials = credentials is not None and match.end() < credentials.end()
        return quote(values[match[2]], safe="%:", errors="surrogateescape") if in_credentials else values[match[2]]

    return _REFERENCE.sub(value_of, text)
