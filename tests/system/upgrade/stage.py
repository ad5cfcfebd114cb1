"""One project and one store, used first by a release and then by today's code."""

import csv
import json
import sqlite3
from contextlib import ExitStack, closing, suppress
from dataclasses import dataclass, field

import duckdb
from pyarrow import parquet

from support.project import QUICK_RETRY


class Stage:
    """What the scenes share. Servers that it is given last until the tests end, so that their addresses hold."""

    def __init__(self, project, release_variables):
        self.project = project
        self.folder = project.file.parent
        self.store = project.cluster.store
        self.warehouse = project.warehouse
        self.release_variables = release_variables
        self.syncs = {}
        self.receipts = {}  # Of every run that the release ended, by `job_run_id`.
        self._servers = ExitStack()

    def serve(self, server):
        return self._servers.enter_context(server)

    def close(self):
        self._servers.close()

    def define(self, name, source, destination, mode="append", **keys):
        self.syncs[name] = {"source": source, "destination": destination, "mode": mode, "retry": QUICK_RETRY} | keys

    def save_project(self):
        self.project.write(json.dumps({"syncs": self.syncs}))

    def released_command(self, *arguments):
        return self.project.command(*arguments, variables=self.release_variables)

    def play(self, scenes):
        """Have the release play these scenes, by name, and return what each of them returns.

        A scene is a generator that defines the sync of its name. Each `yield` runs that sync and gives the receipt.
        One command runs the next run of every scene, since commands are slow to start.
        """
        playing, receipts, results = dict(scenes), {}, {}
        while True:
            for name, scene in list(playing.items()):
                try:
                    scene.send(receipts.get(name))
                except StopIteration as end:
                    results[name] = end.value
                    del playing[name]
            if not playing:
                return results
            self.save_project()
            command = self.released_command("run", *playing, "--json")
            receipts = {receipt["sync"]: receipt for receipt in printed(command)}
            assert receipts.keys() == playing.keys(), command.err
            self.receipts |= {receipt["job_run_id"]: receipt for receipt in receipts.values()}

    def refuse_in_store(self, sync, table, condition):
        """Have the release's store refuse one sync's updates to a table, which fails its run at an exact place."""
        run_id = "NEW.id" if table == "sync_runs" else "NEW.run_id"
        self.store.query(f"""
            CREATE SCHEMA IF NOT EXISTS faults;
            CREATE FUNCTION faults.{sync}() RETURNS trigger LANGUAGE plpgsql AS $$ BEGIN
                IF (SELECT sync FROM sync_runs WHERE id = {run_id}) = '{sync}' THEN RAISE 'refused'; END IF;
                RETURN NEW;
            END $$;
            CREATE TRIGGER {sync} BEFORE UPDATE ON {table} FOR EACH ROW WHEN ({condition})
                EXECUTE FUNCTION faults.{sync}()
        """)

    def mend_store(self):
        self.store.query("DROP SCHEMA faults CASCADE")


@dataclass
class Target:
    """A destination that stages its rows: a table in `postgres`, `sqlite` or `duckdb`, or a file of that extension."""

    stage: Stage = field(repr=False)
    name: str
    kind: str = "postgres"

    @property
    def _path(self):
        return self.stage.folder / self.name / f"out.{self.kind}"

    def block(self):
        if self.kind == "postgres":
            return {"type": "postgres", "url": self.stage.warehouse.url, "table": f"{self.name}.out"}
        self._path.parent.mkdir(exist_ok=True)
        if self.kind in ("sqlite", "duckdb"):
            return {"type": "sql", "url": f"{self.kind}:///{self._path}", "table": "out"}
        return {"type": "file", "path": str(self._path)}

    def rows(self):
        """In the order of their ids. A table or file that does not exist has none."""
        rows = []
        with suppress(FileNotFoundError):
            rows = self._read()
        return sorted(rows, key=lambda row: row["id"])

    def staging(self):
        """The tables or files beside the destination, which has a schema or a folder to itself, that hold a run."""
        if self.kind != "postgres":
            return [path.name for path in self._path.parent.iterdir() if path != self._path]
        query = "SELECT tablename FROM pg_tables WHERE schemaname = %s AND tablename ~ '_(rows|ledger)$'"
        return self.stage.warehouse.query(query, [self.name])

    def _read(self):
        if self.kind == "postgres":
            return self.stage.warehouse.rows(f"{self.name}.out") or []
        if self.kind == "parquet":
            return parquet.read_table(self._path).to_pylist()
        if self.kind == "jsonl":
            return list(map(json.loads, self._path.read_text().splitlines()))
        if self.kind == "csv":
            return [row | {"id": int(row["id"])} for row in csv.DictReader(self._path.read_text().splitlines())]
        with closing({"sqlite": sqlite3, "duckdb": duckdb}[self.kind].connect(str(self._path))) as connection:
            if not connection.execute("SELECT 1 FROM sqlite_master WHERE name = 'out'").fetchall():
                return []
            cursor = connection.execute("SELECT * FROM out")
            names = [column[0] for column in cursor.description]
            return [dict(zip(names, values, strict=True)) for values in cursor.fetchall()]


def printed(command):
    """The objects that a command with `--json` printed."""
    return list(map(json.loads, command.out.splitlines()))
