"""pytest-celery's `celery_setup` on a rig of local processes, and the summary of what was played on it."""

from collections import Counter

import pytest
from pytest_celery import CeleryBrokerCluster, CeleryTestBroker, CeleryTestWorker, CeleryWorkerCluster

from system.chaos.harness.changes import ChangesScene
from system.chaos.harness.containers import LocalContainer
from system.chaos.harness.judge import Objection
from system.chaos.harness.rig import running_rig
from system.chaos.harness.scene import Scene
from system.chaos.harness.tables import TablesScene

pytest.register_assert_rewrite("system.chaos.harness.stopping")

_SCENES = {"tables": TablesScene, "changes": ChangesScene}
_LOSSES = "Runs that ended with worker_lost, which no fault explains"


@pytest.fixture(scope="session")
def rig(tmp_path_factory):
    """Override it for another broker, start method or lease."""
    with running_rig(tmp_path_factory.mktemp("rig")) as shared:
        yield shared


@pytest.fixture
def cluster(rig):
    rig.restore()
    return rig.cluster


@pytest.fixture
def celery_broker_cluster(cluster):
    return CeleryBrokerCluster(CeleryTestBroker(LocalContainer(cluster.broker, "broker", cluster.broker.url)))


@pytest.fixture
def celery_backend_cluster():
    return None


@pytest.fixture
def celery_worker_cluster(cluster, celery_setup_app):
    containers = [LocalContainer(worker, worker.name) for worker in cluster.workers]
    return CeleryWorkerCluster(*(CeleryTestWorker(container, celery_setup_app) for container in containers))


@pytest.fixture
def play(rig, celery_setup, request):
    """Call it with a schedule. It returns the scene, or raises the judge's objection."""

    def play(schedule, kind=Scene, **options):
        assert celery_setup.ready()
        scene, verdict = (
            _SCENES.get(schedule.source, kind)(rig, celery_setup, schedule, **options),
            "harness error",
        )
        try:
            scene.play()
            verdict = f"whole, once resumed after {scene.stops[0]}" if scene.stops else "whole"
        except Exception as error:
            verdict = str(error).partition(":")[0] if isinstance(error, Objection) else verdict
            error.add_note(f"The schedule was {schedule}.\nThe workers' logs are in {rig.directory}.")
            if schedule.seed and schedule.source not in _SCENES:  # The others are replayed by their test's name.
                variant = f"BROKER={rig.broker_name} START_METHOD={rig.start_method}"
                error.add_note(f"Seed {schedule.seed}. Replay it: make chaos FIRST={schedule.seed} SEEDS=1 {variant}")
            raise
        finally:
            played = {"Schedules": ["seeded" if schedule.seed else "placed"], "Verdicts": [verdict]}
            played["Modes"] = [f"{schedule.mode} to {schedule.destination}"]
            played[_LOSSES] = [request.node.name] * scene.unexplained_losses
            played["Faults"] = [f.kind.name if f in scene.struck else "(point not reached)" for f in schedule.faults]
            request.node.user_properties += [(title, name) for title, names in played.items() for name in names]
        return scene

    return play


def pytest_terminal_summary(terminalreporter):
    reports = [report for outcome in ("passed", "failed") for report in terminalreporter.stats.get(outcome, [])]
    played = [(tuple(pair), report.nodeid) for report in reports for pair in report.user_properties]
    tally = Counter(pair for pair, test in played if "campaign" in test or pair[0] == _LOSSES)
    for title in ("Schedules", "Modes", "Faults", "Recovery", "Verdicts", "Runs of histories", _LOSSES):
        if lines := sorted((name, count) for (under, name), count in tally.items() if under == title):
            terminalreporter.section(title, "-")
            for name, count in lines:
                terminalreporter.line(name if title == "Recovery" else f"{count:6}  {name}")
