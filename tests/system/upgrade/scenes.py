"""What a release is made to store. Each scene ends by checking that the release left what the scene is about.

See `Stage.play` for how a scene runs. Only here may the store be looked into, since a release's schema never changes.
"""

import json
import threading
from dataclasses import replace
from functools import partial
from types import SimpleNamespace as Left

from rowcall.connectors.testing import PagedApi, Reply, numbered_rows
from support.api import Api, Client
from support.oauth import Provider
from support.processes import wait_until
from support.receiver import Receiver
from support.shop import Contacts, Shop, at, counts
from system.upgrade.stage import Target

PAGE = 20
ROWS = numbered_rows(50 * PAGE)
BREAK_AT = 47 * PAGE
MANY_ROWS = numbered_rows(45_000)  # Three batches or more, from a table or a file.
OLD_TOKEN, NEW_TOKEN, HOOK_TOKEN = "old-written-token", "new-written-token", "hook-written-token"

IMPORTS = """
import sys
from importlib.metadata import entry_points


def origins():
    import rowcall.api.server, rowcall.cli.main, rowcall.service.local, rowcall.tasks.worker

    for point in [*entry_points(group="rowcall.sources"), *entry_points(group="rowcall.destinations")]:
        point.load()
        yield {"id": f"{point.group} {point.name}", "file": str(point.dist.locate_file(""))}
    for name, module in list(sys.modules.items()):
        if name.partition(".")[0] == "rowcall":
            yield {"id": name, "file": module.__file__}
"""


def imports(stage, name):
    """The worker reports where its modules and entry points come from."""
    (stage.folder / "imports.py").write_text(IMPORTS)
    target = Target(stage, name)
    stage.define(name, {"type": "python", "function": "imports:origins"}, target.block())
    assert (yield)["status"] == "completed"
    return Left(origins={row["id"]: row["file"] for row in target.rows()})


# Runs that fail while they read.


class BreakingApi(PagedApi):
    """Refuses the pages from BREAK_AT on, until it is mended. From then on it counts the rows that it serves."""

    def __init__(self):
        super().__init__(ROWS)
        self.on_request(lambda request: Reply(status=403) if self.start_of(request) >= BREAK_AT else None)

    def mend(self):
        self.clear_hooks()
        self.requests.clear()

    def rows_served(self):
        return sum(len(self.page(request).body["data"]) for request in self.requests)


def paged_read(stage, name, *, paginator, kind, **keys):
    api, target = stage.serve(BreakingApi()), Target(stage, name, kind)
    stage.define(name, api.source(paginator, size=PAGE), target.block(), **keys)
    receipt = yield
    _check_failed_mid_read(receipt, target, ROWS)
    if paginator in ("offset", "page"):
        assert _slices_begun(stage, name) > 1
    api.mend()
    return Left(receipt=receipt, api=api, target=target, rows=ROWS)


def for_each_read(stage, name):
    """Of four parents, the last breaks off."""
    api, target = stage.serve(BreakingApi()), Target(stage, name)
    api.mend()
    api.on_request(lambda r: Reply(status=403) if "/d/" in r.path and api.start_of(r) >= BREAK_AT else None)
    source = api.source("cursor", size=2 * PAGE)
    source |= {"path": "/{shop}/cursor", "for_each": {"values": list("abcd"), "as": "shop"}}
    stage.define(name, source, target.block(), columns={"id": "join('', [shop, to_string(id)])", "name": "name"})
    rows = [row | {"id": f"{shop}{row['id']}"} for shop in "abcd" for row in ROWS]
    receipt = yield
    _check_failed_mid_read(receipt, target, rows)
    api.mend()
    return Left(receipt=receipt, api=api, target=target, rows=sorted(rows, key=lambda row: row["id"]))


