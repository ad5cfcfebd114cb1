"""The overview's work grows with the number of syncs, and not with how many runs they have had."""

from rowcall.config.sync import Endpoint, Sync
from rowcall.service import overview, stores
from support.query_plans import Explaining

SYNCS, RUNS_OF_EACH = 1000, 40
ROWS_FOR_A_SYNC = 60  # Summed over the nodes of every plan.


def work_of_the_overview(conn):
    explaining = Explaining(conn)
    summaries = overview.syncs(explaining)
    overview.recent_runs(explaining, summaries[: overview.PAGE_SIZE])
    return summaries, explaining


def test_a_thousand_syncs_take_as_many_statements_as_one(postgres):
    end = Endpoint(id="end", type="http", settings={})
    with stores.connect(postgres.create_database("store").url) as conn:
        stores.apply(conn, [Sync(name="first", workspace="default", source=end, destination=end, mode="append")])
        _, of_one = work_of_the_overview(conn)
        conn.execute(
            """INSERT INTO sync_definitions (name, definition)
               SELECT 's' || n, replace(definition, name, 's' || n) FROM sync_definitions, generate_series(2, %s) n""",
            [SYNCS],
        )
        conn.execute(
            """INSERT INTO sync_runs (job_run_id, sync, definition, parameters, scope, kind, concurrency,
                                      allow_mass_delete, status, error_code, ended_at)
               SELECT name || '-' || n, name, '{}', '{}', '{}', 'sync', 1, false, 'failed', 'auth_failed', now()
                 FROM generate_series(1, %s) n, sync_definitions""",
            [RUNS_OF_EACH],
        )
        conn.execute("ANALYZE sync_definitions, sync_runs")
        summaries, of_all = work_of_the_overview(conn)
    assert [len(summary.troubles) for summary in summaries] == [1] * SYNCS
    assert of_all.statements == of_one.statements
    assert of_all.handled < SYNCS * ROWS_FOR_A_SYNC
