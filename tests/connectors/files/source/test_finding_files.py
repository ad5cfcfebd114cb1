import gzip
import os
import sys

import pytest

from rowcall.records.errors import SyncError
from support.file_source import Folder


def test_a_glob_is_read_in_order_of_name_whatever_the_formats_and_skips_hidden_files(folder):
    folder.write("in/b/2.JSONL.gz", gzip.compress(b'{"id": "2"}'))
    folder.write("in/c.tsv", "id\tx\n3\ty\n")
    folder.write("in/a.csv", "id\n1\n")
    folder.write("in/.a.csv", "id\n9\n")
    assert folder.read("in/**/*", lanes=2).column("id") == ["1", "2", "3"]


def test_brackets_stand_for_themselves_where_that_finds_a_file(tmp_path):
    folder = Folder(tmp_path / "project [x]")
    for name in ("a[1].csv", "a1.csv", "a2.csv", "old [2]/b.csv"):
        folder.write(name, f"name\n{name}\n")
    assert folder.read("a[1].csv").column("name") == ["a[1].csv"]
    assert folder.read("a[12].csv").column("name") == ["a1.csv", "a2.csv"]
    assert folder.read("old [2]/*.csv").column("name") == ["old [2]/b.csv"]
    assert Folder(tmp_path / "other").read(f"{tmp_path}/project [x]/a?.csv").column("name") == ["a1.csv", "a2.csv"]


def test_a_name_that_shows_no_format_needs_the_setting(folder):
    with pytest.raises(SyncError, match=r"export\.dat.*`format`"):
        folder.load("a\n1\n", "export.dat")
    assert folder.read("export.dat", format="csv").rows == [{"a": "1"}]


@pytest.mark.parametrize(("module", "extra"), [("pyarrow", "parquet"), ("openpyxl", "xlsx")])
def test_a_missing_extra_is_named(folder, monkeypatch, module, extra):
    monkeypatch.setitem(sys.modules, module, None)
    with pytest.raises(SyncError, match=rf"rowcall\[{extra}\]"):
        folder.load("", f"t.{extra}")


def test_a_gzip_file_cut_anywhere_fails(folder):
    whole = gzip.compress(b"a,b\n1,2\n")
    for length in range(len(whole)):
        with pytest.raises(SyncError, match=r"t\.csv\.gz is (cut short|damaged)") as failure:
            folder.load(whole[:length], "t.csv.gz")
        assert failure.value.code == "bad_file"


def replace_with_a_twin(path):
    twin = path.with_name("twin")
    twin.write_bytes(path.read_bytes().replace(b"1", b"2"))
    os.utime(twin, ns=(path.stat().st_atime_ns, path.stat().st_mtime_ns))
    twin.replace(path)


CHANGES = {"changed": lambda path: path.write_text("a\n"), "vanished": os.remove, "was replaced": replace_with_a_twin}


@pytest.mark.parametrize("chunks_before", [0, 1, 3])
@pytest.mark.parametrize("how", CHANGES)
def test_a_file_that_changes_after_planning_fails_the_read(folder, how, chunks_before):
    path, source = folder.write("t.csv", "a\n1\n1\n1\n"), folder.source("t.csv")
    chunks = source.read(*source.plan(1), 1)
    for _ in range(chunks_before):
        next(chunks)
    CHANGES[how](path)
    with pytest.raises(SyncError, match=rf"t\.csv {how}") as failure:
        next(chunks)
    assert failure.value.code == "source_changed"


@pytest.mark.parametrize("keeps_order", [False, True])
def test_many_files_make_small_checkpoints_and_later_ones_are_left_out(folder, keeps_order):
    for number in range(1000):
        os.utime(folder.write(f"{number:04}.jsonl", f'{{"id": {number}}}'), (1, 1))
    source = folder.source("*.jsonl", keeps_order=keeps_order)
    plan = source.plan(4)
    folder.write("0500 late.jsonl", '{"id": -1}')
    chunks = [chunk for checkpoint in plan for chunk in source.read(checkpoint, 10)]
    assert [row["id"] for chunk in chunks for row in chunk.rows] == list(range(1000))
    assert (len(plan) == 1) == keeps_order
    assert max(len(chunk.checkpoint) for chunk in chunks) < 10_000


def test_one_slice_of_many_files_resumes_anywhere_and_notices_one_that_is_gone(folder):
    paths = [folder.write(f"{number:04}.jsonl", f'{{"id": {number}}}') for number in range(105)]
    assert folder.read("*.jsonl", keeps_order=True, crashing=True).column("id") == list(range(105))
    source = folder.source("*.jsonl", keeps_order=True)
    [checkpoint] = source.plan(1)
    paths[102].unlink()
    with pytest.raises(SyncError, match="changed or vanished"):
        list(source.read(checkpoint, 10))
