"""Ways to start a schedule's run. `knock` is repeated until the run exists, so it must never make a second."""

import re
import threading
from contextlib import suppress

import requests

from rowcall.service import stores, tokens
from support.api import Client


class Direct:
    def __init__(self, scene):
        self._scene = scene

    def knock(self):
        with self._scene.store() as conn:
            self._scene.start(conn, self._scene.name, {}, self._scene.name)

    def wait_until_quiet(self):
        """Nothing goes on after `knock`."""


class Api:
    def __init__(self, scene):
        self._name, self._callers = scene.name, []
        with scene.store() as conn:
            self._token = tokens.create(conn, "run")[1]
        self.process = scene.stack.enter_context(scene.rig.launched("api", "api", "--port", 0))

    def knock(self):
        ready = self.process.running and re.search(r"api\.ready.*(http://[\d.:]+)\W", self.process.log())
        if ready:
            self._callers.append(threading.Thread(target=self._post, args=[ready[1]], daemon=True))
            self._callers[-1].start()

    def wait_until_quiet(self):
        """The caller never got its answer, so it asks again."""
        self.process.wait_for_log("api.ready")
        self.knock()
        for caller in self._callers:
            caller.join()

    def _post(self, url):
        with suppress(requests.RequestException), Client(url, self._token) as client:
            client.post(f"/v1/syncs/{self._name}/runs", json={"job_run_id": self._name})


class Beat:
    def __init__(self, scene):
        self._scene = scene
        with stores.connect(scene.rig.store.url) as conn:
            conn.execute(
                "UPDATE sync_definitions SET schedule = '0 0 29 2 *', next_tick_at = now() WHERE name = %s",
                [scene.name],
            )
        self.process = scene.stack.enter_context(scene.rig.launched("beat", "beat"))

    def knock(self):
        """The tick is due."""

    def wait_until_quiet(self):
        self.process.wait_for_log("beat.ready")


DOORS = {"direct": Direct, "api": Api, "beat": Beat}