def table_read(stage, name, *, kind):
    """The destination saves the second batch and the store does not. Then a row of the first is edited."""
    stage.warehouse.query(f"""
        CREATE TABLE {name} (id bigint PRIMARY KEY, name text);
        INSERT INTO {name} SELECT id, 'row ' || id FROM generate_series(1, {len(MANY_ROWS)}) id
    """)
    source = {"type": "postgres", "url": stage.warehouse.url, "table": name}
    left = yield from _read_ahead_of_the_store(stage, name, source, kind)
    stage.warehouse.query(f"UPDATE {name} SET name = 'read again' WHERE id = 1")
    return left


def file_read(stage, name, *, kind):
    """The destination saves the second batch and the store does not."""
    return (yield from _read_ahead_of_the_store(stage, name, _file(stage, name, MANY_ROWS), kind))


def _read_ahead_of_the_store(stage, name, source, kind):
    target = Target(stage, name, kind)
    stage.define(name, source, target.block(), types={"id": "bigint"})
    stage.refuse_in_store(name, "sync_slices", "NEW.batches = 2")
    receipt = yield
    _check_failed_mid_read(receipt, target, MANY_ROWS)
    return Left(receipt=receipt, target=target, rows=MANY_ROWS)


def file_to_api(stage, name):
    """An API takes rows as they are read, and stops taking them halfway."""
    receiver, rows = stage.serve(Receiver()), numbered_rows(3000)
    receiver.refuse = lambda row: 403 if row["id"] > 1500 else None
    destination = {"type": "http", "url": receiver.url, "batch_size": 100}
    stage.define(name, _file(stage, name, rows), destination, concurrency=1, types={"id": "bigint"})
    receipt = yield
    assert receipt["status"] == "failed" and 0 < receipt["counts"]["delivered"] < len(rows), receipt
    receiver.refuse_ids()
    return Left(receipt=receipt, receiver=receiver, rows=rows)


def _check_failed_mid_read(receipt, target, rows):
    assert receipt["status"] == "failed" and 0 < receipt["counts"]["read"] < len(rows), receipt
    assert target.staging() and not target.rows()


def _slices_begun(stage, name):
    query = "SELECT 1 FROM sync_slices JOIN sync_runs r ON r.id = run_id WHERE sync = %s AND rows_read > 0"
    return len(stage.store.query(query, [name]))


def _file(stage, name, rows):
    (stage.folder / f"{name}.csv").write_text("id,name\n" + "".join(f"{row['id']},{row['name']}\n" for row in rows))
    return {"type": "file", "path": f"{name}.csv"}


# Runs that fail while they publish.


def unpublished(stage, name, *, kind):
    """The brake on mass deletes stops a `replace` before it commits."""
    api, target = stage.serve(PagedApi(ROWS[:200])), Target(stage, name, kind)
    stage.define(name, api.source("cursor"), target.block(), "replace")
    yield
    api.rows = ROWS[500:550]
    receipt = yield
    assert receipt["error"]["code"] == "mass_delete" and target.staging() and target.rows() == ROWS[:200]
    api.requests.clear()
    return Left(receipt=receipt, api=api, target=target, rows=api.rows)


def published(stage, name, *, kind):
    """The destination commits an `append`, and the store does not learn of it."""
    api, target = stage.serve(PagedApi(ROWS[:100])), Target(stage, name, kind)
    stage.define(name, api.source("cursor"), target.block())
    yield
    api.rows = ROWS[100:150]
    stage.refuse_in_store(name, "sync_runs", "NEW.phase = 'published'")
    receipt = yield
    assert receipt["status"] == "failed" and target.staging() and target.rows() == ROWS[:150]
    api.requests.clear()
    return Left(receipt=receipt, api=api, target=target, rows=api.rows)


# Rows that did not arrive.


def owed_rows(stage, name, **keys):
    shop, contacts = _shop(stage), stage.serve(Contacts())
    contacts.refuse(3, 7)
    stage.define(name, shop.source(), contacts.block(), "upsert", key=["id"], **keys)
    receipt = yield
    assert receipt["owed"] == 2
    contacts.refuse()
    return Left(receipt=receipt, shop=shop, contacts=contacts)


