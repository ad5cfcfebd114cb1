"""The task that POSTs a receipt. A message holds one notification's id."""

import logging

from ..engine.runs.notify import notify
from ..records.errors import Unavailable
from .app import app

log = logging.getLogger(__name__)


@app.task(name="rowcall.notify")
def send_notification(notification_id: int) -> None:
    try:
        notify(notification_id)
    except Unavailable as error:
        log.warning("store.unavailable", extra={"detail": str(error)})
