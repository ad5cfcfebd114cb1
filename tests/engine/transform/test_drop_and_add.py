"""`drop` and `add`, the functions that know the run, and variables and parameters in expressions and table names."""

import hmac
import json
import sqlite3
from contextlib import closing
from datetime import datetime

import duckdb
import pytest

from rowcall.records.errors import UsageError
from rowcall.records.expressions import Expression
from support.cluster import running_cluster
from support.shop import Table, at, counts, define, preview

INCREMENTAL = {"incremental": {"field": "changed", "param": "since"}}
OF_THE_RUN = {"run": "run_id()", "loaded": "loaded_at()"}


def hashed(text, key):
    return hmac.new(key.encode(), text.encode(), "sha256").hexdigest()


def test_fields_are_dropped_and_set_and_all_others_kept(project, shop):
    shop.put(1, ssn="123456789", email="a@x.io", card={"number": "4", "brand": "v"}, lines=[{"note": "n", "n": 1}])
    shop.put(2, ssn=None, email=None, card=None, lines=[], late="new")
    add = {"email": "hmac(email, ssn)", "last4": "ssn[-4:]"}
    project.define(shop.source(), drop=["ssn", "card.number", "lines.note", "gone"], add=add)
    shown = preview(project)
    assert "123456789" not in repr(shown)
    assert hashed("a@x.io", "123456789") in repr(shown)
    assert project.run()["notices"] == ["No row has had `gone`, which `drop` names. Check the spelling."]
    email = hashed("a@x.io", "123456789")
    first = {"email": email, "card": {"brand": "v"}, "lines": [{"n": 1}], "last4": "6789", "late": None}
    second = {"email": None, "card": None, "lines": [], "last4": None, "late": "new"}
    assert project.rows() == [{"id": 1} | first, {"id": 2} | second]


@pytest.mark.parametrize("keys", [{}, {"changes_only": True}], ids=["columns", "dicts"])
def test_a_table_keeps_its_types_and_exact_values(project, keys):
    source = f"{project.table}_source"
    project.warehouse.query(f"""
        CREATE TABLE {source} (id int PRIMARY KEY, ssn text, doc jsonb, price numeric(6,2));
        INSERT INTO {source} VALUES (1, 's', 'null', 1.5), (2, 't', NULL, NULL)""")
    block = {"type": "postgres", "url": project.warehouse.url, "table": source}
    add = {"copy": "doc", "cost": "price", "tag": "join('', [ssn, '!'])"}
    project.define(block, mode="upsert", key=["id"], drop=["ssn", "price"], add=add, **keys)
    project.run()
    query = (
        f"SELECT doc::text a, copy::text b, cost::text c, tag, pg_typeof(id)::text d FROM {project.table} ORDER BY id"
    )
    found = [tuple(row.values() if isinstance(row, dict) else row) for row in project.warehouse.query(query)]
    assert found == [("null", "null", "1.50", "s!", "integer"), (None, None, None, "t!", "integer")]


def test_a_dropped_field_that_is_spelt_otherwise_stops_the_run(project, shop):
    shop.put(1, card={"Number": "4"})
    project.define(shop.source(), drop=["card__number"])
    assert "Did you mean `card.Number`?" in project.run_to_failure()["error"]["message"]


def test_a_childs_field_that_is_dropped_by_its_path_in_the_parent_stops_the_run(project, shop):
    shop.put(1, order={"lines": [{"ssn": "4"}]})
    project.define(shop.source(), unnest={"path": "order.lines", "parent": {"id": "id"}}, drop=["order.lines.ssn"])
    assert "Did you mean `ssn`?" in project.run_to_failure()["error"]["message"]


def test_parents_are_seen_but_not_sent_and_hide_no_field(project, shop):
    shop.put(1, tier="gold")
    source = shop.source(params={"tier": "{tier}"}, for_each={"as": "tier", "values": ["gold"]})
    project.define(source, add={"parent": "tier"}, mode="upsert", key=["parent", "id"])
    project.run()
    assert project.rows() == [{"id": 1, "tier": "gold", "parent": "gold"}]


