import pytest

from rowcall.connectors.testing import Reply
from rowcall.records.errors import PermanentError, TransientError
from support.elasticsearch import error
from support.hosted import counted, define_upload


@pytest.fixture
def send(fake, api, project):
    """Runs the 95 rows of `api` into the emptied index."""
    fake.documents.clear()

    def run(mode="upsert", **keys):
        source = api.source("cursor")
        sync = {"source": source, "destination": fake.block(**keys), "mode": mode, "key": ["id"]}
        project.write({"syncs": {project.sync: sync | {"retry": {"attempts": 4, "max_wait": "10ms"}}}})
        return project.run_to_any_end()

    return run


def item(status, kind):
    return {"status": status, "error": {"type": kind, "reason": "private words"}}


def ids_in(fake):
    return sorted(document["id"] for document in fake.documents.values())


EVERY_ID = list(range(10, 960, 10))


def test_rows_that_did_not_reach_the_index_fail_alone(fake, send):
    answers = {
        "20": item(400, "document_parsing_exception"),
        "30": {"status": 201, "result": "created", "failure_store": "used"},
        "40": {"status": 200, "result": "noop"},
        "50": item(500, "fail_processor_exception"),
    }
    fake.refuse = lambda verb, name, document: answers.get(name)
    receipt = send()
    assert (receipt["status"], receipt["counts"]["failed"]) == ("completed_with_failures", 4)
    assert set(fake.documents) == set(map(str, EVERY_ID)) - set(answers)


@pytest.mark.parametrize("mode", ["append", "upsert"])
def test_only_the_items_that_were_put_off_are_sent_again(fake, send, mode):
    answers = {20: [item(429, "es_rejected_execution_exception")] * 2, 30: [item(503, "unavailable_shards_exception")]}
    fake.refuse = lambda verb, name, document: (answers.get(document["id"]) or [None]).pop()
    assert send(mode)["status"] == "completed"
    assert (ids_in(fake), len(fake.actions)) == (EVERY_ID, 95 + 3)


@pytest.mark.parametrize(("status", "code"), [(429, "rate_limited"), (503, "destination_unavailable")])
def test_an_item_that_is_put_off_for_good_fails_the_run_and_not_its_row(fake, send, status, code):
    fake.refuse = lambda verb, name, document: item(status, "busy_exception") if name == "20" else None
    receipt = send()
    assert (receipt["error"]["code"], receipt["counts"]["failed"]) == (code, 0)


def test_a_lost_reply_makes_no_duplicate_in_append_and_a_new_run_adds_its_rows(fake, send):
    fake.spoil = lambda request, reply: setattr(reply, "cut_short", request.number == 1)
    assert send("append")["status"] == "completed"
    assert (ids_in(fake), len(fake.actions)) == (EVERY_ID, 2 * 95)
    send("append")
    assert ids_in(fake) == sorted(EVERY_ID * 2)


def test_a_body_that_is_too_large_is_halved(fake, send):
    fake.refuse = lambda verb, name, document: fake.requests[-1].body.count(b"\n") > 60 and item(413, "unused")
    fake.spoil = lambda request, reply: Reply(status=413) if request.body.count(b"\n") > 60 else None
    assert send()["status"] == "completed"
    assert ids_in(fake) == EVERY_ID


def test_a_version_that_was_put_off_does_not_overwrite_a_later_one(fake, connector):
    answers = [item(429, "es_rejected_execution_exception")]
    fake.refuse = lambda verb, name, document: answers.pop() if answers else None
    destination = connector("destination", fake.block(), mode="upsert", key=["id"])
    rows = [{"id": 1, "version": 1}, {"id": 1, "version": 2}]
    with pytest.raises(TransientError):
        destination.send(rows, "run:0")
    assert destination.send(rows, "run:0") == {}
    assert fake.documents["1"] == rows[1]


def test_id_property_names_the_id_and_a_row_without_a_usable_one_fails(fake, connector):
    rows = [{"sku": None}, {"sku": ""}, {"sku": "x" * 513}, {"sku": [1]}, {"sku": 'a"\nb'}]
    faults = connector("destination", fake.block(id_property="sku")).send(rows, "run:0")
    assert {place: fault.reason for place, fault in faults.items()} == dict.fromkeys(range(4), "unsendable")
    assert fake.actions == [("index", 'a"\nb')]


def test_a_reply_that_leaves_rows_out_confirms_none(fake, connector):
    fake.spoil = lambda request, reply: reply.body.update(items=reply.body["items"][1:])
    with pytest.raises(TransientError, match="reported on 1 of 2 rows"):
        connector("destination", fake.block()).send([{"id": 1}, {"id": 2}], "run:0")


@pytest.mark.parametrize(
    ("status", "kind", "words"),
    [
        (401, "security_exception", "did not accept the credentials"),
        (403, "security_exception", "lacks a privilege needed to write"),
        (404, "index_not_found_exception", "matches no index"),
    ],
)
def test_what_is_wrong_for_every_row_stops_the_run(fake, connector, status, kind, words):
    destination = connector("destination", fake.block())
    fake.refuse = lambda verb, name, document: item(status, kind)
    with pytest.raises(PermanentError, match=words):
        destination.send([{"id": 1}], "run:0")
    fake.spoil = lambda request, reply: error(status, kind)
    with pytest.raises(PermanentError, match=words):
        destination.send([{"id": 1}], "run:0")


def test_clear_blanks_the_mapped_fields_of_the_documents_that_exist(fake, project):
    def mirror(**names):
        sync = {"mode": "mirror", "on_delete": "clear", "key": ["id"], "columns": {"id": "id", "name": "name"}}
        define_upload(project, [{"id": id, "name": name} for id, name in names.items()], fake.block(), **sync)
        return counted(project, "deleted")

    fake.documents.clear()
    mirror(a="A", b="B", c="C", blank=None)
    del fake.documents["b"]
    fake.documents["c"]["note"] = "kept"
    assert mirror(a="A") == (3,)
    assert fake.documents == {
        "a": {"id": "a", "name": "A"},
        "c": {"id": "c", "name": None, "note": "kept"},
        "blank": {"id": "blank", "name": None},
    }
