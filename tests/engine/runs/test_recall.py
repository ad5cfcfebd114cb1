"""A sync believes its memory only while its ends and its definition are those that the memory was made under."""

import shutil
from contextlib import closing
from urllib.parse import urlsplit

import duckdb
import pytest

from rowcall.connectors.testing import Reply, numbered_rows
from rowcall.records.errors import UsageError
from rowcall.service import projects, state, stores
from support.cluster import running_cluster
from support.shop import Contacts, Table, at, counts, define, preview

SINCE = {"field": "changed", "param": "since"}


def dated(*ids, **fields):
    return [{"id": id, "changed": at(hours=id)} | fields for id in ids]


def bearer(token, **keys):
    return {"auth": {"type": "bearer", "token": token}} | keys


def ids(project):
    return [row["id"] for row in project.rows()]


def answer(project, action):
    with stores.connect(project.cluster.store.url) as conn:
        getattr(state, action)(conn, projects.one_sync(project.file, project.sync), {})


def mismatch(project):
    error = project.run_to_failure()["error"]
    assert error["code"] == "state_mismatch"
    return error["message"]


class Api:
    """The `contacts` server as a destination, under a token or with more keys."""

    def __init__(self, contacts, **keys):
        self.block = lambda: contacts.block() | keys


@pytest.fixture(scope="module")
def other_store(postgres, tmp_path_factory):
    with running_cluster(postgres, tmp_path_factory.mktemp("cluster"), processes=1) as cluster:
        yield cluster


# Addresses and stores.


def test_respelt_addresses_and_page_sizes_double_no_row(project, shop):
    url, localhost = project.warehouse.url, f"http://localhost:{urlsplit(shop.url).port}/"
    edits = [
        ({}, {}),
        ({}, {"url": f"{url}&sslmode=disable"}),
        ({}, {"table": f"public.{project.table}"}),
        ({"url": localhost}, {}),
        ({"params": {"per_page": "50"}}, {}),
        ({"params": {"rows_in_a_reply": "50"}}, {}),
    ]
    for number, (source, destination) in enumerate(edits, 1):
        shop.rows = dated(*range(1, number + 1))
        project.define(shop.source(**source), destination=destination, incremental=SINCE)
        project.run()
        assert ids(project) == list(range(1, number + 1))


@pytest.mark.parametrize("keys", [{"incremental": SINCE}, {"changes_only": True, "key": ["id"]}])
def test_a_new_store_goes_on_from_the_stamp(project, shop, other_store, keys):
    project.define(shop.source(**bearer("t0ken-of-the-shop")), columns={"id": "id"}, **keys)
    stores = [project.cluster, other_store]
    for number in (2, 3, 4):
        shop.rows, project.cluster = dated(*range(number)), stores[number % 2]
        notices = project.run()["notices"]
        assert ids(project) == list(range(number))
        assert ["from its stamp" in notice for notice in notices] == [True] * (number > 2)


def test_a_new_store_does_not_pass_over_owed_rows_unasked(project, shop, other_store):
    table, shop.rows = Table(project), dated(1, 2, 3)
    define(project, shop.source(), table, mode="append", incremental=SINCE)
    table.refuse(1)
    project.run()
    project.cluster = other_store
    assert "owed 1 row" in mismatch(project)
    assert project.command("state", "adopt", project.sync).returncode == 0
    assert counts(project.run()) == {"read": 1, "unchanged": 1}


def test_a_retry_under_new_columns_does_not_have_a_new_store_double_rows(project, shop, other_store):
    table, shop.rows = Table(project, "id bigint, name text, changed text"), dated(1, 2, 3)
    define(project, shop.source(), table, mode="append", incremental=SINCE)
    table.refuse(1)
    project.run()
    table.refuse()
    define(project, shop.source(), table, mode="append", incremental=SINCE, columns={"id": "id"})
    assert project.command("retry", "--sync", project.sync).returncode == 0
    project.cluster = other_store
    assert "another store" in mismatch(project)
    assert ids(project) == [1, 2, 3]


