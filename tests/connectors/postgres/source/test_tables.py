import psutil
import pytest

from support.processes import wait_until

ROWS = 24_000
NUMBERS = f"generate_series(1, {ROWS}) n"
FILLER = "repeat('x', 200)"


def assert_each_row_once(project, receipt, count=ROWS):
    assert (receipt["status"], receipt["counts"]["read"]) == ("completed", count)
    found = project.warehouse.query(f"SELECT count(*) AS rows, count(DISTINCT n) AS different FROM {project.table}")
    assert found == [{"rows": count, "different": count}]


def slices_planned(project):
    [line] = [
        line for line in project.cluster.worker_logs().splitlines() if "run.planned" in line and project.sync in line
    ]
    return int(line.partition("slices")[2].strip('":= ')[0])


@pytest.mark.parametrize(
    ("columns", "key", "values"),
    [
        ("a bigint", "a", "n::bigint * n * (1 - n % 2 * 2)"),
        ("a uuid", "a", "md5(n::text)::uuid"),
        ('a text COLLATE "en-x-icu"', "a", "(ARRAY['a', 'B', 'é', '_', '''', '\\'])[n % 6 + 1] || n"),
        ("a char(4), b timestamptz", "b, a", "n % 7, to_timestamp(n / 7 * 1.000001)"),
        ("a float8, b bytea, c int[]", "a, b, c", "n / 9 / 3::float8, int4send(n % 3), ARRAY[n]"),
    ],
    ids=["bigint", "uuid", "collated", "composite", "unusual"],
)
def test_a_table_is_cut_into_ranges_that_hold_each_row_once(project, shop, columns, key, values):
    shop.query(
        f"CREATE TABLE {project.table} ({columns}, n int, filler text, PRIMARY KEY ({key}));"
        f"INSERT INTO {project.table} SELECT {values}, n, {FILLER} FROM {NUMBERS}"
    )
    project.define({"type": "postgres", "url": shop.url, "table": project.table})

    assert_each_row_once(project, project.run())
    assert slices_planned(project) == 2


@pytest.mark.parametrize(
    ("definition", "slices"),
    [
        (
            "CREATE TABLE {t} (a int PRIMARY KEY, n int, f text) PARTITION BY HASH (a);"
            "CREATE TABLE {t}_0 PARTITION OF {t} FOR VALUES WITH (MODULUS 2, REMAINDER 0);"
            "CREATE TABLE {t}_1 PARTITION OF {t} FOR VALUES WITH (MODULUS 2, REMAINDER 1);"
            "INSERT INTO {t} SELECT n, n, {filler} FROM {numbers}",
            2,
        ),
        (
            "CREATE TABLE {t} (a int PRIMARY KEY, n int, f text); CREATE TABLE {t}_heir () INHERITS ({t});"
            "INSERT INTO {t}_heir SELECT n / 7, n, {filler} FROM {numbers}",
            2,
        ),
        ("CREATE TABLE {t} AS SELECT n, {filler} FROM {numbers}", 1),
        ("CREATE VIEW {t} AS SELECT n FROM {numbers}", 1),
        ("CREATE TABLE {t} (n int PRIMARY KEY); INSERT INTO {t} SELECT n FROM {numbers}", 1),
    ],
    ids=["partitioned", "inherited", "keyless", "view", "small"],
)
def test_any_kind_of_table_is_read_whole(project, shop, definition, slices):
    shop.query(definition.format(t=project.table, filler=FILLER, numbers=NUMBERS))
    project.define({"type": "postgres", "url": shop.url, "table": f"public.{project.table}"})

    assert_each_row_once(project, project.run())
    assert slices_planned(project) == slices


@pytest.fixture
def gate(shop, project):
    """A table in which the role `reader` must wait at two rows, one in each half, until this connection is closed."""
    table = project.table
    shop.query(
        f"""
        DO $$ BEGIN CREATE ROLE reader LOGIN; EXCEPTION WHEN duplicate_object THEN END $$;
        CREATE TABLE {table} (a int PRIMARY KEY, n int, f text);
        CREATE TABLE {table}_heir () INHERITS ({table});
        CREATE INDEX ON {table}_heir (a);
        INSERT INTO {table}_heir SELECT n / 7, n, {FILLER} FROM {NUMBERS};
        ALTER TABLE {table} ENABLE ROW LEVEL SECURITY;
        CREATE POLICY gate ON {table}
         USING (CASE WHEN n IN (7000, 23000) AND current_query() !~ 'TABLESAMPLE'
                     THEN pg_advisory_xact_lock_shared(1)::text = '' ELSE true END);
        GRANT SELECT ON {table} TO reader
        """
    )
    with shop.connect() as conn:
        conn.execute("SELECT pg_advisory_lock(1)")
        conn.source = {"type": "postgres", "url": shop.url.replace("rowcall@", "reader@"), "row_security": "allow"}
        yield conn


