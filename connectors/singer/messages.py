"""Parsing a tap's messages into rows, column types and state."""

from typing import Any

from ...records.errors import bad_configuration
from ...records.poison import Unreadable, row_from_json
from ...records.rows import Row

_WITHOUT_ROWS = ("ACTIVATE_VERSION", "METRIC", "LOG")
_CONTENT = {"RECORD": "record", "SCHEMA": "schema"}
# Text and whole numbers are left to their values: such a column widens, where a declared one would refuse rows.
_TYPES = {"number": "numeric", "boolean": "boolean", "object": "jsonb", "array": "jsonb"}
_FORMATS = {"date-time": "timestamptz", "date": "date", "singer.decimal": "numeric"}


class Stream:
    """Follows one stream through a tap's output. With no `names`, that is the only one which has records."""

    def __init__(self, names: set[str]) -> None:
        self.names = names
        self.was_named = bool(names)
        self.others: set[str] = set()
        self.was_seen = self.has_records = False
        self.state: Any = None
        self._types: dict[str, dict[str, str]] = {}

    @property
    def types(self) -> dict[str, str]:
        return next((types for name, types in self._types.items() if name in self.names or not self.names), {})

    def take(self, line: bytes) -> Row | None:
        """Take in one line, and return its row if it has one. Raises Unreadable if it may have been a row."""
        kind, message = parse_message(line)
        if kind == "STATE":
            self.state = message["value"]
        if kind not in _CONTENT:
            return None
        name = message["stream"]
        if kind == "RECORD" and not self.names:
            self.names = {name}
        if self.names and name not in self.names:
            if kind == "RECORD" and not self.was_named:
                listed = " and ".join(sorted({*self.names, name}))
                raise bad_configuration(f"The tap sends both {listed}. Set `stream` to one of them.")
            self.others.add(name)
            return None
        self.was_seen = True
        if kind == "SCHEMA":
            self._types[name] = declared_types(message["schema"])
            return None
        self.has_records = True
        record: Row = message["record"]
        return record


def parse_message(line: bytes) -> tuple[str, dict[str, Any]]:
    message = row_from_json(line)
    kind = str(message.get("type")).upper()
    if kind in _CONTENT:
        if not (isinstance(message.get("stream"), str) and isinstance(message.get(_CONTENT[kind]), dict)):
            raise Unreadable("malformed", f"It is a {kind} message that lacks its `stream` or `{_CONTENT[kind]}`.")
    elif kind == "STATE":
        if "value" not in message:
            raise Unreadable("malformed", "It is a STATE message with no `value`.")
    elif kind == "BATCH":
        raise bad_configuration("The tap sends its rows in BATCH files. Take `batch_config` out of its `config`.")
    elif kind not in _WITHOUT_ROWS:
        raise Unreadable("unknown_format", "Its `type` is not that of a Singer message.")
    return kind, message


def declared_types(schema: dict[str, Any]) -> dict[str, str]:
    fields = schema.get("properties")
    return {name: _type_of(field) for name, field in fields.items()} if isinstance(fields, dict) else {}


def _type_of(field: Any) -> str:
    """The Postgres type for a field's JSON schema. Empty unless it allows just one type, beside null."""
    if not isinstance(field, dict):
        return ""
    if isinstance(choices := field.get("anyOf"), list):
        found = {_type_of(choice) for choice in choices if choice not in ({"type": "null"}, {"type": ["null"]})}
        return found.pop() if len(found) == 1 else ""
    given = field.get("type")
    kinds = [str(kind) for kind in (given if isinstance(given, list) else [given]) if kind != "null"]
    if kinds == ["string"]:
        return _FORMATS.get(str(field.get("format")), "")
    return _TYPES.get(kinds[0], "") if len(kinds) == 1 else ""
