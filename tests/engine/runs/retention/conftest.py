import pytest

from rowcall.service import stores


class History:
    """Writes a past straight into a store."""

    def __init__(self, store):
        self.store = store
        stores.migrate(store.url)
        store.query("INSERT INTO sync_definitions (name, definition) VALUES ('past', '{}')")

    def decisions(self, prefix, age, count=1):
        self.store.query(
            "INSERT INTO sync_settings SELECT %s || n, true, now() - %s::interval FROM generate_series(1, %s) n",
            [prefix, age, count],
        )

    def runs(self, prefix, age, count=1, *, failures=0, slices=0):
        """Failed runs that ended `age` ago, and whose failed records are as old."""
        self.store.query(
            """
            WITH made AS (
                INSERT INTO sync_runs (job_run_id, sync, definition, parameters, scope, kind, concurrency,
                                       allow_mass_delete, status, error_code, ended_at)
                SELECT %(prefix)s || n, 'past', '{}', '{}', '{}', 'sync', 1, false, 'failed', 'bad_reply',
                       now() - %(age)s::interval
                  FROM generate_series(1, %(count)s) n RETURNING id, ended_at
            ), sliced AS (
                INSERT INTO sync_slices (run_id, pool, kind, number, state)
                SELECT id, id, 'read', n, 'paused' FROM made, generate_series(1, %(slices)s) n
            )
            INSERT INTO sync_failed_records
                   (run_id, position, identity, record, code, reason, error_response, at_publishing, created_at)
            SELECT id, n, n, n, '422', 'unprocessable', 'no', false, ended_at
              FROM made, generate_series(1, %(failures)s) n
            """,
            {"prefix": prefix, "age": age, "count": count, "failures": failures, "slices": slices},
        )

    def count(self, rows):
        return self.store.query(f"SELECT count(*) FROM {rows}")[0]["count"]

    def ids(self, table):
        return sorted(row["job_run_id"] for row in self.store.rows(table, None))


@pytest.fixture
def cluster(private_cluster):
    return private_cluster()


@pytest.fixture
def store(postgres):
    return postgres.create_database("store")


@pytest.fixture
def history(store):
    return History(store)
