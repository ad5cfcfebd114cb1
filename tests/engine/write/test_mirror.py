"""`mirror` deletes the keys that the source no longer has, and nothing else."""

from decimal import Decimal

import pytest

from rowcall.connectors.testing import Reply, numbered_rows
from support.shop import Table, counts, define, preview


def ids(destination):
    return [row["id"] for row in destination.rows()]


@pytest.mark.parametrize("changes_only", [False, True])
def test_the_destination_follows_the_source(project, shop, either_destination, changes_only):
    define(project, shop.source(), either_destination, mode="mirror", changes_only=changes_only)
    shop.rows = numbered_rows(6)
    project.run()
    shop.remove(2, 5)
    shop.put(7, name="new")
    assert project.run()["counts"]["deleted"] == 2
    assert either_destination.rows() == shop.rows
    shop.put(2, name="row 2")
    assert project.run()["counts"]["deleted"] == 0
    assert either_destination.rows() == shop.rows


def test_a_contact_that_was_never_delivered_is_never_deleted(project, shop, contacts):
    define(project, shop.source(), contacts, mode="mirror", max_failed="50%")
    contacts.add_foreign(2)
    contacts.add_foreign(9)
    contacts.refuse(2)
    shop.rows = numbered_rows(3)
    project.run()
    shop.remove(2)
    receipt = project.run()
    assert (ids(contacts), receipt["owed"]) == ([1, 2, 3, 9], 0)


def test_records_that_were_sent_under_an_earlier_key_are_deleted_or_noticed(project, sender, receiver):
    def mirror(key, *ids, token="test"):
        to = {"delete_path": "".join(f"/{{row.{name}}}" for name in key)}
        rows = [{"id": id, "shop": "a", "code": f"c{id}"} for id in ids]
        source = sender.source | {"auth": {"type": "bearer", "token": token}}
        receipt = sender.send(rows, source=source, mode="mirror", key=key, to=to)
        deleted = [request.path for request in receiver.requests if request.method == "DELETE"]
        return deleted, "earlier `key`" in str(receipt["notices"])

    receiver.intercept = lambda request: Reply(status=204) if request.method == "DELETE" else None
    mirror(["shop", "id"], 1, 2, 3)
    assert mirror(["id"], 1, 2) == (["/3"], False)
    assert mirror(["code"], 1) == (["/3"], True)
    mirror(["code"], 1, token="live")
    assert mirror(["id"], 1, token="live")[0] == ["/3"]  # Only the other account has had 2.


def test_a_table_loses_rows_that_others_put_there(project, shop):
    define(project, shop.source(), table := Table(project), mode="mirror")
    table.add_foreign(9)
    shop.rows = numbered_rows(2)
    assert counts(project.run()) == {"read": 2, "delivered": 2, "deleted": 1}
    assert table.rows() == shop.rows


def test_a_failed_key_counts_as_present(project, shop, either_destination):
    define(project, shop.source(), either_destination, mode="mirror", max_failed="50%")
    shop.rows = numbered_rows(4)
    project.run()
    either_destination.refuse(2)
    shop.put(3, name="half a pair \ud800")
    assert counts(project.run()) == {"read": 4, "delivered": 2, "failed": 2}
    assert ids(either_destination) == [1, 2, 3, 4]


def test_nothing_is_deleted_after_a_partial_read(project, shop, either_destination):
    define(project, shop.source(), either_destination, mode="mirror")
    shop.page_size, shop.rows = 2, numbered_rows(5)
    project.run()
    shop.remove(1)
    shop.intercept = lambda request: Reply(status=503) if "cursor" in request.query else None
    project.run_to_failure()
    assert ids(either_destination) == [1, 2, 3, 4, 5]


def test_nothing_is_deleted_after_poison(project, either_destination):
    file = project.file.with_name("rows.jsonl")
    define(project, {"type": "file", "path": file.name}, either_destination, mode="mirror", max_failed="50%")
    file.write_text('{"id": 1}\n{"id": 2}\n{"id": 3}\n')
    project.run()
    file.write_text('{"id": 1}\n{"id": 2\n{"id": 3}\n')
    assert counts(project.run()) == {"read": 3, "delivered": 2, "dead_lettered": 1}
    assert ids(either_destination) == [1, 2, 3]


@pytest.mark.parametrize("paginator", ["offset", "page", "link", "keyset", "none"])
def test_a_key_is_deleted_by_the_first_run_that_lacks_it(project, api, either_destination, paginator):
    api.rows = numbered_rows(5)
    define(project, api.source(paginator, size=2), either_destination, mode="mirror")
    project.run()
    del api.rows[0]
    assert counts(project.run()) == {"read": 4, "delivered": 4, "deleted": 1}
    assert either_destination.rows() == api.rows


