"""Serves bqemulator on loopback, mended where it departs from BigQuery's documentation."""

import asyncio
import re

from bqemulator.api.routes import tables
from bqemulator.catalog import ddl_sync
from bqemulator.config import Settings
from bqemulator.jobs import executor
from bqemulator.server import EmulatorServer
from bqemulator.storage.engine import DuckDBEngine
from bqemulator.storage.sql_identifiers import quoted_table_ref

_ALTER = re.compile(r"(ALTER TABLE `([^`]+)`\.`([^`]+)`\.`([^`]+)`) ADD COLUMN (.*)")
_REPLACE = re.compile(r"(CREATE OR REPLACE TABLE (\S+) .*) AS (SELECT .*)")
_OWN_NAME = re.compile(r"(?<=[ ,])(`[^`]+`)(?=.* FROM \S+\.\1$)")
_run, _table_to_rest = executor._run_single_sql, tables._table_to_rest
emulator = EmulatorServer(Settings(rest_port=0, grpc_port=0, enable_format_extensions=False, log_level="warning"))


def without_downloads(engine):
    """In place of fetching an extension for geography, which no test needs."""
    engine._connection.execute("SET autoinstall_known_extensions = false; SET threads = 1")


async def run(project, statement, parameters, context, *, caller):
    """It would add only one column at a time, and not show it. A BIGNUMERIC, or a copy, would lose a size.

    It would also take a table's own name for a column of that name, where BigQuery gives the whole row.
    """
    statement = _OWN_NAME.sub("STRUCT(1 AS whole_row)", statement) if statement.startswith("SELECT") else statement
    statement = statement.replace(" BIGNUMERIC(", " NUMERIC(")
    if replace := _REPLACE.fullmatch(statement):
        for step in (replace[3], replace[1]):  # The first fails if the rows' table has gone.
            await _run(project, step, parameters, context, caller=caller)
        statement = f"INSERT INTO {replace[2]} {replace[3]}"
    if not (alter := _ALTER.fullmatch(statement)):
        return await _run(project, statement, parameters, context, caller=caller)
    for column in alter[5].split(", ADD COLUMN "):
        result = await _run(project, f"{alter[1]} ADD COLUMN {column}", parameters, context, caller=caller)
    name = alter.group(2, 3, 4)
    schema = ddl_sync._introspect_schema(*name, context)
    context.catalog.update_table(context.catalog.get_table(*name).model_copy(update={"schema_": schema}))
    return result


def table_to_rest(table):
    """It would leave out the size of a decimal."""
    body, name = _table_to_rest(table), quoted_table_ref(table.project_id, table.dataset_id, table.table_id)
    types = emulator._engine.connection.cursor().execute(f"DESCRIBE {name}").fetchall()
    for field, (_, type_name, *_) in zip(body["schema"]["fields"], types, strict=True):
        if sized := re.fullmatch(r"DECIMAL\((\d+),(\d+)\)", type_name):
            field |= {"precision": sized[1], "scale": sized[2]}
    return body


def result_type(field, arrow, real=executor._resolve_bq_type):
    """It would call a decimal with 38 digits before the point a NUMERIC."""
    return "BIGNUMERIC" if getattr(arrow, "precision", 0) - getattr(arrow, "scale", 0) > 29 else real(field, arrow)


async def serve():
    await emulator.start()
    print(f"Listening on {emulator.rest_port}.", flush=True)
    await asyncio.Event().wait()


DuckDBEngine._load_spatial, executor._run_single_sql, tables._table_to_rest = without_downloads, run, table_to_rest
executor._resolve_bq_type = result_type
asyncio.run(serve())
