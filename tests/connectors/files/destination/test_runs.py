"""Files through a real worker."""

import json
import signal
import threading

import psycopg
import pyarrow.parquet as pq
import pytest

from rowcall.connectors.testing import Reply, numbered_rows
from rowcall.records.errors import UsageError
from support.mischief import on_page_holding
from support.processes import wait_until
from support.project import QUICK_RETRY

from .direct import FORMATS, as_read, read_rows


def define(project, api, path, *, mode="append", paginator="offset", destination=None, **sync_keys):
    sync = {
        "source": api.source(paginator, size=10),
        "destination": {"type": "file", "path": path} | (destination or {}),
        "mode": mode,
        "retry": QUICK_RETRY,
    }
    project.write({"syncs": {project.sync: sync | sync_keys}})
    return project.file.parent / path


def rows_in(file):
    return read_rows(file.name, file.read_bytes())


@pytest.mark.parametrize("extension", [*FORMATS, "csv.gz", "jsonl.gz"])
def test_runs_append_and_replace_in_source_order_and_leave_only_the_file(project, api, extension):
    for mode, copies in [("append", 1), ("append", 2), ("replace", 1)]:
        file = define(project, api, f"new/folder/out.{extension}", mode=mode)
        receipt = project.run()
        assert (receipt["status"], receipt["counts"]["delivered"]) == ("completed", 95)
        assert rows_in(file) == as_read(file.name, api.rows * copies)
        assert list(file.parent.iterdir()) == [file]


def test_a_failed_run_leaves_the_old_file_and_the_next_removes_its_staging(project, api):
    file = define(project, api, "out/a.csv", mode="replace", paginator="cursor")
    file.parent.mkdir()
    file.write_text("id\n1\n")
    on_page_holding(api, 500, lambda _: Reply(status=500))
    assert project.run_to_failure()["error"]["code"] == "source_unavailable"
    assert file.read_text() == "id\n1\n"
    api.clear_hooks()
    project.run()
    assert (len(rows_in(file)), list(file.parent.iterdir())) == (95, [file])


def test_replace_does_not_empty_a_file_until_that_is_allowed(project, api):
    file = define(project, api, "out.csv", mode="replace", types={"id": "bigint", "name": "text"})
    project.run()
    api.rows = []
    receipt = project.run_to_failure()
    assert (receipt["error"]["code"], len(rows_in(file))) == ("mass_delete", 95)
    assert project.command("resume", receipt["job_run_id"], "--allow-mass-delete").returncode == 0
    assert file.read_text() == "id,name\n"


def test_an_empty_source_gives_a_parquet_file_with_the_declared_schema(project, api):
    api.rows = []
    file = define(project, api, "out.parquet", types={"id": "integer", "day": "date"})
    project.run()
    assert [(field.name, str(field.type)) for field in pq.read_schema(file)] == [
        ("id", "int32"),
        ("day", "date32[day]"),
    ]


def test_refused_rows_are_reported_and_too_many_stop_a_replace(project, api):
    api.rows[3]["id"] = 2**40
    file = define(project, api, "out.parquet", mode="replace", types={"id": "integer"}, key=["id"])
    receipt = project.run()
    assert (receipt["status"], len(rows_in(file))) == ("completed_with_failures", 94)
    failure = json.loads(project.command("failures", receipt["job_run_id"], "--json").out)
    assert (failure["record"], failure["reason"]) == (2**40, "out_of_range")
    define(project, api, "out.parquet", mode="replace", types={"name": "date"})
    assert (project.run_to_failure()["error"]["code"], len(rows_in(file))) == ("too_many_failed", 94)


def test_a_parameter_names_the_file_but_cannot_steer_the_path(project, api):
    define(project, api, "{day}.data", destination={"format": "jsonl"}, parameters={"day": "x"})
    project.run(parameters={"day": "2026-01-02"})
    assert read_rows(".jsonl", (project.file.parent / "2026-01-02.data").read_bytes()) == api.rows
    for day in ("../up", "a*", ".."):
        with pytest.raises(UsageError, match="'day' is part of a path"):
            project.run(parameters={"day": day})


@pytest.mark.parametrize(
    ("path", "keys", "words"),
    [
        ("out.csv", {"mode": "upsert", "key": ["id"]}, "`append` or `replace`"),
        ("out.txt", {}, "needs a `format`"),
        ("out.parquet.gz", {}, "cannot gzip"),
        ("memory://out.csv", {}, "local or s3://"),
    ],
)
def test_check_refuses_what_a_file_cannot_do(project, api, path, keys, words):
    define(project, api, path, **keys)
    command = project.command("check")
    assert command.returncode == 2
    assert words in " ".join(command.err.split())


def test_a_path_that_cannot_be_written_fails_before_any_row_is_read(project, api):
    define(project, api, "rowcall.yaml/out.csv")
    receipt = project.run_to_failure()
    assert (receipt["error"]["code"], receipt["counts"]["read"]) == ("destination_refused", 0)
    assert "rowcall.yaml/out.csv" in receipt["error"]["message"]


def through_parquet_into_postgres(project, api, types, columns):
    define(project, api, "out.parquet", types=types)
    project.run()
    project.rename()
    project.define({"type": "file", "path": "out.parquet"})
    assert project.run()["status"] == "completed"
    with psycopg.connect(project.warehouse.url) as conn:
        return conn.execute(f"SELECT {columns} FROM {project.table} ORDER BY id").fetchall()


