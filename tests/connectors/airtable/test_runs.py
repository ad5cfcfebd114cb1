"""Whole runs, one after another."""

from datetime import UTC, datetime, timedelta

import pytest

from support.hosted import counted, define_upload
from support.oauth import Provider


def held(airtable):
    return sorted(airtable.rows(), key=lambda row: row["Key"])


def ago(**duration):
    return f"{datetime.now(UTC) - timedelta(**duration):%FT%T}.000Z"


@pytest.mark.parametrize(("mode", "names"), [("append", "A B C D E"), ("upsert", "B C D E")])
def test_incremental_brings_each_change_once(project, airtable, mode, names):
    airtable.fields.append("Last modified")
    old = airtable.add({"Name": "A", "Last modified": ago(days=1)})
    airtable.add({"Name": "B", "Last modified": ago()})
    airtable.add({"Name": "C"})
    project.define(airtable.source(), mode=mode, key=["id"], incremental={"field": "Last modified"})
    assert counted(project, "delivered") == (3,)
    airtable.records[old] = {"Name": "D", "Last modified": ago()}
    airtable.add({"Name": "E", "Last modified": ago(minutes=1)})
    assert counted(project, "delivered", "unchanged") == (2, 2)
    assert [row["Name"] for row in project.rows("Name")] == names.split()


@pytest.mark.parametrize("sync", [{"columns": {"id": "id", "done": "Done"}}, {"where": "!Done && Name != Key"}])
def test_an_expression_may_name_a_field_that_no_record_fills(project, airtable, sync):
    airtable.add({"Key": "a"})
    project.define(airtable.source(), **sync)
    assert counted(project, "delivered") == (1,)


def test_an_append_with_columns_needs_no_scope_for_the_schema(project, airtable):
    airtable.add({"Key": "a"})
    airtable.scopes = {"data.records:read"}
    project.define(airtable.source(), columns={"id": "Key"})
    assert counted(project, "delivered") == (1,)


@pytest.mark.parametrize("changes_only", [False, True])
@pytest.mark.parametrize("on_delete", ["delete", "clear"])
def test_mirror_removes_only_what_it_delivered_and_the_source_lost(project, airtable, on_delete, changes_only):
    def mirror(**quantities):
        rows = [{"sku": sku, "stock": {"left": left}} for sku, left in quantities.items()]
        sync = {"key": ["id"], "columns": {"id": "sku", "Qty": "stock.left"}, "changes_only": changes_only}
        define_upload(
            project, rows, airtable.destination(id_property="Key"), mode="mirror", on_delete=on_delete, **sync
        )
        return counted(project, "delivered", "deleted")

    airtable.add({"Key": "own"})
    assert mirror(a=1, b=2, c=3) == (3, 0)
    assert mirror(a=1, b=5) == (1 if changes_only else 2, 1)
    cleared = [{"Key": "c"}] if on_delete == "clear" else []
    assert held(airtable) == [{"Key": "a", "Qty": 1}, {"Key": "b", "Qty": 5}, *cleared, {"Key": "own"}]


def test_oauth2_uses_each_refresh_token_once(project, airtable):
    with Provider() as provider:
        airtable.accepted = provider.valid
        airtable.hook = lambda request: request.number == 2 and provider.valid.clear()
        auth = provider.auth(refresh_token=provider.consent())
        define_upload(project, [{"Qty": n} for n in range(40)], airtable.destination(auth=auth), mode="append")
        assert counted(project, "delivered") == (len(airtable.records),) == (40,)
        assert provider.presented == provider.refresh_tokens[:2]


@pytest.mark.parametrize("when", ["before the run", "after the lookup"])
def test_clear_brings_back_no_record_that_someone_deleted(project, airtable, when):
    def mirror(keys):
        sync = {"mode": "mirror", "on_delete": "clear", "key": ["Key"], "columns": {"Key": "sku", "Qty": "left"}}
        define_upload(project, [{"sku": key, "left": 1} for key in keys], airtable.destination(), **sync)
        return counted(project, "deleted")

    def delete_once_named(request):
        if deleted.encode() in request.body:
            airtable.records.pop(deleted, None)

    deleted = airtable.add({"Key": "b"})
    airtable.add({"Key": "c", "Name": "kept"})
    mirror("abc")
    if when == "before the run":
        del airtable.records[deleted]
    airtable.hook = delete_once_named
    assert mirror("a") == (2,)
    assert held(airtable) == [{"Key": "a", "Qty": 1}, {"Key": "c", "Name": "kept"}]