def test_a_failed_row_is_kept_shaped_and_is_not_shaped_twice(project, shop, either_destination):
    shop.put(1, name="plain-name", ssn="plain-ssn")
    shop.put(2, name="b", ssn="c")
    either_destination.refuse(1)
    define(project, shop.source(), either_destination, mode="upsert", drop=["ssn"], add={"name": "hmac(name, ssn)"})
    assert [project.run()["owed"] for _ in range(2)] == [1, 1]
    assert "plain-" not in project.cluster.store.dump()
    either_destination.refuse()
    assert project.command("retry", "--sync", project.sync, "--json").receipt["owed"] == 0
    assert either_destination.rows()[0] == {"id": 1, "name": hashed("plain-name", "plain-ssn")}


@pytest.mark.parametrize("mode", ["append", "upsert"])
@pytest.mark.parametrize("keys", [{"changes_only": True}, INCREMENTAL], ids=["changes_only", "incremental"])
def test_the_run_makes_no_row_count_as_changed(project, shop, mode, keys):
    shop.put(1, changed=at())
    project.define(shop.source(), mode=mode, key=["id"], add=OF_THE_RUN, **keys)
    first = project.run()
    assert counts(project.run()) == {"read": 1, "unchanged": 1}
    [row] = project.rows()
    assert (row["run"], type(row["loaded"])) == (first["job_run_id"], datetime)


def test_a_row_with_no_key_is_settled_by_the_next_run(project, shop):
    shop.rows, table = [{"id": 1}, {"id": 2}], Table(project, "id bigint, run text, loaded timestamptz")
    table.refuse(1)
    define(project, shop.source(), table, mode="append", key=[], add=OF_THE_RUN)
    assert project.run()["owed"] == 1
    table.refuse()
    assert project.run()["owed"] == 0


def test_the_file_can_be_part_of_the_key(project):
    for name in ("a", "b"):
        project.file.with_name(f"{name}.jsonl").write_text(json.dumps({"id": 1}) + "\n")
    keys = {"mode": "mirror", "key": ["file", "id"], "changes_only": True}
    project.define({"type": "file", "path": "*.jsonl"}, add={"file": "source_file()"}, **keys)
    assert [counts(project.run()) for _ in range(2)] == [{"read": 2, "delivered": 2}, {"read": 2, "unchanged": 2}]
    assert project.rows("file") == [{"id": 1, "file": "a.jsonl"}, {"id": 1, "file": "b.jsonl"}]


def test_parameters_are_values_and_never_syntax(project, shop):
    shop.put(1)
    day, add = "x'.\"; {n} ${HOME}", {"day": "'{day}'", "n": "param('n')", "other": "'{other} $${A}'"}
    table = {"table": project.table + "_{day}"}
    project.define(shop.source(), destination=table, parameters={"day": None, "n": 2.5}, add=add)
    with pytest.raises(UsageError, match="needs a value for the parameter 'day'"):
        project.run()
    project.run(parameters={"day": day})
    name = f"{project.table}_{day}".replace('"', '""')
    assert project.warehouse.query(f'TABLE "{name}"') == [{"id": 1, "day": day, "n": 2.5, "other": "{other} ${A}"}]


def test_a_variable_is_filled_in_and_a_new_value_sends_everything_again(project_on, postgres, shop, tmp_path):
    shop.put(1, email="a", changed=at())
    shop.put(2, email="b", changed=at(days=9))
    salts = ["first') || `1` salt", "second-salt"]
    with running_cluster(postgres, tmp_path, workers=0) as cluster:
        project = project_on(cluster)
        project.define(shop.source(), mode="upsert", key=["id"], add={"email": "hmac(email, '${SALT}')"}, **INCREMENTAL)
        for salt in salts:
            [worker] = cluster.start_workers(processes=1, variables={"SALT": salt})
            project.run()
            worker.stop()
            assert [row["email"] for row in project.rows()] == [hashed("a", salt), hashed("b", salt)]
        assert not any(salt in cluster.store.dump() for salt in salts)