def written_secret(stage, name):
    """A token is written out in the file. A run that succeeded holds an old one, and one that failed holds today's."""
    shop, target = _shop(stage), Target(stage, name)
    for token, status in ((OLD_TOKEN, "completed"), (NEW_TOKEN, "failed")):
        stage.define(name, shop.source(auth={"type": "bearer", "token": token}), target.block(), "replace")
        receipt = yield
        assert receipt["status"] == status and token in stage.store.dump()
        shop.intercept = lambda request: Reply(status=403)
    shop.intercept = lambda request: None if NEW_TOKEN in request.headers["Authorization"] else Reply(status=403)
    return Left(receipt=receipt, shop=shop)


def owed_to_a_table(stage, name):
    """Two rows fail a check as they are published. `columns` renames a field, and must do so once only."""
    shop, target = _shop(stage), Target(stage, name)
    stage.warehouse.query(f"""
        CREATE SCHEMA {name};
        CREATE TABLE {name}.out (id bigint PRIMARY KEY, title text, CONSTRAINT picky CHECK (id NOT IN (3, 7)))
    """)
    stage.define(name, shop.source(), target.block(), "upsert", key=["id"], columns={"id": "id", "title": "name"})
    receipt = yield
    assert receipt["owed"] == 2
    stage.warehouse.query(f"ALTER TABLE {name}.out DROP CONSTRAINT picky")
    return Left(receipt=receipt, shop=shop, target=target)


def dead_letters(stage, name):
    (stage.folder / f"{name}.csv").write_text("id;name\n1;row 1\n2;row;2\n3;row 3\n")
    target = Target(stage, name)
    stage.define(name, {"type": "file", "path": f"{name}.csv"}, target.block(), types={"id": "bigint"})
    receipt = yield
    assert counts(receipt) == {"read": 3, "delivered": 2, "dead_lettered": 1}
    return Left(receipt=receipt, target=target)


# What a sync remembers.


def marks(stage, name, *, kind):
    """An `append`, in which a row that is sent again is doubled. Its last row stands at the mark."""
    shop, target = _shop(stage), Target(stage, name, kind)
    stage.define(name, shop.source(), target.block(), incremental={"field": "changed", "param": "since"})
    assert counts((yield)) == {"read": 10, "delivered": 10}
    return Left(shop=shop, target=target)


def written_tokens(stage, name):
    """An `append` between two APIs, whose tokens are written in the project file."""
    shop, contacts, auth = _shop(stage), stage.serve(Contacts()), {"auth": {"type": "bearer", "token": "written-token"}}
    stage.define(name, shop.source(**auth), contacts.block() | auth, incremental={"field": "changed", "param": "since"})
    assert counts((yield)) == {"read": 10, "delivered": 10}
    return Left(shop=shop, contacts=contacts)


def table_marks(stage, name):
    stage.warehouse.query(f"CREATE TABLE {name} AS SELECT id, 'row ' || id AS name FROM generate_series(1, 10) id")
    source, target = {"type": "postgres", "url": stage.warehouse.url, "table": name}, Target(stage, name)
    stage.define(name, source, target.block(), incremental={"field": "id"})
    assert counts((yield)) == {"read": 10, "delivered": 10}
    return Left(target=target)


def delivered_keys(stage, name, *, kind, mode):
    """With `changes_only`. A row has a value of each kind, since each is hashed in its own way."""
    shop = _shop(stage, price=7.25, sold=True, note=None, city="Zürich", tags=["a", {"b": 1}])
    target = stage.serve(Contacts()) if kind == "http" else Target(stage, name, kind)
    stage.define(name, shop.source(), target.block(), mode, key=["id"], changes_only=True)
    assert counts((yield)) == {"read": 10, "delivered": 10}
    return Left(shop=shop, target=target)