def test_a_restored_file_is_filled_from_its_own_stamp_once_adopted(project, shop):
    file = project.file.with_name("shop.db")
    project.define(shop.source(), destination={"type": "sql", "url": "duckdb:///shop.db"}, incremental=SINCE)
    shop.rows = dated(1, 2)
    project.run()
    shutil.copy(file, file.with_name("backup"))
    shop.rows = dated(1, 2, 3, 4)
    project.run()
    shutil.copy(file.with_name("backup"), file)
    assert "restored" in mismatch(project)
    answer(project, "adopt")
    project.run()
    with closing(duckdb.connect(file)) as conn:
        assert conn.execute(f"SELECT list(id ORDER BY id) FROM {project.table}").fetchall() == [([1, 2, 3, 4],)]


def test_a_table_is_known_under_another_role_and_after_a_rewrite(project, shop):
    role, url = f"{project.table}_role", project.warehouse.url
    project.warehouse.query(f"CREATE ROLE {role} LOGIN SUPERUSER")
    for number, user in enumerate(("rowcall", role, "rowcall"), 1):
        shop.rows = dated(*range(number))
        project.define(shop.source(), destination={"url": url.replace("rowcall@", f"{user}@")}, incremental=SINCE)
        assert (project.run()["notices"], ids(project)) == ([], list(range(number)))
        project.warehouse.query(f"VACUUM FULL {project.table}")


# Definitions.


def test_an_upsert_sends_everything_after_its_filter_and_columns_change(project, shop):
    shop.rows = dated(*range(100), name="x")
    keys = {"mode": "upsert", "key": ["id"], "incremental": SINCE}
    project.define(shop.source(), where="id > `48`", columns={"id": "id"}, **keys)
    project.run()
    project.define(shop.source(), columns={"id": "id", "name": "name"}, **keys)
    assert preview(project).counts["send"] == 100
    assert project.run()["notices"] == ["The sync's `where` and `columns` changed, so everything is sent again."]
    assert project.rows() == [{"id": id, "name": "x"} for id in range(100)]
    assert project.run()["notices"] == []


def test_an_upsert_sends_everything_once_a_loss_that_it_allowed_is_changed(project, shop):
    shop.rows = dated(1, n=2.5, m=1)
    keys = {"mode": "upsert", "key": ["id"], "changes_only": True, "types": {"n": "integer"}}
    changed = "The sync's `on_inexact` changed, so everything is sent again."
    steps = [({"n": "null"}, False, None), ({"*": "null"}, False, None), ({"*": "null", "n": "round"}, True, 2)]
    for rules, is_sent_again, n in steps:
        project.define(shop.source(), on_inexact=rules, **keys)
        assert (changed in project.run()["notices"], project.rows()[0]["n"]) == (is_sent_again, n)


def test_an_append_goes_on_whatever_is_edited(project, shop):
    shop.rows = dated(1, 2, seen=1700000000)
    for number, keys in enumerate([{}, {"where": "id < `2`"}, {}, {"key": ["id"]}]):
        project.define(shop.source(), incremental=SINCE, **keys)
        assert (len(project.run()["notices"]), ids(project)) == (min(number, 1), [1, 2])


def test_an_append_of_changes_from_a_table_doubles_no_row_whatever_is_edited(project, contacts):
    table, query = f"{project.table}_in", project.warehouse.query
    query(f"CREATE TABLE {table} AS SELECT id, id + 10 AS code, 1700000000 AS seen FROM generate_series(1, 5) id")
    source = {"type": "postgres", "url": project.warehouse.url, "table": table}
    edits = [
        {"mode": "upsert"},
        {"where": "id > `1`"},
        {},
        {"types": {"seen": "epoch"}},
        {"key": ["code"]},
        {"columns": {"id": "id"}},
        {"columns": {"id": "id", "code": "code"}},
    ]
    for keys in edits:
        define(project, source, contacts, **{"mode": "append", "changes_only": True} | keys)
        project.run()
        assert len(contacts.sent) == 5, keys
    query(f"UPDATE {table} SET code = 0 WHERE id = 1")
    assert counts(project.run()) == {"read": 5, "delivered": 1, "unchanged": 4}


