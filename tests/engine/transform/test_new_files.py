"""Incremental reads of files, through whole runs."""

import gzip
import io
import json
import os
from contextlib import closing
from dataclasses import replace

import pytest

from rowcall.connectors.files.source import changes, listing, planning
from rowcall.connectors.registry import open_source
from support.opened import context_of
from support.shop import counts


@pytest.fixture
def folder(project):
    (path := project.file.with_name("in")).mkdir()
    return path


def follow(project, mode="append", incremental=None, **source):
    project.define({"type": "file", "path": "in/*"} | source, mode=mode, key=["id"], incremental=incremental or {})


def ids(project):
    return sorted(int(row["id"]) for row in project.rows())


def read(project):
    return project.run()["counts"]["read"]


def contents(name, numbers):
    rows, buffer = [{"id": number} for number in numbers], io.BytesIO()
    if name.endswith(".gz"):
        return gzip.compress(contents(name.removesuffix(".gz"), numbers))
    if name.endswith(".parquet"):
        import pyarrow.parquet

        pyarrow.parquet.write_table(pyarrow.Table.from_pylist(rows), buffer)
        return buffer.getvalue()
    if name.endswith(".xlsx"):
        import openpyxl

        book = openpyxl.Workbook()
        for cell in ["id", *numbers]:
            book.active.append([cell])
        book.save(buffer)
        return buffer.getvalue()
    texts = {"csv": "\r\n".join(["id", *map(str, numbers)]), "jsonl": "".join(f"{json.dumps(row)}\n" for row in rows)}
    return texts.get(name.rpartition(".")[2], json.dumps(rows)).encode()


@pytest.mark.parametrize("mode", ["append", "upsert"])
def test_only_new_and_changed_files_are_read(project, folder, mode):
    follow(project, mode, path="misspelt/*")
    assert project.run_to_failure()["error"]["code"] == "bad_file"
    follow(project, mode, allow_rewrites=True)
    assert project.run()["notices"] == ["No file matches `path` yet."]
    first = folder / "b.csv"
    first.write_text("id\n1\n")
    assert read(project) == 1
    first.write_text("id\n1\n")
    (folder / "a.csv").write_text("id\n2\n")
    assert [read(project), read(project)] == [1, 0]
    before = first.stat()
    first.write_text("id\n3\n")
    os.utime(first, ns=(before.st_atime_ns, before.st_mtime_ns))
    assert read(project) == 1
    for file in folder.iterdir():
        file.unlink()
    assert read(project) == 0
    first.write_text("id\n3\n")
    assert [read(project), ids(project)] == [0, [1, 2, 3]]


@pytest.mark.parametrize("name", ["a.csv", "a.csv.gz", "a.jsonl", "a.json", "a.parquet", "a.xlsx"])
def test_a_file_that_has_grown_gives_its_new_rows_and_a_rewritten_one_gives_all(project, folder, name):
    follow(project, allow_rewrites=True)
    for numbers, expected in (([1, 2], 2), ([1, 2, 3], 1), ([4, 5, 6, 7], 4)):
        (folder / name).write_bytes(contents(name, numbers))
        assert read(project) == expected
    assert ids(project) == [1, 2, 3, 4, 5, 6, 7]


@pytest.mark.parametrize("name", ["a.csv", "a.xlsx"])
def test_a_corrected_file_stops_an_append(project, folder, name):
    follow(project)
    (folder / name).write_bytes(contents(name, [1, 2]))
    project.run()
    (folder / name).write_bytes(contents(name, [1, 3]))
    assert "`mode: upsert`" in project.run_to_failure()["error"]["message"]
    assert ids(project) == [1, 2]


def test_an_unreadable_file_is_owed_until_it_is_mended_and_the_others_load(project, folder):
    follow(project)
    (folder / "a.csv").write_text("id,name\n1,Zoë\n", encoding="cp1252")
    assert "`encoding`" in project.run_to_failure()["error"]["message"]
    (folder / "b.csv").write_text("id,name\n2,Bo\n")
    for _ in range(2):
        receipt = project.run()
        assert (receipt["owed"], ids(project), "a.csv is not UTF-8" in receipt["notices"][0]) == (1, [2], True)
    (folder / "a.csv").write_text("id,name\n1,Zoë\n")
    assert (project.run()["owed"], ids(project)) == (0, [1, 2])


