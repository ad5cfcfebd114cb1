"""Playing one schedule. One thread strikes, mends and watches, so that faults overlap and their handling does not."""

import queue
import shutil
import time
import uuid
from contextlib import ExitStack, suppress
from functools import partial
from random import Random

import psutil
import psycopg
import yaml

from rowcall import Unavailable
from rowcall.config.units import parse_duration
from rowcall.service import failures, projects, reports, runs, stores, verifying
from rowcall.store import runs as stored_runs
from support.processes import PATIENCE_SECONDS, wait_until

from .destinations import DESTINATIONS
from .doors import DOORS
from .judge import Judge, require
from .modes import MODES
from .sources import SOURCES

_RESUMES = 4
_GLANCE_SECONDS = 0.05


class Scene:
    def __init__(self, rig, setup, schedule, *, patience=PATIENCE_SECONDS):
        """Once every fault has struck, the run has `patience` seconds to end."""
        self.rig, self.setup, self.schedule = rig, setup, schedule
        self.name = f"chaos_{uuid.uuid4().hex[:12]}"
        self.random = Random(schedule.seed)
        self.struck = {}  # When each fault first did.
        self.stops = []  # The codes with which the run ended, before it was resumed.
        self.unexplained_losses = 0  # On a machine that is short of time, a short lease runs out by itself.
        self.history = []  # The points that processes reached meanwhile.
        self._patience = patience
        self._lease = parse_duration(rig.cluster.variables["ROWCALL_LEASE"] or "10s").total_seconds()
        self._mends = []
        self._conn = None

    def play(self):
        """Raises Objection unless all ends well."""
        with ExitStack() as self.stack:
            self._set_up()
            try:
                self._run_under_faults()
            finally:
                self._clear_away()

    def start(self, conn, name, parameters, job_run_id):
        """Order the run that the faults befall."""
        runs.enqueue_applied(conn, name, parameters, job_run_id)

    def worker(self, name):
        return next(worker for worker in self.setup.worker_cluster if worker.name() == name)

    def broker_answers(self):
        return self.rig.broker.running and psutil.Process(self.rig.broker.pid).status() != psutil.STATUS_STOPPED

    def store(self):
        return stores.connect(self.rig.store.url)

    def runs(self, conn):
        """The sync's, but for those that go before and after the faults."""
        found = stored_runs.latest(conn, sync=self.name, limit=4)
        return [run for run in found if not run.job_run_id.startswith(f"{self.name}-")]

    def _set_up(self):
        schedule, self.directory = self.schedule, self.rig.directory / self.name
        self.directory.mkdir()
        self.stack.callback(shutil.rmtree, self.directory)
        self.sync = MODES[schedule.mode].keys | {
            "key": ["id"],
            "types": {"id": "bigint", "version": "bigint"},
            "retry": {"attempts": 200, "max_wait": "300ms"},
        }
        self.syncs = {self.name: self.sync}
        self.source = SOURCES[schedule.source](self)
        self.destination = DESTINATIONS[schedule.destination](self)
        self.sync |= {"source": self.source.block, "destination": self.destination.block}
        self._declare()
        old, served = self._rows()
        if schedule.has_run_before:
            self.source.serve(old)
            assert (receipt := self._run_in_peace("before"))["status"] == "completed", receipt
        self.source.serve(served, **{"with_poison": True} if schedule.poison else {})
        self._judge = Judge(MODES[schedule.mode], self.destination, served, schedule.poison)

    def _declare(self):
        self._apply(self.name, self.syncs)

    def _apply(self, name, syncs):
        file = self.rig.directory / f"{name}.yaml"
        file.write_text(yaml.safe_dump({"syncs": syncs}))
        with self.store() as conn:
            stores.apply(conn, projects.load(file).select([name]))

    def _rows(self):
        """Since the earlier run, some rows have gone, some have changed and most are new. Some tie with its mark."""
        ids, random = range(1, self.schedule.rows + 1), self.random
        old = {key: (key, f"old {key}", 1 + key // 2 % 2) for key in ids[::9]}
        refused = {key: random.choice(self.destination.refuses) for key in random.sample(ids, self.schedule.refused)}
        kept = {key: row for key, row in old.items() if key % 2 and key not in refused}
        rows = [kept.get(key) or (key, refused.get(key, f"new {key}"), 2 + key % 5) for key in ids]
        return list(old.values()), [row for row in rows if row[0] % 10 or row[0] in refused]

    def _run_in_peace(self, when, start=None):
        self.rig.tripwire.arm([])
        job_run_id = f"{self.name}-{when}"
        with self.store() as conn:
            (start or runs.enqueue_applied)(conn, self.name, {}, job_run_id)
            for _ in range(_RESUMES):
                wait_until(lambda: not runs.is_live(conn, job_run_id), f"the run {when} the faults")
                run = runs.get(conn, job_run_id)
                culprit = stored_runs.last_sync(conn, self.name) if run.is_catching_up else run
                if culprit.error_code != "worker_lost":
                    break
                self.unexplained_losses += 1
                runs.resume(conn, culprit)
            return reports.receipt(conn, run)

    def _run_under_faults(self):
        self.rig.tripwire.arm(self.schedule.faults)
        self.door = DOORS[self.schedule.door](self)
        while (receipt := self._follow_to_its_end())["error"]:
            code, explained = receipt["error"]["code"], {c for fault in self.struck for c in fault.kind.may_fail_with}
            if code == "worker_lost" and code not in explained:
                explained.add(code)
                self.unexplained_losses += 1
            self._judge.failure(receipt, explained)
            self.stops.append(code)
            require(len(self.stops) <= _RESUMES, "stuck", f"it keeps failing: {self.stops}")
            with self.store() as conn:
                runs.resume(conn, self.runs(conn)[0])
        self.door.wait_until_quiet()
        with self.store() as conn:
            require(len(self.runs(conn)) == 1, "run doubled", "one order made two runs")
            about = failures.subject(conn, receipt["job_run_id"], None)
            failed_keys = [int(failure["record"]) for failure in failures.records(conn, about, with_rows=False)]
            began_again = bool(self.stops or self.runs(conn)[0].restarts)
        self.history = list(self.rig.tripwire.history)
        self._judge.success(receipt, failed_keys, began_again=began_again)
        if MODES[self.schedule.mode].skips_unchanged:
            self._judge.encore(self._run_in_peace("after"))
        if self.schedule.is_verified:
            self._ask_verify()
        exited = [worker.name for worker in self.rig.workers if not worker.running]
        require(not exited, "worker exited", exited)

    def _ask_verify(self):
        if self.schedule.destination != "http" and not self.schedule.poison:
            self._judge.second_opinion(self._run_in_peace("verify", partial(verifying.enqueue_applied, repair=False)))

    def _follow_to_its_end(self):
        """Gives the receipt once all is mended, and workers that woke late have done whatever they will."""
        began = time.monotonic()
        while not self._has_ended():
            self._tend()
            patience = self._patience if len(self.struck) == len(self.schedule.faults) else PATIENCE_SECONDS
            if time.monotonic() - max([began, *self.struck.values()]) > patience:
                require(False, "stuck", self.rig.store.query("TABLE sync_slices")[-8:])
        at_the_door = {fault for fault in self.schedule.faults if fault.point.stage == self.schedule.door}
        ended = time.monotonic()
        while self._mends or at_the_door - self.struck.keys() or not self.rig.is_idle:
            require(time.monotonic() - ended < PATIENCE_SECONDS, "stuck", "a task outlives its run")
            self._tend(has_ended=True)
        self._wait_for_servers()
        with self.store() as conn:
            return reports.receipt(conn, self.runs(conn)[0])

    def _has_ended(self):
        with suppress(Unavailable, psycopg.OperationalError):
            if self._conn is None or self._conn.closed:
                self._conn = self.stack.enter_context(psycopg.connect(self.rig.store.url, autocommit=True))
            if found := self.runs(self._conn):
                return self._is_over(self._conn, found[0])
            self.door.knock()
        return False

    def _is_over(self, conn, run):
        return not run.is_live

    def _tend(self, *, has_ended=False):
        with suppress(queue.Empty):
            self._strike(self.rig.tripwire.hits.get(timeout=_GLANCE_SECONDS))
        self.rig.bury_the_dead()
        for entry in [entry for entry in self._mends if has_ended or entry[0] <= time.monotonic()]:
            if next(entry[1], "mended") == "mended":
                self._mends.remove(entry)

    def _strike(self, hit):
        blow = hit.fault.kind.strike(self, hit)
        try:
            next(blow)
        finally:
            hit.released.set()
        self.struck.setdefault(hit.fault, time.monotonic())
        self._mends.append((time.monotonic() + hit.fault.kind.lasts * self._lease, blow))

    def _wait_for_servers(self):
        def answers(database):
            with suppress(psycopg.OperationalError):
                return database.query("SELECT 1")

        wait_until(lambda: answers(self.rig.store) and answers(self.rig.warehouse), "Postgres to recover")

    def _clear_away(self):
        self.rig.tripwire.arm([])
        wait_until(lambda: self._tend(has_ended=True) or not self._mends, "every fault to be mended")
        self._wait_for_servers()
        with self.store() as conn:
            for run in self.runs(conn):
                runs.cancel(conn, run)
            conn.execute("DELETE FROM sync_slices")  # Or what a failed schedule left would trip the next one's faults.
