"""Local processes, in the place of pytest-celery's containers."""

import os
from signal import Signals


class LocalContainer:
    """Gives a local process the part of a container's interface that pytest-celery's nodes use."""

    def __init__(self, process, name, url=None):
        self.process = process
        self.name = self.id = name
        self.celeryconfig = {"url": url, "host_url": url}

    @property
    def status(self):
        return "running" if self.process.running else "exited"

    def logs(self):
        return self.process.log()

    def ready(self):
        self.process.wait_until_ready()
        return True

    def kill(self, signal):
        """As in a container, SIGTERM reaches only the first process."""
        if signal == "SIGTERM":
            os.kill(self.process.pid, Signals.SIGTERM)
        elif signal == "SIGKILL":
            self.process.stop()
        else:
            self.process.signal_group(Signals[signal])

    def restart(self, timeout):
        """It does not wait to be ready, so that other faults can strike meanwhile."""
        self.process.stop()
        self.process.start()

    def reload(self):
        """Nothing is cached."""