def table_hashes(stage, name):
    """Rows from Postgres are hashed from their text, and not from their values."""
    stage.warehouse.query(f"""
        CREATE TABLE {name} (id bigint PRIMARY KEY, price numeric(6, 2), seen timestamptz, tags jsonb, note text);
        INSERT INTO {name} SELECT id, id / 4.0, '2020-01-01 12:00+00', '["a"]', NULL FROM generate_series(1, 10) id
    """)
    source, target = {"type": "postgres", "url": stage.warehouse.url, "table": name}, Target(stage, name)
    stage.define(name, source, target.block(), "mirror", key=["id"], changes_only=True)
    assert counts((yield)) == {"read": 10, "delivered": 10}
    return Left(target=target)


def appended_lines(stage, name):
    """An `append` of changes, whose hashes are of the text of a table's rows."""
    stage.warehouse.query(f"CREATE TABLE {name} AS SELECT id, 'row ' || id AS name FROM generate_series(1, 10) id")
    source, target = {"type": "postgres", "url": stage.warehouse.url, "table": name}, Target(stage, name)
    stage.define(name, source, target.block(), key=["id"], changes_only=True)
    assert counts((yield)) == {"read": 10, "delivered": 10}
    return Left(target=target)


def file_bookmarks(stage, name):
    for file, rows in (("a", ROWS[:5]), ("b", ROWS[5:10])):
        (stage.folder / f"{name}-{file}.jsonl").write_text(json_lines(rows))
    target = Target(stage, name)
    stage.define(name, {"type": "file", "path": f"{name}-*.jsonl"}, target.block(), incremental={})
    assert counts((yield)) == {"read": 10, "delivered": 10}
    return Left(target=target)


def own_table(stage, name, *, kind):
    """A table that Rowcall made, and marked with its comments."""
    shop, target = stage.serve(Shop()), Target(stage, name, kind)
    shop.put(1, size=7)
    stage.define(name, shop.source(), target.block(), "upsert", key=["id"])
    assert counts((yield)) == {"read": 1, "delivered": 1}
    return Left(shop=shop, target=target)


def rotated_token(stage, name):
    """The refresh token in the project file is spent, and only the store has the next."""
    provider, shop, target = stage.serve(Provider()), _shop(stage), Target(stage, name)
    shop.intercept = provider.guard
    first = provider.consent()
    stage.define(name, shop.source(auth=provider.auth(refresh_token=first)), target.block(), "replace")
    assert (yield)["status"] == "completed" and first not in provider.unspent
    return Left(provider=provider, shop=shop, target=target)


def _shop(stage, **fields):
    shop = stage.serve(Shop())
    for id in range(1, 11):
        shop.put(id, name=f"row {id}", changed=at(hours=id), **fields)
    return shop


def json_lines(rows):
    return "".join(json.dumps(row) + "\n" for row in rows)


