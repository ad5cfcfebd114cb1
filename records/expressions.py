"""JMESPath over rows, for shaping. Numbers stay exact, and a value of the wrong type is an error."""

import hmac
import re
from collections.abc import Callable, Iterator, Mapping, Sequence
from contextlib import suppress
from contextvars import ContextVar
from decimal import Decimal, localcontext
from functools import partial
from hashlib import sha256
from itertools import compress, repeat
from operator import eq, ge, gt, is_not, le, lt, methodcaller, ne, not_
from typing import Any, NamedTuple

import jmespath
from jmespath import exceptions, functions, visitor

from .batches import narrowed, rows_kept, values_of
from .columns import types_in
from .rows import FILE_FIELD, Row, Scalar, parse_json, to_json

Node = Any
FieldPath = tuple[str, ...]

_SEES_THE_ROW_ON_ITS_LEFT = (
    *("subexpression", "index_expression", "pipe"),
    *("projection", "value_projection", "filter_projection", "flatten"),
)
_EXTRA_TYPES = {"int": ["Decimal"], "dict": ["RowWithLiterals"]}  # JMESPath knows types by their names.
# For operands of one type. The library's own table is slower: each `==` first checks for a boolean against a number.
_COMPARISONS = {"eq": eq, "ne": ne, "lt": lt, "lte": le, "gt": gt, "gte": ge}
_TAKE_NULL = ("not_null", "type")
_SUBJECT_IS_SECOND = ("join", "map")
_OF_THE_RUN = ("run_id", "loaded_at")
_HIDE_THEIR_ARGUMENTS = ("hmac", "sha256", "contains", "starts_with", "ends_with")
_MISFITS = (TypeError, ArithmeticError, ValueError)
_FILE: ContextVar[str | None] = ContextVar("file")
_DIGITS, _DIGITS_OF_A_MEAN = 1000, 28
_NUMBER = re.compile(r"\s*[-+]?(\d+\.?\d*|\.\d+)([eE][-+]?\d+)?\s*", re.ASCII)


class Misfit(ValueError):
    """An expression met a value of the wrong type. The text does not quote the value."""


class Use(NamedTuple):
    """A field that an expression reads."""

    path: FieldPath
    may_be_absent: bool  # The expression says what to do without it.


class Bindings(NamedTuple):
    """What an expression knows of its run."""

    fill: Callable[[str], str] = str  # Fills in the variables and parameters in a text.
    parameters: Mapping[str, Scalar] = {}
    run_id: str | None = None
    loaded_at: str | None = None


class Expression:
    def __init__(self, text: str, bindings: Bindings | None = None) -> None:
        """Compile the text. Raises ValueError for an unknown function, or the wrong number of arguments.

        The bindings go into the parsed tree as values, so nothing that they hold is ever read as syntax.
        """
        self.text = text
        self._written = written = _checked(jmespath.compile(text).parsed)
        self._tree = _bound(written, bindings or Bindings())
        calls = [node for node in _nodes(written) if node["type"] == "function_expression"]
        self.parameters = {call["children"][0]["value"] for call in calls if call["value"] == "param"}
        self.names_the_file = any(call["value"] == "source_file" for call in calls)
        self.varies_by_run = any(call["value"] in _OF_THE_RUN for call in calls)
        self.is_load_time = bool(calls) and calls[0] is written and written["value"] == "loaded_at"
        self.path = _plain_path(self._tree)  # Empty unless the expression only names a field.
        self.uses = list(_uses(self._tree))
        self.value: Callable[[Row], Any] = methodcaller("get", *self.path) if len(self.path) == 1 else self._evaluate

    @property
    def reads_the_row(self) -> bool:
        return bool(self.uses or self.names_the_file or _may_read_any_field(self._tree))

    @property
    def field_names(self) -> list[str]:
        """Every name of a field in it, at any depth, as written."""
        return [node["value"] for node in _nodes(self._written) if node["type"] in ("field", "key_val_pair")]

    @property
    def texts_shown(self) -> list[Any]:
        """The literals, as written, that can be read back from its value: those that are not hashed or only tested."""
        return list(_shown(self._written))

    @property
    def fixed_hmac_keys(self) -> list[list[Any]]:
        """The literals, as written, of each key of hmac() that is not made from the row."""
        calls = (node for node in _nodes(self._written) if node["type"] == "function_expression")
        keys = (call["children"][1] for call in calls if call["value"] == "hmac")
        parts = (list(_nodes(key)) for key in keys)
        fixed = (nodes for nodes in parts if not any(node["type"] in ("field", "current") for node in nodes))
        return [[node["value"] for node in nodes if node["type"] == "literal"] for nodes in fixed]

    def values(self, rows: Sequence[Row]) -> list[Any]:
        """Its value for each row, worked out a column at a time."""
        if self.names_the_file:
            return list(map(self.value, rows))
        try:
            return _column(self._tree, rows)
        except _MISFITS as error:
            raise _misfit(error) from None

    def verdicts(self, rows: Sequence[Row]) -> list[bool]:
        """Whether it is true of each row."""
        return _truths(self.values(rows))

    def _evaluate(self, row: Row) -> Any:
        if self.names_the_file:
            _FILE.set(row.get(FILE_FIELD))
        try:
            return _INTERPRETER.visit(self._tree, row)
        except _MISFITS as error:
            raise _misfit(error) from None