@pytest.mark.parametrize(
    "edit",
    [
        {"incremental": {"field": "id"}},
        {"incremental": None, "changes_only": True, "key": ["id"]},
        {"parameters": {"size": 10}},
    ],
)
def test_an_append_that_has_nothing_left_to_know_its_rows_by_stops(project, shop, edit):
    shop.rows = dated(1, 2)
    project.define(shop.source(), incremental=SINCE)
    project.run()
    project.define(shop.source(), **{"incremental": SINCE} | edit)
    assert "rowcall state reset" in mismatch(project)
    assert ids(project) == [1, 2]
    answer(project, "reset")
    project.run()
    assert ids(project) == [1, 1, 2, 2]


@pytest.mark.parametrize("keys", [{"incremental": SINCE}, {"changes_only": True}], ids=["incremental", "changes_only"])
def test_an_append_stops_where_another_unnest_would_double_its_children(project, shop, keys):
    shop.rows, keys = dated(1, lines=[{"n": 1}]), keys | {"key": ["id", "_index"]}
    project.define(shop.source(), unnest={"path": "lines", "parent": {"id": "id"}}, **keys)
    project.run()
    project.define(shop.source(), unnest={"path": "lines", "parent": {"id": "id", "at": "changed"}}, **keys)
    assert "`unnest` changed" in mismatch(project)
    project.run(full_refresh=True)
    project.run()
    assert ids(project) == [1]


def test_an_append_stops_where_new_types_would_read_a_cell_as_another_value(project, contacts):
    def follow(**types):
        define(project, {"type": "file", "path": "rows.csv"}, contacts, mode="append", changes_only=True, types=types)

    project.file.with_name("rows.csv").write_text("id,size\n1,7\n")
    follow(id="integer")
    project.run()
    follow(id="integer", size="bigint")
    assert "`size` would be read as another type" in mismatch(project)
    follow(id="bigint", size="text")
    assert counts(project.run()) == {"read": 1, "unchanged": 1}


def test_an_append_stops_where_an_altered_column_would_do_so_even_with_a_new_store(project, other_store):
    project.file.with_name("rows.csv").write_text("id,size\n1,7\n")
    project.define({"type": "file", "path": "rows.csv"}, incremental={"field": "id"})
    project.run()
    project.warehouse.query(f"ALTER TABLE {project.table} ALTER size TYPE int USING size::int")
    project.cluster = other_store
    assert "`size` would be read as another type" in mismatch(project)
    answer(project, "adopt")
    assert [project.run()["counts"]["delivered"] for _ in range(2)] == [1, 0]


def test_an_append_stops_after_a_failed_upsert_has_forgotten_the_mark(project, shop):
    shop.rows = dated(1, 2)
    for where in (None, "nothing == `1`"):
        project.define(shop.source(), mode="upsert", key=["id"], incremental=SINCE, where=where)
        project.run_to_any_end()
    project.define(shop.source(), key=["id"], incremental=SINCE)
    assert "`mode` changed" in mismatch(project)


def test_an_append_after_a_replace_stops_and_a_full_refresh_goes_on(project, shop):
    shop.rows = dated(1, 2)
    project.define(shop.source(), mode="replace")
    project.run()
    project.define(shop.source(), incremental=SINCE)
    assert "--full-refresh" in mismatch(project)
    assert project.command("run", project.sync, "--full-refresh").returncode == 0
    shop.rows = dated(1, 2, 3)
    project.run()
    assert ids(project) == [1, 2, 3]


