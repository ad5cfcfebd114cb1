"""A JSON Schema of the project file, for editors. It takes whatever `reader` takes, so the two change together."""

import re
from collections.abc import Iterable, Mapping, Sequence
from datetime import timedelta
from typing import Any

from msgspec import inspect as types

from ..records.errors import Side
from .project import Types, Unusable
from .reader import choices_in, one_of, struct_info
from .sync import EndpointSettings, ForEach, SyncOptions
from .tables import TABLE_KEYS
from .units import format_duration

Schema = dict[str, Any]


def project_schema(settings_types: Types) -> Schema:
    """In draft 7, which is the one that editors know best."""
    writer = _Writer()
    ends = {side: writer.end(side, shapes) for side, shapes in settings_types.items()}
    options = writer.fields(struct_info(SyncOptions))
    options["per_table"] = _mapping(_closed({name: options[name] for name in TABLE_KEYS}))
    partial_ends = {side: _ref(side) for side in ends}
    top = {
        "workspace": _ref("text"),
        **{f"{side}s": _mapping(_ref(f"{side}.block")) for side in ends},
        "defaults": _closed(options | partial_ends),
        "syncs": {"type": "object", "minProperties": 1, "additionalProperties": _closed(options | ends)},
    }
    return {
        "$schema": "http://json-schema.org/draft-07/schema#",
        "title": "Rowcall project file",
        **_closed(top, required=["syncs"]),
        "definitions": dict(sorted(writer.definitions.items())),
    }


class _Writer:
    def __init__(self) -> None:
        self._names: dict[type, str] = {}
        self.definitions: dict[str, Schema] = {
            # What YAML takes for a number or a boolean is text to a key that wants text.
            "text": {"type": ["string", "number", "boolean"]},
            "flag": {"anyOf": [{"type": "boolean"}, _in_any_case(["true", "false", "yes", "no", "on", "off"])]},
            "duration": {
                "description": "Such as 500ms, 2s, 15m, 24h or 30d. A bare number is seconds.",
                "type": ["string", "number"],
                "minimum": 0,
                "pattern": r"^\s*\d+(\.\d+)? ?([mM][sS]|[smhdSMHD])?\s*$",
            },
        }

    def end(self, side: Side, shapes: Mapping[str, type[EndpointSettings]]) -> Schema:
        """A sync's own source or destination. Defines the partial forms of it on the way."""
        infos = {name: _usable(shapes, name) for name in sorted(shapes)}
        fields = {name: self.fields(info) for name, info in infos.items() if info}
        common = {"type": _choice(list(infos)), "use": _ref("text"), "account": _or_null(_ref("text"))}
        if side == "source":
            common["for_each"] = _or_null(self._struct(struct_info(ForEach)))
        for name, own in fields.items():
            self.definitions[f"{side}.{name}"] = _closed(dict.fromkeys(common, True) | own)
        # A schema cannot follow `use` to its type, so such a block may have the keys of any.
        untyped = _closed(dict.fromkeys(common, True) | _pooled(fields.values()))
        untyped["additionalProperties"] = len(fields) < len(infos)
        self.definitions[f"{side}.block"] = {
            "type": ["object", "null"],
            "properties": common,
            "allOf": [
                {"if": {"required": ["type"]}, "else": untyped},
                *({"if": _has_type(name), "then": _ref(f"{side}.{name}")} for name in fields),
            ],
        }
        self.definitions[side] = {"if": _ref("text"), "else": _ref(f"{side}.block")}
        whole = [
            {"if": _has_type(name), "then": {"required": required}}
            for name, info in infos.items()
            if info and (required := _required(info))
        ]
        return {"allOf": [_ref(side), {"if": {"required": ["use"]}, "else": {"allOf": whole}}]}

    def fields(self, info: types.StructType) -> dict[str, Schema]:
        return {field.encode_name: _with_default(self._value(field.type), field.default) for field in info.fields}

    def _value(self, info: types.Type) -> Schema:
        match info:
            case types.Metadata():
                return self._value(info.type)
            case types.UnionType():
                return self._union(info.types)
            case types.StructType():
                return self._struct(info)
            case types.DictType():
                return _mapping(self._value(info.value_type))
            case types.ListType() | types.VarTupleType():
                item = self._value(info.item_type)
                return {"if": {"type": ["array", "null"]}, "then": {"items": item}, "else": item}
            case types.LiteralType() | types.EnumType():
                return _choice(choices_in(info))
            case types.AnyType():
                return {}
            case types.BoolType():
                return _ref("flag")
            case types.IntType():
                highest = {"maximum": info.le} if info.le else {}
                return {"type": ["integer", "string"], "pattern": r"^\d[\d_]*$", "minimum": info.ge or 0} | highest
            case types.TimeDeltaType():
                return _ref("duration")
        return _ref("text")

    def _union(self, members: Sequence[types.Type]) -> Schema:
        others = [member for member in members if not isinstance(member, types.NoneType)]
        lists = [member for member in others if isinstance(member, types.ListType)]
        if tagged := [member for member in others if isinstance(member, types.StructType) and member.tag]:
            schema = self._tagged(tagged)
        elif len(others) > 1 and isinstance(others[-1], types.StructType):
            schema = {"if": {"type": "object"}, "then": self._struct(others[-1]), "else": self._value(others[0])}
        elif len(others) == 2 and isinstance(others[0], types.BoolType):
            schema = {"anyOf": list(map(self._value, others))}
        else:
            schema = self._value((lists or others)[0])
        return _or_null(schema) if len(others) < len(members) else schema

    def _tagged(self, members: Sequence[types.StructType]) -> Schema:
        """A mapping with a `type`, or the bare type of one that needs no other key."""
        name = "-".join(str(member.tag) for member in members)
        bare = [str(member.tag) for member in members if not (_required(member) or one_of(member))]
        schema = {
            "if": {"type": "object"},
            "then": {
                "required": ["type"],
                "properties": {"type": _choice([str(member.tag) for member in members])},
                "allOf": [{"if": _has_type(str(member.tag)), "then": self._struct(member)} for member in members],
            },
            "else": _choice(bare) if bare else {"type": "object"},
        }
        # A plug-in may have the same tags for other keys.
        return _ref(name) if self.definitions.setdefault(name, schema) == schema else schema

    def _struct(self, info: types.StructType) -> Schema:
        if info.cls not in self._names:
            name = info.cls.__name__
            name = self._names[info.cls] = f"{name}.{len(self._names)}" if name in self._names.values() else name
            tag = {"type": True} if info.tag else {}
            self.definitions[name] = _closed(tag | self.fields(info), required=_required(info))
            if names := one_of(info):
                self.definitions[name] |= {"type": "object", "anyOf": [{"required": [key]} for key in names]}
        return _ref(self._names[info.cls])