def test_long_numbers_and_rare_values_pass_through_parquet_into_postgres_exactly(project, api):
    places, huge = "1." + "123456789" * 3 + "001", 10**77 + 1
    api.rows = [
        {"id": 1, "price": places, "huge": huge, "doc": {"a": [1]}, "at": "infinity"},
        {"id": 2, "price": None, "huge": 1, "doc": "text", "at": "2026-01-02T03:04:05Z"},
    ]
    types = {"price": "numeric(40,30)", "at": "timestamptz"}
    columns = "price::text, huge::text, doc::text, isfinite(at::timestamptz)"
    assert through_parquet_into_postgres(project, api, types, columns) == [
        (places, str(huge), '{"a": [1]}', False),
        (None, "1", '"text"', True),
    ]


def test_an_array_passes_through_parquet_into_postgres_as_an_array(project, api):
    api.rows = [{"id": 1, "tags": [1, None]}, {"id": 2, "tags": []}]
    assert through_parquet_into_postgres(project, api, {"tags": "integer[]"}, "to_jsonb(tags)") == [([1, None],), ([],)]


def hold_midway(project, api, row_id):
    """Start a run, and return once it has staged some rows and waits for the page with that row."""
    release = threading.Event()

    def held(request):
        reply = api.page(request)
        reply.held_until = release
        return reply

    hooked = on_page_holding(api, row_id, held, times=1)
    command = project.start_command("run", project.sync, "--json")
    wait_until(lambda: hooked and list(project.file.parent.rglob("*.part")), "some rows were staged")
    return command, release


def test_killed_and_frozen_workers_double_and_lose_no_row(private_cluster, project_on, api):
    cluster = private_cluster(processes=1, variables={"ROWCALL_LEASE": "2s"})
    project = project_on(cluster)
    api.rows = numbered_rows(400)
    for copies, harm in enumerate([signal.SIGKILL, signal.SIGSTOP], start=1):
        file = define(project, api, "out/a.csv", paginator="cursor")
        victim = cluster.workers[-1]
        command, release = hold_midway(project, api, 200)
        victim.signal_group(harm)
        release.set()
        assert file.exists() == (copies > 1)
        cluster.start_workers(processes=1)
        assert command.finish().receipt["counts"]["delivered"] == 400
        if harm == signal.SIGSTOP:
            victim.signal_group(signal.SIGCONT)
            victim.wait_until_it_gives_up_its_slice()
        assert rows_in(file) == as_read(file.name, api.rows * copies)
        assert list(file.parent.iterdir()) == [file]


def test_workers_that_do_not_share_the_path_fail_the_run(private_cluster, project_on, api):
    cluster = private_cluster(processes=1, variables={"ROWCALL_LEASE": "2s", "WORKER_NAME": "none"})
    project = project_on(cluster)
    define(project, api, "${WORKER_NAME}/a.csv", paginator="cursor")
    command, release = hold_midway(project, api, 500)
    cluster.workers[0].stop()
    release.set()
    cluster.start_workers(processes=1)
    error = command.finish().receipt["error"]
    assert (error["code"], list(project.file.parent.rglob("a.csv"))) == ("staging_lost", [])
    assert "do not share that path" in error["message"]


@pytest.mark.services
@pytest.mark.parametrize("name", ["out.csv.gz", "out.parquet"])
def test_runs_append_to_an_object_in_s3_and_leave_only_that(project_on, s3_cluster, s3, api, name):
    project, bucket = project_on(s3_cluster), s3.new_bucket()
    define(project, api, f"s3://{bucket}/exports/{name}")
    project.run()
    project.run()
    assert read_rows(name, s3.fs.cat_file(f"{bucket}/exports/{name}")) == as_read(name, api.rows * 2)
    assert s3.fs.find(bucket) == [f"{bucket}/exports/{name}"]
    assert s3.fs.list_multipart_uploads(bucket) == []


@pytest.mark.services
def test_a_missing_bucket_fails_the_run_and_is_not_made(project_on, s3_cluster, s3, api):
    project = project_on(s3_cluster)
    define(project, api, "s3://no-such-bucket/out.csv")
    assert project.run_to_failure()["error"]["code"] == "destination_refused"
    assert not s3.fs.exists("no-such-bucket")


def test_a_table_passes_through_parquet_with_its_types_and_every_digit(project):
    columns = "id int PRIMARY KEY, price numeric, huge numeric, at timestamptz, tags text[], doc jsonb, raw bytea"
    original = f"{project.table}_original"
    project.warehouse.query(f"CREATE TABLE {original} ({columns})")
    project.warehouse.query(
        f"INSERT INTO {original} VALUES (1, 0.{'123456789' * 3}001, 1{'0' * 76}1, '0044-03-15 12:00+00 BC',"
        """ '{a,NULL}', '{"a": [1.10]}', '\\x00ff'), (2, NULL, 1, '2026-01-02 03:04:05.678+00', '{}', '"text"', '')"""
    )
    source = {"type": "postgres", "url": project.warehouse.url, "table": original}
    export = {"source": source, "destination": {"type": "file", "path": "out.parquet"}, "mode": "replace"}
    project.write({"syncs": {project.sync: export}})
    project.run()
    project.define({"type": "file", "path": "out.parquet"})
    assert project.run()["status"] == "completed"
    described = "SELECT t::text, ROW({})::text AS types FROM {} t ORDER BY id"
    types = ", ".join(f"pg_typeof({column.split()[0]})" for column in columns.split(", "))
    before, after = (project.warehouse.query(described.format(types, table)) for table in (original, project.table))
    assert after == before
