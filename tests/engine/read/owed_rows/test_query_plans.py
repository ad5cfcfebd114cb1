"""With 100,000 failures in tables that have not been analysed since, no statement does more than linear work."""

import pytest
from msgspec.structs import replace

from rowcall.config.sync import Endpoint, Sync
from rowcall.engine.runs.orders import Order
from rowcall.records.outcome import Outcome, Progress
from rowcall.service import runs, stores
from rowcall.store import dead_letters, families, missing_keys, owed, owed_groups, row_hashes
from rowcall.store.failure_lists import FailureList
from support.query_plans import Explaining

FAILURES = 100_000
PAGE = 100
PASSES = 30  # Over the rows that a statement is about, summed over the nodes of its plan.
BY_IDENTITY = {
    "sync_missing_keys": "INSERT INTO sync_missing_keys SELECT run_id, identity, record",
    "sync_suspects": "INSERT INTO sync_suspects SELECT run_id, identity",
    "sync_families": """INSERT INTO sync_families SELECT run_id, (SELECT generation FROM sync_runs WHERE id = run_id),
                               0, identity, record, '[]'""",
}
TABLES = ("sync_failed_records", "sync_owed_rows", "sync_journal", "sync_dead_letters", "sync_run_letters")


def fail_rows(conn, sync_name, count):
    """A published run whose every row failed, with as many dead letters."""
    end = Endpoint(id="end", type="http", settings={})
    sync = Sync(name=sync_name, workspace="default", source=end, destination=end, mode="upsert", key=("id",))
    [run] = runs.enqueue(conn, [Order(sync=sync, job_run_id=sync_name, parameters={})])
    conn.execute(
        """
        INSERT INTO sync_failed_records (run_id, position, identity, record, code, reason, source_row, at_publishing)
        SELECT %s, n, n, n, '422', 'refused', json_build_object('id', n), false FROM generate_series(0, %s - 1) n
        """,
        [run.id, count],
    )
    conn.execute(
        "INSERT INTO sync_journal SELECT run_id, min(position), '{}', array_agg(identity ORDER BY position)"
        " FROM sync_failed_records WHERE run_id = %s GROUP BY run_id, position / 5000",
        [run.id],
    )
    conn.execute(
        """
        WITH parked AS (
            INSERT INTO sync_dead_letters
                   (sync, scope, source_end, digest, reason, description, position, destination, body, reading)
            SELECT %s, %s, %s, n::text::bytea, 'malformed', '', '{}', '', '{', '' FROM generate_series(1, %s) n
            RETURNING id)
        INSERT INTO sync_run_letters (run_id, letter_id) SELECT %s, id FROM parked
        """,
        [run.sync, run.scope, run.source_end, count, run.id],
    )
    for insert in BY_IDENTITY.values():
        conn.execute(f"{insert} FROM sync_failed_records WHERE run_id = %s", [run.id])
    run = replace(run, failed=count)
    owed.settle_published(conn, run)
    return run


@pytest.fixture(scope="module", params=["no_statistics", "statistics_of_another_sync"])
def filled(postgres, request):
    """A run whose every row failed and is owed, and a retry of it."""
    with stores.connect(postgres.create_database("store").url) as conn:
        conn.execute("SET statement_timeout = '20s'")
        for table in (*TABLES, *BY_IDENTITY):
            conn.execute(f"ALTER TABLE {table} SET (autovacuum_enabled = false)")
        if request.param != "no_statistics":
            fail_rows(conn, "earlier", 1000)
            conn.execute("ANALYZE")
        run = fail_rows(conn, "orders", FAILURES)
        conn.execute("UPDATE sync_owed_rows SET run_id = run_id + 2 WHERE identity % 2 = 0")  # Half have failed again.
        yield conn, run, replace(run, id=run.id + 1, kind=type(run.kind).RETRY, retry_of=run.id)


IDS = list(range(500, 500 + PAGE))
LETTERS = list(range(50_000, 50_000 + PAGE))
BATCH = Outcome(number=1, position=0, progress=Progress(checkpoint=b"", identities=IDS), failed=[])
WHOLE = {
    "settle_published": lambda conn, run, retry: owed.settle_published(conn, run),
    "count_outdated": lambda conn, run, retry: owed.count_outdated(conn, retry),
    "groups": lambda conn, run, retry: owed_groups.of(conn, run.sync, run.id),
    "discard": lambda conn, run, retry: owed_groups.discard(conn, run.sync, run.id, owed_groups.Choice()),
    "rekey": lambda conn, run, retry: owed.rekey(
        conn, replace(run, definition=run.definition.replace('["id"]', '["n"]')), lambda row: (row["id"] + 1, "0")
    ),
    "groups_of_run": lambda conn, run, retry: FailureList.of_run(run).groups(conn),
    "groups_of_sync": lambda conn, run, retry: FailureList.of_sync(run.sync).groups(conn),
}
PAGED = {
    "settle_batch": lambda conn, run, retry: owed.settle_batch(conn, run, BATCH),
    "bring_up_to_date": lambda conn, run, retry: owed.bring_up_to_date(conn, run, IDS, [{}] * PAGE),
    "to_resend": lambda conn, run, retry: owed.to_resend(conn, retry, after=50_000, limit=PAGE, max_bytes=10**6),
    "letters_of_run": lambda conn, run, retry: dead_letters.page(
        conn, run.sync, of_run=run.id, sent_by=retry, after=50_000, limit=PAGE, max_bytes=10**6
    ),
    "letters_of_sync": lambda conn, run, retry: dead_letters.page(
        conn, run.sync, of_run=None, sent_by=retry, after=50_000, limit=PAGE, max_bytes=10**6
    ),
    "letter_ids": lambda conn, run, retry: dead_letters.ids(conn, run.sync, of_run=None, after=50_000, limit=PAGE),
    "remove_letters": lambda conn, run, retry: dead_letters.remove(conn, retry, LETTERS),
    "consume_letters": lambda conn, run, retry: dead_letters.mark_consumed(conn, retry, LETTERS),
    "correct_letters": lambda conn, run, retry: [
        dead_letters.correct(conn, run.sync, letter, b"{}", of_run=run.id) for letter in LETTERS
    ],
    "remove_owed": lambda conn, run, retry: owed.remove(conn, run, IDS),
    "owed_among": lambda conn, run, retry: owed.among(conn, run, IDS),
    "missing_among": lambda conn, run, retry: missing_keys.among(conn, run.id, IDS),
    "suspects_among": lambda conn, run, retry: row_hashes.suspects_among(conn, run.id, IDS),
    "note_found": lambda conn, run, retry: missing_keys.note_found(conn, run, IDS),
    "note_in_source": lambda conn, run, retry: row_hashes.note_in_source(conn, run.id, IDS),
    "children_of": lambda conn, run, retry: families.children_of(conn, run, IDS),
    "page_of_run": lambda conn, run, retry: FailureList.of_run(run).page(
        conn, after=("", 50_000), limit=PAGE, with_rows=True
    ),
    "page_of_sync": lambda conn, run, retry: FailureList.of_sync(run.sync).page(
        conn, after=(run.scope, 50_000), limit=PAGE, with_rows=True
    ),
}


@pytest.mark.parametrize("name", WHOLE | PAGED)
def test_work_is_in_proportion_to_the_rows_asked_about(filled, name):
    conn, run, retry = filled
    explaining = Explaining(conn)
    with conn.transaction(force_rollback=True):
        (WHOLE | PAGED)[name](explaining, run, retry)
    rows = FAILURES if name in WHOLE else PAGE
    assert rows <= explaining.handled <= PASSES * rows