def _misfit(error: Exception) -> Misfit:
    if isinstance(error, exceptions.JMESPathTypeError):
        given, wanted = _kind(error.current_value), " or ".join(error.expected_types)
        return Misfit(f"gives {given} to {error.function_name}(), which takes: {wanted}")
    unknown = Misfit("meets a value that it cannot work on; to_string() and to_number() convert")
    return error if isinstance(error, Misfit) else unknown


def _column(node: Node, rows: Sequence[Row]) -> list[Any]:
    """A node's value for each row. The interpreter, at 5 µs a row, is left only what the common nodes are not."""
    kind, children = node["type"], node["children"]
    if kind == "literal":
        return [node["value"]] * len(rows)
    if path := _plain_path(node):
        values = values_of(rows, path[0])
        for name in path[1:]:
            values = [value.get(name) if isinstance(value, dict) else None for value in values]
        return values
    if kind in ("and_expression", "or_expression"):
        return _either(_column(children[0], rows), children[1], rows, goes_on_if=kind == "and_expression")
    if kind == "not_expression":
        return list(map(not_, _truths(_column(children[0], rows))))
    if kind == "comparator":
        left, right = (_column(child, rows) for child in children)
        are_alike = (types := types_in(left) | types_in(right)) == {str} or types <= {int, Decimal}
        compare = _COMPARISONS[node["value"]] if are_alike else partial(_INTERPRETER.compare, node)
        return list(map(compare, left, right))
    if kind == "function_expression" and children and all(child["type"] != "expref" for child in children):
        return _FUNCTIONS.call_on_columns(node["value"], [_column(child, rows) for child in children])
    return list(map(partial(_INTERPRETER.visit, node), _seen_by(node, rows)))


def _either(values: list[Any], otherwise: Node, rows: Sequence[Row], *, goes_on_if: bool) -> list[Any]:
    """`&&` and `||`. The right side sees only the rows that the left leaves open, since it may fail on others."""
    goes_on = _truths(values) if goes_on_if else list(map(not_, _truths(values)))
    take = iter(_column(otherwise, rows_kept(_seen_by(otherwise, rows), goes_on))).__next__
    return [take() if is_open else value for value, is_open in zip(values, goes_on, strict=True)]


def _seen_by(node: Node, rows: Sequence[Row]) -> Sequence[Row]:
    """The rows, in which only the fields that the node reads need be present."""
    return rows if _may_read_any_field(node) else narrowed(rows, {use.path[0] for use in _uses(node)})


def _may_read_any_field(node: Node) -> bool:
    return any(each["type"] in ("current", "value_projection") for each in _nodes(node))


def _truths(values: list[Any]) -> list[bool]:
    """By JMESPath's rules: 0 is true, and empty values are false."""
    if set(map(type, values)) == {bool}:
        return values
    return [not (value is None or value is False or value in ("", [], {})) for value in values]