def _usable(shapes: Mapping[str, type[EndpointSettings]], name: str) -> types.StructType | None:
    """None for a broken plug-in, whose keys cannot be known."""
    try:
        return struct_info(shapes[name])
    except Unusable:
        return None


def _required(info: types.StructType) -> list[str]:
    return [field.encode_name for field in info.fields if field.required]


def _pooled(blocks: Iterable[dict[str, Schema]]) -> dict[str, Schema]:
    """Each key of any block, with every form that it has in one."""
    forms: dict[str, list[Schema]] = {}
    for block in blocks:
        for name, schema in block.items():
            form = schema["allOf"][0] if "default" in schema else schema
            if form not in forms.setdefault(name, []):
                forms[name].append(form)
    return {name: found[0] if len(found) == 1 else {"anyOf": found} for name, found in sorted(forms.items())}


def _with_default(schema: Schema, default: object) -> Schema:
    if isinstance(default, timedelta):
        default = format_duration(default)
    # Draft 7 ignores whatever stands beside a `$ref`.
    return {"allOf": [schema], "default": default} if isinstance(default, str | int) else schema


def _closed(properties: Mapping[str, Any], *, required: Sequence[str] = ()) -> Schema:
    shape = {"type": "object", "required": list(required)} if required else {"type": ["object", "null"]}
    return shape | {"properties": dict(properties), "additionalProperties": False}


def _mapping(value: Schema) -> Schema:
    return {"type": ["object", "null"], "additionalProperties": value}


def _or_null(schema: Schema) -> Schema:
    return {"if": {"type": "null"}, "else": schema}


def _has_type(name: str) -> Schema:
    return {"type": "object", "required": ["type"], "properties": {"type": _in_any_case([name])}}


def _choice(choices: Sequence[str]) -> Schema:
    """An editor offers the words of the `enum`."""
    return {"anyOf": [{"enum": list(choices)}, _in_any_case(choices)]}


def _in_any_case(words: Sequence[str]) -> Schema:
    """A schema's patterns take no flags."""
    spelt = ("".join(f"[{c.lower()}{c.upper()}]" if c.isalpha() else re.escape(c) for c in word) for word in words)
    return {"type": "string", "pattern": rf"^\s*({'|'.join(spelt)})\s*$"}


def _ref(name: str) -> Schema:
    return {"$ref": f"#/definitions/{name}"}
