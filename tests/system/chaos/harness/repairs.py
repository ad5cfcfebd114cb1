"""A repair under faults. Someone has damaged a mirror's table, and in the end it must equal the source again."""

from collections import Counter
from random import Random

from rowcall.service import verifying

from .judge import require
from .scene import Scene
from .schedules import Schedule, faults_at

# Commits that any such repair is sure to make.
_COMMITS = {("pump", "store"): 8, ("finish", "store"): 20, ("pump", "destination"): 1, ("finish", "destination"): 3}
_DAMAGE = """
    DELETE FROM {0} WHERE id = 1;
    UPDATE {0} SET name = 'edited' WHERE id = 2;
    INSERT INTO {0} (id, name, version) VALUES (-1, 'stray', 1)
"""


def placed(source, *faults):
    return Schedule(source, "postgres", "changes_only mirror", list(faults), rows=900)


def draw_for_repair(seed):
    random = Random(seed)
    points = random.choices(list(_COMMITS), k=random.randint(1, 3))
    source = random.choice(["table", "cursor", "csv"])
    return placed(source, *faults_at(random, points, _COMMITS, ("kill_child", "kill_worker", "freeze_worker")))


class RepairScene(Scene):
    """It is its own judge."""

    def start(self, conn, name, parameters, job_run_id):
        verifying.enqueue_applied(conn, name, parameters, job_run_id, repair=True)

    def _set_up(self):
        super()._set_up()
        assert (receipt := self._run_in_peace("before"))["status"] == "completed", receipt
        self._judge, self._whole = self, Counter(self.destination.rows())
        self.rig.warehouse.query(_DAMAGE.format(self.destination.block["table"]))
        self._damaged = Counter(self.destination.rows())

    def failure(self, receipt, explained):
        require(receipt["error"]["code"] in explained, "needless failure", receipt["error"])
        require(Counter(self.destination.rows()) in (self._damaged, self._whole), "half published", receipt)

    def success(self, receipt, failed_keys, *, began_again):
        require(Counter(self.destination.rows()) == self._whole, "rows differ", receipt)
        require(not (left := self.destination.staging()), "staging left", left)
        found = receipt["verification"]
        claims = found["status"], found["compared"], found["repaired"]
        require(claims == ("equal", self._whole.total(), 3), "false receipt", found)

    def encore(self, receipt):
        require(not (receipt["error"] or receipt["notices"]), "memory disturbed", receipt)
        require(receipt["counts"]["delivered"] <= 2, "rows sent again", receipt)

    def _ask_verify(self):
        """The run was one."""
