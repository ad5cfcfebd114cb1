"""HubSpot's CRM API, for both ends: addresses, limits, and the errors that are about the whole sync."""

import re
from collections.abc import Sequence
from contextlib import suppress
from datetime import UTC, datetime, time, timedelta, tzinfo
from functools import cached_property
from typing import Any
from urllib.parse import quote
from zoneinfo import ZoneInfo

from ...records.errors import PermanentError, Side, SyncError, TransientError, bad_configuration
from ...records.identity import digest
from ...records.rows import Row, encoder
from ...records.sources import Quota
from ..context import Context
from ..shared.http.api import Api, did_you_mean
from ..shared.http.client import Reply
from ..shared.http.documents import Path
from ..shared.http.templates import as_text, fill_value
from .settings import HubspotSettings

BATCH_LIMIT = 100  # The most records that HubSpot takes in one batch request, or gives in a list's page.
RECORD_ID = "hs_object_id"

_BURST_WAITS = {"TEN_SECONDLY_ROLLING": timedelta(seconds=10), "SECONDLY": timedelta(seconds=1)}
_LOCK_WAIT = timedelta(seconds=2)
_PAST_MIDNIGHT = timedelta(minutes=1)
_UNKNOWN_OBJECT = ("Unable to infer object type", "Invalid object or event type id")
_SCOPES = Path("[context, errors[].context][].[requiredGranularScopes, requiredScopes][][]")
_MISSING_IDS = Path("errors[?category == 'OBJECT_NOT_FOUND'].context.ids[]")


class Hubspot(Api):
    def __init__(self, settings: HubspotSettings, context: Context, side: Side) -> None:
        super().__init__(settings, context, side)
        self._timezone = settings.timezone
        self._root = self.http.own_target.partition("?")[0].rstrip("/")
        self.object = as_text(fill_value(settings.object, context.parameters))
        if not re.fullmatch(r"[\w-]+", self.object):
            raise bad_configuration("`object` must be a name such as contacts, or an id such as 2-7.")
        self.objects = f"/crm/v3/objects/{quote(self.object)}"
        self.where = f"HubSpot's `{context.secrets.redact(self.object)}` at {self.http.where}"
        # The limits are the account's, and its credentials are all that is known of it.
        account = digest(encoder.encode([self.http.url.rstrip("/"), settings.auth, settings.headers]).decode())
        self.quota = Quota(name=f"hubspot/{account:x}", per_second=self.http.quota.per_second)
        self.pace = context.requests(self.quota).pace

    def request(self, path: str, body: Row | None = None) -> Reply:
        if body is None:
            return self.http.request("GET", self._root + path)
        return self.send_json("POST", self._root + path, body)

    def check(self, reply: Reply) -> None:
        """Raise for an error that is about the whole sync, which no row or cursor can have caused."""
        if reply.status < 400:
            return
        error, wait = error_in(reply), reply.retry_after
        if reply.status == 429:
            raise self._throttled(reply, error, wait)
        if reply.status == 423:
            wait = max(wait or _LOCK_WAIT, _LOCK_WAIT)
            raise self.transient(self.http.unavailable, "answered 423: its records are locked by other writes", wait)
        if reply.status == 477:
            what = "answered 477: the account is being moved to another data centre"
            raise self.transient(self.http.unavailable, what, wait)
        if reply.status == 401:
            raise self.permanent("auth_failed", "answered 401: the token is wrong, revoked or expired. Check `auth`")
        if reply.status == 403 and error.get("category") == "MISSING_SCOPES":
            scopes = [f"`{name}`" for name in _SCOPES.find(error) or () if re.fullmatch(r"[a-z_.-]{1,60}", str(name))]
            advice = f"one of {', '.join(scopes[:5])}" if scopes else "access to this object"
            raise self.permanent("auth_failed", f"answered 403: the token lacks a scope. Give it {advice}")
        self.http.check_status(reply)
        is_unknown = str(error.get("message")).startswith(_UNKNOWN_OBJECT)
        if is_unknown or (reply.status == 404 and error.get("category") != "OBJECT_NOT_FOUND"):
            raise self.refusal(
                f"answered {reply.status}: it has no such object. Check `object` and `url`; "
                "a custom object goes by its id, such as 2-1234567"
            )

    def document(self, reply: Reply) -> Row:
        """The JSON of a reply. Raises unless it succeeded, and has a list of objects under `results`."""
        self.check(reply)
        if not reply.ok:
            raise self.refusal(f"answered {reply.status}. Check `object` and `url`")
        document = self.http.document(reply)
        results = document.get("results") if isinstance(document, dict) else None
        if not isinstance(results, list) or not all(isinstance(result, dict) for result in results):
            raise self.bad_reply("answered with no list of `results`")
        return dict(document)

    def read_batch(self, ids: Sequence[str], properties: Sequence[str], id_property: str = RECORD_ID) -> Reply:
        body: Row = {"inputs": [{"id": id} for id in ids], "properties": properties, "propertiesWithHistory": []}
        return self.request(f"{self.objects}/batch/read", body | by_property(id_property))

    @cached_property
    def property_names(self) -> list[str]:
        results = self.document(self.request(f"/crm/v3/properties/{quote(self.object)}"))["results"]
        if not results or not all(isinstance(result.get("name"), str) for result in results):
            raise self.bad_reply("did not name its properties")
        return [result["name"] for result in results]

    def unknown_property(self, name: str, advice: str) -> PermanentError:
        self.pace()
        hint = did_you_mean(name.lower(), lambda: self.property_names)
        return bad_configuration(f"{self.where} has no property `{name}`.{hint} {advice}")

    def _throttled(self, reply: Reply, error: Row, wait: timedelta | None) -> TransientError:
        policy = str(error.get("policyName"))
        if policy != "DAILY":
            message = f"{self.where} answered 429: too many requests. Lower `rate_limit` if others use this account."
            return TransientError("rate_limited", message, retry_after=wait or _BURST_WAITS.get(policy))
        message = f"{self.where} has spent its daily quota of requests, which resets at the account's midnight."
        if wait is None and (zone := self._account_zone()):
            now = reply.clock or datetime.now(UTC)
            midnight = datetime.combine(now.astimezone(zone).date() + timedelta(days=1), time(), zone)
            wait = midnight.astimezone(UTC) - now + _PAST_MIDNIGHT
        if wait is None:
            message += " Set `timezone` to the account's, so that the wait is less than a whole day."
        return TransientError("rate_limited", message, retry_after=wait or timedelta(days=1))

    def _account_zone(self) -> tzinfo | None:
        if self._timezone:
            return ZoneInfo(self._timezone)
        self.pace()
        with suppress(SyncError, KeyError, TypeError, ValueError, OSError):  # The spent quota may refuse this too.
            return ZoneInfo(self.request("/account-info/v3/details").json()["timeZone"])
        return None


def by_property(id_property: str) -> Row:
    """The part of a request that names the match property. It is empty for the record id, which HubSpot refuses."""
    return {} if id_property == RECORD_ID else {"idProperty": id_property}


def error_in(reply: Reply) -> Row:
    document = reply.json_or_none()
    return document if isinstance(document, dict) else {}


def missing_ids(document: Row) -> set[str]:
    """The ids that a batch read reports as not found."""
    return set(map(str, _MISSING_IDS.find(document) or ()))


def properties_of(record: Row) -> dict[str, Any]:
    properties = record.get("properties")
    return properties if isinstance(properties, dict) else {}