def waiting(shop):
    return shop.query("SELECT pid FROM pg_stat_activity WHERE usename = 'reader' AND wait_event = 'advisory'")


def rows_read(project):
    return project.command("show", project.sync, "--json").receipt["counts"]["read"]


def test_two_workers_share_a_table_and_rows_that_stand_still_arrive_once_among_writes(
    project_on, two_workers, project, shop, gate
):
    table, project = project.table, project_on(two_workers)
    project.define(gate.source | {"table": table})
    run = project.start_command("run", project.sync, "--json")
    wait_until(lambda: len(waiting(shop)) == 2, "both workers to be in the table")

    shop.query(f"UPDATE {table} SET f = 'moved' WHERE n % 3 = 0; DELETE FROM {table} WHERE n <= 100")
    shop.query("SELECT pg_terminate_backend(pid) FROM pg_stat_activity WHERE usename = 'reader'")
    gate.close()

    assert run.finish().receipt["status"] == "completed"
    assert [row["n"] for row in project.rows("n") if row["n"] > 100] == list(range(101, ROWS + 1))
    for worker in two_workers.workers:
        assert any("slice.parked" in line and project.sync in line for line in worker.log().splitlines())


@pytest.mark.parametrize(("way", "starts_over"), [("table", False), ("query", True)])
def test_each_row_arrives_once_when_the_worker_is_killed_mid_read(
    project_on, private_cluster, project, shop, gate, way, starts_over
):
    cluster = private_cluster(processes=1, variables={"ROWCALL_LEASE": "2s"})
    table, project = project.table, project_on(cluster)
    project.define(gate.source | {way: table if way == "table" else f"TABLE {table}"})
    run = project.start_command("run", project.sync, "--json", "--job-run-id", project.sync)
    wait_until(lambda: waiting(shop) and rows_read(project), "some rows to be committed")

    cluster.workers[0].stop()
    gate.close()
    cluster.start_workers(processes=1)

    assert_each_row_once(project, run.finish().receipt)
    assert ("run.started_over" in cluster.worker_logs()) == starts_over


def test_memory_stays_flat_when_narrow_rows_are_followed_by_wide_ones(project_on, private_cluster, shop):
    # With no spare, the one process that is watched does all the work and is never retired.
    project = project_on(private_cluster(processes=1, variables={"ROWCALL_SPARE_PROCESSES": "0"}))
    query = "SELECT n, repeat('x', CASE WHEN n > 9000 THEN 250000 ELSE 1 END) AS f FROM generate_series(1, 10000) n"
    project.define({"type": "postgres", "url": shop.url, "query": query})
    processes = psutil.Process(project.cluster.workers[0].pid).children()
    run, sizes = project.start_command("run", project.sync, "--json"), []

    wait_until(lambda: sizes.extend(p.memory_info().rss for p in processes) or run.poll() is not None, "the run")

    assert_each_row_once(project, run.finish().receipt, 10_000)
    assert max(sizes) < 200_000_000


@pytest.mark.parametrize("way", ["table", "query"])
def test_row_security_fails_the_read_unless_it_is_allowed(project, shop, way):
    name = project.table
    shop.query(f"""
        CREATE TABLE {name} (id int PRIMARY KEY); INSERT INTO {name} VALUES (1), (2);
        ALTER TABLE {name} ENABLE ROW LEVEL SECURITY; CREATE ROLE {name} LOGIN IN ROLE pg_read_all_data
    """)
    source = {"type": "postgres", "url": shop.url.replace("rowcall@", f"{name}@")}
    source[way] = name if way == "table" else f"select * from {name}"
    project.define(source)
    error = project.run_to_failure()["error"]
    assert (error["code"], "`row_security: allow`" in error["message"]) == ("source_refused", True)

    shop.query(f"CREATE POLICY first ON {name} USING (id = 1)")
    project.define(source | {"row_security": "allow"})
    assert project.run()["counts"]["read"] == 1
    project.define(source | {"url": shop.url})
    assert project.run()["counts"]["read"] == 2
