import json
from contextlib import ExitStack

import pytest

from support.api import Client
from support.cluster import ROWCALL
from support.local import local_project

ANY_PORTS = ["--port", "0", "--flower-port", "0"]


class Up:
    """A running `rowcall up`, with clients for its API and its Flower."""

    def __init__(self, local, variables):
        self.process = local.popen([*ROWCALL, "up", "--json", *ANY_PORTS], variables, start_new_session=True)
        line = self.process.stdout.readline()
        assert line, self.process.stderr.read()
        printed = json.loads(line)
        self.token = printed["token"]
        self.api, self.flower = Client(printed["api"], self.token), Client(printed["flower"], None)

    def run(self, sync):
        return self.api.post(f"/v1/syncs/{sync}/runs", json={"wait": True}).json()


@pytest.fixture
def local(tmp_path):
    with local_project(tmp_path) as project:
        yield project


@pytest.fixture
def start_up(local):
    with ExitStack() as clients:

        def start(**variables):
            up = Up(local, variables)
            clients.enter_context(up.api)
            clients.enter_context(up.flower)
            return up

        yield start