PAGED_READS = {
    "offset_to_postgres": partial(paged_read, paginator="offset", kind="postgres", key=["id"]),
    "page_to_csv": partial(paged_read, paginator="page", kind="csv", key=["id"]),
    "cursor_to_sqlite": partial(paged_read, paginator="cursor", kind="sqlite"),
    "link_to_jsonl": partial(paged_read, paginator="link", kind="jsonl", key=["id"]),
    "keyset_to_duckdb": partial(paged_read, paginator="keyset", kind="duckdb", mode="upsert", key=["id"]),
    "for_each_to_postgres": for_each_read,
}
STREAMED_READS = {
    "table_to_postgres": partial(table_read, kind="postgres"),
    "table_to_parquet": partial(table_read, kind="parquet"),
    "file_to_sqlite": partial(file_read, kind="sqlite"),
}
UNPUBLISHED = {f"unpublished_{kind}": partial(unpublished, kind=kind) for kind in ("postgres", "sqlite", "jsonl")}
PUBLISHED = {f"published_{kind}": partial(published, kind=kind) for kind in ("postgres", "sqlite", "jsonl")}
MARKS = {f"marks_{kind}": partial(marks, kind=kind) for kind in ("postgres", "duckdb", "jsonl")}
HASHES = {f"hashes_{kind}": partial(delivered_keys, kind=kind, mode="upsert") for kind in ("postgres", "http")}
MIRRORS = {f"mirror_{kind}": partial(delivered_keys, kind=kind, mode="mirror") for kind in ("postgres", "http")}
OWN_TABLES = {f"own_{kind}": partial(own_table, kind=kind) for kind in ("postgres", "sqlite", "duckdb")}
SCENES = {
    **PAGED_READS,
    **STREAMED_READS,
    **UNPUBLISHED,
    **PUBLISHED,
    **MARKS,
    **HASHES,
    **MIRRORS,
    **OWN_TABLES,
    "imports": imports,
    "file_to_api": file_to_api,
    "owed_rows": owed_rows,
    "owed_past_the_mark": partial(owed_rows, incremental={"field": "changed", "param": "since"}),
    "owed_elsewhere": owed_rows,
    "owed_with_sources": partial(owed_rows, columns={"id": "id", "title": "name"}),
    "written_secret": written_secret,
    "owed_to_a_table": owed_to_a_table,
    "dead_letters": dead_letters,
    "written_tokens": written_tokens,
    "table_marks": table_marks,
    "table_hashes": table_hashes,
    "appended_lines": appended_lines,
    "respelt": partial(marks, kind="postgres"),
    "swapped": partial(marks, kind="postgres"),
    "refiltered": partial(delivered_keys, kind="postgres", mode="upsert"),
    "file_bookmarks": file_bookmarks,
    "rotated_token": rotated_token,
}


def stop_with_work_pending(stage, worker):
    """Kill the release's worker amid a run and with a notification unsent, then POST rows that no worker takes."""
    hook, paged, mended = stage.serve(Receiver()), stage.serve(PagedApi(ROWS)), threading.Event()
    hook.refuse = lambda receipt: 503
    paged.on_request(lambda r: replace(paged.page(r), held_until=mended) if paged.start_of(r) >= BREAK_AT else None)
    live, inbox = Target(stage, "live_run"), Target(stage, "inbox")
    stage.define("live_run", paged.source("cursor", size=PAGE), live.block())
    notify = {"url": f"{hook.url}/{HOOK_TOKEN}"}
    stage.define("notified", _shop(stage).source(), Target(stage, "notified").block(), notify=notify)
    stage.define("inbox", {"type": "ingest"}, inbox.block())
    stage.save_project()
    assert stage.released_command("apply").returncode == 0
    tokens = {
        role: stage.released_command("token", "create", "--role", role, "--json").receipt for role in ("admin", "read")
    }
    assert stage.released_command("token", "revoke", tokens["read"]["id"]).returncode == 0

    with Api(stage.project.cluster, stage.folder, stage.release_variables, ()) as api:
        api.wait_until_ready()
        client = Client(api.url, tokens["admin"]["token"])
        live_id = client.post("/v1/syncs/live_run/runs").json()["job_run_id"]
        wait_until(lambda: client.get(f"/v1/runs/{live_id}").json()["counts"]["read"] == BREAK_AT, "the read to stall")
        notified = client.post("/v1/syncs/notified/runs", json={"wait": True}).json()
        worker.wait_for_log("notification.failed")
        worker.stop()
        assert client.post("/v1/syncs/inbox/ingest", json=[*ROWS[:5], "not a row"]).status_code == 202

    assert not hook.taken and not inbox.rows() and not live.rows()
    hook.refuse = lambda receipt: None
    mended.set()
    return {
        "live_run": Left(job_run_id=live_id, target=live),
        "notified": Left(receipt=notified, hook=hook),
        "inbox": Left(target=inbox, rows=ROWS[:5]),
        "tokens": Left(admin=tokens["admin"]["token"], revoked=tokens["read"]["token"]),
    }
