"""Sending a receipt from the outbox: at least once, and with no effect on its run."""

import html
import logging
import random
from datetime import timedelta

import msgspec

from ...config.environment import lease_duration
from ...config.references import names_in
from ...config.secrets import Secrets
from ...config.sync import Sync
from ...config.variables import Variables
from ...connectors.shared.http.webhook import post
from ...records.advice import first_step
from ...records.errors import PermanentError, SyncError, TransientError
from ...records.receipt import Receipt
from ...records.schema_changes import sentences
from ...store import database, notifications, runs, written_secrets
from ...store.notifications import Notification
from ..worker.pacing import retry_delay
from .advice import with_advice

MAX_ATTEMPTS = 30
_TIMEOUT = timedelta(seconds=10)
_LONGEST_WAIT = timedelta(hours=1)
_ERROR_CHARACTERS = 500

log = logging.getLogger(__name__)


def notify(notification_id: int) -> None:
    """POST one notification, or put it off. Does nothing if it is not due: messages may come late or twice."""
    with database.connection() as conn:
        notification = notifications.claim(conn, notification_id, duration=_TIMEOUT + lease_duration())
    if notification is None:
        return
    fields = {"job_run_id": notification.job_run_id, "sync": notification.sync, "attempt": notification.attempts}
    failure = _attempt(notification)
    with database.transaction() as conn:
        if failure is None:
            notifications.remove(conn, notification)
            log.info("notification.sent", extra=fields)
        elif notification.attempts >= MAX_ATTEMPTS:
            notifications.remove(conn, notification)
            log.error("notification.given_up", extra=fields | {"why": failure.message})
        else:
            wait = retry_delay(notification.attempts, failure, jitter=random.random(), cap=_LONGEST_WAIT)
            notifications.postpone(conn, notification, min(wait, _LONGEST_WAIT))
            log.warning("notification.failed", extra=fields | {"why": failure.message})


def _attempt(notification: Notification) -> TransientError | None:
    """POST it once. Every failure counts as passing: a receiver may be mended, or another worker has the variable."""
    try:
        receipt = msgspec.json.decode(notification.receipt)
        for name in ("notices", "schema_changes"):
            receipt.setdefault(name, [])  # Release 0.1.0 queued its receipts without them.
        with database.connection() as conn:
            run = runs.find(conn, notification.job_run_id)
            if run and run.status == receipt["status"]:  # Advice is for now, and the run may have been resumed.
                with_advice(conn, run, receipt)
        body = msgspec.json.encode(receipt | {"text": summary(receipt)})
        sync = written_secrets.opened(msgspec.json.decode(notification.definition, type=Sync))
        post(_url(sync), body, timeout=_TIMEOUT)
    except TransientError as error:
        return error
    except SyncError as error:
        return TransientError(error.code, error.message)
    except Exception as error:  # Its own text may quote the URL.
        return TransientError("internal_error", f"Rowcall hit a bug ({type(error).__name__}).")
    return None


def _url(sync: Sync) -> str:
    assert sync.notify
    variables = Variables(sync.directory)
    if unset := [name for name in names_in(sync.notify.url) if name not in variables]:
        raise PermanentError("missing_variable", f"Set {', '.join(unset)} where the workers run.")
    return str(Secrets(sync, variables).resolve({"url": sync.notify.url})["url"])


def summary(receipt: Receipt) -> str:
    """One line for a chat message. Slack reads &, < and > as markup, so an error could otherwise call a channel."""
    counts = {**receipt["counts"], "owed": receipt["owed"]}
    shown = [f"{rows:,} {name}" for name, rows in counts.items() if rows or name in ("read", "delivered")]
    text = f"{receipt['sync']} {receipt['status']}: {', '.join(shown)}"
    text += f" (run {receipt['job_run_id']})."
    if error := receipt["error"]:
        text += f" {error['code']}: {error['message'][:_ERROR_CHARACTERS]}"
    advice = receipt.get("advice", [])
    unfinished = [
        it["message"] for it in advice if it.get("job_run_id", receipt["job_run_id"]) != receipt["job_run_id"]
    ]
    news = [*receipt["notices"], *sentences(receipt["schema_changes"]), *(it[:_ERROR_CHARACTERS] for it in unfinished)]
    return html.escape(" ".join(filter(None, [text, *news, first_step(advice)])), quote=False)
