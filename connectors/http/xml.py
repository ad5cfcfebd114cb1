"""Reads XML as the value that JSON would give, so that the same paths work on both."""

from typing import Any
from xml.parsers import expat

from ...records.limits import MAX_DEPTH


class HasEntities(Exception):
    """The document declares an entity, or uses one from elsewhere. None is expanded or fetched."""


def parse_xml(document: bytes | str) -> dict[str, Any]:
    """The root element under its name. Attributes are `@name`, and an element that repeats is a list.

    An element with only text is that text, or null if it is empty. Beside others, the text is `#text`.
    Raises ValueError unless the XML is well formed, and RecursionError past MAX_DEPTH.
    """
    top: dict[str, Any] = {}
    unclosed: list[tuple[dict[str, Any], list[str]]] = [(top, [])]

    def start(name: str, attributes: dict[str, str]) -> None:
        if len(unclosed) > MAX_DEPTH // 2:  # Each element may become an object inside a list.
            raise RecursionError
        unclosed.append(({f"@{n}": value for n, value in attributes.items() if n.partition(":")[0] != "xmlns"}, []))

    def end(name: str) -> None:
        members, texts = unclosed.pop()
        text, siblings = "".join(texts), unclosed[-1][0]
        if members and text.strip():
            members["#text"] = text
        value = members or text or None
        if name not in siblings:
            siblings[name] = value
        elif isinstance(siblings[name], list):
            siblings[name].append(value)
        else:
            siblings[name] = [siblings[name], value]

    def refuse(*_: object) -> None:
        raise HasEntities

    parser = expat.ParserCreate()
    parser.buffer_text = parser.specified_attributes = True  # A default in a DTD would be copied into every element.
    parser.StartElementHandler, parser.EndElementHandler = start, end
    parser.CharacterDataHandler = lambda text: unclosed[-1][1].append(text)
    parser.EntityDeclHandler = parser.SkippedEntityHandler = refuse
    try:
        parser.Parse(document.lstrip(), True)
    except (expat.ExpatError, LookupError):
        raise ValueError from None
    return top
