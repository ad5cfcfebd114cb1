"""Measuring the work of statements, with no clock."""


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

    def execute(self, statement, values=None, **options):
        self.statements += 1
        if statement.split()[0] not in ("SET", "CREATE"):
            with self._conn.transaction(force_rollback=True):
                [([plan],)] = self._conn.execute(f"EXPLAIN (ANALYZE, TIMING OFF, FORMAT JSON) {statement}", values)
            self.handled += rows_handled(plan["Plan"])
        return self._conn.execute(statement, values, **options)
