"""What the commands show of a sync of many tables, and how `--table` picks among them."""

import csv
import json
import sys

from rowcall.service import reports, stores
from rowcall.store import definitions, runs
from support.databases import statuses
from support.processes import wait_until


def lines(command):
    assert command.returncode == 0, command.err
    return [json.loads(line) for line in command.out.splitlines()]


def test_failed_rows_are_listed_traced_retried_and_discarded_by_table(project, both):
    both.fill("a", "b", "c", "well")
    both.refuse("a", "b", "c", ids=[2])
    both.define(mode="upsert")
    shop = project.sync
    ran = project.command("run", shop, "--job-run-id", shop)
    assert ran.returncode == 3
    assert "    public.c     3 read: 2 delivered, 1 failed\n    public.well  3 read: 3 delivered\n" in ran.out

    found = lines(project.command("failures", shop, "--json"))
    assert [(it["table"], it["record"]) for it in found] == [("public.a", 2), ("public.b", 2), ("public.c", 2)]
    [row] = csv.DictReader(project.command("failures", "--sync", shop, "--table", "b", "--csv").out.splitlines())
    assert (row["table"], row["record"]) == ("public.b", "2")
    told = project.command("failures", shop, "--table", "public.a*").out
    assert told.startswith("public.a: 1 row: ") and f"rowcall retry {shop} --table 'public.a*'" in told
    [traced] = lines(project.command("trace", shop, "2", "--table", "a", "--json"))
    assert (traced["sync"], traced["table"], traced["outcome"], traced["owed"]) == (shop, "public.a", "failed", True)

    for words, message in [
        (["trace", shop, "2"], "Name just one with --table"),
        (["discard", shop, "--table", "d"], "has public.a, public.b, public.c and public.well"),
        (["failures", "--sync", f"{shop}/public.a"], "no sync named"),
    ]:
        refused = project.command(*words)
        assert refused.returncode == 2 and message in refused.err
    assert lines(project.command("runs", "--sync", f"{shop}/public.a", "--json")) == []

    both.relent("a")
    both.relent("b")
    retried = project.command("retry", shop, "--table", "a", "--json").receipt
    assert (statuses(retried), retried["owed"]) == ({"public.a": "completed"}, 2)
    assert lines(project.command("discard", shop, "--table", "c", "--json")) == [
        {"sync": shop, "discarded": 1, "owed": 1}
    ]

    # What its tables owe keeps a pruned sync's name from another workspace.
    with stores.connect(project.cluster.store.url) as conn:
        definitions.prune(conn, shop)
    project.write(f"workspace: {shop}\n{project.file.read_text()}")
    assert "belongs to the workspace default" in project.command("apply").err
    assert lines(project.command("apply", "--from-workspace", "default", "--prune", "--json")) == [{"sync": shop}]
    assert project.command("retry", "--sync", shop, "--json").receipt["owed"] == 0
    both.assert_equal("a", "b")


def test_a_run_of_another_table_does_not_end_the_doubt_that_refuses_a_retry(project, both):
    both.fill("a", "b")
    both.refuse("a", ids=[2])
    both.define(mode="upsert")
    project.run()
    project.cluster.store.query(
        "UPDATE sync_runs SET (status, phase, error_code) = ('failed', 'publishing', 'worker_lost') WHERE sync = %s",
        [f"{project.sync}/public.a"],
    )
    project.run(tables="b")
    assert "stopped while publishing" in project.command("retry", "--sync", project.sync).err


def test_a_backfill_takes_a_range_of_one_table(project, both):
    both.fill("events", "users")
    both.define(per_table={"events": {"mode": "upsert", "incremental": {"field": "id"}}})
    project.run(tables="events")
    both.source.query("INSERT INTO events VALUES (4, 'new')")
    both.destination.query("DELETE FROM events WHERE id < 3")
    assert project.run(tables="events", from_=2, to=3)["counts"]["delivered"] == 1
    project.run(tables="events")
    assert [row["id"] for row in both.destination.rows("events")] == [2, 3, 4]


