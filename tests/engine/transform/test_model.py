"""Random changes, refusals, outages and crashes over many runs. The destination must end equal to the source."""

import os
import random
import signal
from contextlib import suppress

import psutil
import pytest

from rowcall.connectors.testing import Reply
from support.cluster import running_cluster
from support.shop import define, now

ROUNDS = 8
SEEDS = range(int(os.environ.get("MODEL_SEEDS", 1)))
SYNCS = {
    "mirror": {"mode": "mirror", "changes_only": True, "allow_mass_delete": True, "max_failed": "100%"},
    "incremental": {"mode": "upsert", "incremental": {"field": "changed", "param": "since"}},
}


@pytest.fixture(scope="module")
def cluster(postgres, tmp_path_factory):
    with running_cluster(postgres, tmp_path_factory.mktemp("cluster"), variables={"ROWCALL_LEASE": "1s"}) as own:
        yield own


def kill_the_children(cluster):
    for child in psutil.Process(cluster.workers[0].pid).children():
        with suppress(psutil.NoSuchProcess):
            child.send_signal(signal.SIGKILL)


@pytest.mark.parametrize("seed", SEEDS)
@pytest.mark.parametrize("kind", SYNCS)
def test_the_destination_ends_equal_to_the_source(project, shop, either_destination, kind, seed):
    dice = random.Random(f"{kind} {type(either_destination).__name__} {seed}")
    define(project, shop.source(), either_destination, **SYNCS[kind])
    shop.page_size, stamps, in_doubt = 4, ["2020-01-01T00:00:01+00:00"], set()

    def change(most):
        for id in dice.choices(range(1, 16), k=dice.randint(1, most)):
            if kind == "mirror" and dice.random() < 0.3:
                if id not in in_doubt:
                    shop.remove(id)
            else:
                stamps.extend([now()] * (dice.random() < 0.5))
                shop.put(id, name=dice.choice("AB"), changed=stamps[-1] if kind == "incremental" else stamps[0])

    for round in range(ROUNDS):
        change(8)
        either_destination.refuse(*dice.sample(range(1, 16), dice.randint(0, 2)))
        fault = "crash" if round == ROUNDS // 2 else dice.choice(["none", "none", "outage", "change", "crash"])
        server = dice.choice([shop, either_destination]) if hasattr(either_destination, "intercept") else shop
        strikes_at = len(server.requests) + dice.randint(1, 2)

        def strike(request, fault=fault, strikes_at=strikes_at):
            if fault == "outage" and request.number >= strikes_at:
                return Reply(status=503)
            if request.number == strikes_at:
                {"crash": lambda: kill_the_children(project.cluster), "change": lambda: change(3)}.get(fault, int)()
            return None

        server.intercept = strike
        receipt = project.run_to_any_end()
        server.intercept = lambda request: None
        # A key that arrived unacknowledged is not known to be the sync's own, so a mirror would leave it.
        in_doubt = set() if receipt["status"] == "completed" else {row["id"] for row in either_destination.rows()}

    either_destination.refuse()
    receipt = project.run()
    assert (receipt["status"], receipt["owed"]) == ("completed", 0)
    assert either_destination.rows() == shop.rows
    assert project.run()["counts"]["delivered"] == 0
