"""`make chaos` also sends the signal to a whole group of processes, and to a worker that spawns its own."""

import os

from system.chaos.harness.stopping import stop_a_busy_worker


def test_sigterm_hands_back_slices_in_a_request_a_stream_and_a_wait(private_cluster, project_on, api):
    stop_a_busy_worker(private_cluster, project_on, api, os.kill, "fork")
