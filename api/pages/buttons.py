"""The button or link by which a page offers an action."""

import json
from typing import Literal, NamedTuple
from urllib.parse import urlencode

from ...records.advice import Action, command
from .addresses import run_address, sync_address

_LINKS = {
    "show": ("Open the run", ""),
    "failures": ("Failed records", "/failed-records"),
    "dead-letters": ("Dead letters", "/dead-letters"),
    "differences": ("Differences", "#differences"),
    "discard": ("Discard…", "/discard"),
}
_LABELS = {"resume": "Resume", "run": "Run again", "retry": "Retry owed rows", "verify": "Verify again"}
_LABELS_BY_OPTION = {"repair": "Repair", "to_new_destination": "Send them here", "full_refresh": "Refresh again"}


class Button(NamedTuple):
    kind: Literal["look", "confirm", "post", "command"]  # Only those who may act get any but the first.
    label: str
    address: str = ""
    options: str = ""  # JSON, for a form to post.


def button_for(action: Action) -> Button:
    name, run, options = action["action"], action.get("job_run_id"), action["options"]
    base = run_address(run) if run else sync_address(action["sync"])
    if name in _LINKS:
        label, page = _LINKS[name]
        address = f"{base}{page}?{urlencode({'table': options.get('tables', [])}, doseq=True)}".removesuffix("?")
        return Button("confirm" if name == "discard" else "look", label, address)
    if options.get("explain"):
        return Button("command", command(action))
    if options.get("allow_mass_delete"):
        return Button("confirm", "Allow the deletes…", f"{base}/allow-deletes")
    label = next((_LABELS_BY_OPTION[option] for option in options if option in _LABELS_BY_OPTION), _LABELS[name])
    return Button("post", label, f"{base}/{name}", json.dumps(options))
