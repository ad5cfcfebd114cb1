"""Rows that are too long or too deep."""

import gzip
import sys

import pytest

from rowcall.connectors.queue.base import row_from_body
from rowcall.records.poison import Unreadable

MIB = 2**20


@pytest.mark.parametrize(("name", "start"), [("a.csv", b"id,a\n1,"), ("a.jsonl", b'{"a":"'), ("a.json", b'[{"a":"')])
def test_a_line_larger_than_the_memory_is_refused(project, name, start):
    (project.file.parent / f"{name}.gz").write_bytes(gzip.compress(start) + gzip.compress(b"x" * MIB) * 2000)
    project.define({"type": "file", "path": f"{name}.gz"})
    error = project.run_to_failure()["error"]
    assert error["code"] == "limit_exceeded" and "16 MB" in error["message"]


def test_a_row_just_under_the_limit_arrives(project):
    (project.file.parent / "a.jsonl").write_text(f'{{"id": 1, "a": "{"x" * (16 * MIB - 100)}"}}\n')
    project.define({"type": "file", "path": "a.jsonl"})
    project.run()
    assert project.warehouse.query(f"SELECT length(a) FROM {project.table}") == [{"length": 16 * MIB - 100}]


def test_a_message_that_expands_past_the_limit_is_poison():
    with pytest.raises(Unreadable, match="16 MB"):
        row_from_body(gzip.compress(b" " * MIB) * 2000, "json")


def test_a_tap_that_never_ends_its_line_is_refused(project):
    (project.file.parent / "tap.py").write_text("import os\nwhile True: os.write(1, b'x' * 2**20)")
    project.define({"type": "singer", "command": [sys.executable, "tap.py"]})
    assert project.run_to_failure()["error"]["code"] == "limit_exceeded"


def test_a_function_that_yields_too_large_a_row_is_refused(project):
    (project.file.parent / "shop.py").write_text("def rows(): yield {'id': 1, 'a': 'x' * 65 * 2**20}")
    project.define({"type": "python", "function": "shop:rows"})
    error = project.run_to_failure()["error"]
    assert error["code"] == "limit_exceeded" and "64 MB" in error["message"]


@pytest.mark.parametrize(
    "keys", [{}, {"mode": "upsert", "key": ["id"], "changes_only": True}], ids=["plain", "changes"]
)
def test_a_row_that_is_nested_too_deeply_is_poison_and_harms_no_other(project, keys):
    depths = [255, 256, *range(900, 1010), 100_000]
    lines = (f'{{"id": {depth}, "a": {"[" * depth}{"]" * depth}}}\n' for depth in depths)
    (project.file.parent / "a.jsonl").write_text("".join(lines))
    project.define({"type": "file", "path": "a.jsonl"}, **keys)
    receipt = project.run()
    assert (receipt["counts"]["delivered"], receipt["poison"]) == (1, {"malformed": len(depths) - 1})
    assert project.warehouse.query(f"SELECT min(id) FROM {project.table}") == [{"min": 255}]


def test_too_deep_a_value_from_a_query_or_a_function_is_refused(project):
    nested = "[" * 300 + "]" * 300
    (project.file.parent / "shop.py").write_text(f"import json\ndef rows(): yield {{'a': json.loads('{nested}')}}")
    query = {"type": "postgres", "url": project.warehouse.url, "query": f"SELECT '{nested}'::jsonb AS a"}
    for source in (query, {"type": "python", "function": "shop:rows"}):
        project.define(source)
        assert project.run_to_failure()["error"]["code"] == "limit_exceeded"
