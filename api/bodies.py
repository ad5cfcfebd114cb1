"""Reading a request's body, up to a limit: as bytes, as JSON that asks for a run, or as a form."""

import json
from dataclasses import dataclass
from decimal import Decimal
from typing import Annotated, Any, TypeVar
from urllib.parse import parse_qsl

import msgspec
from fastapi import Depends, HTTPException, Request

from ..records.errors import UsageError

_MAX_ORDER_BYTES = 2**20
_SCALARS = {"additionalProperties": {"type": ["string", "number", "boolean", "null"]}}
_MAX_FORM_BYTES = 256_000


async def read_body(request: Request, limit: int) -> bytes:
    """The body's bytes. A declared length past `limit` is refused unread, and a chunked body once it gets there."""
    if request.headers.get("content-encoding", "identity").lower() != "identity":
        raise HTTPException(415, "Send the body uncompressed, with no Content-Encoding.")
    _check_size(int(request.headers.get("content-length", 0)), limit)
    body = bytearray()
    async for chunk in request.stream():
        _check_size(len(body) + len(chunk), limit)
        body += chunk
    return bytes(body)


def _check_size(size: int, limit: int) -> None:
    if size > limit:
        raise HTTPException(413, f"The body is larger than the {limit:,} bytes that this route takes.")


class Patience(msgspec.Struct, forbid_unknown_fields=True, kw_only=True):
    wait: Annotated[bool, msgspec.Meta(description="Answer once the run has ended.")] | None = False


class ResumeOrder(Patience, kw_only=True):
    allow_mass_delete: Annotated[bool, msgspec.Meta(description="Let the run pass the brake on deletes.")] | None = (
        False
    )


class RunOrder(Patience, kw_only=True):
    # Any value is let through to the check that every door shares, whose refusal names the parameter.
    parameters: Annotated[dict[str, Any], msgspec.Meta(extra_json_schema=_SCALARS)] | None = None
    job_run_id: Annotated[str, msgspec.Meta(description="Names the run. If it exists, no new one is made.")] | None = (
        None
    )
    tables: (
        Annotated[list[str], msgspec.Meta(description="For a sync of many tables: patterns that pick some.")] | None
    ) = None

    def __post_init__(self) -> None:
        for name, value in (self.parameters or {}).items():
            if isinstance(value, InexactNumber):
                raise ValueError(f"The parameter {name!r} is a number that cannot be kept exactly; send it as text")


class SyncOrder(RunOrder, kw_only=True):
    full_refresh: Annotated[bool, msgspec.Meta(description="Forget the state, and rebuild the table.")] | None = False
    start: Annotated[str | int, msgspec.Meta(description="Backfill from this value of the cursor field.")] | None = (
        msgspec.field(default=None, name="from")
    )
    end: Annotated[str | int, msgspec.Meta(description="Backfill up to this value, which is left out.")] | None = (
        msgspec.field(default=None, name="to")
    )


class VerifyOrder(RunOrder, kw_only=True):
    repair: Annotated[bool, msgspec.Meta(description="Send or delete the rows that differ.")] | None = False


class RetryOrder(RunOrder, kw_only=True):
    to_new_destination: (
        Annotated[
            bool, msgspec.Meta(description="Also send what is owed from another source or to another destination.")
        ]
        | None
    ) = False


_Order = TypeVar("_Order", bound=Patience)


@dataclass(frozen=True)
class InexactNumber:
    """Stands for a number that a float would round."""


async def read_order(request: Request, kind: type[_Order]) -> _Order:
    return parse_order(await read_body(request, _MAX_ORDER_BYTES), kind)


def parse_order(body: bytes | str, kind: type[_Order]) -> _Order:
    try:
        document = json.loads(body.strip() or b"{}", parse_float=_exactly)
    except RecursionError:
        raise UsageError("The body is nested too deeply.") from None
    except (ValueError, ArithmeticError):
        raise UsageError("The body is not valid JSON, or holds a number too large to read.") from None
    try:
        return msgspec.convert(document, kind)
    except (msgspec.ValidationError, UnicodeError) as error:
        fault = error if isinstance(error, msgspec.ValidationError) else "A field's name is not valid text"
        raise UsageError(f"{fault}. The body may hold {', '.join(sorted(kind.__struct_encode_fields__))}.") from None


def _exactly(digits: str) -> float | InexactNumber:
    number = float(digits)
    return number if Decimal(repr(number)) == Decimal(digits) else InexactNumber()


async def _read_form(request: Request) -> dict[str, str]:
    body = await read_body(request, _MAX_FORM_BYTES)
    if body and not request.headers.get("Content-Type", "").startswith("application/x-www-form-urlencoded"):
        raise HTTPException(415, "Send the form as `application/x-www-form-urlencoded`.")
    try:
        return dict(parse_qsl(body.decode(), errors="strict"))
    except ValueError:
        raise HTTPException(400, "The form is not valid UTF-8.") from None


Form = Annotated[dict[str, str], Depends(_read_form)]  # Blank fields are left out.
