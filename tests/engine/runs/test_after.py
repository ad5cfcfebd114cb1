"""`after`: first on real workers, and then its rules on a store whose runs the tests end themselves."""

import json
from concurrent.futures import ThreadPoolExecutor

import msgspec
import pytest

import rowcall
from rowcall.config.steps import Step
from rowcall.config.sync import Endpoint, Sync
from rowcall.engine.runs import lifecycle, triggers
from rowcall.engine.runs.followers import start_followers
from rowcall.engine.runs.orders import in_sequence, place_orders
from rowcall.engine.runs.receipts import receipt
from rowcall.records.errors import Conflict
from rowcall.service import failures, overview, runs, stores
from rowcall.store import definitions, slices
from rowcall.store import runs as stored
from support.api import running_api
from support.letters import park
from support.processes import wait_until


@pytest.fixture
def chain(project):
    """Three syncs, listed last first, of which each copies the table of the one before. The first reads in.jsonl."""
    names = [f"{project.sync}_{letter}" for letter in "abc"]
    tables = [{"type": "postgres", "url": project.warehouse.url, "table": name} for name in names]
    sources = [{"type": "file", "path": "in.jsonl"}, *tables]
    syncs = {
        names[index]: {"source": sources[index], "destination": tables[index], "after": names[:index][-1:]}
        for index in (2, 1, 0)
    }
    project.write({"defaults": {"mode": "append", "types": {"id": "integer"}}, "syncs": syncs})
    return names


def supply(project, *ids):
    (project.file.parent / "in.jsonl").write_text("".join(json.dumps({"id": id_}) + "\n" for id_ in ids))


def test_a_command_runs_syncs_in_order_and_says_why_one_did_not_run(project, chain):
    a, b, c = chain
    assert project.command("check").out.splitlines()[:2] == [
        f"{a}: file to postgres, append",
        f"{b}: postgres to postgres, append, after {a}",
    ]
    command = project.command("run", c, b, a, "--json")
    first, *others = map(json.loads, command.out.splitlines())
    assert (command.returncode, first["sync"], first["status"]) == (1, a, "failed")
    assert [(each["sync"], each["error"]["code"]) for each in others] == [
        (b, "upstream_failed"),
        (c, "upstream_failed"),
    ]
    assert f"since it is after {a}, which failed with `{first['error']['code']}`" in others[0]["error"]["message"]

    supply(project, 1, "two", 3)
    command = project.command("resume", first["job_run_id"], "--json")
    statuses = [json.loads(line)["status"] for line in command.out.splitlines()]
    assert (command.returncode, statuses) == (3, ["completed_with_failures", "completed", "completed"])
    assert project.warehouse.rows(c) == [{"id": 1}, {"id": 3}]


def test_python_runs_a_list_and_no_sync_that_it_does_not_name(project, chain):
    a, b, c = chain
    with pytest.raises(rowcall.RunFailed) as failure:
        project.run([b, a])
    assert (failure.value.receipt["sync"], [each["sync"] for each in failure.value.receipts]) == (a, [b, a])
    supply(project, 1)
    assert [(each["sync"], each["counts"]["delivered"]) for each in project.run([b, a])] == [(b, 1), (a, 1)]
    assert project.cluster.store.query("SELECT 1 FROM sync_runs WHERE sync = %s", [c]) == []


def test_a_run_from_the_api_starts_the_whole_chain(project, chain, tmp_path):
    a, b, c = chain
    assert project.command("apply").returncode == 0
    with running_api(project.cluster, tmp_path) as site:
        client = site.client("run")
        failed = client.post(f"/v1/syncs/{a}/runs", json={"wait": True}).json()
        assert failed["notices"] == [f"Not started, since this run did not succeed: {b}."]
        assert f"Waits for {a} to succeed" in client.get("/", params={"q": b}).text

        supply(project, 1)
        assert client.post(f"/v1/runs/{failed['job_run_id']}/resume", json={"wait": True}).json()["notices"] == []
        [last] = wait_until(lambda: client.records("/v1/runs", sync=c), "the last sync to start")
        assert client.ended(last["job_run_id"])["status"] == "completed"
    assert project.warehouse.rows(c) == [{"id": 1}]


class Store:
    """A store with no worker."""

    def __init__(self, conn, url):
        self.conn, self.url, self.syncs = conn, url, {}

    def define(self, name, *after, **keys):
        end = Endpoint(id=name, type="file", settings={"path": "rows.csv"})
        keys = {"workspace": "default", "mode": "append", "after": after} | keys
        self.syncs[name] = Sync(name=name, source=end, destination=end, **keys)
        stores.apply(self.conn, [self.syncs[name]])

    def by_api(self, name, **parameters):
        return runs.enqueue_applied(self.conn, name, parameters, None)

    def by_command(self, *names):
        orders = place_orders([self.syncs[name] for name in names], {}, None)
        return runs.enqueue(self.conn, in_sequence(orders, {name: sync.after for name, sync in self.syncs.items()}))

    def end(self, run, error=None):
        with self.conn.transaction():
            if error:
                return lifecycle.fail(self.conn, stored.lock(self.conn, run.id), error, "")
            query = "UPDATE sync_runs SET status = 'running', phase = 'published', proof = '{}' WHERE id = %s"
            self.conn.execute(query, [run.id])
            return lifecycle.succeed(self.conn, stored.lock(self.conn, run.id))

    def swept(self, name):
        """The sync's runs after a sweep, oldest first."""
        start_followers(self.conn)
        return stored.latest(self.conn, sync=name, limit=50)[::-1]


