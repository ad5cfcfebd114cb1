"""A release stores all that it can in a cluster, and today's code carries on from there.

Tests judge by destinations, sources and receipts alone, so that they hold however today's store is laid out.
"""

from pathlib import Path

import pytest

from rowcall.store import migrations
from support.api import Client
from support.processes import wait_until
from support.shop import Contacts, at, counts
from system.upgrade import scenes
from system.upgrade.scenes import ROWS, json_lines
from system.upgrade.stage import printed


def carry_on(client, action, receipt):
    """Resume or retry one of the release's runs, and return the receipt."""
    reply = client.post(f"/v1/runs/{receipt['job_run_id']}/{action}", json={"wait": True})
    assert reply.status_code == 200, reply.text
    return reply.json()


def check_delivered(receipt, rows):
    assert (receipt["status"], receipt["error"]) == ("completed", None)
    assert counts(receipt) == {"read": len(rows), "delivered": len(rows)}


def holds(new, old):
    """Whether `new` has all that `old` has, since a receipt may gain fields."""
    if isinstance(old, dict) and isinstance(new, dict):
        return all(name in new and holds(new[name], value) for name, value in old.items())
    return new == old


def test_the_release_ran_its_own_modules_and_entry_points(release, left):
    origins = left["imports"].origins
    assert {"rowcall", "rowcall.tasks.worker", "rowcall.sources http", "rowcall.destinations file"} <= origins.keys()
    assert {name: file for name, file in origins.items() if not Path(file).is_relative_to(release.folder)} == {}


def test_an_older_store_is_refused_until_it_is_migrated(release, left):
    migration = left["migration"]
    assert migration.applied == migrations.LATEST - len(list(release.folder.glob("rowcall/store/migrations/*.sql")))
    assert migration.early.returncode == (2 if migration.applied else 0)
    assert ("run `rowcall migrate`" in migration.early.err) == bool(migration.applied)


def test_the_release_refuses_a_store_that_was_migrated_past_it(stage, left):
    command, is_past_it = stage.released_command("runs"), left["migration"].applied > 0
    assert (command.returncode, "newer Rowcall" in command.err) == (2 if is_past_it else 0, is_past_it)


def test_ended_runs_keep_their_receipts(stage, left):
    assert {receipt["status"] for receipt in stage.receipts.values()} >= {"completed_with_failures", "failed"}
    for job_run_id, receipt in stage.receipts.items():
        assert holds(left["migration"].receipts[job_run_id], receipt), job_run_id


@pytest.mark.parametrize("name", scenes.PAGED_READS)
def test_a_failed_read_of_an_api_goes_on_from_its_checkpoints(left, client, name):
    scene = left[name]
    check_delivered(carry_on(client, "resume", scene.receipt), scene.rows)
    assert scene.target.rows() == scene.rows
    assert scene.api.rows_served() < len(scene.rows), "It was read again from the start."
    assert not scene.target.staging()


@pytest.mark.parametrize("name", scenes.STREAMED_READS)
def test_a_batch_that_only_the_destination_saved_arrives_once(left, client, name):
    scene = left[name]
    check_delivered(carry_on(client, "resume", scene.receipt), scene.rows)
    assert scene.target.rows() == scene.rows
    assert not scene.target.staging()


def test_a_failed_read_of_a_file_does_not_send_its_delivered_rows_again(left, client):
    scene = left["file_to_api"]
    delivered = scene.receiver.taken[: scene.receipt["counts"]["delivered"]]
    scene.receiver.forget()
    check_delivered(carry_on(client, "resume", scene.receipt), scene.rows)
    assert delivered + scene.receiver.taken == scene.rows


@pytest.mark.parametrize("name", scenes.UNPUBLISHED)
def test_staged_rows_are_published_without_another_read(stage, left, name):
    scene = left[name]
    resumed = stage.project.command("resume", scene.receipt["job_run_id"], "--allow-mass-delete", "--json")
    check_delivered(resumed.receipt, scene.rows)
    assert scene.target.rows() == scene.rows
    assert not scene.api.requests and not scene.target.staging()


@pytest.mark.parametrize("name", scenes.PUBLISHED)
def test_rows_that_were_published_unknown_to_the_store_are_not_appended_again(left, client, name):
    scene = left[name]
    check_delivered(carry_on(client, "resume", scene.receipt), scene.rows)
    assert scene.target.rows() == ROWS[:150]
    assert not scene.api.requests and not scene.target.staging()


def test_owed_rows_are_listed_and_retried(stage, left, client):
    scene = left["owed_rows"]
    listed = printed(stage.project.command("failures", "--sync", "owed_rows", "--rows", "--json"))
    assert sorted((each["record"], each["code"], each["row"]) for each in listed) == [
        (id, 422, scene.shop.rows[id - 1]) for id in (3, 7)
    ]
    receipt = carry_on(client, "retry", scene.receipt)
    assert (counts(receipt), receipt["owed"]) == ({"read": 2, "delivered": 2}, 0)
    assert sorted(scene.contacts.sent, key=lambda row: row["id"]) == scene.shop.rows


