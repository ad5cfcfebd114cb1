"""Which tables a run takes, where each goes, and under which keys."""

import pytest

from rowcall import UsageError
from rowcall.engine.tables.groups import MOST_IN_A_GROUP, group_numbers
from rowcall.records.tables import Table, matcher
from support.databases import statuses


@pytest.mark.parametrize(
    ("pattern", "picked"),
    [
        ("*", ["public.a", "public.a b", 'public."a.b"', 'public."a*"', "public.A"]),
        ("*.a", ["public.a", '"v1.2".a']),
        ("public.a?b", ["public.a b", 'public."a.b"']),
        ('public."a*"', ['public."a*"']),
        ("public.a.b", ['public."a.b"']),
        ('"v1.2".*', ['"v1.2".a']),
        ("{tenant}.*", []),
        ("A", ["public.A"]),
    ],
)
def test_patterns(pattern, picked):
    tables = [Table(schema="public", name=name, is_default=True) for name in ("a", "a b", "a.b", "a*", "A")]
    tables.append(Table(schema="v1.2", name="a"))
    assert [table.label for table in filter(matcher(pattern, {"tenant": "*"}, in_any_schema=False), tables)] == picked
    for table in tables:
        assert list(filter(matcher(table.label, {}, in_any_schema=False), tables)) == [table]


def test_a_pattern_of_many_stars_is_as_quick_as_any():
    table = Table(schema="public", name="a" * 60 + "b")
    assert matcher("*a" * 30 + "*b", {}, in_any_schema=True)(table)
    assert not matcher("*a" * 30 + "*c", {}, in_any_schema=True)(table)


def test_only_the_destinations_links_make_a_group_past_the_limit():
    names = [str(number) for number in range(MOST_IN_A_GROUP + 2)]
    star = [(name, "0") for name in names]
    assert set(group_numbers(names, needed=star, wanted=[]).values()) == {0}
    assert list(group_numbers(names, needed=[], wanted=star).values()) == [0] * MOST_IN_A_GROUP + [1, 2]


def test_exclude_per_table_and_a_name_for_each(project, both):
    both.source.query("CREATE SCHEMA sales")
    both.fill("users", "events", "audit_1", "sales.users")
    both.source.query("ALTER TABLE users ADD ssn text DEFAULT 'x', ADD hash text DEFAULT 'y'")
    both.define(
        ["public.*", "sales.users"],
        source={"exclude": ["audit_*"]},
        destination={"schema": "raw", "table": "{schema}_{table}"},
        drop=["ssn"],
        per_table={"public.users": {"drop": ["hash"]}, "events": {"mode": "append", "incremental": {"field": "id"}}},
    )
    receipt = project.run()
    assert both.made() == ["raw.public_events", "raw.public_users", "raw.sales_users"]
    assert both.destination.rows("raw.public_users") == both.source.rows("sales.users")
    assert receipt["notices"] == [
        "public.events and sales.users: No row has had `ssn`, which `drop` names. Check the spelling."
    ]
    both.source.query("DELETE FROM events WHERE id = 1; INSERT INTO events VALUES (4, 'new')")
    assert project.run()["tables"]["public.events"]["counts"]["delivered"] == 1
    assert [row["id"] for row in both.destination.rows("raw.public_events")] == [1, 2, 3, 4]


def test_what_cannot_be_meant_fails_before_anything_is_written(project, both):
    both.source.query("CREATE SCHEMA sales")
    both.fill("users", "sales.users")
    cases = [
        ({"tables": ["public.*", "shop.*"]}, "No table matches `shop.*` in `tables`. The source has public.users and"),
        ({"source": {"exclude": "users"}}, "`exclude` leaves out every table"),
        ({"per_table": {"public.user": {"drop": ["name"]}}}, "No table matches `public.user` in `per_table`"),
        ({"tables": "*.*", "destination": {"schema": "one"}}, "public.users and sales.users would share one"),
        ({"tables": "*.*", "mode": "replace", "destination": {"type": "file", "path": "all.csv"}}, "would share one"),
        ({"destination": {"url": both.source.url}}, "public.users would be its own destination"),
        ({"columns": {"a": "name"}}, "For the table public.users, the sync has `id` in `key`"),
    ]
    for keys, message in cases:
        both.define(**keys)
        error = project.run_to_failure()["error"]
        assert error["code"] == "bad_configuration"
        assert message in error["message"]
    assert both.made() == []


def test_notices_tell_of_columns_that_stay_behind_and_of_each_table_that_cannot_be_upserted(project, both):
    both.source.query(
        "CREATE TABLE city (name text); CREATE TABLE capital (state text) INHERITS (city);"
        "CREATE TABLE log (line text); CREATE TABLE old_log () INHERITS (log)"
    )
    both.define(mode="replace", per_table={"log": {"mode": "upsert"}})
    assert sorted(project.run()["notices"]) == [
        "Tables that inherit from public.city have columns of their own, which are not copied. To copy those, give "
        "each such table a sync of its own.",
        "With no primary key to go by, these tables are replaced whole: public.log.",
    ]


def test_a_renamed_table_does_not_lose_what_per_table_drops(project, both):
    both.fill("users", "other")
    both.define(per_table={"public.users": {"drop": ["name"]}})
    project.run()
    both.source.query("ALTER TABLE users RENAME TO people")
    assert "`public.users` in `per_table`" in project.run_to_failure()["error"]["message"]
    both.source.query("DROP TABLE people")
    assert statuses(project.run()) == {"public.other": "completed"}


def test_a_sync_within_one_database_does_not_copy_its_own_output(project, both):
    both.fill("a")
    both.define(destination={"url": both.source.url, "table": "raw_{table}"})
    assert statuses(project.run()) == statuses(project.run()) == {"public.a": "completed"}


def test_parameters_and_written_secrets_reach_every_table(project, both):
    both.source.query("CREATE SCHEMA eu")
    both.fill("eu.a", "eu.b")
    url = both.destination.url.replace("rowcall@", "rowcall:hunter2hunter2@")
    both.define("{region}.*", destination={"url": url, "schema": "to_{region}"}, parameters={"region": "us"})
    project.run(parameters={"region": "eu"})
    assert both.made() == ["to_eu.a", "to_eu.b"]
    assert "hunter2" not in project.cluster.store.dump()


@pytest.mark.parametrize(
    ("keys", "message"),
    [
        ({"source": {"table": "a"}}, "or `tables` alone"),
        ({"destination": {"type": "http", "url": "http://127.0.0.1:1"}}, "only to a database or to files"),
        ({"destination": {"type": "file", "path": "{table}.csv"}}, "cannot update rows in a file"),
        ({"destination": {"schema": "a", "table": "b.{table}"}}, "schema twice"),
        ({"per_table": {"a": {"schedule": "1h"}}}, "unknown key `schedule`"),
        ({"per_table": {"a": {"incremental": {"field": "id"}}}}, "for the tables of `per_table.a`"),
        ({"source": {"for_each": {"as": "x", "values": [1]}}}, "`for_each` with `tables`"),
    ],
)
def test_check_refuses(project, keys, message):
    ends = {"source": {"type": "postgres", "url": "postgresql://a/b", "tables": "*"} | keys.get("source", {})}
    given = keys.get("destination", {})
    ends["destination"] = given if "type" in given else {"type": "postgres", "url": "postgresql://a/c"} | given
    project.write({"syncs": {project.sync: {"mode": "mirror"} | keys | ends}})
    with pytest.raises(UsageError, match=message):
        project.run()