def test_preview_state_and_a_full_refresh_take_one_table(project, both):
    both.fill("events", "users")
    both.define(
        changes_only=True,
        per_table={"events": {"mode": "append", "incremental": {"field": "id"}, "changes_only": False}},
    )
    shop = project.sync
    [listed] = lines(project.command("preview", shop, "--json"))
    assert listed["tables"] == [
        {"table": "public.events", "mode": "append", "key": ["id"], "destination": "public.events"},
        {"table": "public.users", "mode": "mirror", "key": ["id"], "destination": "public.users"},
    ]
    [shown] = lines(project.command("preview", shop, "--table", "users", "--json"))
    assert (shown["sync"], shown["table"], shown["counts"]["send"], both.made()) == (shop, "public.users", 3, [])

    def delivered(**options):
        return {name: it["counts"]["delivered"] for name, it in project.run(**options)["tables"].items()}

    assert delivered() == {"public.events": 3, "public.users": 3}
    mark, keys = lines(project.command("state", shop, "--json"))
    assert (mark["sync"], mark["table"], mark["mark"]) == (shop, "public.events", 3)
    assert keys == {"sync": shop, "table": "public.users", "delivered_keys": 3}
    assert "Name one with --table" in project.command("state", "set", shop, "1").err
    assert f"{shop} --table public.users follows no" in project.command("state", "set", shop, "1", "--table", "*").err
    assert project.command("state", "reset", shop, "--table", "users").returncode == 0
    assert delivered() == {"public.events": 0, "public.users": 3}
    assert delivered(tables="events", full_refresh=True) == {"public.events": 3}
    both.assert_equal("events", "users")
    [moved] = lines(project.command("state", "set", shop, "2", "--table", "events", "--json"))
    assert (moved["table"], moved["mark"], moved["set_by"]) == ("public.events", 2, "hand")


def test_steps_run_once_after_every_table_and_resume_repeats_only_them(project, both):
    both.fill("a", "b")
    both.destination.query("CREATE TABLE totals (rows bigint)")
    count = {"sql": "INSERT INTO totals SELECT (SELECT count(*) FROM a) + (SELECT count(*) FROM b)"}
    both.define(mode="append", then=[count, {"command": [sys.executable, "-c", "open('ready')"]}])
    content = project.file.read_text()
    ends = {"source": {"type": "postgres", "url": both.destination.url, "table": "totals"}}
    ends["destination"] = {"type": "postgres", "url": both.destination.url, "table": "copied"}
    project.write(f"{content}  {project.table}: {json.dumps(ends | {'mode': 'append', 'after': [project.sync]})}\n")
    ran = project.command("run", project.sync, project.table, "--json")
    failed, follower = map(json.loads, ran.out.splitlines())
    assert (failed["error"]["code"], follower["error"]["code"]) == ("step_failed", "upstream_failed")
    assert set(statuses(failed).values()) == {"completed"}

    (project.file.parent / "ready").touch()
    resumed, follower = lines(project.command("resume", failed["job_run_id"], "--json"))
    assert (resumed["counts"]["delivered"], follower["status"]) == (6, "completed")
    assert both.destination.query("TABLE copied") == [{"rows": 6}]
    both.assert_equal("a", "b")


def test_progress_counts_tables_without_listing_them(project, both):
    both.fill("a", "z")
    both.define()
    with both.held_at("z") as (command, _), stores.connect(project.cluster.store.url) as conn:
        run = runs.last(conn, project.sync)
        wait_until(lambda: reports.progress(conn, run).tally == (2, 1, 0), "a table to be staged")
        report = reports.progress(conn, run)
        assert report.doing == "reading tables: 1 of 2 done" and "tables" not in report.receipt
    assert command.finish().returncode == 0


def test_of_many_tables_those_that_failed_or_changed_are_shown_first():
    def table(code=None, **counts):
        zeros = dict.fromkeys(("delivered", "deleted", "failed", "dead_lettered", "dropped"), 0)
        return {"status": "failed" if code else "completed", "counts": zeros | counts, "error": code and {"code": code}}

    tables = {f"a{n}": table() for n in range(300)} | {"b": table(delivered=1), "c": table(deleted=1)}
    tables |= {"d": table(failed=1), "e": table("linked_table_failed"), "f": table("source_refused")}
    shown, rest = reports.tables_to_show({"tables": tables}, 4)
    assert (list(shown), rest) == (["f", "e", "d", "b"], "301 more tables: 1 changed, 300 unchanged")
