"""Whole runs, one after another."""

from datetime import UTC, datetime, timedelta

import pytest

from rowcall.connectors.testing import PagedApi, Reply
from support.hosted import counted, define_upload
from support.oauth import Provider


def held(hubspot):
    return sorted(hubspot.rows(), key=str)


@pytest.mark.parametrize(("mode", "cities"), [("append", "A B C D E"), ("upsert", "B C D E")])
def test_incremental_brings_each_change_once(project, hubspot, mode, cities):
    now = datetime.now(UTC)
    old = hubspot.add(city="A", at=now - timedelta(days=1))
    hubspot.add(city="B", at=now)
    project.define(hubspot.source(), mode=mode, key=["id"], incremental={})
    assert counted(project, "delivered") == (2,)
    hubspot.update(old, city="C")
    hubspot.add(city="D")
    hubspot.unindexed.add(hubspot.add(city="E", at=now - timedelta(minutes=8)))
    assert counted(project, "delivered", "unchanged") == (2, 1)
    hubspot.unindexed.clear()
    assert counted(project, "delivered", "unchanged") == (1, 3)
    assert [row["city"] for row in project.rows("city")] == cities.split()


@pytest.mark.parametrize("changes_only", [False, True])
@pytest.mark.parametrize(
    ("field", "keys", "sync"),
    [
        ("email", {}, {"key": ["email"]}),
        ("mail", {"id_property": "email"}, {"key": ["mail"]}),
        ("Mail", {"id_property": "email"}, {"key": ["email"], "columns": {"email": "Mail", "city": "city"}}),
    ],
)
def test_mirror_takes_all_spellings_of_an_address_as_one(project, hubspot, field, keys, sync, changes_only):
    def mirror(*emails):
        rows = [{field: email, "city": "Oslo"} for email in emails]
        define_upload(project, rows, hubspot.destination(**keys), mode="mirror", changes_only=changes_only, **sync)
        return counted(project, "delivered", "failed", "deleted")

    hubspot.add(email="own@example.com")
    assert mirror("Ann@Example.com", "ann@example.com", " Bo@example.com", "Cy@example.com") == (4, 0, 0)
    assert mirror("ANN@example.com", "bo@example.com") == (0 if changes_only else 2, 0, 1)
    assert [row["email"] for row in hubspot.archived.values()] == ["cy@example.com"]
    assert sorted(row["email"] for row in hubspot.rows()) == ["ann@example.com", "bo@example.com", "own@example.com"]


def test_keys_from_before_a_sync_became_a_mirror_archive_no_one(project, hubspot):
    for mode in ("upsert", "mirror"):
        sync = {"mode": mode, "key": ["mail"], "changes_only": True}
        define_upload(project, [{"mail": "Ann@example.com"}], hubspot.destination(id_property="email"), **sync)
        assert counted(project, "deleted") == (0,)
    assert hubspot.rows() == [{"email": "ann@example.com"}]
    assert '"delivered"' in project.command("trace", project.sync, "ANN@example.com", "--json").out


def test_a_key_that_is_not_the_address_keeps_its_case(project, hubspot):
    rows = [{"ext_key": "Ab", "email": " Ann@example.com"}]
    define_upload(project, rows, hubspot.destination(id_property="email"), mode="upsert", key=["ext_key"])
    project.run()
    assert hubspot.rows() == [{"ext_key": "Ab", "email": "ann@example.com"}]


def test_a_failed_row_is_superseded_by_another_spelling(project, hubspot):
    hubspot.refuses = lambda properties: properties.get("city") == "Atlantis"
    for email, city, owed in [("Ann@example.com", "Atlantis", 1), ("ANN@example.com", "Oslo", 0)]:
        define_upload(project, [{"email": email, "city": city}], hubspot.destination(), mode="upsert", key=["email"])
        assert project.run()["owed"] == owed


def test_clear_blanks_the_mapped_properties_and_archives_nothing(project, hubspot):
    hubspot.add(ext_key="B", firstname="Bo")
    sync = {"mode": "mirror", "on_delete": "clear", "key": ["id"], "columns": {"id": "number", "city": "town"}}
    for numbers in ("AB", "A"):
        rows = [{"number": number, "town": "Oslo"} for number in numbers]
        define_upload(project, rows, hubspot.destination(id_property="ext_key"), **sync)
        assert counted(project, "deleted") == (2 - len(numbers),)
    assert held(hubspot) == [{"ext_key": "A", "city": "Oslo"}, {"ext_key": "B", "firstname": "Bo"}]


