"""Replies that are no JSON list of objects: CSV, JSON Lines, XML, one object, scalars, and objects keyed by id."""

import json

import pytest

from rowcall.connectors.testing import LoopbackServer, Reply
from rowcall.records.errors import PermanentError, SyncError, TransientError
from support import unattached
from support.mischief import delete_row
from support.verdicts import assert_steady_rows_arrived_once

WRITERS = {
    "text/csv": lambda rows: "id,name\n" + "".join(f"{row['id']},{row['name']}\n" for row in rows),
    "application/x-ndjson": lambda rows: "".join(f"{json.dumps(row)}\n" for row in rows),
    "application/xml": lambda rows: "<r><page>x</page>{}</r>".format(
        "".join(f"<row><id>{row['id']}</id><name>{row['name']}</name></row>" for row in rows)
    ).replace("<page>x</page></r>", "</r>"),
}


def serve(api, kind, spoil=lambda text: text):
    def answer(request):
        return Reply(spoil(WRITERS[kind](api.page(request).body["data"])).encode(), headers=[("Content-Type", kind)])

    api.on_request(answer)
    return api.source("offset", size=10) | {"total": None, "records": "r.row" if "xml" in kind else None}


def rows_of(body, kind="application/json", **keys):
    with LoopbackServer(lambda _: Reply(body, headers=[("Content-Type", kind)])) as server:
        source = unattached.source({"type": "http", "url": server.url, "paginate": {"type": "none"}} | keys)
        page = source.fetch(None)
    return list(page.unpack(page.rows)[0] if page.unpack else page.rows)


@pytest.mark.parametrize("kind", WRITERS)
def test_a_mirror_pages_through_a_list_that_moves(project, api, kind):
    before = list(api.rows)
    api.on_request(lambda _: delete_row(api, 30), nth=4)
    project.define(serve(api, kind), mode="mirror", key=["id"], types={"id": "bigint"})
    assert_steady_rows_arrived_once(project, project.run(), api.rows, before)


def test_a_bad_line_at_a_seam_is_one_dead_letter_that_can_be_corrected(project, api):
    project.define(serve(api, "text/csv", lambda text: text.replace("row 100", "row,100")), types={"id": "bigint"})
    receipt = project.run()
    assert (receipt["counts"]["delivered"], receipt["poison"]["length_mismatch"]) == (94, 1)
    letter = json.loads(project.command("dead-letters", receipt["job_run_id"], "--json").out)
    assert letter["position"] == {"item": 10}
    corrected = project.file.with_name("letters.jsonl")
    corrected.write_text(json.dumps(letter | {"body": "100,row 100"}))
    assert project.command("retry", receipt["job_run_id"], "--corrected", corrected).returncode == 0
    assert project.rows() == api.rows


def test_pages_of_scalars_become_rows_even_after_a_resume(sender, api):
    api.on_request(lambda _: Reply(status=401), nth=4)
    api.on_request(lambda request: Reply({"data": [row["id"] for row in api.page(request).body["data"]]}))
    receipt = sender.send(source=api.source("offset", size=10) | {"total": None}, key=["value"], concurrency=1)
    assert sender.resume(receipt)["status"] == "completed"
    assert sorted(row["value"] for row in sender.receiver.taken) == [row["id"] for row in api.rows]


XML = "application/atom+xml"


@pytest.mark.parametrize(
    ("body", "kind", "keys", "rows"),
    [
        ({"rate": 1, "tags": ["a"]}, "", {}, [{"rate": 1, "tags": ["a"]}]),
        ({"data": {"id": 1, "lines": [{}]}}, "", {"records": "data"}, [{"id": 1, "lines": [{}]}]),
        ({"a": [{"b": 1}]}, "", {"records": "[@]"}, [{"a": [{"b": 1}]}]),
        ({"ids": [1, "b"]}, "", {"records": "ids"}, [{"value": 1}, {"value": "b"}]),
        ([{"t": ["a", "b"]}], "", {"records": "[].t[]"}, [{"value": "a"}, {"value": "b"}]),
        ({"1": {"v": 1}, "2": 7}, "", {"key_as": "day"}, [{"day": "1", "v": 1}, {"day": "2", "value": 7}]),
        ([], "", {"key_as": "day"}, []),
        ([{"id": 1}], "text/csv", {}, [{"id": 1}]),
        ("a\tb\né,\t2\n".encode("cp1252"), "text/tab-separated-values; charset=cp1252", {}, [{"a": "é,", "b": "2"}]),
        (b"a^b\n1^2\n", "text/plain", {"format": "csv", "csv": {"delimiter": "^"}}, [{"a": "1", "b": "2"}]),
        (b"", "text/csv", {}, []),
        (
            b'<f xmlns="u"><e n="1">a&amp;<t/><t>b</t></e></f>',
            XML,
            {"records": "f.e"},
            [{"@n": "1", "t": [None, "b"], "#text": "a&"}],
        ),
        (
            b'<!DOCTYPE f SYSTEM "f.dtd"><f><e>1</e><e>2</e></f>',
            XML,
            {"records": "f.e"},
            [{"value": "1"}, {"value": "2"}],
        ),
        (b"<f><title>x</title></f>", XML, {"records": "f.e"}, []),
    ],
)
def test_each_shape_gives_its_rows(body, kind, keys, rows):
    assert rows_of(body, kind, **keys) == rows


@pytest.mark.parametrize(
    ("body", "kind", "keys", "error", "advice"),
    [
        ({"data": [{"id": 1}]}, "", {}, PermanentError, "a list at `data`"),
        ({"data": []}, "", {}, TransientError, "a list at `data`"),
        ({"2026-01-01": 1, "2026-01-02": 2}, "", {}, PermanentError, "`key_as`"),
        ({"1": {"id": 2}}, "", {"key_as": "id"}, PermanentError, "Change `key_as`"),
        ({"note": "busy"}, "", {"paginate": {"type": "link"}}, TransientError, "no list"),
        (b"<html>", "text/html", {"format": "csv"}, TransientError, "HTML"),
        (b'{"error": "no"}', "application/json", {"format": "jsonl"}, TransientError, "an error in its body"),
        (b"<f><error>no</error></f>", XML, {"records": "f.e"}, TransientError, "an error in its body"),
        (b"<f><e>1</e><e>", XML, {"records": "f.e"}, TransientError, "not whole XML"),
        (b"<f><e>1</e><e>2</e></f>", XML, {"records": "f.row"}, PermanentError, "If `f.e` has the rows"),
        (b"<a>" * 200, XML, {"records": "a"}, PermanentError, "nested too deeply"),
        (b'<!DOCTYPE f [<!ENTITY a "b">]><f>&a;</f>', XML, {"records": "f"}, PermanentError, "entities"),
        (b'<!DOCTYPE f SYSTEM "f.dtd"><f>&a;</f>', XML, {"records": "f"}, PermanentError, "entities"),
    ],
)
def test_a_reply_in_another_shape_names_the_setting(body, kind, keys, error, advice):
    with pytest.raises(SyncError, match=advice) as raised:
        rows_of(body, kind, **keys)
    assert isinstance(raised.value, error)


def test_a_cursor_goes_to_a_place_inside_the_body(api):
    paginate = {"type": "cursor", "next": "meta.next", "param": "page.cursor", "send_in": "body"}
    block = api.source("cursor") | {"method": "POST", "params": {}, "body": {"page": {"size": 5}}, "paginate": paginate}
    api.on_request(lambda _: Reply({"data": []}))
    unattached.source(block).fetch('"abc"')
    assert api.requests[0].json == {"page": {"size": 5, "cursor": "abc"}}