@pytest.fixture
def store(postgres):
    url = postgres.create_database("store").url
    with stores.connect(url) as conn:
        store = Store(conn, url)
        store.define("a")
        store.define("b", "a")
        yield store


def test_a_scheduled_success_starts_one_run_however_many_sweeps_try_or_die(store):
    with store.conn.transaction():
        assert triggers.start(store.conn, "a", cause="schedule")
    [a] = store.swept("a")
    assert store.swept("b") == []
    store.end(a)
    with store.conn.transaction(force_rollback=True):  # As a sweep that dies before its commit.
        assert len(store.swept("b")) == 1

    def sweep(_):
        with stores.connect(store.url) as conn:
            start_followers(conn)

    with ThreadPoolExecutor(4) as pool:
        list(pool.map(sweep, range(8)))
    [b] = stored.latest(store.conn, sync="b", limit=50)
    store.end(b, "source_refused")
    assert len(store.swept("b")) == 1


def test_a_sync_waits_for_all_of_its_after_each_time(store):
    store.define("x")
    store.define("b", "a", "x")
    store.end(store.by_api("a"))
    assert store.swept("b") == []
    assert overview.sync(store.conn, failures.Subject("b", None)).awaited == ["x"]
    store.end(store.by_api("a"), "source_refused")
    store.end(*store.by_command("x"))
    assert store.swept("b") == []  # The latest run of `a` has failed.
    store.end(store.by_api("a"))
    store.end(*store.swept("b"))
    store.end(store.by_api("x"))
    assert len(store.swept("b")) == 1
    store.end(store.by_api("a"))
    assert len(store.swept("b")) == 2


def test_a_live_follower_runs_again_once_for_each_set_of_parameters(store):
    store.define("a", parameters={"day": 0, "region": "eu"})
    store.define("x")
    store.define("b", "a", "x", parameters={"day": 9, "own": True})
    live = store.by_api("b")
    for name, given in [("x", {}), ("a", {"day": 1}), ("a", {"day": 2}), ("a", {"day": 1, "region": "us"}), ("a", {})]:
        store.end(store.by_api(name, **given))
    assert [(run.id, run.status) for run in store.swept("b")] == [(live.id, live.status)]
    while (last := store.swept("b")[-1]).is_live:
        store.end(last)
    assert [run.bound_parameters for run in store.swept("b")[1:]] == [{"day": day, "own": True} for day in (1, 2, 9)]


def test_what_starts_no_follower(store):
    [first] = store.by_command("a")
    park(store.conn, first)
    store.end(first)
    store.end(failures.retry_applied(store.conn, failures.Subject("a", None), {}, None))
    store.define("elsewhere", "a", workspace="other")
    assert store.swept("b") == []

    store.end(store.by_api("a"))
    definitions.prune(store.conn, "b")
    store.end(store.by_api("a"))
    store.define("b", "a")
    assert store.swept("b") == store.swept("elsewhere") == []


def test_a_follower_that_cannot_start_is_logged_once(store, caplog):
    store.define("a", parameters={"day": ""})
    store.define("b", "a", parameters={"day": ""}, then=(Step(command=["report", "{day}"]),))
    store.end(store.by_api("a", day="--all"))
    assert store.swept("b") == store.swept("b") == []
    assert [record.sync for record in caplog.records if record.msg == "run.not_started"] == ["b"]


def test_a_held_run_has_no_work_until_a_success_later_than_itself(store):
    store.end(*store.by_command("a"))
    a, b = store.by_command("b", "a")
    store.conn.execute("INSERT INTO sync_workers VALUES (gen_random_uuid(), 1, 'infinity', pg_backend_pid())")
    assert receipt(store.conn, *store.swept("b"))["waiting"] == "for a to succeed"
    runs.cancel(store.conn, a)
    assert "after a, which was cancelled" in store.swept("b")[0].error_message

    runs.resume(store.conn, b)
    assert (store.swept("b")[0].error_code, slices.load(store.conn, b.id)[0]) == ("upstream_failed", 0)
    store.end(*store.by_command("a"))
    runs.resume(store.conn, b)
    [released] = store.swept("b")
    assert (released.status, slices.load(store.conn, b.id)[0]) == ("queued", 1)
    assert released.created_at > store.swept("a")[-1].ended_at  # Or an incremental read would stop short of its rows.


def test_stale_definitions_cannot_make_a_circle(store):
    with pytest.raises(Conflict, match="would make a circle"):
        store.define("a", "b")
    stores.apply(store.conn, [store.syncs["a"], msgspec.structs.replace(store.syncs["b"], after=())])
    assert [summary.sync.name for summary in overview.syncs(store.conn)] == ["b", "a"]
