"""A shorter suite on RabbitMQ, and with the start method that macOS uses."""

from contextlib import suppress

import psutil
import pytest

from support.processes import wait_until
from system.chaos.harness import garbage
from system.chaos.harness.rig import running_rig
from system.chaos.harness.schedules import Schedule, fault

KILL = fault("kill_child", "pump", "destination", "after", 2)


def _is_spawned(process):
    with suppress(psutil.NoSuchProcess):
        return "spawn_main" in " ".join(process.cmdline())
    return False


class TestSpawn:
    @pytest.fixture(scope="class")
    @classmethod
    def rig(cls, tmp_path_factory):
        with running_rig(tmp_path_factory.mktemp("rig"), start_method="spawn") as own:
            yield own

    def test_a_run_outlives_spawned_processes(self, rig, play):
        assert play(Schedule("offset", "postgres", "append", [KILL], refused=1, rows=900)).struck

        assert "slice.pumped" in rig.cluster.worker_logs()
        wait_until(lambda: sum(map(_is_spawned, rig.children())) == 4, "the dead process to be replaced")


@pytest.mark.services
class TestRabbitMQ:
    @pytest.fixture(scope="class")
    @classmethod
    def rig(cls, tmp_path_factory):
        with running_rig(tmp_path_factory.mktemp("rig"), broker="rabbitmq") as own:
            yield own

    def test_a_run_outlives_bad_messages_its_workers_and_the_broker(self, celery_setup, rig, play):
        assert celery_setup.ready()
        for name in garbage.names_for("rabbitmq") * 5:
            garbage.send(rig.broker, name)
        faults = [
            fault("lose_message", "sweep", "message", "before"),
            fault("replace_worker", "plan", "claim", "after"),
            KILL,
            fault("kill_broker", "finish", "claim", "after"),
            fault("kill_worker", "finish", "store", "after", 2),
        ]

        assert set(play(Schedule("cursor", "postgres", "upsert", faults, rows=900)).struck) == set(faults)
