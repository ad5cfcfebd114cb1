import base64
import json

import pytest

from support.receiver import Receiver
from support.shop import counts, define

CSV = b"id;name;price\n1;anvil;1,50\n2;rope\n3;kettle;2,25;extra\n4;lantern;3,75\n"


def lines_of(command):
    return [json.loads(line) for line in command.out.splitlines()]


def park(project, content=CSV, name="orders.csv", **sync_keys):
    project.file.with_name(name).write_bytes(content)
    project.define({"type": "file", "path": name}, **sync_keys)
    return project.run()["job_run_id"]


def export(project, *subject):
    return lines_of(project.command("dead-letters", *subject, "--json"))


def retry_with(project, run, letters):
    project.file.with_name("letters.jsonl").write_text("".join(json.dumps(letter) + "\n" for letter in letters))
    return project.command("retry", run, "--corrected", "letters.jsonl", "--json")


def test_a_letter_has_its_bytes_position_reason_and_headers(project):
    run = park(project)
    first, second = export(project, run)
    assert (first["body"], first["reason"], first["position"]["line"]) == ("2;rope", "length_mismatch", 3)
    assert (second["body"], second["position"]["line"]) == ("3;kettle;2,25;extra", 4)
    assert first["headers"]["X-DLQ-Table"] == project.table
    assert first["headers"]["X-DLQ-Error"] == "It has 2 values for 3 columns."
    assert first["headers"]["X-DLQ-Timestamp"].endswith("Z")
    assert "orders.csv line 3" in project.command("dead-letters", run).out


@pytest.mark.parametrize("mode", ["append", "upsert", "replace"])
def test_corrected_letters_arrive_as_their_file_would_have_and_stop_being_owed(project, mode):
    run = park(project, mode=mode, key=["id"], types={"price": "numeric"}, max_failed="100%")
    first, second = export(project, run)
    retried = retry_with(project, run, [first | {"body": "2;rope;0,99"}, {"id": second["id"], "body": "3;kettle;2,25"}])
    assert (retried.returncode, retried.receipt["counts"]["delivered"], retried.receipt["owed"]) == (0, 2, 0)
    assert [str(row["price"]) for row in project.rows()] == ["1.50", "0.99", "2.25", "3.75"]
    assert export(project, "--sync", project.sync) == []


def test_a_letter_that_is_still_unreadable_stays_one_letter_with_its_first_bytes(project):
    run = park(project)
    first, _ = export(project, run)
    receipt = retry_with(project, run, [first | {"body": "2"}]).receipt
    assert (receipt["counts"]["dead_lettered"], receipt["poison"], receipt["owed"]) == (2, {"length_mismatch": 2}, 2)
    again, _ = export(project, receipt["job_run_id"])
    assert (again["id"], again["body"], again["original"]) == (first["id"], "2", "2;rope")


def test_a_corrected_letter_that_the_destination_refuses_becomes_an_owed_row(project):
    run = park(project, key=["id"], types={"id": "integer"})
    first, _ = export(project, run)
    receipt = retry_with(project, run, [first | {"body": "two;rope;1"}]).receipt
    assert (receipt["counts"]["failed"], receipt["owed"], len(export(project, run))) == (1, 2, 1)


def test_a_letter_stays_owed_when_the_retry_fails(project):
    with Receiver() as receiver:
        project.file.with_name("rows.jsonl").write_text('{"id": 1}\n{"id": 2\n')
        sync = {"source": {"type": "file", "path": "rows.jsonl"}, "destination": {"type": "http", "url": receiver.url}}
        project.write({"syncs": {project.sync: sync | {"mode": "append"}}})
        run = project.run()["job_run_id"]
        [letter] = export(project, run)
        receiver.refuse_ids(2, answer=401)
        assert retry_with(project, run, [letter | {"body": '{"id": 2}'}]).receipt["owed"] == 1
        receiver.refuse_ids()
        assert (project.command("retry", run, "--json").receipt["owed"], receiver.ids) == (0, [1, 2])


@pytest.mark.parametrize("keys", [{}, {"where": "id > `0`", "changes_only": True}], ids=["plain", "transformed"])
def test_a_corrected_letter_does_not_undo_a_later_version(project, sender, either_destination, keys):
    file = project.file.with_name("rows.jsonl")
    define(project, {"type": "file", "path": file.name}, either_destination, mode="upsert", **keys)
    file.write_text('{"id": 3, "name": "old"}\n')
    project.run()
    file.write_text("".join(f'{{"id": {id}, "name": "mended"\n' for id in (1, 2, 3, 4)) + '{"id": 5}\n')
    run = project.run()["job_run_id"]
    file.write_text('{"id": 1, "name": "later"}\n{"id": 2, "name": "later"}\n')
    either_destination.refuse(2)
    project.run()
    either_destination.refuse()
    receipt = retry_with(project, run, [it | {"body": it["body"] + "}"} for it in export(project, run)]).receipt
    assert (counts(receipt), receipt["owed"]) == ({"read": 4, "delivered": 2, "filtered": 2}, 1)
    assert "later version" in receipt["notices"][0]
    sender.retry()
    assert [row.get("name") for row in either_destination.rows()] == ["later", "later", "mended", "mended", None]


def test_a_letter_is_older_than_the_next_page_but_not_than_a_row_that_was_owed(project, sender, receiver):
    keys = {"incremental": {"field": "at"}, "concurrency": 1}
    receiver.refuse_ids(1)
    sender.send([{"id": 1, "at": 1, "v": "owed"}, {"id": 9, "at": 2}], **keys)
    receiver.refuse_ids()
    sender.page_size = 3
    sender.define([{"id": 9, "at": 2}, "1", "2", {"id": 2, "at": 5, "v": "later"}], **keys)
    run = project.run()["job_run_id"]
    mended = [it | {"body": json.dumps({"id": id, "v": "mended"})} for id, it in enumerate(export(project, run), 1)]
    assert retry_with(project, run, mended).receipt["owed"] == 0
    assert [receiver.latest[id]["v"] for id in (1, 2)] == ["mended", "later"]


def test_bytes_that_are_not_text_are_exported_whole(project):
    run = park(project, b'{"id": 1}\n{"id": "\xff\x00"}\n' + b'{"id": 3}\n' * 50, "rows.jsonl")
    [letter] = export(project, run)
    assert base64.b64decode(letter["body_base64"]) == b'{"id": "\xff\x00"}'


@pytest.mark.parametrize("wrong", [{"body": "x"}, {"id": 10**9, "body": "x"}, {"id": 1}, ["x"]])
def test_a_wrong_line_names_itself_and_changes_nothing(project, wrong):
    run = park(project)
    before = export(project, run)
    refused = retry_with(project, run, [before[0] | {"body": "2;rope;1"}, wrong])
    assert (refused.returncode, refused.err.startswith("letters.jsonl:2: ")) == (2, True)
    assert export(project, run) == before


def test_the_same_line_read_again_is_owed_once_and_can_be_discarded(project):
    first = park(project)
    assert project.run()["owed"] == 2
    assert json.loads(project.command("discard", first, "--json").out)["discarded"] == 2
    assert export(project, "--sync", project.sync) == []


def test_a_replace_run_of_the_mended_file_owes_nothing(project):
    park(project, mode="replace", max_failed="100%")
    project.file.with_name("orders.csv").write_text("id;name\n1;anvil\n2;rope\n")
    assert project.run()["owed"] == 0
