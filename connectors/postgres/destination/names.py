"""Names in Postgres. Statements that hold them take no parameters, so a % in a name is just a character."""

from hashlib import blake2b

from ..client import quoted as quoted
from ..settings import MAX_NAME_BYTES

POSITION = "_rowcall_position"
SOURCE_ROW = "_rowcall_source"
_RESERVED = {"", "tableoid", "xmin", "cmin", "xmax", "cmax", "ctid", POSITION, SOURCE_ROW}


def literal(text: str) -> str:
    return "E'" + text.replace("\\", "\\\\").replace("'", "''") + "'"


def listed(names: list[str], table: str = "") -> str:
    return ", ".join(f"{table}.{quoted(name)}" if table else quoted(name) for name in names)


def is_storable(field: str) -> bool:
    return not any(character == "\0" or "\ud800" <= character <= "\udfff" for character in field)


def column_name(field: str) -> str:
    """The field's own name wherever Postgres allows it, else a form that depends on nothing but the field."""
    data = field.encode()
    if len(data) <= MAX_NAME_BYTES and field not in _RESERVED:
        return field
    suffix = "_" + blake2b(data, digest_size=5).hexdigest()
    return data[: MAX_NAME_BYTES - len(suffix)].decode(errors="ignore") + suffix
