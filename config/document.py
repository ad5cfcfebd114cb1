"""A YAML file as a tree whose every value knows its line."""

from dataclasses import dataclass
from pathlib import Path

import yaml

MAX_BYTES = 10_000_000
MAX_VALUES = 1_000_000
MAX_CHARACTERS = 100_000_000
MAX_DEPTH = 50


@dataclass(frozen=True, slots=True)
class Node:
    """A value and its line. Scalars stay as written: only the key that holds one knows whether `007` is text."""

    value: "dict[str, Node] | list[Node] | str | None"
    line: int
    quoted: bool = False


class Problem(Exception):
    def __init__(self, line: int, message: str) -> None:
        super().__init__(message)
        self.line = line
        self.message = message


def read_document(path: Path) -> Node:
    with path.open("rb") as file:
        return parse_document(file.read(MAX_BYTES + 1))


def parse_document(content: bytes) -> Node:
    if len(content) > MAX_BYTES:
        raise Problem(1, f"the file is larger than the limit of {MAX_BYTES // 10**6} MB")
    try:
        root = _composed(content)
    except yaml.MarkedYAMLError as error:
        # The parser's own text quotes the line, which may hold a password.
        mark = error.problem_mark or error.context_mark
        raise Problem(mark.line + 1 if mark else 1, f"not valid YAML: {error.problem}{_hint(error, content)}") from None
    except yaml.YAMLError:
        raise Problem(1, "the file is not plain text in UTF-8; save it in that encoding") from None
    except RecursionError:
        raise Problem(1, f"values are nested more than {MAX_DEPTH} deep") from None
    return Node(None, 1) if root is None else _Builder().build(root, root.start_mark.line + 1, depth=0)


def _composed(content: bytes) -> yaml.Node | None:
    loader = yaml.SafeLoader(content)  # The pure-Python parser refuses endless nesting, where the one in C would crash.
    try:
        return loader.get_single_node()
    except (ValueError, OverflowError):
        raise Problem(loader.line + 1, "not valid YAML: an escape or a version number is out of range") from None


def _hint(error: yaml.MarkedYAMLError, content: bytes) -> str:
    if "\N{NO-BREAK SPACE}".encode() in content:
        return "; the file holds non-breaking spaces, which YAML does not take for spaces"
    if "'\\t'" in str(error.problem):
        return "; indent with spaces, not tabs"
    return "; put quotes around a value that holds { or [" if "flow" in str(error.context) else ""


class _Builder:
    def __init__(self) -> None:
        self._values = self._characters = 0

    def build(self, node: yaml.Node, line: int, depth: int) -> Node:
        self._values += 1
        if depth > MAX_DEPTH:
            raise Problem(line, f"values are nested more than {MAX_DEPTH} deep")
        if self._values > MAX_VALUES:
            raise Problem(line, f"the file's aliases expand to more than {MAX_VALUES:,} values")
        if isinstance(node, yaml.ScalarNode):
            self._characters += len(node.value)
            if self._characters > MAX_CHARACTERS:
                raise Problem(line, f"the file's aliases expand to more than {MAX_CHARACTERS // 10**6} MB of text")
            if not node.value.isprintable() and any(c == "\0" or "\ud800" <= c <= "\udfff" for c in node.value):
                raise Problem(line, "text cannot hold NUL or half a surrogate pair")
            return Node(None if node.tag.endswith(":null") else node.value, line, quoted=bool(node.style))
        if isinstance(node, yaml.SequenceNode):
            return Node([self.build(item, item.start_mark.line + 1, depth + 1) for item in node.value], line)
        return Node(self._entries(node, depth + 1), line)

    def _entries(self, mapping: yaml.Node, depth: int) -> dict[str, Node]:
        merged: dict[str, Node] = {}
        own: dict[str, Node] = {}
        for key, value in mapping.value:
            line = key.start_mark.line + 1
            child = self.build(value, line, depth)
            if not isinstance(self.build(key, line, depth).value, str | None):
                raise Problem(line, "a key must be plain text; put quotes around a value that starts with {")
            if key.tag.endswith(":merge"):
                inherited: dict[str, Node] = {}
                for parent in reversed(child.value) if isinstance(child.value, list) else [child]:
                    if not isinstance(parent.value, dict):
                        raise Problem(line, "`<<` takes a mapping, or a list of them")
                    inherited |= parent.value
                merged = inherited | merged
            elif key.value in own:
                raise Problem(line, f"`{key.value}` is given twice; the first is on line {own[key.value].line}")
            else:
                own[key.value] = child
        return merged | own