@pytest.mark.parametrize(("before", "after"), [(3, 0), (102, 50)])
def test_a_mass_delete_waits_for_a_person(project, shop, either_destination, before, after):
    define(project, shop.source(), either_destination, mode="mirror", changes_only=True)
    shop.rows = numbered_rows(before)
    project.run()
    shop.rows = numbered_rows(after)
    receipt = project.run_to_failure()
    assert (receipt["error"]["code"], receipt["counts"]["deleted"]) == ("mass_delete", 0)
    assert len(either_destination.rows()) == before

    resumed = project.command("resume", receipt["job_run_id"], "--allow-mass-delete", "--json").receipt
    assert resumed["counts"]["deleted"] == before - after
    assert either_destination.rows() == shop.rows


@pytest.mark.parametrize(("before", "staying"), [(11, 0), (102, 50)])
def test_new_rows_do_not_hide_a_mass_delete(project, shop, either_destination, before, staying):
    define(project, shop.source(), either_destination, mode="mirror", changes_only=True)
    shop.rows = numbered_rows(before)
    project.run()
    shop.rows = numbered_rows(2 * before - staying)[before - staying :]
    error = project.run_to_failure()["error"]
    assert error["code"] == "mass_delete"
    assert f"delete {before - staying} of the {before} rows" in error["message"]
    assert ids(either_destination)[:before] == list(range(1, before + 1))


def test_a_first_run_does_not_sweep_away_a_table_of_other_rows(project, shop):
    define(project, shop.source(), Table(project), mode="mirror")
    project.warehouse.query(f"INSERT INTO {project.table} SELECT generate_series(1001, 1300)")
    shop.rows = numbered_rows(200)
    assert project.run_to_failure()["error"]["code"] == "mass_delete"
    assert len(project.rows()) == 300


def test_a_run_for_one_region_does_not_sweep_away_another(project, shop):
    source = shop.source(params={"tier": "{region}"})
    define(project, source, Table(project), mode="mirror", parameters={"region": "eu"})
    shop.rows = [{"id": id, "tier": "eu" if id < 20 else "us"} for id in range(40)]
    project.run()
    assert project.run_to_failure(parameters={"region": "us"})["error"]["code"] == "mass_delete"
    assert len(project.rows()) == 20


def test_too_many_failures_stop_the_deletes(project, shop, either_destination):
    define(project, shop.source(), either_destination, mode="mirror")
    shop.rows = numbered_rows(5)
    project.run()
    shop.remove(5)
    either_destination.refuse(1)
    assert project.run_to_failure()["error"]["code"] == "too_many_failed"
    assert ids(either_destination) == [1, 2, 3, 4, 5]


def test_a_refused_delete_fails_the_run_and_is_tried_again(project, shop, contacts):
    define(project, shop.source(), contacts, mode="mirror")
    shop.rows = numbered_rows(4)
    project.run()
    shop.remove(1, 2)
    contacts.intercept = lambda request: Reply(status=409) if request.path.endswith("/1") else None
    receipt = project.run_to_failure()
    assert "refused to delete 1 of 2 keys" in receipt["error"]["message"]
    contacts.intercept = lambda request: None
    assert project.run()["counts"]["deleted"] == 1
    assert ids(contacts) == [3, 4]


def test_clear_blanks_the_mapped_fields_once(project, shop, contacts):
    columns = {"id": "id", "label": "name"}
    define(project, shop.source(), contacts, mode="mirror", on_delete="clear", columns=columns)
    shop.rows = numbered_rows(2)
    project.run()
    shop.remove(1)
    assert [project.run()["counts"]["deleted"] for _ in range(2)] == [1, 0]
    assert contacts.rows() == [{"id": 1, "label": None}, {"id": 2, "label": "row 2"}]


def test_a_row_that_stops_passing_where_is_deleted_and_trace_says_so(project, shop, either_destination):
    define(project, shop.source(), either_destination, mode="mirror", changes_only=True, where="name != 'gone'")
    shop.rows = numbered_rows(2)
    project.run()
    shop.put(1, name="gone")
    assert counts(project.run()) == {"read": 2, "filtered": 1, "unchanged": 1, "deleted": 1}

    def outcomes(key):
        return [event["outcome"] for event in project.command("trace", project.sync, key, "--json").receipt["events"]]

    assert (outcomes(1), outcomes(2)) == (["deleted", "delivered"], ["unchanged", "delivered"])