def test_rows_owed_to_a_table_are_shaped_and_retried(left, client):
    scene = left["owed_to_a_table"]
    receipt = carry_on(client, "retry", scene.receipt)
    assert (counts(receipt), receipt["owed"]) == ({"read": 2, "delivered": 2}, 0)
    assert scene.target.rows() == [{"id": row["id"], "title": row["name"]} for row in scene.shop.rows]


def test_rows_that_were_kept_with_their_sources_are_shaped_afresh(stage, left):
    stage.syncs["owed_with_sources"]["columns"] = {"id": "id", "at": "changed"}
    stage.save_project()
    assert stage.project.command("retry", "--sync", "owed_with_sources", "--json").receipt["owed"] == 0
    assert left["owed_with_sources"].contacts.held[3] == {"id": 3, "at": at(hours=3)}


def test_owed_rows_stay_with_the_destination_that_the_release_sent_them_to(stage, left):
    other = stage.serve(Contacts())
    stage.syncs["owed_elsewhere"]["destination"] = other.block()
    stage.save_project()
    retry = ("retry", left["owed_elsewhere"].receipt["job_run_id"], "--json")
    assert (stage.project.command(*retry).receipt["owed"], other.held) == (2, {})
    assert (stage.project.command(*retry, "--to-new-destination").receipt["owed"], set(other.held)) == (0, {3, 7})


def test_migrating_seals_written_secrets_and_their_run_still_resumes(left, client):
    tokens = (scenes.OLD_TOKEN, scenes.NEW_TOKEN, scenes.HOOK_TOKEN)
    assert [token for token in tokens if token in left["migration"].dump] == []
    check_delivered(carry_on(client, "resume", left["written_secret"].receipt), left["written_secret"].shop.rows)


def test_an_incremental_run_sends_what_is_owed_unless_a_newer_version_came(stage, left):
    scene = left["owed_past_the_mark"]
    scene.shop.put(7, name="newer", changed=at(hours=11))
    assert stage.project.run("owed_past_the_mark")["owed"] == 0
    assert sorted(scene.contacts.sent, key=lambda row: row["id"]) == scene.shop.rows


def test_a_dead_letter_is_corrected_and_read_as_its_file_was(stage, left, client):
    scene, corrected = left["dead_letters"], stage.folder / "corrected.jsonl"
    [letter] = client.records(f"/v1/runs/{scene.receipt['job_run_id']}/dead-letters")
    assert (letter["reason"], letter["body"], letter["position"]["line"]) == ("length_mismatch", "2;row;2", 3)
    corrected.write_text(json_lines([{"id": letter["id"], "body": "2;row 2"}]))
    receipt = stage.project.command("retry", scene.receipt["job_run_id"], "--corrected", corrected, "--json").receipt
    assert (counts(receipt), receipt["owed"]) == ({"read": 1, "delivered": 1}, 0)
    assert scene.target.rows() == ROWS[:3]


@pytest.mark.parametrize("name", scenes.MARKS)
def test_an_incremental_read_of_an_api_goes_on_from_its_mark(stage, left, name):
    scene = left[name]
    scene.shop.put(11, name="at the mark", changed=at(hours=10))
    scene.shop.put(12, name="past the mark", changed=at(hours=11))
    assert counts(stage.project.run(name)) == {"read": 3, "delivered": 2, "unchanged": 1}
    assert scene.target.rows() == scene.shop.rows


def test_tokens_that_have_left_the_store_are_not_taken_for_other_accounts(stage, left):
    left["written_tokens"].shop.put(11, name="past the mark", changed=at(hours=11))
    receipt = stage.project.run("written_tokens")
    assert (counts(receipt), receipt["notices"]) == ({"read": 2, "delivered": 1, "unchanged": 1}, [])


def edit(stage, name, **keys):
    stage.syncs[name] |= keys
    stage.save_project()


def test_an_address_that_is_respelt_with_the_upgrade_doubles_no_row(stage, left):
    scene = left["respelt"]
    destination = scene.target.block() | {"url": f"{stage.warehouse.url}&sslmode=disable"}
    edit(stage, "respelt", destination=destination, source=scene.shop.source(params={"per_page": "50"}))
    scene.shop.put(11, name="past the mark", changed=at(hours=11))
    assert counts(stage.project.run("respelt")) == {"read": 2, "delivered": 1, "unchanged": 1}
    assert scene.target.rows() == scene.shop.rows


