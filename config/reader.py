"""Turning a part of the project file into settings, guided by their types. No message quotes a value."""

import re
from collections.abc import Collection, Sequence
from difflib import get_close_matches
from functools import cache
from typing import Any, TypeVar

from msgspec import inspect as types

from .document import Node, Problem
from .references import check_references
from .units import parse_duration

Shape = TypeVar("Shape")

_BOOLEANS = {"true": True, "yes": True, "on": True, "false": False, "no": False, "off": False}
_ALIKE = 0.7  # Lower, and words that only share a few letters are offered.
_MOST_LISTED = 40
_type_info = cache(types.type_info)


def read(shape: type[Shape], node: Node, where: str, *, also: Collection[str] = ()) -> Shape:
    """Read a block as settings of that shape. `also` names keys that the caller has dealt with."""
    settings: Shape = _read_struct(struct_info(shape), node, where, also)
    return settings


def read_part(shape: type, node: Node, where: str, *, also: Collection[str] = ()) -> dict[str, Any]:
    """Read the keys of a block that others will complete."""
    return _read_fields(struct_info(shape), node, where, also)


def struct_info(shape: type) -> types.StructType:
    info = _type_info(shape)
    assert isinstance(info, types.StructType)
    return info


def entries(node: Node | None, where: str) -> dict[str, Node]:
    if node is None or node.value is None:
        return {}
    if not isinstance(node.value, dict):
        raise Problem(node.line, f"`{where}` must be a mapping of keys to values")
    return node.value


def refuse_unknown(given: dict[str, Node], known: Collection[str], where: str) -> None:
    for name, node in given.items():
        if name not in known:
            within = f" in `{where}`" if where else ""
            # `token:abc` inside braces is one key to YAML, and its second half may be a secret.
            shown = name.partition(":")[0] + ":…" if ":" in name else name
            raise Problem(node.line, f"unknown key `{shown}`{within}. {suggest(name.partition(':')[0], known)}")


def suggest(name: str, known: Collection[str]) -> str:
    if not known:
        return "There are none."
    by_lower = {each.lower(): each for each in known}
    if close := get_close_matches(name.lower(), by_lower, n=1, cutoff=_ALIKE):
        return f"Did you mean `{by_lower[close[0]]}`?"
    return f"Choose from: {', '.join(sorted(known))}." if len(known) <= _MOST_LISTED else "None is spelt like it."


def choose(node: Node, choices: Collection[str], where: str) -> str:
    text = node.value if isinstance(node.value, str) else ""
    for choice in choices:
        if choice.lower() == text.strip().lower():
            return choice
    close = get_close_matches(text, choices, n=1, cutoff=_ALIKE)
    hint = f" Did you mean `{close[0]}`?" if close else ""
    if node.value is None and "null" in choices:
        hint = ' Write "null" in quotes.'
    raise Problem(node.line, f"`{where}` must be one of: {', '.join(choices)}.{hint}")


def _read(info: types.Type, node: Node, where: str) -> Any:
    match info:
        case types.Metadata():
            value = _read(info.type, node, where)
            _refuse_if_raises((info.extra or {})["check"], value, node, where)
            return value
        case types.UnionType():
            return _read_union(info.types, node, where)
        case types.StructType():
            return _read_struct(info, node, where, also=())
        case types.DictType():
            return {
                name: _read(info.value_type, item, f"{where}.{name}") for name, item in entries(node, where).items()
            }
        case types.ListType() | types.VarTupleType():
            items = node.value if isinstance(node.value, list) else [] if node.value is None else [node]
            values = [_read(info.item_type, item, where) for item in items]
            return values if isinstance(info, types.ListType) else tuple(values)
        case types.LiteralType():
            return choose(node, choices_in(info), where)
        case types.EnumType():
            return info.cls(choose(node, choices_in(info), where))
        case types.AnyType():
            return _untyped(node, where)
    return _read_scalar(info, node, where)


def _read_scalar(info: types.Type, node: Node, where: str) -> Any:
    text = node.value
    if not isinstance(text, str):
        raise Problem(node.line, f"`{where}` " + ("needs a value" if text is None else _not_one_value(node)))
    match info:
        case types.BoolType():
            if node.quoted or text.lower() not in _BOOLEANS:
                raise Problem(node.line, f"`{where}` must be true or false, with no quotes")
            return _BOOLEANS[text.lower()]
        case types.IntType():
            if not re.fullmatch(r"\d[\d_]{0,20}", text) or not (
                (info.ge or 0) <= int(text.replace("_", "")) <= (info.le or 10**18)
            ):
                raise Problem(node.line, f"`{where}` must be a whole number from {info.ge:,} to {info.le:,}")
            return int(text.replace("_", ""))
        case types.TimeDeltaType():
            return _refuse_if_raises(parse_duration, text, node, where)
        case types.StrType(min_length=1) if not text:
            raise Problem(node.line, f"`{where}` cannot be empty")
    _refuse_if_raises(check_references, text, node, where)
    return text


def _not_one_value(node: Node) -> str:
    if isinstance(node.value, list):
        return "must be a single value, not a list"
    return "must be a single value, not a mapping; put quotes around text that starts with {"