def test_a_preview_tells_what_the_run_then_does(project, shop, either_destination):
    define(project, shop.source(), either_destination, mode="mirror", changes_only=True, where="id != `4`")
    shop.rows = numbered_rows(4)
    project.run()
    shop.remove(1)
    shop.put(2, name="changed")
    store_before, held_before = project.cluster.store.query("TABLE sync_keys"), either_destination.rows()

    preview = project.command("preview", project.sync, "--json").receipt
    assert preview["counts"] == {"read": 3, "send": 1, "unchanged": 1, "filtered": 1, "unreadable": 0, "delete": 1}
    assert (preview["rows"], preview["deletes"]) == ([{"id": 2, "name": "changed"}], [{"id": 1}])
    assert (project.cluster.store.query("TABLE sync_keys"), either_destination.rows()) == (store_before, held_before)
    assert counts(project.run()) == {"read": 3, "delivered": 1, "unchanged": 1, "filtered": 1, "deleted": 1}


def test_a_table_that_is_mirrored_under_other_parameters_and_back_is_whole(project, shop):
    source, table = shop.source(params={"tier": "{tier}"}), Table(project)
    define(project, source, table, mode="mirror", changes_only=True, parameters={"tier": "gold"})
    shop.rows = [{"id": id, "tier": tier} for id, tier in ((1, "gold"), (1, "iron"), (2, "gold"), (3, "iron"))]
    for tier, expected in (("gold", [1, 2]), ("iron", [1, 3]), ("gold", [1, 2])):
        project.run(parameters={"tier": tier})
        assert ids(table) == expected


def test_a_key_that_is_only_spelt_anew_is_not_deleted(project, shop, contacts):
    """Most destinations would take both spellings for one record, and remove what they have just been sent."""
    uuid = "0A1B2C3D-0000-4000-8000-00000000000F"
    define(project, shop.source(), contacts, mode="mirror")
    contacts.intercept = lambda request: Reply({})
    for keys in (["Ann@example.com", uuid, 7, "aB", "1.10", 70], ["ann@example.com", uuid.lower(), 7.0, "ab", "1.1"]):
        shop.rows = [{"id": key} for key in keys]
        receipt = project.run()
    deleted = {request.path.rpartition("/")[2] for request in contacts.requests if request.method == "DELETE"}
    assert (deleted, receipt["counts"]["deleted"]) == ({"aB", "1.10", "70"}, 3)


@pytest.mark.parametrize(
    ("kind", "kept", "gone"),
    [
        ("uuid", "0A1B2C3D-0000-4000-8000-00000000000F", "0a1b2c3d-0000-4000-8000-000000000001"),
        ("timestamptz", "2020-01-01T12:00:00Z", "2020-01-01T13:00:00+00:00"),
        ("timestamptz", 1700000000, "2020-01-01T13:00:00+00:00"),
        ("numeric(6,2)", 1.5, 2.25),
    ],
)
def test_a_table_and_its_preview_know_a_key_however_it_is_written(project, shop, kind, kept, gone):
    project.define(shop.source(), mode="mirror", changes_only=True, key=["id", "part"], types={"part": kind})
    shop.rows = [{"id": 1, "part": kept}, {"id": 1, "part": gone}]
    project.run()
    shop.rows.pop()
    assert preview(project).deletes == [{"id": 1, "part": Decimal("2.25") if gone == 2.25 else gone}]
    assert counts(project.run()) == {"read": 1, "unchanged": 1, "deleted": 1}


def test_a_404_counts_as_a_delete_only_once_a_delete_has_worked_at_that_path(project, shop, contacts):
    def delete_at(path):
        to = contacts.block() | {"delete_path": path}
        sync = {"source": shop.source(), "destination": to, "mode": "mirror", "key": ["id"], "concurrency": 1}
        project.write({"syncs": {project.sync: sync}})
        receipt = project.run()
        return receipt["counts"]["deleted"], any("`delete_path`" in notice for notice in receipt["notices"])

    contacts.intercept = lambda request: None if request.path.startswith("/contacts/") else Reply(status=404)
    shop.rows = numbered_rows(12)
    delete_at("/contact/{row.id}")
    shop.remove(1, 2, 3, 4, 5, 6)
    assert delete_at("/contact/{row.id}") == (0, True)
    for removed_by_hand in range(1, 6):
        del contacts.held[removed_by_hand]
    assert delete_at("/contacts/{row.id}") == (6, False)
    shop.remove(7)
    del contacts.held[7]
    assert delete_at("/contacts/{row.id}") == (1, False)
    shop.remove(8)
    assert delete_at("/contact/{row.id}") == (0, True)


def test_a_failed_run_leaves_no_claim_on_records_that_it_never_wrote(project, shop, contacts):
    define(project, shop.source(), contacts, mode="mirror", concurrency=1)
    contacts.add_foreign(2)
    contacts.add_foreign(4)
    contacts.refuse(2)
    contacts.intercept = lambda request: Reply(status=401) if request.path.endswith("/3") else None
    shop.rows = numbered_rows(4)
    project.run_to_failure()
    contacts.intercept = lambda request: None
    shop.remove(2, 4)
    project.run()
    assert ids(contacts) == [1, 2, 3, 4]
