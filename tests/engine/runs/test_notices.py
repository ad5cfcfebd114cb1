"""A run's notices reach every place that shows its receipt."""

from rowcall.engine.runs import lifecycle
from rowcall.engine.runs.notify import summary
from rowcall.service import reports, stores
from rowcall.store import runs
from support.api import running_api
from support.shop import define


def test_notices_are_kept_by_topic_and_shown_everywhere(project, api, tmp_path):
    project.define(api.source("link"))
    job_run_id = project.run()["job_run_id"]
    with stores.connect(project.cluster.store.url) as conn, conn.transaction():
        for topic, sentence in [("rounded", "2 were rounded."), ("keys", "Check `key` <b>."), ("rounded", "3 were.")]:
            runs.add_notice(conn, runs.find(conn, job_run_id).id, topic, sentence)

    assert "  Notice: 3 were.\n  Notice: Check `key` <b>.\n" in project.command("show", job_run_id).out
    with running_api(project.cluster, tmp_path) as site:
        client = site.client("read")
        receipt, page = client.get(f"/v1/runs/{job_run_id}").json(), client.get(f"/runs/{job_run_id}").text
    assert receipt["notices"] == ["3 were.", "Check `key` <b>."]
    assert "<p>Check <code>key</code> &lt;b&gt;.</p>" in page
    assert summary(receipt).endswith("). 3 were. Check `key` &lt;b&gt;.")


def test_a_read_that_starts_over_drops_its_notices(project, api):
    project.define(api.source("link"))
    job_run_id = project.run()["job_run_id"]
    with stores.connect(project.cluster.store.url) as conn, conn.transaction(force_rollback=True):
        run = runs.find(conn, job_run_id)
        runs.add_notice(conn, run.id, "rounded", "2 were rounded.")
        conn.execute("UPDATE sync_runs SET status = 'running', ended_at = NULL WHERE id = %s", [run.id])
        lifecycle.begin_again(conn, run, restarts=1)
        assert reports.receipt(conn, runs.get(conn, run.id))["notices"] == []


def test_a_key_that_is_not_unique_is_noticed(project, shop, either_destination):
    define(project, shop.source(), either_destination, mode="upsert")
    shop.rows = [{"id": number // 2, "name": str(number)} for number in range(10)]
    [notice] = project.run()["notices"]
    assert notice.startswith("5 rows shared a key")

    shop.rows = shop.rows[::2]
    assert project.run()["notices"] == []