def test_a_full_refresh_is_refused_where_it_could_only_double_or_lose_rows(project, shop, contacts):
    define(project, shop.source(), contacts, mode="append")
    with pytest.raises(UsageError, match="only a table can be rebuilt"):
        project.run(full_refresh=True)
    project.define({"type": "ingest"})
    with pytest.raises(UsageError, match="only once"):
        project.run(full_refresh=True)


@pytest.mark.parametrize("mode", ["append", "upsert"])
def test_a_retry_does_not_hide_that_the_table_was_dropped(project, shop, mode):
    shop.rows = [*dated(1, 2, name="x"), *dated(3, name="long")]
    keys = {"mode": mode, "key": ["id"], "incremental": SINCE}
    project.define(shop.source(), types={"name": "varchar(1)"}, **keys)
    project.run()
    project.warehouse.query(f"DROP TABLE {project.table}")
    project.define(shop.source(), **keys)
    retry = project.command("retry", "--sync", project.sync, "--json").receipt
    assert (retry["error"] or {}).get("code") == {"append": "state_mismatch"}.get(mode)
    assert (project.run()["owed"], ids(project)) == (0, [1, 2, 3])


def test_a_resumed_refill_does_not_append_to_a_table_that_another_sync_has_replaced(project, shop):
    shop.rows, own = dated(1, 2), project.sync
    project.define(shop.source(), incremental=SINCE)
    project.run()
    project.warehouse.query(f"DROP TABLE {project.table}")
    shop.intercept = lambda request: Reply(status=401)
    stopped = project.run_to_failure()
    shop.intercept, project.sync = lambda request: None, f"{own}_rival"
    project.define(shop.source(), mode="replace")
    project.run()
    error = project.command("resume", stopped["job_run_id"], "--json").receipt["error"]
    assert (error["code"], ids(project)) == ("state_mismatch", [1, 2])


# Accounts.


@pytest.mark.parametrize("mode", ["append", "upsert"])
def test_a_source_token_for_another_account_brings_its_rows_or_stops(project, shop, mode):
    def follow(token, **keys):
        project.define(shop.source(**bearer(token, **keys)), mode=mode, key=["id"], incremental=SINCE)

    shop.rows = dated(900)
    follow("test")
    project.run()
    shop.rows = dated(900, 901)
    follow("rotated")
    assert counts(project.run()) == {"read": 2, "delivered": 1, "unchanged": 1}
    shop.rows = dated(*range(500))
    follow("live")
    if mode == "append":
        assert "rowcall state adopt" in mismatch(project)
        answer(project, "reset")
    assert project.run()["counts"]["delivered"] == 500
    shop.rows = dated(600)
    follow("rotated again", account="live")
    assert (project.run()["notices"], ids(project)) == ([], [*range(500), 600, 900, 901])
    shop.rows = dated(550)
    follow("rotated again", account="other")
    assert project.run()["counts"]["delivered"] == 1
    follow("rotated again", account="live")
    assert project.run_to_any_end()["status"] == {"append": "failed", "upsert": "completed"}[mode]


@pytest.mark.parametrize("mode", ["append", "upsert"])
def test_a_sync_with_a_filter_follows_a_new_source_token(project, shop, mode):
    def follow(token):
        keys = {"mode": mode, "key": ["id"], "incremental": SINCE, "where": "id != `3`"}
        project.define(shop.source(**bearer(token)), **keys)
        project.run()
        return ids(project)

    shop.rows = dated(1, 2, 3)  # The only row at the mark is filtered out.
    follow("old")
    shop.rows = dated(1, 2, 3, 4)
    assert follow("rotated") == [1, 2, 4]


