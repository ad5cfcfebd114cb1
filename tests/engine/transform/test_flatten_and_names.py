"""`flatten` and `names`, through whole runs."""

from datetime import date

import pytest

from rowcall.records.errors import UsageError
from rowcall.records.names import snake_case
from support.shop import Table, counts, define, preview

BOTH = {"flatten": True, "names": "snake_case"}


def test_objects_become_columns_and_key_and_types_use_their_names(project, shop):
    shop.rows = [
        {"Meta": {"ID": 1}, "shipTo": None, "tags": [{"a": 1}]},
        {"Meta": {"ID": 2}, "shipTo": {"geo": {"lat": 5}, "dueOn": "2026-03-04"}, "tags": []},
    ]
    keys = {"mode": "mirror", "key": ["meta__id"], "types": {"ship_to__due_on": "date"}}
    project.define(shop.source(), **BOTH, **keys)
    assert "ship_to__geo__lat" in repr(preview(project))
    project.run()
    second = {"meta__id": 2, "ship_to__geo__lat": 5, "ship_to__due_on": date(2026, 3, 4), "tags": []}
    assert project.rows("meta__id") == [dict.fromkeys(second) | {"meta__id": 1, "tags": [{"a": 1}]}, second]
    del shop.rows[0]
    project.run()
    assert project.rows("meta__id") == [second]


def test_fields_that_would_share_a_name_keep_their_own_in_later_runs(project, shop):
    project.define(shop.source(), flatten=1, names="snake_case", mode="replace")
    shop.rows = [{"id": 1, "a": {"b": {"deep": 1}}, "userId": "camel"}]
    project.run()
    shop.rows = [{"id": 1, "user_id": "snake", "a__b": "flat", "userId": "camel", "a": {"b": {"deep": 2}}}]
    assert "`a__b_2`, `user_id_2`" in project.run()["notices"][-1]
    assert project.rows() == [
        {"id": 1, "a__b": {"deep": 2}, "a__b_2": "flat", "user_id": "camel", "user_id_2": "snake"}
    ]


def test_a_null_object_clears_its_columns_and_hashes_alike_as_fields_come(project, shop):
    table = Table(project, "id bigint PRIMARY KEY, a__x text, a__y text")
    define(project, shop.source(), table, mode="upsert", changes_only=True, flatten=True)
    for rows in ([{"id": 1, "a": {"x": "x"}}], [{"id": 1, "a": None}]):
        shop.rows = rows
        project.run()
    shop.put(2, a={"y": "y"})
    assert counts(project.run()) == {"read": 2, "delivered": 1, "unchanged": 1}
    assert table.rows() == [{"id": 1}, {"id": 2, "a__y": "y"}]


def test_a_csv_is_typed_by_its_final_names_and_retried_under_them(project):
    project.file.with_name("a.csv").write_text("ID,Due On\n1,25.03.2026\n2,26.03.2026\n")
    table = Table(project, "id bigint PRIMARY KEY, due_on date")
    table.refuse(1)
    define(project, {"type": "file", "path": "a.csv"}, table, mode="upsert", names="snake_case")
    assert project.run()["owed"] == 1
    table.refuse()
    assert project.command("retry", "--sync", project.sync, "--json").receipt["owed"] == 0
    assert table.rows() == [{"id": 1, "due_on": date(2026, 3, 25)}, {"id": 2, "due_on": date(2026, 3, 26)}]


def test_flattening_stops_at_the_limit_of_columns(project, shop):
    shop.rows = [{"id": id, "by_id": {str(id): 1}} for id in range(1001)]
    project.define(shop.source(), flatten=True)
    error = project.run_to_failure()["error"]
    assert (error["code"], "`flatten`" in error["message"]) == ("limit_exceeded", True)
    project.define(shop.source(), flatten=True, drop=["by_id"])
    assert project.run()["counts"]["delivered"] == 1001


def test_a_hash_that_does_not_replace_its_field_is_refused(project, shop):
    shop.put(1, Email="a@x.io")
    project.define(shop.source(), names="snake_case", add={"email": "sha256(Email)"})
    assert "does not replace it" in project.run_to_failure()["error"]["message"]
    project.define(shop.source(), names="snake_case", key=["userId"])
    with pytest.raises(UsageError, match="write `user_id`"):
        project.run()


def test_snake_case_is_plain_and_leaves_its_own_names_alone():
    names = {"createdAt": "created_at", " Created - At? ": "created_at", "HTTPStatus": "http_status", "2fa": "_2fa"}
    names |= {
        "Prénom": "prenom",
        "order": "order_",
        "userIDs": "user_ids",
        "Foo__c": "foo__c",
        "%": "_",
        "名前": "名前",
    }
    assert {field: snake_case([field]) for field in names} == names
    long = [snake_case(["é名" * 40 + end]) for end in "ab"]
    assert (len(set(long)), max(len(name.encode()) for name in long) <= 60) == (2, True)
    assert all(snake_case([name]) == name for name in [*names.values(), *long])