def _read_union(members: Sequence[types.Type], node: Node, where: str) -> Any:
    if node.value is None and any(isinstance(member, types.NoneType) for member in members):
        return None
    members = [member for member in members if not isinstance(member, types.NoneType)]
    tagged = {str(member.tag): member for member in members if isinstance(member, types.StructType) and member.tag}
    if tagged:
        tag = node if isinstance(node.value, str) else entries(node, where).get("type")
        if tag is None:
            refuse_unknown(entries(node, where), {"type"} | {f.name for m in tagged.values() for f in m.fields}, where)
            raise Problem(node.line, f"`{where}` needs a `type`: one of {', '.join(tagged)}")
        block = Node({}, node.line) if tag is node else node
        return _read_struct(tagged[choose(tag, tagged, f"{where}.type")], block, where, also=["type"])
    if any(isinstance(member, types.FloatType) for member in members):
        return _read_scalar_or_struct(members, node, where)
    match members:
        case [types.BoolType(), types.LiteralType() as words] if str(node.value).strip().lower() not in _BOOLEANS:
            return choose(node, ["true", "false", *choices_in(words)], where)
        case [types.BoolType(), types.IntType() as number] if str(node.value).lower() not in _BOOLEANS:
            return _read(number, node, where)
        case [types.Metadata() | types.StrType(), types.BoolType()] if _is_true_or_false(node):
            return _untyped(node, where)
    lists = [member for member in members if isinstance(member, types.ListType)]
    return _read(lists[0] if lists and isinstance(node.value, list) else members[0], node, where)


def _read_scalar_or_struct(members: Sequence[types.Type], node: Node, where: str) -> Any:
    if isinstance(node.value, str):
        return _untyped(node, where)
    structs = [member for member in members if isinstance(member, types.StructType)]
    # YAML reads an unquoted {name} as a mapping with no value.
    if structs and isinstance(node.value, dict) and any(item.value is not None for item in node.value.values()):
        return _read_struct(structs[0], node, where, also=())
    raise Problem(node.line, f"`{where}` " + ("needs a value" if node.value is None else _not_one_value(node)))


def _is_true_or_false(node: Node) -> bool:
    return isinstance(node.value, str) and not node.quoted and isinstance(plain_scalar(node.value), bool)


def _read_struct(info: types.StructType, node: Node, where: str, also: Collection[str]) -> Any:
    values = _read_fields(info, node, where, also)
    for field in info.fields:
        if field.required and field.name not in values:
            raise Problem(node.line, f"`{where}` needs the key `{field.encode_name}`{_choices_of(field.type)}")
    if (names := one_of(info)) and sum(values.get(name) is not None for name in names) != 1:
        raise Problem(node.line, f"`{where}` needs the key {' or '.join(f'`{name}`' for name in names)}, and only one")
    return _refuse_if_raises(lambda fields: info.cls(**fields), values, node, where)


def one_of(info: types.StructType) -> Sequence[str]:
    return getattr(info.cls, "one_of", ())


def choices_in(info: types.LiteralType | types.EnumType) -> list[str]:
    return list(map(str, info.values if isinstance(info, types.LiteralType) else info.cls))


def _choices_of(info: types.Type) -> str:
    if isinstance(info, types.LiteralType | types.EnumType):
        return f": one of {', '.join(choices_in(info))}"
    if isinstance(info, types.UnionType):
        return f", with a `type` of {', '.join(str(m.tag) for m in info.types if isinstance(m, types.StructType))}"
    return ""


def _read_fields(info: types.StructType, node: Node, where: str, also: Collection[str]) -> dict[str, Any]:
    given = entries(node, where)
    fields = {field.encode_name: field for field in info.fields}
    refuse_unknown(given, [*fields, *also], where)
    known = ((fields[name], item) for name, item in given.items() if name in fields)
    return {field.name: _read(field.type, item, f"{where}.{field.encode_name}") for field, item in known}


def _untyped(node: Node, where: str) -> Any:
    """Any JSON value. What only looks like a number or a date (007, 1.10, 2026-01-01, no) stays text."""
    if isinstance(node.value, dict):
        return {name: _untyped(item, f"{where}.{name}") for name, item in node.value.items()}
    if isinstance(node.value, list):
        return [_untyped(item, where) for item in node.value]
    if node.value is None:
        return None
    _refuse_if_raises(check_references, node.value, node, where)
    return node.value if node.quoted else plain_scalar(node.value)


def plain_scalar(text: str) -> str | int | float | bool:
    """A boolean or number where the text is exactly how one is written, else the text."""
    if text.lower() in ("true", "false"):
        return text.lower() == "true"
    if re.fullmatch(r"0|-?[1-9][0-9]{0,99}", text):
        return int(text)
    return float(text) if re.fullmatch(r"-?[0-9]+\.[0-9]+", text) and repr(float(text)) == text else text


def _refuse_if_raises(check: Any, value: Any, node: Node, where: str) -> Any:
    try:
        return check(value)
    except ValueError as error:
        raise Problem(node.line, f"`{where}` {error}") from None
