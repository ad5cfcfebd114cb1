import signal
import sys
from contextlib import ExitStack

import pytest

from rowcall.connectors.testing import LoopbackServer, Reply
from support.cluster import ROWCALL
from support.error_text import WORDS, define_to_http, error_counters, listed_failures, refusing, set_settings
from support.processes import Process, wait_until

HASTY = """
from datetime import timedelta
from rowcall.cli.main import main
from rowcall.tasks import beat

beat.CLEANUP_EVERY = timedelta(milliseconds=200)
main()
"""


@pytest.fixture
def store(cluster):
    return cluster.store


@pytest.fixture
def start_beat(cluster, tmp_path):
    """Each beat has `tmp_path / "home"` as its working, home and temporary directory."""
    home = tmp_path / "home"
    home.mkdir()
    variables = cluster.variables | {"HOME": str(home), "TMPDIR": str(home)}
    with ExitStack() as stack:

        def start(name="beat", *, hasty=False):
            program = [sys.executable, "-c", HASTY] if hasty else ROWCALL
            beat = Process([*program, "beat"], tmp_path / f"{name}.log", variables=variables, cwd=home)
            return stack.enter_context(beat)

        yield start


def wait_for_a_cleanup(history):
    history.decisions("aged", "25h")
    wait_until(lambda: "aged1" not in history.ids("sync_settings"), "the aged decision to go")


def test_beat_makes_a_worker_delete_an_aged_decision_then_stops_cleanly_and_leaves_no_file(
    cluster, history, start_beat, tmp_path
):
    history.decisions("aged", "25h")
    history.decisions("young", "23h")
    beat = start_beat()
    cluster.workers[0].wait_for_log("store.cleaned decisions=1 ")
    assert history.ids("sync_settings") == ["young1"]
    beat.stop(signal.SIGTERM)
    assert "Traceback" not in beat.log()
    assert list((tmp_path / "home").iterdir()) == []


def test_with_two_beats_an_owed_row_and_the_counters_outlive_their_run(project, store, api, start_beat):
    set_settings(store, capture_error_detail="true")
    with LoopbackServer(refusing(20)) as crm:
        define_to_http(project, api.source("link"), crm)
        job_run_id = project.run()["job_run_id"]
    failure = {"record": 20, "code": 422, "reason": "unprocessable"}
    assert listed_failures(project, "--sync", project.sync)[0] == [failure | {"error": WORDS}]
    beats = [start_beat(name, hasty=True) for name in ("one", "other")]
    for beat in beats:
        beat.wait_for_log("beat.ready")
    set_settings(store, keep_runs="1s")
    wait_until(lambda: not store.rows("sync_runs"), "the run to go")
    assert project.command("show", job_run_id).returncode == 2
    assert listed_failures(project, "--sync", project.sync)[0] == [failure]
    assert error_counters(store, project.sync) == {"rowcall_failed_records_error_captured_total": 1}
    set_settings(store, keep_runs="30d")
    with LoopbackServer(lambda _: Reply({})) as crm:
        define_to_http(project, api.source("link"), crm)
        assert project.command("retry", "--sync", project.sync, "--to-new-destination", "--json").receipt["owed"] == 0
    assert [request.json for request in crm.requests] == [api.rows[1]]
    assert all(beat.running for beat in beats)
    assert "ERROR" not in project.cluster.worker_logs() + "".join(beat.log() for beat in beats)


def test_beat_outlasts_a_broker_that_is_down_at_its_start_or_restarts_later(cluster, history, start_beat):
    cluster.broker.stop()
    beat = start_beat(hasty=True)
    for _ in range(2):
        warnings = beat.log().count("broker.unavailable")
        beat.wait_until(lambda seen=warnings: beat.log().count("broker.unavailable") > seen, "it missed the broker")
        cluster.broker.start()
        wait_for_a_cleanup(history)
        cluster.broker.stop()
    assert "Traceback" not in beat.log()


def test_beat_with_no_broker_named_says_so(private_cluster, project_on):
    command = project_on(private_cluster(workers=0)).command("beat", variables={"ROWCALL_BROKER_URL": None})
    assert (command.returncode, "ROWCALL_BROKER_URL" in command.err) == (2, True)
