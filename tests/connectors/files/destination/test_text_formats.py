"""CSV and JSON Lines, byte for byte."""

import gzip
import stat
from decimal import Decimal

import pytest

from rowcall.records.errors import PermanentError

from .direct import FORMATS, Judge, Target, with_ids


@pytest.fixture
def target(tmp_path):
    return Target(tmp_path, "out.csv")


def test_csv_keeps_empty_text_apart_from_null_and_nests_as_json(target):
    target.run([{"a": "", "b": None, "c": {"x": [Decimal("1.10"), None]}, "d": True, "e": Decimal("1E-7")}])
    assert target.data() == b'a,b,c,d,e\n"",,"{""x"":[1.10,null]}",true,0.0000001\n'


def test_columns_come_in_order_of_first_appearance_and_then_the_declared(target):
    target.types = {"z": "text", "c": "integer"}
    target.run([{"b": 1}], [{}], [{"a": 2, "b": 3}], [{"c": 4}])
    assert target.data() == b"b,a,c,z\n1,,,\n,,,\n3,2,,\n,,4,\n"


def test_formulas_become_text_and_numbers_and_phone_numbers_do_not(tmp_path):
    cells = ["=1+1", " @SUM(A1)", "-2+3*A1", "+44 20 7946 0958", "-1.5", -7, "a=b"]
    for safe, expected in [(True, ["'=1+1", "' @SUM(A1)", "'-2+3*A1", *cells[3:]]), (False, cells)]:
        target = Target(tmp_path, f"{safe}.csv", spreadsheet_safe=safe)
        target.run(*([{"=h": cell}] for cell in cells))
        target.run([{"=h": cell} for cell in cells])
        assert target.rows() == [{"'=h" if safe else "=h": str(cell)} for cell in expected * 2]


@pytest.mark.parametrize(
    ("old", "new"),
    [
        (b"b,a\n1,2", b"b,a,c\n1,2,\n8,7,9\n"),
        (b'a,b\n"",\n\n"x\r\n""y",5" disk\n', b'a,b,c\n"",,\n\n"x\r\n""y",5" disk,\n7,8,9\n'),
        (b'\xef\xbb\xbf"a";b\r\n1,5;2\r\n', b'\xef\xbb\xbf"a";b;c\r\n1,5;2;\r\n7;8;9\r\n'),
        (b"c\tz\tb\ta\n1\t2\t3\t4\n", b"c\tz\tb\ta\n1\t2\t3\t4\n9\t\t8\t7\n"),
        (b"a\n\n1\n", b"a,b,c\n,,\n1,,\n7,8,9\n"),
        (b"", b"a,b,c\n7,8,9\n"),
    ],
)
def test_appending_follows_the_file_and_changes_no_old_cell(target, old, new):
    target.fs.pipe_file(target.path, old)
    target.run([{"a": 7, "b": 8, "c": 9}])
    assert target.data() == new


@pytest.mark.parametrize(
    ("name", "old"),
    [
        ("out.csv", b"id,id\n1,2\n"),
        ("out.csv", b'id\n"hush\n'),
        ("out.csv", b"id\nhush\xe9\n"),
        ("out.csv", b"a\n1,hush\n"),
        ("out.csv.gz", b"id\n1\n"),
        ("out.jsonl.gz", gzip.compress(b'{"id":1}\n', mtime=0)[:-4]),
        ("out.parquet", b"hush, this is no Parquet"),
    ],
)
def test_a_file_that_cannot_be_appended_to_is_left_alone_and_can_be_replaced(tmp_path, name, old):
    target = Target(tmp_path, name)
    target.fs.pipe_file(target.path, old)
    with pytest.raises(PermanentError) as failure:
        target.run(with_ids(2))
    assert (failure.value.code, target.data()) == ("bad_file", old)
    assert name in failure.value.message
    assert "hush" not in failure.value.message
    target.mode = "replace"
    target.run(with_ids(2))
    assert target.ids() == [2]


def test_json_lines_are_appended_on_a_line_of_their_own(tmp_path):
    target = Target(tmp_path, "out.jsonl")
    target.fs.pipe_file(target.path, b'{"id": 1}')
    target.run([{"n": Decimal("0.10"), "big": 10**77 + 1}])
    assert target.data() == b'{"id": 1}\n{"n":0.10,"big":%d}\n' % (10**77 + 1)


@pytest.mark.parametrize(
    ("extension", "value", "reason"),
    [
        *((extension, value, "invalid_text") for extension in FORMATS for value in ("hush\ud800", ["hush\udc80"])),
        *((extension, [{"x": nan}], "invalid_value") for extension in FORMATS for nan in (Decimal("NaN"), 1e999)),
        ("jsonl", Decimal("NaN"), "invalid_value"),
        ("jsonl", float("nan"), "invalid_value"),
    ],
)
def test_a_value_that_cannot_be_written_fails_its_row_alone_and_names_its_column(tmp_path, extension, value, reason):
    target = Target(tmp_path, f"out.{extension}")
    [refusal] = target.run([{"id": 1}, {"id": 2, "note": value}, {"id": 3}])
    assert (refusal.position, refusal.reason, refusal.row["id"]) == (1, reason, 2)
    assert "'note'" in refusal.response
    assert "hush" not in refusal.response
    assert (target.ids(), list(target.rows()[0])) == ([1, 3], ["id"])


@pytest.mark.parametrize("extension", FORMATS)
def test_a_field_name_that_cannot_be_written_fails_its_row_alone(tmp_path, extension):
    target = Target(tmp_path, f"out.{extension}")
    [refusal] = target.run([{"id": 1, "\ud800": None}, {"id": 2}])
    assert (refusal.reason, target.ids()) == ("invalid_text", [2])


@pytest.mark.parametrize("extension", [*FORMATS, "csv.gz"])
def test_replacing_tells_the_judge_how_many_rows_the_file_had(tmp_path, extension):
    target, judge = Target(tmp_path, f"out.{extension}", mode="replace"), Judge()
    target.run([{"a": "two\nlines"}, {"a": None}, {"a": ""}], judge=judge)
    target.run(with_ids(1), judge=judge)
    assert judge.calls == ["begin", (0, 3), "begin", (3, 1)]


def test_a_private_file_behind_a_link_stays_private_and_behind_it(tmp_path):
    real = tmp_path / "real"
    real.write_text("id\n1\n")
    real.chmod(0o600)
    (tmp_path / "out.csv").symlink_to(real)
    target = Target(tmp_path, "out.csv")
    target.holder()
    assert stat.S_IMODE((tmp_path / ".rowcall-sync" / "1").stat().st_mode) == 0o700
    target.run(with_ids(2))
    assert (real.read_text(), stat.S_IMODE(real.stat().st_mode)) == ("id\n1\n2\n", 0o600)
    assert (tmp_path / "out.csv").is_symlink()


@pytest.mark.parametrize("extension", ["csv", "parquet"])
def test_rows_with_no_field_at_all_are_not_lost_in_silence(tmp_path, extension):
    with pytest.raises(PermanentError, match="no columns"):
        Target(tmp_path, f"out.{extension}").run([{}, {}])


def test_a_string_in_a_json_column_is_written_as_json(target):
    target.run([{"id": 1, "j": "7"}, {"id": 2, "j": 7}, {"id": 3, "j": None}], types={"j": "jsonb"})
    assert target.data() == b'id,j\n1,"""7"""\n2,7\n3,\n'
