"""Measuring the work of statements, with no clock."""

from functools import partial
from types import SimpleNamespace


def rows_handled(node):
    removed = sum(count for name, count in node.items() if name.startswith("Rows Removed"))
    return (node["Actual Rows"] + removed) * node["Actual Loops"] + sum(map(rows_handled, node.get("Plans", [])))


class Explaining:
    """A connection that also counts its statements, and the rows that their plans handle."""

    def __init__(self, conn):
        self._conn = conn
        self.statements = self.handled = 0

    def __getattr__(self, name):
        return getattr(self._conn, name)

    def cursor(self, *name, **options):
        cursor = self._conn.cursor(*name, **options)
        return SimpleNamespace(execute=partial(self._execute, cursor)) if "row_factory" in options else cursor

    def execute(self, statement, values=None, **options):
        return self._execute(self._conn, statement, values, **options)

    def _execute(self, runner, statement, values=None, **options):
        self.statements += 1
        if statement.split()[0] not in ("SET", "CREATE"):
            with self._conn.transaction(force_rollback=True):
                [([plan],)] = self._conn.execute(f"EXPLAIN (ANALYZE, TIMING OFF, FORMAT JSON) {statement}", values)
            self.handled += rows_handled(plan["Plan"])
        return runner.execute(statement, values, **options)