def test_oauth2_gets_a_token_as_hubspot_gives_them_and_renews_it(project, hubspot):
    with Provider() as provider:
        provider.takes, provider.rotates, hubspot.accepted = "body", False, provider.valid
        unknown = {"status": "BAD_CLIENT_ID", "message": "missing or unknown client id"}
        provider.intercept = lambda request: b"client_id=" not in request.body and Reply(unknown, 400)
        hubspot.add(city="Oslo")
        project.define(hubspot.source(auth=provider.auth(refresh_token=provider.consent(), client_auth="body")))
        hubspot.hook = lambda request: request.number == 2 and provider.valid.clear()
        assert counted(project, "delivered") == (1,)
        assert len(provider.issued) == 2


@pytest.mark.parametrize("echoes_trace_ids", [True, False])
@pytest.mark.parametrize("key", ["email", "ext_key"])
def test_clear_brings_back_no_record_that_someone_archived(project, hubspot, key, echoes_trace_ids):
    def mirror(*names):
        rows = [{"name": f"{name}@x", "town": "Oslo"} for name in names]
        sync = {"mode": "mirror", "on_delete": "clear", "key": [key], "columns": {key: "name", "city": "town"}}
        define_upload(project, rows, hubspot.destination(), **sync)
        return counted(project, "deleted")

    hubspot.echoes_trace_ids = echoes_trace_ids
    archived = hubspot.add(**{key: "b@x"})
    mirror("a", "b", "c")
    del hubspot.records[archived]
    assert mirror("a") == (2,)
    assert held(hubspot) == [{key: "a@x", "city": "Oslo"}, {key: "c@x"}]


def test_clear_spares_the_contact_that_an_address_was_merged_into(project, hubspot):
    sync = {"mode": "mirror", "on_delete": "clear", "key": ["email"], "columns": {"email": "email", "city": "city"}}
    kept, merged = hubspot.add(email="a@x"), hubspot.add(email="b@x")
    rows = [{"email": email, "city": "Oslo"} for email in ("a@x", "b@x")]
    define_upload(project, rows, hubspot.destination(), **sync)
    project.run()
    del hubspot.records[merged]
    hubspot.update(kept, hs_additional_emails="b@x")
    define_upload(project, rows[:1], hubspot.destination(), **sync)
    project.run()
    assert hubspot.records[kept]["city"] == "Oslo"


@pytest.mark.parametrize("mode", ["upsert", "mirror"])
@pytest.mark.parametrize("overlap", [True, False])
def test_two_spellings_of_an_address_both_count_toward_the_sources_total(project, hubspot, mode, overlap):
    rows = [{"email": email, "city": str(n)} for n, email in enumerate(["A@x", "a@x", "b@x", "c@x", "B@x"])]
    with PagedApi(rows) as api:
        sync = {"source": api.source("offset", size=2, overlap=overlap), "destination": hubspot.destination()}
        project.write({"syncs": {project.sync: sync | {"mode": mode, "key": ["email"]}}})
        receipt = project.run()
    assert (receipt["status"], receipt["counts"]["delivered"]) == ("completed", 5)
    assert (receipt["proof"]["source_total"], "total" in receipt["proof"]["checks"]) == (5, True)
    assert {row["email"]: row["city"] for row in hubspot.rows()} == {"a@x": "1", "b@x": "4", "c@x": "3"}


def test_a_delete_that_goes_alone_has_all_its_attempts(project, hubspot):
    sync = {"mode": "mirror", "key": ["email"], "retry": {"attempts": 2, "max_wait": "50ms"}}
    rows = [{"email": f"{name}@example.com"} for name in ("ann", "bo", "cy")]
    hubspot.once(Reply(status=500), lambda request: request.path.endswith("/archive"))
    for kept, deleted in ((rows, 0), (rows[1:], 1)):
        define_upload(project, kept, hubspot.destination(id_property="email"), **sync)
        assert counted(project, "deleted") == (deleted,)
