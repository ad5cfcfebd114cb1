"""A database that is one file takes one writer, but the rows for it are read and staged by several."""

from datetime import timedelta

import pytest

from rowcall.connectors.testing import numbered_rows
from support.mischief import with_and_without_total
from support.shop import counts
from support.sql_destination import Database


@pytest.fixture
def project(project_on, two_workers):
    return project_on(two_workers)


@with_and_without_total
@pytest.mark.parametrize("kind", ["duckdb", "sqlite"])
def test_two_workers_stage_one_table_whose_rows_keep_their_order(project, api, kind, gives_total):
    db = Database(kind, project.file.parent)
    api.rows, api.gives_total, api.latency = numbered_rows(12_000), gives_total, timedelta(milliseconds=30)
    source = api.source("offset", size=100) | {"headers": {"X-Worker": "${WORKER_NAME}"}}
    project.define(source, destination={"type": "sql", "url": db.url}, key=["id"])
    assert counts(project.run()) == {"read": 12_000, "delivered": 12_000}
    assert {request.headers["X-Worker"] for request in api.requests[1:]} == {"worker-1", "worker-2"}
    assert db.query(f"SELECT id FROM {project.table} ORDER BY rowid") == [(row["id"],) for row in api.rows]
    assert db.leftovers() == []
