import subprocess
import sys

import pyarrow
import pytest

from rowcall.connectors.sql.destination.dialects.duckdb import Duckdb
from rowcall.records.errors import PermanentError
from support.paths import TESTS
from support.sql_destination import Database, Judge

ROWS = [{"id": number, "v": f"{number:01000}"} for number in range(3000)]


def test_rows_that_duckdb_has_taken_are_not_held_until_the_commit(tmp_path):
    before, held = pyarrow.total_allocated_bytes(), []
    judge = Judge(veto=lambda _: held.append(pyarrow.total_allocated_bytes() - before))
    Database("duckdb", tmp_path).run(ROWS, judge=judge)
    assert held[0] < 100_000


def test_arrow_uses_the_allocator_that_gives_memory_back(tmp_path, monkeypatch):
    monkeypatch.delenv("ARROW_DEFAULT_MEMORY_POOL", raising=False)
    program = f"""
import pathlib, support.sql_destination
support.sql_destination.Database("duckdb", pathlib.Path({str(tmp_path)!r})).open()
import pyarrow
print(pyarrow.default_memory_pool().backend_name)
"""
    said = subprocess.check_output([sys.executable, "-c", program], cwd=TESTS, text=True)
    assert said == "system\n"


def test_the_memory_limit_rises_as_needed_unless_it_is_the_users(tmp_path, monkeypatch):
    monkeypatch.setattr(Duckdb, "memory_megabytes", 1)
    db = Database("duckdb", tmp_path)
    db.query("CREATE TABLE t (id int PRIMARY KEY, v text)")
    assert db.run(ROWS, mode="upsert") == {}
    assert db.query("SELECT count(*) FROM t") == [(len(ROWS),)]

    db.url += "?memory_limit=3MB"
    with pytest.raises(PermanentError, match="OutOfMemory"):
        db.run(ROWS, mode="upsert")
