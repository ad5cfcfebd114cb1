"""Any table or file destination, written without workers and read by its own driver."""

import csv
import json
import uuid
from contextlib import closing
from decimal import Decimal
from functools import partial

import pyarrow.parquet as pq
import pytest

from rowcall.config.sync import Endpoint, Sync
from rowcall.connectors.capabilities import Destination
from rowcall.engine.transform.fitting import Fitter
from rowcall.records.inference import inferred_types
from rowcall.records.outcome import Batch, Fit
from support.clouds import CLOUDS
from support.contexts import plain_context
from support.sql_destination import Database, Judge
from support.warehouses import WAREHOUSES

TABLES = ("postgres", "duckdb", "sqlite", "mariadb")
KINDS = [
    pytest.param(kind, marks=[pytest.mark.services] * (kind in ("mariadb", *WAREHOUSES, *CLOUDS)))
    for kind in (*TABLES, *WAREHOUSES, *CLOUDS, "parquet", "csv", "jsonl")
]
_AS_TEXT = {
    "postgres": "{0}::text",
    "duckdb": "CASE WHEN typeof({0}) = 'BLOB' THEN '\\x' || hex({0}::text::blob)"
    " WHEN typeof({0}) LIKE '%[]' THEN to_json({0})::text ELSE {0}::text END",
}


def parsed(document):
    return json.loads(document, parse_float=Decimal)


class Place:
    """`server` is the Postgres database, the MariaDB server or the warehouse, for those kinds."""

    def __init__(self, kind, folder, server=None):
        self.kind, self._folder, self._runs = kind, folder, 0
        self.has_types = kind not in ("csv", "jsonl")
        self.database = server if kind == "postgres" else Database(kind, folder, server) if kind in TABLES else None
        self.warehouse = server if kind in (*WAREHOUSES, *CLOUDS) else None
        self.renew()

    def renew(self):
        """Turns to a table or file that does not exist yet."""
        self.name = f"t_{uuid.uuid4().hex}"
        self._path = self._folder / f"{self.name}.{self.kind}"

    def run(self, *batches, **keys):
        """Takes pairs of rows and their source's types. Returns failed rows' reasons by id, and notes the rest."""
        end, judge, fit, refused, position = self._endpoint(), Judge(), Fit(), [], 0
        keys = {"mode": "append", "key": ("id",), "directory": str(self._folder)} | keys
        sync = Sync(name=self.name, workspace="default", source=end, destination=end, **keys)
        self._runs += 1
        with closing(Destination(plain_context(sync, staging_id=self.name[-12:], generation=self._runs))) as opened:
            destination, fitter = opened.staged, Fitter(sync, opened.with_columns)
            destination.prepare()
            destination.take_over(0, 1)
            for rows, declared in batches:
                fitted = fitter.apply(rows, declared)
                batch = Batch(rows=fitted.rows, position=position, types=fitted.types, faults=fitted.faults)
                destination.write(batch, lambda refusals: refused.extend(refusals) or b"saved")
                fit, position = fit.then(fitted.fit), position + len(rows)
            judge.inferred_types = partial(inferred_types, fit.evidence)
            destination.publish(1, position - len(refused), judge)
            destination.clean_up()
        self.inferred = judge.inferred_types()
        self.changes = {each["column"]: (each["change"], each["from"], each["to"]) for each in judge.changes}
        return {refusal.row["id"]: refusal.reason for refusal in refused + judge.refusals}

    def _endpoint(self):
        if self.warehouse:
            settings = self.warehouse.block(self.name)
            return Endpoint(id="end", type=settings.pop("type"), settings=settings)
        if not self.database:
            return Endpoint(id="end", type="file", settings={"path": self._path.name, "spreadsheet_safe": False})
        settings = {"url": self.database.url, "table": self.name}
        return Endpoint(id="end", type="postgres" if self.kind == "postgres" else "sql", settings=settings)

    def rows(self, fields):
        """Each row by its id, with JSON as its text."""
        if self.warehouse:
            rows = self.warehouse.rows(self.name)
        elif self.kind == "parquet":
            rows = pq.read_table(self._path).to_pylist()
        elif self.kind == "jsonl":
            rows = list(map(parsed, self._path.read_bytes().splitlines()))
        elif self.kind == "csv":
            with self._path.open(newline="") as file:
                rows = list(csv.DictReader(file))
        else:
            shown = _AS_TEXT.get(self.kind, "{0}")
            rows = self.database.query(f"SELECT {', '.join(map(shown.format, fields))} FROM {self.name}")
            rows = rows if self.kind == "postgres" else [dict(zip(fields, row, strict=True)) for row in rows]
        return {int(row["id"]): row for row in rows}

    def stored_types(self):
        """Each column's type, in the destination's own words."""
        if self.warehouse:
            return {field.name: field.type for field in self.warehouse.arrow(self.name).schema}
        if not self.database:
            return {field.name: field.type for field in pq.read_schema(self._path)} if self.has_types else {}
        query = {
            "postgres": "SELECT attname, format_type(atttypid, atttypmod) FROM pg_attribute"
            " WHERE attrelid = '{}'::regclass AND attnum > 0",
            "sqlite": "SELECT name, type FROM pragma_table_info('{}')",
        }.get(self.kind, "DESCRIBE {}")
        found = self.database.query(query.format(self.name))
        return dict(tuple(row.values()) if self.kind == "postgres" else row[:2] for row in found)