class _Functions(functions.Functions):
    """JMESPath's functions, taught to take Decimal, and a few more. The private methods are why it is pinned."""

    def call_function(self, function_name: str, resolved_args: Any) -> Any:
        """Call a function with exact arithmetic. As in SQL, a function of null is null."""
        subject = 1 if function_name in _SUBJECT_IS_SECOND else 0
        if resolved_args and resolved_args[subject] is None and function_name not in _TAKE_NULL:
            return None
        with localcontext(prec=_DIGITS_OF_A_MEAN if function_name == "avg" else _DIGITS):
            result = super().call_function(function_name, resolved_args)
        return Decimal(repr(result)) if isinstance(result, float) else result

    def call_on_columns(self, name: str, columns: list[list[Any]]) -> list[Any]:
        """Call a function for each row. Where each argument keeps to one scalar type, the first call checks for all."""
        subjects = columns[name in _SUBJECT_IS_SECOND]
        if name not in _TAKE_NULL and not all(are_given := list(map(is_not, subjects, repeat(None)))):
            take = iter(self.call_on_columns(name, [list(compress(each, are_given)) for each in columns])).__next__
            return [take() if is_given else None for is_given in are_given]
        if not all(types_in(each) in ({str}, {int}, {Decimal}) for each in columns):
            return [self.call_function(name, arguments) for arguments in zip(*columns, strict=True)]
        self.call_function(name, [each[0] for each in columns])
        with localcontext(prec=_DIGITS):
            return list(map(getattr(self, f"_func_{name}"), *columns))

    def _get_allowed_pytypes(self, types: list[str]) -> tuple[list[str], list[Any]]:
        own, of_items = super()._get_allowed_pytypes(types)  # type: ignore[misc]
        return _widened(own), list(map(_widened, of_items))

    def _convert_to_jmespath_type(self, pyobject: str) -> str:
        return "number" if pyobject == "Decimal" else str(super()._convert_to_jmespath_type(pyobject))  # type: ignore[misc]

    @functions.signature({"types": []})
    def _func_type(self, value: Any) -> Any:
        return "number" if isinstance(value, Decimal) else super()._func_type(value)  # type: ignore[misc]

    @functions.signature({"types": []})
    def _func_to_string(self, value: Any) -> str:
        return value if isinstance(value, str) else to_json(value)

    @functions.signature({"types": []})
    def _func_to_number(self, value: Any) -> int | Decimal | None:
        text = self._func_to_string(value)
        for convert in (int, Decimal) if _NUMBER.fullmatch(text) else ():
            with suppress(ValueError, ArithmeticError):
                return convert(text)
        return None

    @functions.signature({"types": ["string", "number"]})
    def _func_sha256(self, value: Any) -> str:
        return sha256(self._func_to_string(value).encode()).hexdigest()

    @functions.signature({"types": ["string", "number"]}, {"types": ["string"]})
    def _func_hmac(self, value: Any, key: str) -> str:
        if not key:
            raise Misfit("gives hmac() an empty key, with which anyone could make the same hash")
        return hmac.digest(_as_bytes(key), _as_bytes(self._func_to_string(value)), "sha256").hex()

    @functions.signature()
    def _func_source_file(self) -> str | None:
        return _FILE.get()

    @functions.signature({"types": ["string"]})
    def _func_lower(self, text: str) -> str:
        return text.lower()

    @functions.signature({"types": ["string"]})
    def _func_trim(self, text: str) -> str:
        return text.strip()


class _Interpreter(visitor.TreeInterpreter):
    def visit_projection(self, node: Node, value: Any) -> Any:
        """Project over a list, or slice text, for which JMESPath would give null."""
        left, right = node["children"]
        base = self.visit(left, value)
        if isinstance(base, str) and left["type"] == "index_expression" and left["children"][-1]["type"] == "slice":
            return self.visit(right, base)
        return super().visit_projection(node | {"children": [_literal(base), right]}, value)

    def visit_slice(self, node: Node, value: Any) -> Any:
        return value[slice(*node["children"])] if isinstance(value, str | list) else None

    def visit_comparator(self, node: Node, value: Any) -> Any:
        return self.compare(node, self.visit(node["children"][0], value), self.visit(node["children"][1], value))

    def compare(self, node: Node, left: Any, right: Any) -> Any:
        """Compare two values, and refuse text against a number.

        `'5'` against 5 is false in JMESPath, which would filter every row of a file whose numbers are text.
        """
        if type(left) is type(right) and type(left) in (str, int, Decimal):
            return _COMPARISONS[node["value"]](left, right)
        if left is None or right is None:
            return {"eq": left is right, "ne": left is not right}.get(node["value"])
        if isinstance(left, str) != isinstance(right, str):
            text, other = (left, right) if isinstance(left, str) else (right, left)
            is_ordered = node["value"] not in ("eq", "ne")
            if isinstance(other, int | Decimal) and (is_ordered or _spells(text, other)):
                raise Misfit(
                    f"compares text with {_kind(other)}. Text goes in single quotes, and numbers and booleans in "
                    "backticks; to_number() converts"
                )
        operands = [_literal(left), _literal(right)]
        return super().visit_comparator(node | {"children": operands}, None)


