"""Run parameters and run ids, checked the same way for the command line, the API and Python."""

import json
import math
import re
from collections.abc import Mapping, Sequence
from decimal import Decimal

from ..records.errors import UsageError
from ..records.rows import Scalar
from .reader import plain_scalar, suggest
from .sync import Sync

MAX_PARAMETER_LENGTH = 65_536


class Typed(str):
    """A value from the command line, where `7` may be a number or text. The declared default decides."""


def parse_assignment(assignment: str) -> tuple[str, object]:
    name, equals, text = assignment.partition("=")
    if not equals:
        raise UsageError(f"Give the parameter {name!r} a value, as in --param {name}=VALUE.")
    try:
        value = json.loads(text)
    except (ValueError, RecursionError):
        return name, Typed(text)
    return name, value if isinstance(value, list | dict | str | None) else Typed(text)


def bind_parameters(
    syncs: Sequence[Sync], given: Mapping[str, object], inherited: Mapping[str, Scalar] | None = None
) -> list[dict[str, Scalar]]:
    """Each sync's parameters for one run. A name must be declared by at least one of the syncs.

    An `inherited` value, which an earlier run had, is taken as it is: that run's rows are owed under it.
    """
    declared = {name for sync in syncs for name in sync.parameters}
    for name in given:
        if name not in declared:
            raise UsageError(f"The parameter {name!r} is not declared under `parameters`. {suggest(name, declared)}")
    inherited = inherited or {}
    return [
        {
            name: inherited[name]
            if name in inherited and name not in given
            else _like(default, name, _scalar(name, given.get(name, default), default))
            for name, default in sync.parameters.items()
        }
        for sync in syncs
    ]


def _like(default: Scalar, name: str, value: Scalar) -> Scalar:
    """The value, if it is of its default's kind. Null is of any kind."""
    if None not in (default, value) and _kind(value) != _kind(default):
        raise UsageError(f"The parameter {name!r} must be {_kind(default)}, as its default is, and not {_kind(value)}.")
    return value


def _kind(value: Scalar) -> str:
    return "text" if isinstance(value, str) else "a boolean" if isinstance(value, bool) else "a number"


def _scalar(name: str, value: object, default: Scalar) -> Scalar:
    if not isinstance(value, str | int | float | bool | None):
        kind = "an object" if isinstance(value, Mapping) else "an array" if isinstance(value, list | tuple) else None
        raise UsageError(
            f"The parameter {name!r} is {kind or f'a {type(value).__name__}'}, "
            "but must be a scalar: text, a number, true, false or null."
        )
    if isinstance(value, float) and not math.isfinite(value):
        raise UsageError(f"The parameter {name!r} must be a finite number.")
    if isinstance(value, str) and (len(value) > MAX_PARAMETER_LENGTH or re.search("[\0\ud800-\udfff]", value)):
        raise UsageError(f"The parameter {name!r} must be valid text of at most {MAX_PARAMETER_LENGTH:,} characters.")
    if isinstance(value, Typed):
        return _as_typed(str(value), default)
    return value


def _as_typed(text: str, default: Scalar) -> Scalar:
    if isinstance(default, str):
        return text
    if default is not None and re.fullmatch(r"-?[0-9]+\.[0-9]+", text) and Decimal(repr(float(text))) == Decimal(text):
        return float(text)  # Such as 1.50, which stays text where no default says that it is a number.
    return plain_scalar(text)


def check_job_run_id(job_run_id: object) -> None:
    if not isinstance(job_run_id, str) or not re.fullmatch(r"(?!\.+$)[A-Za-z0-9._~:+-]{1,128}", job_run_id):
        raise UsageError("A job_run_id holds 1 to 128 letters, digits and any of - . _ ~ : +")