@pytest.mark.parametrize("keys", [{"mode": "mirror", "key": ["id"], "changes_only": True}, {"mode": "append"}])
def test_a_run_that_is_resumed_under_another_token_does_not_mix_accounts(project_on, private_cluster, shop, keys):
    cluster = private_cluster(workers=0)
    project = project_on(cluster)
    project.define(shop.source(**bearer("${TOKEN}")), **keys)
    shop.page_size, shop.rows = 2, dated(1, 2, 3, 4, name="test")
    shop.intercept = lambda request: Reply(status=401) if "cursor" in request.query else None
    [worker] = cluster.start_workers(variables={"TOKEN": "test-token"})
    failed = project.run_to_failure()
    assert failed["counts"]["read"] == 2
    worker.stop()
    shop.intercept, shop.rows = lambda request: None, dated(11, 12, 13, 14, name="live")
    cluster.start_workers(variables={"TOKEN": "live-token"})
    assert project.command("resume", failed["job_run_id"]).returncode == 0
    assert project.rows() == shop.rows


def test_a_resumed_append_is_not_split_between_two_apis(project_on, private_cluster, shop, contacts):
    cluster = private_cluster(workers=0)
    project = project_on(cluster)
    define(project, shop.source(), Api(contacts, url="${API}", **bearer("${TOKEN}")), mode="append")
    shop.page_size, shop.rows = 2, dated(1, 2, 3, 4)
    shop.intercept = lambda request: Reply(status=401) if "cursor" in request.query else None
    [worker] = cluster.start_workers(processes=1, variables={"API": contacts.url, "TOKEN": "old-token"})
    failed = project.run_to_failure()
    assert failed["counts"]["delivered"] == 2
    shop.intercept = lambda request: None
    with Contacts() as production:
        for api, code in ((production, "state_mismatch"), (contacts, None)):
            worker.stop()
            [worker] = cluster.start_workers(processes=1, variables={"API": api.url, "TOKEN": "new-token"})
            receipt = project.command("resume", failed["job_run_id"], "--json").receipt
            assert (receipt["error"] or {}).get("code") == code
        assert (production.sent, sorted(row["id"] for row in contacts.sent)) == ([], [1, 2, 3, 4])
    assert "credentials changed" in receipt["notices"][0]


def test_an_append_that_is_resumed_under_a_rotated_token_doubles_no_row(project_on, private_cluster, shop, contacts):
    cluster = private_cluster(workers=0)
    project = project_on(cluster)
    keys = {"mode": "append", "key": [], "incremental": SINCE, "concurrency": 1}
    define(project, shop.source(), Api(contacts, **bearer("${TOKEN}")), **keys)
    shop.rows = dated(1, 2, 3, 4)
    contacts.intercept = lambda request: Reply(status=401) if request.path.endswith("/3") else None
    [worker] = cluster.start_workers(processes=1, variables={"TOKEN": "old-token"})
    resume = ("resume", project.run_to_failure()["job_run_id"], "--json")
    worker.stop()
    contacts.intercept = lambda request: None
    cluster.start_workers(processes=1, variables={"TOKEN": "new-token"})
    assert "rowcall state adopt" in project.command(*resume).receipt["error"]["message"]
    answer(project, "adopt")
    assert counts(project.command(*resume).receipt) == {"read": 4, "delivered": 4}
    assert [row["id"] for row in contacts.sent] == [1, 2, 3, 4]


@pytest.mark.parametrize(("action", "sent"), [("adopt", [1, 2, 3, 4]), ("reset", [1, 2, 1, 2, 3, 4])])
def test_a_new_run_knows_the_rows_that_a_stopped_append_sent(project, shop, contacts, action, sent):
    shop.rows, keys = dated(1, 2, 3, 4), {"mode": "append", "changes_only": True, "concurrency": 1}
    contacts.intercept = lambda request: Reply(status=401) if request.path.endswith("/3") else None
    define(project, shop.source(), Api(contacts, **bearer("old")), **keys)
    project.run_to_failure()
    contacts.intercept = lambda request: None
    define(project, shop.source(), Api(contacts, **bearer("new")), **keys)
    assert "`account`" in mismatch(project)
    answer(project, action)
    project.run()
    assert [row["id"] for row in contacts.sent] == sent


