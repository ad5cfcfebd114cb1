from rowcall.service import projects, stores
from support.api import refusal, running_api
from support.processes import wait_until


def test_a_full_inbox_refuses_rows_until_it_has_room(private_cluster, project_on, tmp_path):
    project = project_on(cluster := private_cluster(workers=0))
    destination = {"type": "postgres", "url": project.warehouse.url, "table": project.table}
    sync = {"source": {"type": "ingest", "max_inbox_mb": 1}, "destination": destination, "mode": "append"}
    project.write({"syncs": {"full": sync, "other": sync}})
    with stores.connect(cluster.store.url) as conn:
        stores.apply(conn, list(projects.load(project.file).syncs.values()))

    with running_api(cluster, tmp_path) as server, server.client("ingest") as client:

        def post(sync):
            return client.post(f"/v1/syncs/{sync}/ingest", json={"a": "x" * 600_000})

        assert [post("full").status_code for _ in range(2)] == [202, 202]
        refused = post("full")
        assert (refusal(refused), refused.headers["Retry-After"]) == ((429, "inbox_full"), "5")
        assert len(cluster.store.query("SELECT id FROM sync_inbox")) == 2
        assert post("other").status_code == 202

        cluster.store.query("DELETE FROM sync_inbox")
        wait_until(lambda: post("full").status_code == 202, "the room to be noticed")