def test_lines_that_are_skipped_may_be_in_any_encoding(project, folder):
    follow(project, skip_rows=1)
    (folder / "a.csv").write_text("Umsätze\nid\n1\n", encoding="cp1252")
    assert read(project) == 1


def test_a_line_that_was_unfinished_is_read_whole(project, folder):
    follow(project, "upsert", encoding="utf-16")
    for text in ("id,name\n1,Zoë\n2,Al", "id,name\n1,Zoë\n2,Alice\n3,Bo\n"):
        (folder / "a.csv").write_text(text, encoding="utf-16")
        assert read(project) == 2
    assert [row["name"] for row in project.rows()] == ["Zoë", "Alice", "Bo"]


def test_a_failed_run_remembers_no_file(project, folder):
    (folder / "a.csv").write_text("id\n1\n")
    (folder / "b.jsonl").write_text('{"id": "2"}\n')
    project.define({"type": "file", "path": "in/*"}, incremental={}, max_failed="0", types={"id": "smallint"})
    (folder / "c.csv").write_text("id\n99999\n")
    project.run_to_failure()
    (folder / "c.csv").write_text("id\n3\n")
    assert [read(project), ids(project)] == [3, [1, 2, 3]]


def test_with_a_field_every_file_is_read_and_filtered(project, folder):
    follow(project, incremental={"field": "id"})
    (folder / "a.csv").write_text("id\n1\n2\n")
    project.run()
    (folder / "a.csv").write_text("id\n3\n2\n1\n")
    assert counts(project.run()) == {"read": 3, "delivered": 1, "unchanged": 2}


def test_a_long_ordered_list_leaves_out_old_files_without_opening_them(project, folder, monkeypatch):
    monkeypatch.setattr(planning, "MAX_LISTED_FILES", 1)
    monkeypatch.setattr(listing, "_COARSE_CLOCK_SECONDS", -60)
    follow(project, "upsert")
    saved, opened, compare = {}, [], changes._compare_lines
    monkeypatch.setattr(changes, "_compare_lines", lambda scan, old: opened.append(scan.name) or compare(scan, old))
    for numbers in ([2, 4], [1, 3, 5, 6, 7]):
        for number in numbers:
            (folder / f"{number}.csv").write_text(f"id\n{number}\n")
        with closing(open_source(replace(context_of(project, bookmarks=saved.copy), keeps_order=True))) as source:
            chunks = [chunk for start in source.plan(2) for chunk in source.read(start, 10)]
        assert [int(row["id"]) for chunk in chunks for row in chunk.rows] == numbers
        saved |= chunks[-1].bookmarks
    assert len(opened) == 7


@pytest.mark.services
def test_objects_in_s3_are_followed_too(project_on, s3_cluster, s3):
    project, bucket = project_on(s3_cluster), s3.new_bucket()
    follow(project, path=f"s3://{bucket}/*.csv", allow_rewrites=True)
    steps = [("a", [1], 1), ("a", [1], 0), ("a", [2], 1), ("a", [2, 3], 1), ("b", [4], 1)]
    for name, numbers, expected in steps:
        s3.fs.pipe(f"{bucket}/{name}.csv", contents(".csv", numbers))
        assert read(project) == expected
    s3.fs.rm([f"{bucket}/a.csv", f"{bucket}/b.csv"])
    assert [read(project), ids(project)] == [0, [1, 2, 3, 4]]


def test_state_names_the_files_that_have_been_read(project, folder):
    follow(project)
    for number, name in enumerate(["b.csv", "a.csv"]):
        (folder / name).write_text(f"id\n{number}\n")
    project.run()
    table, files = project.command("state").out.split("\n\n")
    assert "2 files" in table
    assert [line.rpartition("/")[2] for line in files.splitlines()] == [f"{project.sync} has read:", "a.csv", "b.csv"]
