"""A sync from a Postgres table, and what a verify says of it."""

import json

COUNTS = ("compared", "missing", "extra", "changed", "owed", "behind", "repaired")


class Copy:
    """Statements name the table `{t}`, at either end."""

    def __init__(self, project, origin):
        self.project, self.origin = project, origin
        self.by_query = False

    def fill(self, rows=200):
        self.at_source(
            "CREATE TABLE {t} (id integer PRIMARY KEY, name text, amount numeric, at timestamptz);"
            "INSERT INTO {t} SELECT n, 'row ' || n, n * 1.5, timestamptz '2026-01-01Z' + n * interval '1 hour'"
            f"  FROM generate_series(1, {rows}) n"
        )

    def define(self, *, mode="mirror", key=("id",), **keys):
        table = self.project.table
        rows = {"query": f"SELECT * FROM {table}"} if self.by_query else {"table": table}
        self.project.define({"type": "postgres", "url": self.origin.url} | rows, mode=mode, key=list(key), **keys)

    def load(self, rows=200, **keys):
        self.fill(rows)
        self.define(**keys)
        return self.project.run()

    def at_source(self, statement):
        return self.origin.query(statement.replace("{t}", self.project.table))

    def damage(self, statement):
        return self.project.warehouse.query(statement.replace("{t}", self.project.table))

    def used_sums(self, result):
        """Whether the verify was planned as one in which each end hashes its own rows."""
        lines = self.project.cluster.worker_logs().splitlines()
        planned = next(line for line in lines if result["job_run_id"] in line and "run.planned" in line)
        return "true" in planned.lower().partition("by_sums")[2][:8]


def counts(result):
    """The status, and the counts that are not zero."""
    assert result["status"] != "failed", result["error"]
    return result["status"], {name: result[name] for name in COUNTS if result.get(name)}


def named(result):
    """Each difference as its key, its kind and its columns."""
    found = ((it["record"], it["kind"], *it["columns"]) for it in result["differences"])
    return sorted(found, key=lambda it: json.dumps(it, default=str))


def in_order(*differences):
    return sorted(differences, key=lambda it: json.dumps(it, default=str))
