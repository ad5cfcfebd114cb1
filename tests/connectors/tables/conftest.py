"""One face for the `postgres` and `sql` destinations, for the rules that they share. Runs go through real workers."""

import json

import pytest

from rowcall.service import failures, stores
from support.mariadb import running_mariadb
from support.sql_destination import Database


class Table:
    """The table `t`, and a sync that loads it from a file."""

    def __init__(self, kind, project, block, query):
        self.kind, self.project, self.query = kind, project, query
        self.block = block

    def define(self, rows, source=None, **keys):
        self.project.file.with_name("rows.jsonl").write_text("".join(json.dumps(row) + "\n" for row in rows))
        self.project.define({"type": "file", "path": "rows.jsonl"} | (source or {}), destination=self.block, **keys)

    def load(self, rows, given=None, **keys):
        """The receipt, however the run ends. `given` are its parameters."""
        self.define(rows, **keys)
        return self.project.run_to_any_end(parameters=given or {})

    def load_as_other(self, rows, given=None, **keys):
        """Load the table by a second sync, which is alone in its project file."""
        own = self.project.sync
        self.project.sync = f"{own}_other"
        try:
            return self.load(rows, given, **keys)
        finally:
            self.project.sync = own

    def reasons(self, receipt):
        """Why each row failed, by its id."""
        assert receipt["error"] is None
        with stores.connect(self.project.cluster.store.url) as conn:
            found = failures.records(conn, failures.subject(conn, receipt["job_run_id"], None), with_rows=True)
            return {failure["row"]["id"]: failure["reason"] for failure in found}

    def rows(self, columns="*"):
        return self.query(f"SELECT {columns} FROM t ORDER BY id, 1")

    def ids(self):
        return [id for (id,) in self.rows("id")]


@pytest.fixture(scope="package")
def mariadb_server():
    with running_mariadb() as server:
        yield server


def emptied_mariadb(request):
    server = request.getfixturevalue("mariadb_server")
    server.query("DROP DATABASE shop", "CREATE DATABASE shop", database=None)
    return server


@pytest.fixture(params=["postgres", "duckdb", "sqlite", pytest.param("mariadb", marks=pytest.mark.services)])
def table(request, project):
    if request.param == "postgres":
        project.warehouse.query(f"CREATE SCHEMA {project.table}")

        def query(*statements):
            with project.warehouse.connect(options=f"-c search_path={project.table}") as conn:
                cursor = [conn.execute(statement) for statement in statements][-1]
                return [tuple(row.values()) for row in cursor] if cursor.description else []

        return Table("postgres", project, {"table": f"{project.table}.t"}, query)
    server = emptied_mariadb(request) if request.param == "mariadb" else None
    database = Database(request.param, project.file.parent, server)
    return Table(request.param, project, {"type": "sql", "url": database.url, "table": "t"}, database.query)