def test_a_table_that_the_release_made_gets_its_stamp_without_being_loaded_again(stage, left):
    receipt = stage.project.run("swapped")
    assert (counts(receipt), receipt["notices"]) == ({"read": 1, "unchanged": 1}, [])
    stage.warehouse.query("""
        CREATE TABLE swapped.copy AS TABLE swapped.out; DROP TABLE swapped.out; ALTER TABLE swapped.copy RENAME TO out
    """)
    assert stage.project.run_to_failure("swapped")["error"]["code"] == "state_mismatch"


def test_a_definition_that_is_edited_with_the_upgrade_has_everything_sent_again(stage, left):
    edit(stage, "refiltered", where="id > `0`")
    assert counts(stage.project.run("refiltered")) == {"read": 10, "delivered": 10}


def test_hashes_of_lines_double_no_row_once_a_filter_is_added_and_removed(stage, left):
    for where in ("id > `5`", "id > `2`", None):
        edit(stage, "appended_lines", where=where)
        assert stage.project.run("appended_lines")["counts"]["delivered"] == 0
    assert left["appended_lines"].target.rows() == ROWS[:10]


def test_an_incremental_read_of_a_table_goes_on_from_its_mark(stage, left):
    stage.warehouse.query("INSERT INTO table_marks VALUES (11, 'row 11')")
    assert stage.project.run("table_marks")["counts"]["delivered"] == 1
    assert left["table_marks"].target.rows() == ROWS[:11]


@pytest.mark.parametrize("name", scenes.HASHES)
def test_changes_only_sends_only_what_changed_since_the_release(stage, left, name):
    scene = left[name]
    scene.shop.rows[3]["name"] = "edited"
    assert counts(stage.project.run(name)) == {"read": 10, "delivered": 1, "unchanged": 9}
    assert [row["name"] for row in scene.target.rows()] == [row["name"] for row in scene.shop.rows]


def test_a_mirror_of_a_table_sends_only_its_changes_and_deletes(stage, left):
    stage.warehouse.query("UPDATE table_hashes SET note = 'edited' WHERE id = 4; DELETE FROM table_hashes WHERE id = 5")
    assert counts(stage.project.run("table_hashes")) == {"read": 9, "delivered": 1, "unchanged": 8, "deleted": 1}
    assert left["table_hashes"].target.rows() == stage.warehouse.rows("table_hashes")


@pytest.mark.parametrize("name", scenes.MIRRORS)
def test_a_mirror_deletes_keys_that_the_release_delivered(stage, left, name):
    scene = left[name]
    scene.shop.remove(2, 9)
    assert counts(stage.project.run(name)) == {"read": 8, "unchanged": 8, "deleted": 2}
    assert [row["id"] for row in scene.target.rows()] == [row["id"] for row in scene.shop.rows]


def test_only_new_files_and_new_lines_are_read(stage, left):
    with (stage.folder / "file_bookmarks-b.jsonl").open("a") as grown:
        grown.write(json_lines(ROWS[10:12]))
    (stage.folder / "file_bookmarks-c.jsonl").write_text(json_lines(ROWS[12:15]))
    check_delivered(stage.project.run("file_bookmarks"), ROWS[10:15])
    assert left["file_bookmarks"].target.rows() == ROWS[:15]


@pytest.mark.parametrize("name", scenes.OWN_TABLES)
def test_a_table_that_the_release_made_is_still_widened_and_given_columns(stage, left, name):
    scene = left[name]
    scene.shop.rows = [{"id": 2, "size": "large", "colour": "red"}]
    check_delivered(stage.project.run(name), scene.shop.rows)
    assert scene.target.rows() == [{"id": 1, "size": "7", "colour": None}, *scene.shop.rows]


def test_a_rotated_refresh_token_is_the_one_presented(stage, left):
    scene = left["rotated_token"]
    scene.provider.valid.clear()
    check_delivered(stage.project.run("rotated_token"), scene.shop.rows)
    assert scene.provider.presented == scene.provider.refresh_tokens[:2]


def test_api_tokens_stay_valid_or_revoked(left, client):
    with Client(client.url, left["tokens"].revoked) as revoked:
        assert (client.get("/v1/runs").status_code, revoked.get("/v1/runs").status_code) == (200, 401)


def test_the_inbox_is_delivered_unasked(left, client):
    scene = left["inbox"]
    [run] = wait_until(lambda: client.records("/v1/runs", sync="inbox"), "a run to start")
    assert counts(client.ended(run["job_run_id"])) == {"read": 6, "delivered": 5, "dead_lettered": 1}
    assert scene.target.rows() == scene.rows


def test_a_pending_notification_is_sent(left):
    scene = left["notified"]
    assert holds(wait_until(lambda: scene.hook.taken, "the notification")[0], scene.receipt)


def test_a_run_that_was_live_ends_unasked(left, client):
    scene = left["live_run"]
    check_delivered(client.ended(scene.job_run_id), ROWS)
    assert scene.target.rows() == ROWS
