"""The ways in which Celery itself exits, or keeps messages for ever."""

import psutil

from rowcall.tasks.app import QUEUE
from support.processes import wait_until
from support.verdicts import assert_whole
from system.chaos.harness import garbage
from system.chaos.harness.schedules import Schedule


def test_bad_messages_neither_stop_a_worker_nor_take_up_its_room(celery_setup, rig, play):
    assert celery_setup.ready()

    for name in garbage.names_for("redis") * 6:  # More of each than the workers may hold.
        garbage.send(rig.broker, name)

    play(Schedule("csv", "file", "append", [], rows=100))
    wait_until(lambda: not rig.broker.client().llen(QUEUE), "the queue to be empty")


def test_messages_that_a_frozen_pool_took_are_sent_again_whatever_the_lease(private_cluster, project_on, api):
    cluster = private_cluster(workers=2, processes=1, variables={"ROWCALL_LEASE": "1h"})
    project = project_on(cluster)
    project.define(api.source("cursor"))
    for child in psutil.Process(cluster.workers[0].pid).children():
        child.suspend()

    assert_whole(project, project.run(), api.rows)
