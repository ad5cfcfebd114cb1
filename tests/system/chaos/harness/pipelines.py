"""A pipeline under faults: a sync with two steps of `then`, and another that is `after` it and copies its table."""

from random import Random

from rowcall.service import runs
from rowcall.store import runs as stored_runs
from support.databases import contents

from .judge import require
from .scene import Scene
from .schedules import Schedule, faults_at

# Commits that the two runs are sure to make from the first one's publishing on.
COMMITS = {("finish", "store"): 12, ("finish", "destination"): 6, ("follow", "store"): 1}
_KINDS = ("kill_worker", "kill_all_workers", "freeze_worker", "crash_store", "cut_connections")


def placed(*faults):
    return Schedule("csv", "postgres", "append", list(faults), rows=300)


def draw_for_pipeline(seed):
    random = Random(seed)
    points = random.choices(list(COMMITS), k=random.randint(1, 3))
    return placed(*faults_at(random, points, COMMITS, _KINDS))


class PipelineScene(Scene):
    """Each step notes how many rows it saw."""

    def _declare(self):
        warehouse, table = self.rig.warehouse, self.destination.block["table"]
        self._follower = schema = f"{self.name}_follower"
        warehouse.query(f"CREATE SCHEMA {schema}; CREATE TABLE {schema}.steps (nth serial, step int, saw int)")
        self.stack.callback(warehouse.query, f"DROP SCHEMA {schema} CASCADE")
        note = f"INSERT INTO {schema}.steps (step, saw) SELECT {{}}, count(*) FROM {table}"
        self.sync["then"] = [{"sql": note.format(step)} for step in (1, 2)]
        super()._declare()
        follower = {
            "after": [self.name],
            "source": self.destination.block,
            "destination": self.destination.block | {"table": f"{schema}.target"},
            "mode": "append",
            "retry": self.sync["retry"],
        }
        self._apply(self._follower, self.syncs | {self._follower: follower})

    def _run_under_faults(self):
        super()._run_under_faults()
        warehouse = self.rig.warehouse
        steps = warehouse.query(f"SELECT step, saw FROM {self._follower}.steps ORDER BY nth")
        taken = [(each["step"], each["saw"]) for each in steps]
        rows = len(self.destination.rows())
        require(sorted(set(taken)) == [(1, rows), (2, rows)] and taken[0][0] == 1, "step missed or early", steps)
        with self.store() as conn:
            [first], followers = self.runs(conn), self._followers(conn)
        require(len(followers) == 1, "run doubled", f"one success started {len(followers)} runs")
        require(followers[0].status == "completed", "needless failure", followers[0].error_code)
        require(followers[0].created_at >= first.ended_at, "run early", "it did not wait for the steps")
        ends = (contents(warehouse, schema, "target") for schema in (self.name, self._follower))
        require(next(ends) == next(ends), "rows differ", "the follower's table")

    def _followers(self, conn):
        return stored_runs.latest(conn, sync=self._follower, limit=4)

    def _is_over(self, conn, run):
        """A success is over only when the run that follows it is."""
        if run.is_live or run.error_code:
            return not run.is_live
        for follower in self._followers(conn):
            if follower.error_code == "worker_lost":
                self.unexplained_losses += 1
                runs.resume(conn, follower)
            else:
                return not follower.is_live
        return False

    def _ask_verify(self):
        """The follower's copy was compared instead."""
