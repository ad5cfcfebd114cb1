"""Loading given rows through a real worker, into a schema that belongs to one test."""

import json
from decimal import Decimal

import psycopg
from psycopg.types.json import set_json_loads

from rowcall.connectors.testing import Reply
from rowcall.service import failures

PAGE_ROWS = 1000


def exact_json(value):
    if isinstance(value, dict):
        return "{" + ",".join(f"{json.dumps(name)}:{exact_json(item)}" for name, item in value.items()) + "}"
    if isinstance(value, list):
        return "[" + ",".join(map(exact_json, value)) + "]"
    return str(value) if isinstance(value, Decimal) else json.dumps(value)


class Schema:
    """Its statements find their tables without the schema's name. The target is `t`."""

    def __init__(self, database, name):
        self.database = database
        self.schema = name
        database.query(f"CREATE SCHEMA {name}")

    def connect(self, **options):
        connection = self.database.connect(options=f"-c search_path={self.schema}", **options)
        set_json_loads(lambda text: json.loads(text, parse_float=Decimal), connection)
        return connection

    def sql(self, statement):
        with self.connect() as connection:
            cursor = connection.execute(statement)
            return cursor.fetchall() if cursor.description else None

    def rows(self, table="t"):
        return self.sql(f"SELECT * FROM {table} ORDER BY id")

    def column(self, expression, table="t"):
        return [row["it"] for row in self.sql(f"SELECT {expression} AS it FROM {table} ORDER BY id")]

    def types(self):
        found = self.sql(
            "SELECT attname, format_type(atttypid, atttypmod) FROM pg_attribute"
            " WHERE attrelid = 't'::regclass AND attnum > 0 AND NOT attisdropped"
        )
        return {row["attname"]: row["format_type"] for row in found}

    def tables(self):
        found = self.sql("SELECT tablename FROM pg_tables WHERE schemaname = current_schema() ORDER BY 1")
        return [row["tablename"] for row in found if not row["tablename"].startswith("_rowcall_stamps_")]

    def lock_waiters(self):
        return self.sql(
            "SELECT pid FROM pg_stat_activity WHERE wait_event_type = 'Lock' AND application_name LIKE 'rowcall%'"
            " AND datname = current_database()"
        )


class Loader(Schema):
    def __init__(self, project, api):
        super().__init__(project.warehouse, project.table)
        self.project = project
        self.api = api
        api.on_request(self.exact_page)

    def define(self, rows, *, paginator="cursor", destination=None, **sync_keys):
        self.api.rows = rows
        destination = {"table": f"{self.schema}.t"} | (destination or {})
        self.project.define(self.api.source(paginator, size=PAGE_ROWS), destination=destination, **sync_keys)

    def load(self, rows, **options):
        """The receipt of a run that must succeed, whether or not some rows fail."""
        self.define(rows, **options)
        return self.project.run()

    def fail(self, rows, **options):
        """The error of a run that must fail."""
        self.define(rows, **options)
        self.failed = self.project.run_to_failure()
        assert self.failed["counts"]["delivered"] == 0
        return self.failed["error"]

    def resume(self, *flags):
        return self.project.command("resume", self.failed["job_run_id"], "--json", *flags).receipt

    def failures(self, receipt):
        with psycopg.connect(self.project.cluster.store.url) as conn:
            return list(failures.records(conn, failures.subject(conn, receipt["job_run_id"], None), with_rows=True))

    def reasons(self, receipt):
        """Why each row failed, by its id. The counts must agree."""
        failures, counts = self.failures(receipt), receipt["counts"]
        assert (counts["failed"], counts["delivered"]) == (len(failures), counts["read"] - len(failures))
        assert receipt["status"] == ("completed_with_failures" if failures else "completed")
        return {failure["row"].get("id"): failure["reason"] for failure in failures}

    def exact_page(self, request):
        """Cursors are indexes here, so that ids may repeat or be missing."""
        if request.path != "/cursor":
            return Reply(exact_json(self.api.page(request).body).encode(), delay=self.api.latency)
        start, total = int(request.query.get("cursor", 0)), len(self.api.rows)
        end = start + PAGE_ROWS
        meta = {"total": total, "next": str(end) if end < total else None}
        return Reply(exact_json({"data": self.api.rows[start:end], "meta": meta}).encode())


def valued(*values):
    """Rows with the ids 1, 2 and so on, and these values for `v`."""
    return [{"id": number, "v": value} for number, value in enumerate(values, 1)]
