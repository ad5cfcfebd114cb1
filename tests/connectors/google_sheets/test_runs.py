"""The examples of docs/connectors/google-sheets.md, over several runs."""

import pytest

import rowcall
from support.oauth import Provider

SCOPE = "https://www.googleapis.com/auth/spreadsheets"


def test_a_service_account_asks_for_the_least_scope(project, sender, book):
    with Provider() as google:
        auth = {"type": "service_account", "file": google.write_key(project.file.parent / "key.json").name}
        book.intercept = lambda request: setattr(book, "token", google.issued[-1])
        google.scopes = {SCOPE}
        sender.send([{"id": 1, "name": "Ada"}], to=book.destination(auth=auth))
        google.scopes = {f"{SCOPE}.readonly"}
        project.rename()
        project.define(book.source(auth=auth), mode="replace")
        project.run()
    assert project.rows() == [{"id": 1, "name": "Ada"}]


@pytest.mark.parametrize(
    ("keys", "delivered", "left"),
    [({}, 3, []), ({"changes_only": True}, 1, []), ({"on_delete": "clear"}, 3, [[0]])],
)
def test_mirror_removes_only_what_it_delivered(sender, book, keys, delivered, left):
    book.seed([["Ref", "Name"], ["theirs", "kept"]])
    sync = {"to": book.destination(), "mode": "mirror", "key": ["Ref"], "columns": {"Ref": "id", "Name": "name"}} | keys
    rows = [{"id": number, "name": "a"} for number in range(4)]
    sender.send(rows, **sync)
    counts = sender.send([*rows[1:3], {"id": 3, "name": "b"}], **sync)["counts"]
    assert (counts["delivered"], counts["deleted"]) == (delivered, 1)
    assert book.cells()[1:] == [["theirs", "kept"], *left, [1, "a"], [2, "a"], [3, "b"]]


def test_incremental_is_refused(project, book):
    project.define(book.source(), mode="upsert", key=["id"], incremental={"field": "at"})
    with pytest.raises(rowcall.UsageError, match="incremental"):
        project.run()


def test_clear_brings_back_no_row_that_someone_removed(sender, book):
    sync = {"mode": "mirror", "on_delete": "clear", "key": ["Ref"], "columns": {"Ref": "id", "Name": "name"}}
    rows = [{"id": number, "name": "a"} for number in range(3)]
    sender.send(rows, to=book.destination(), **sync)
    book.seed([["Ref", "Name", "Note"], [0, "a"], [2, "a", "kept"]])
    assert sender.send(rows[:1], to=book.destination(), **sync)["counts"]["deleted"] == 2
    assert book.cells()[1:] == [[0, "a"], [2, "", "kept"]]