def mirror(project, shop, contacts, **keys):
    define(project, shop.source(), Api(contacts, **keys), mode="mirror", changes_only=True)
    return project.run()


def test_another_account_at_the_destination_gets_every_row_and_no_delete(project, shop, contacts):
    shop.rows = numbered_rows(5)
    mirror(project, shop, contacts, **bearer("test"))
    shop.remove(5)
    test, contacts.held = contacts.held, {5: {"id": 5, "name": "a customer"}}
    receipt = mirror(project, shop, contacts, **bearer("live"))
    assert (counts(receipt), sorted(contacts.held)) == ({"read": 4, "delivered": 4}, [1, 2, 3, 4, 5])
    assert "Not deleted: 1 key" in receipt["notices"][-1]
    shop.remove(4)
    assert "Not deleted: 1 key" in project.run()["notices"][-1]
    contacts.held = test
    assert (mirror(project, shop, contacts, **bearer("test"))["notices"][1:], contacts.rows()) == ([], shop.rows)


@pytest.mark.parametrize("is_named", [False, True])
def test_a_rotated_token_keeps_the_deletes_that_are_pending(project, shop, contacts, is_named):
    account = {"account": "live"} if is_named else {}
    shop.rows = numbered_rows(5)
    mirror(project, shop, contacts, **bearer("old", **account))
    shop.remove(5)
    receipt = mirror(project, shop, contacts, **bearer("new", **account))
    if not is_named:
        answer(project, "adopt")
        receipt = project.run()
    assert (counts(receipt), receipt["notices"]) == ({"read": 4, "unchanged": 4, "deleted": 1}, [])


@pytest.mark.parametrize(("action", "left"), [("adopt", [1, 2]), ("reset", [1, 2, 4])])
def test_a_mirror_deletes_nothing_that_only_another_source_token_gave(project, shop, contacts, action, left):
    for token, shop.rows in [("test", numbered_rows(4)), ("live", numbered_rows(3)), ("live", numbered_rows(2))]:
        define(project, shop.source(**bearer(token)), contacts, mode="mirror", changes_only=True)
        receipt = project.run()
    assert sorted(contacts.held) == [1, 2, 4]
    assert "Not deleted: 1 key" in receipt["notices"][-1]
    answer(project, action)
    assert (project.run()["notices"], sorted(contacts.held)) == ([], left)


def test_a_new_query_parameter_does_not_lose_deletes(project, shop, contacts):
    shop.rows = numbered_rows(10)
    mirror(project, shop, contacts)
    shop.remove(1, 2, 3)
    assert mirror(project, shop, contacts, params={"notify": "false"})["counts"]["deleted"] == 3
    assert contacts.rows() == shop.rows


def test_an_append_to_an_api_asks_whose_the_new_token_is(project, shop, contacts):
    shop.rows = dated(1, 2)
    define(project, shop.source(), Api(contacts, **bearer("old")), mode="append", incremental=SINCE)
    project.run()
    shop.rows = dated(1, 2, 3)
    define(project, shop.source(), Api(contacts, **bearer("new")), mode="append", incremental=SINCE)
    assert "`account`" in mismatch(project)
    answer(project, "adopt")
    project.run()
    assert sorted(row["id"] for row in contacts.sent) == [1, 2, 3]


def test_no_fingerprint_of_a_credential_is_in_the_stamp(project, shop):
    shop.rows = dated(1)
    project.define(shop.source(**bearer("s3cret-token")), incremental=SINCE)
    project.run()
    [row] = project.cluster.store.query(
        "SELECT facts::json #>> '{source,credentials}' AS it FROM sync_provenance WHERE sync = %s", [project.sync]
    )
    held = project.warehouse.dump()
    assert project.sync in held and len(row["it"]) == 32 and row["it"] not in held and "s3cret" not in held