_FUNCTIONS = _Functions()
_INTERPRETER = _Interpreter(jmespath.Options(custom_functions=_FUNCTIONS))
_SIGNATURES: dict[str, Any] = {name: entry["signature"] for name, entry in _Functions.FUNCTION_TABLE.items()}
_SIGNATURES |= {"param": ({},), "run_id": (), "loaded_at": ()}  # These become literals.


def _literal(value: Any) -> Node:
    return {"type": "literal", "value": value, "children": []}


def _as_bytes(text: str) -> bytes:
    return text.encode("utf-8", "surrogatepass")


def _widened(names: Any) -> list[str]:
    return [*names, *(also for name in names for also in _EXTRA_TYPES.get(name, ()))]


def _kind(value: Any) -> str:
    kinds = {bool: "a boolean", str: "text", list: "a list", dict: "an object", type(None): "null"}
    return kinds.get(type(value), "a number")


def _spells(text: str, value: int | Decimal) -> bool:
    try:
        return bool(parse_json(text.lower()) == value)
    except (ValueError, RecursionError):
        return False


def _checked(node: Node) -> Node:
    """A copy of the tree in which literal numbers are exact. Raises ValueError for a bad call of a function."""
    if not isinstance(node, dict):
        return node
    if node["type"] == "literal":
        return node | {"value": parse_json(to_json(node["value"]))}
    if node["type"] == "function_expression":
        name, given = node["value"], len(node["children"])
        if name not in _SIGNATURES:
            raise ValueError(f"calls {name}(), which is none of: {', '.join(sorted(_SIGNATURES))}")
        signature = _SIGNATURES[name]
        if given < len(signature) or (given > len(signature) and not any(it.get("variadic") for it in signature)):
            raise ValueError(f"gives {name}() {given} arguments, but it takes {len(signature)}")
        named = node["children"][0] if name == "param" else _literal("")
        if named["type"] != "literal" or not isinstance(named["value"], str):
            raise ValueError("must give param() a name in single quotes, as in param('day')")
    return node | {"children": list(map(_checked, node["children"]))}


def _bound(node: Node, bindings: Bindings) -> Node:
    """A copy of the tree with the run's values in it."""
    if not isinstance(node, dict):
        return node
    kind, value = node["type"], node.get("value")
    if kind == "function_expression" and value == "param":
        return _literal(parse_json(to_json(bindings.parameters.get(node["children"][0]["value"]))))
    if kind == "function_expression" and value in _OF_THE_RUN:
        return _literal(getattr(bindings, value))
    if kind in ("literal", "field", "key_val_pair"):
        node = node | {"value": _filled(value, bindings.fill)}
    return node | {"children": [_bound(child, bindings) for child in node["children"]]}


def _filled(value: Any, fill: Callable[[str], str]) -> Any:
    if isinstance(value, list):
        return [_filled(item, fill) for item in value]
    if isinstance(value, dict):
        return {name: _filled(item, fill) for name, item in value.items()}
    return fill(value) if isinstance(value, str) else value


def _nodes(node: Node) -> Iterator[Node]:
    if isinstance(node, dict):
        yield node
        for child in node["children"]:
            yield from _nodes(child)


def _shown(node: Node) -> Iterator[Any]:
    kind = node["type"]
    if kind == "literal":
        yield node["value"]
    is_hidden = kind == "function_expression" and node["value"] in _HIDE_THEIR_ARGUMENTS
    if not (is_hidden or kind in ("comparator", "not_expression", "slice")):
        for child in node["children"]:
            yield from _shown(child)


def _plain_path(node: Node) -> FieldPath:
    parts = node["children"] if node["type"] == "subexpression" else [node]
    return tuple(part["value"] for part in parts) if all(part["type"] == "field" for part in parts) else ()


def _uses(node: Node, *, may_be_absent: bool = False) -> Iterator[Use]:
    """The fields of the row itself that an expression reads, as deep as they are plainly named."""
    kind, children = node["type"], node["children"]
    if path := _plain_path(node):
        yield Use(path, may_be_absent)
    elif kind in _SEES_THE_ROW_ON_ITS_LEFT:
        yield from _uses(children[0], may_be_absent=may_be_absent)
    elif kind != "expref":
        tests_for_null = kind == "not_expression" or {"type": "literal", "value": None, "children": []} in children
        has_fallback = kind == "or_expression" or (kind == "function_expression" and node["value"] == "not_null")
        for child in children:
            falls_back = has_fallback and child is not children[-1] and child["type"] != "comparator"
            yield from _uses(child, may_be_absent=may_be_absent or tests_for_null or falls_back)
