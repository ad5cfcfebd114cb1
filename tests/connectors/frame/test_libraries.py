"""Frames of pandas and Polars, which are installed apart, so each test's code runs in a process of its own."""

import re
import subprocess
import sys
import textwrap
from datetime import UTC, date, datetime, timedelta
from decimal import Decimal

import pytest

from support.apart import with_frame_libraries
from support.paths import ROOT
from support.processes import child_environment

pytestmark = pytest.mark.services

START = """
import datetime as dt, decimal, rowcall
def load(frame):
    try:
        rowcall.sync(frame, {{"type": "postgres", "url": {url!r}, "table": {table!r}}}, mode="append")
    except rowcall.UsageError as error:
        print(error)
"""


def printed_by(project, code):
    code = START.format(url=project.warehouse.url, table=project.table) + textwrap.dedent(code)
    variables = child_environment(project.cluster.variables | with_frame_libraries())
    ended = subprocess.run([sys.executable, "-c", code], cwd=project.file.parent, env=variables, capture_output=True)
    assert ended.returncode == 0, ended.stderr.decode()
    return ended.stdout.decode().splitlines()


def test_pandas_values_arrive_as_they_are_and_missing_ones_are_null(project):
    code = """
        import numpy as np, pandas as pd
        frame = pd.DataFrame({
            "id": [1, 2, 3],
            "share": [0.1, np.nan, 1],
            "count": pd.array([2**62 + 1, pd.NA, 1], dtype="Int64"),
            "name": ["a", None, "c"],
            "at": pd.to_datetime(["2026-01-02T03:04:05+02:00", None, None], utc=True),
            "took": pd.to_timedelta(["90s", None, None]),
            "day": [dt.date(2026, 1, 2), np.nan, None],
            "tier": pd.Categorical(["gold", None, None]),
            "band": pd.cut([5, 50, 5], [0, 10]),
            "month": pd.PeriodIndex(["2026-01", None, None], freq="M"),
            "price": [decimal.Decimal("1.50"), None, None],
            "huge": [2**70, None, None],
            "mixed": [1, "a", None],
            "clocks": [dt.datetime(2026, 1, 2), dt.datetime(2026, 1, 2, tzinfo=dt.UTC), None],
            "more": [{"a": 1}, {"b": np.nan}, None],
            7: [True, None, None],
        })
        load(frame[frame.id < 3].set_index("id"))
        load(frame.iloc[[2]][["id"]])
        load(pd.DataFrame({"what": [{1}]}))
        load(frame.groupby("id").agg({"share": ["min", "max"]}))
        load(frame.id)
    """
    unreadable, levels, series = printed_by(project, code)
    assert ("column 'what'" in unreadable, "levels" in levels, "not a table" in series) == (True, True, True)
    first, second, third = project.rows()
    assert first == {
        "id": 1,
        "share": 0.1,
        "count": 2**62 + 1,
        "name": "a",
        "at": datetime(2026, 1, 2, 1, 4, 5, tzinfo=UTC),
        "took": timedelta(seconds=90),
        "day": date(2026, 1, 2),
        "tier": "gold",
        "band": "(0, 10]",
        "month": "2026-01",
        "price": Decimal("1.50"),
        "huge": 2**70,
        "mixed": "1",
        "clocks": "2026-01-02T00:00:00",
        "more": {"a": 1},
        "7": True,
    }
    present = {"id": 2, "mixed": "a", "clocks": "2026-01-02T00:00:00+00:00", "more": {"b": None}}
    assert (second, third) == (dict.fromkeys(first) | present, dict.fromkeys(first) | {"id": 3})


def test_polars_values_arrive_as_they_are(project):
    code = """
        import polars as pl
        frame = pl.DataFrame({
            "id": [1, 2],
            "share": [float("inf"), None],
            "tier": pl.Series(["gold", None], dtype=pl.Categorical),
            "tags": [["a", "b"], None],
            "at": [dt.datetime(2026, 1, 2, tzinfo=dt.UTC), None],
        })
        load(frame)
        load(frame.lazy().with_columns(pl.col("id") + 2).collect_batches())
        load(frame.lazy())
        load(pl.DataFrame({"what": [object()]}))
    """
    lazy, objects = printed_by(project, code)
    assert ("collect()" in lazy, "column 'what'" in objects) == (True, True)
    full = {"share": float("inf"), "tier": "gold", "tags": ["a", "b"], "at": datetime(2026, 1, 2, tzinfo=UTC)}
    assert project.rows() == [(full if n % 2 else dict.fromkeys(full)) | {"id": n} for n in (1, 2, 3, 4)]


def test_the_guide_can_be_followed(project_on, private_cluster, warehouse):
    project = project_on(private_cluster(variables=with_frame_libraries()))
    guide, folder = (ROOT / "docs/guides/data-frames.md").read_text(), project.file.parent
    *scripts, module = re.findall(r"(?s)```python\n(.*?)```", guide)
    (folder / ".env").write_text(f"WAREHOUSE_URL={warehouse.url}")
    (folder / "trips.csv").write_text("id,km\n1,2.5\n2,\n")
    assert printed_by(project, "".join(scripts)) == ["3 delivered", "2 delivered, 1 deleted"]
    assert warehouse.rows("cars") == [
        {"id": 1, "model": "Corsa", "price": 8900.0, "sold_on": datetime(2026, 3, 1)},
        {"id": 2, "model": "Golf", "price": 14500.0, "sold_on": None},
    ]
    assert (folder / "trips.parquet").exists()

    (folder / "fleet.py").write_text(module)
    project.write(re.search(r"(?s)```yaml\n(.*?)```", guide)[1])
    project.run("trips")
    assert warehouse.rows("trips") == [{"id": 1, "km": 2.5}, {"id": 2, "km": None}]
