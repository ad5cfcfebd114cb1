"""A destination that refuses rows, and what a store keeps of that."""

import json

from rowcall.connectors.testing import Reply
from rowcall.service import stores
from rowcall.store import operator_settings

WORDS = "jane.doe@example.com is on the do-not-call list"


def refusing(*ids, words=WORDS):
    """An answer for a LoopbackServer that takes single rows."""
    return lambda request: Reply(words.encode(), status=422) if request.json["id"] in ids else Reply({})


def define_to_http(project, source, server, *, destination=None, **sync_keys):
    sync = {
        "source": source,
        "destination": {"type": "http", "url": server.url} | (destination or {}),
        "mode": "upsert",
        "key": ["id"],
        "retry": {"attempts": 3, "max_wait": "50ms"},
        "capture_errors": True,
    }
    project.write({"syncs": {project.sync: sync | sync_keys}})


def set_settings(store, **values):
    with stores.connect(store.url) as conn:
        for name, text in values.items():
            operator_settings.change(conn, name, text)


def listed_failures(project, *subject):
    """The records that `rowcall failures --json` prints, and what it says beside them."""
    command = project.command("failures", *subject, "--json")
    assert command.returncode == 0, command.err
    return [json.loads(line) for line in command.out.splitlines()], command.err


def stored_texts(store, job_run_id):
    query = """SELECT record, error_response FROM sync_failed_records f JOIN sync_runs r ON r.id = f.run_id
                WHERE job_run_id = %s"""
    return {json.loads(row["record"]): row["error_response"] for row in store.query(query, [job_run_id])}


def error_counters(store, sync):
    rows = store.query("SELECT name, value FROM sync_counters WHERE labels ->> 'sync' = %s", [sync])
    return {row["name"]: row["value"] for row in rows if row["name"].startswith("rowcall_failed_records_error_")}