def test_an_owed_row_is_not_sent_with_a_hash_under_the_old_key(project_on, private_cluster, shop, contacts):
    cluster = private_cluster(workers=0)
    project = project_on(cluster)
    shop.put(1, email="a", changed=at())
    shop.put(2, email="b", changed=at(days=9))
    define(project, shop.source(), contacts, mode="append", add={"email": "hmac(email, '${SALT}')"}, **INCREMENTAL)
    for salt, refused in (("first-salt", [1]), ("second-salt", [])):
        [worker] = cluster.start_workers(processes=1, variables={"SALT": salt})
        contacts.refuse(*refused)
        project.run()
        worker.stop()
    assert [row["email"] for row in contacts.sent] == [hashed("b", "first-salt"), hashed("a", "second-salt")]


@pytest.mark.parametrize("kind", ["duckdb", "sqlite"])
def test_a_field_that_is_replaced_by_its_hash_leaves_a_sql_table(project, shop, kind):
    shop.put(1, email="a@x.io", salt="k")
    path = project.file.with_name("shop.db")
    keys = {"destination": {"type": "sql", "url": f"{kind}:///{path}"}, "mode": "upsert", "key": ["id"]}
    for columns in ({"email": "email"}, {"hash": "hmac(email, salt)"}):
        project.define(shop.source(), columns={"id": "id"} | columns, **keys)
        project.run()
    with closing((duckdb if kind == "duckdb" else sqlite3).connect(str(path))) as conn:
        assert conn.execute(f"SELECT email, hash FROM {project.table}").fetchall() == [(None, hashed("a@x.io", "k"))]


@pytest.mark.parametrize(
    ("keys", "words"),
    [
        ({"add": {"a": "join('', [b, '${SALT}'])"}}, "itself into the rows"),
        ({"add": {"a": "hmac(b, 'written-out')"}}, "key of hmac"),
        ({"where": "hmac(b, trim('written-out')) == c"}, "key of hmac"),
        ({"add": {"a": "hmac(b, param('salt'))"}, "parameters": {"salt": "written-out"}}, "key of hmac"),
        ({"add": {"a": "hmac(b, ${SALT})"}}, "goes in single quotes"),
        ({"where": "day == {day}"}, "goes in single quotes"),
        ({"add": {"a": '"${NAME}"'}}, "as the name of a field"),
        ({"add": {"a": "param('day')"}}, "not declared"),
        ({"add": {"a": "param(day)"}}, "a name in single quotes"),
        ({"add": {"a": "run_id(b)"}}, "takes 0"),
        ({"add": {"a": "source_file()"}}, "needs a `file` source"),
        ({"add": {"a": "run_id()"}, "key": ["a"]}, "a new value in each run"),
        ({"add": {"a": "b || loaded_at()"}, "key": ["id"], "changes_only": True}, "a column of its own"),
        ({"add": {"a.b": "sha256(a.b)"}}, "in `drop` too"),
        ({"drop": ["id"], "key": ["id"]}, "also in `key`"),
        ({"drop": ["a"], "columns": {"b": "b"}}, "with `columns`"),
    ],
    ids=str,
)
def test_mistakes_are_refused_before_a_run(project, shop, keys, words):
    project.define(shop.source(), **keys)
    with pytest.raises(UsageError, match=words):
        project.run()


@pytest.mark.parametrize(
    ("text", "value"), [("at[:4]", "2026"), ("at[-2:]", "04"), ("all[:1]", ["xy"]), ("all[*][:1]", ["x"])]
)
def test_text_can_be_sliced(text, value):
    assert Expression(text).value({"at": "2026-03-04", "all": ["xy"]}) == value
