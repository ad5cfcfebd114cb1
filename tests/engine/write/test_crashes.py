"""What a sync remembers stays true when a worker dies while an API is taking its rows."""

import threading

import pytest

from rowcall.connectors.testing import Reply, numbered_rows
from support.cluster import running_cluster
from support.processes import wait_until
from support.receiver import sending_from
from support.shop import define


@pytest.fixture(scope="module")
def cluster(postgres, tmp_path_factory):
    directory = tmp_path_factory.mktemp("cluster")
    with running_cluster(postgres, directory, processes=1, variables={"ROWCALL_LEASE": "2s"}) as own:
        yield own


def start(project):
    return project.command("run", project.sync, "--detach", "--json").receipt["job_run_id"]


def test_a_version_that_arrived_just_before_a_crash_is_not_taken_for_the_one_before(project, cluster):
    with sending_from(project) as sender:
        receiver, hang = sender.receiver, Reply({}, held_until=threading.Event())

        def take_without_answering(request):
            if request.json.get("v") == "second":
                receiver.taken.append(request.json)
                return hang
            return None

        receiver.intercept, sender.page_size = take_without_answering, 1
        # The first version is answered at once, but its commit is not yet due when the second is read.
        rows = [{"id": 1, "v": "first"}, *({"id": n} for n in (2, 3, 4)), {"id": 1, "v": "second"}]
        sender.define(rows, changes_only=True, concurrency=1)
        run = start(project)
        committed = "SELECT 1 FROM sync_runs WHERE job_run_id = %s AND read = 4"
        wait_until(lambda: len(receiver.taken) == 5 and cluster.store.query(committed, [run]), "the second version")
        cluster.workers[-1].stop()
        sender.rows = rows[:4]
        project.command("cancel", run)
        cluster.start_workers(processes=1)
        project.run()
        assert receiver.latest[1]["v"] == "first"


def test_a_mirror_deletes_a_record_that_arrived_just_before_a_crash(project, cluster, shop, contacts):
    def take_without_answering(request):
        if request.json["id"] == 3:
            contacts.held[3] = request.json
            return Reply({}, held_until=threading.Event())
        return None

    contacts.intercept, shop.rows = take_without_answering, numbered_rows(3)
    define(project, shop.source(), contacts, mode="mirror")
    run = start(project)
    wait_until(lambda: len(contacts.held) == 3, "every row")
    cluster.workers[-1].stop()
    shop.remove(3)
    contacts.intercept = lambda request: None
    cluster.start_workers(processes=1)
    assert project.command("resume", run).returncode == 0
    assert contacts.rows() == shop.rows
