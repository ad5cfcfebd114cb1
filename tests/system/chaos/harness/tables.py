"""A schedule for many tables: two that foreign keys link at both ends, one that appends, and one with no key."""

from random import Random

from support.databases import contents

from .judge import require
from .scene import Scene
from .schedules import SIDES, Schedule, fault

COMMITS = {"store": 62, "destination": 35}  # About as many as a run makes.
_KINDS = (
    *("kill_child", "kill_child", "kill_worker", "kill_all_workers", "freeze_worker", "replace_worker"),
    *("lose_reply", "crash_store", "crash_destination", "cut_connections", "cancel_while_publishing"),
)
_TABLES = ("parent", "child", "events", "log")
_LINKED = """
    CREATE SCHEMA {0};
    CREATE TABLE {0}.parent (id integer PRIMARY KEY, edition integer);
    CREATE TABLE {0}.child (id integer PRIMARY KEY, parent_id integer REFERENCES {0}.parent, edition integer);
"""
_OTHERS = "CREATE TABLE {0}.events (id integer PRIMARY KEY); CREATE TABLE {0}.log (edition integer);"
_EDITION = """
    DELETE FROM {0}.child; DELETE FROM {0}.parent; DELETE FROM {0}.log;
    INSERT INTO {0}.parent SELECT n, {1} FROM generate_series(10 * {1}, 10 * {1} + 50) n;
    INSERT INTO {0}.child SELECT id, id, {1} FROM {0}.parent;
    INSERT INTO {0}.log SELECT {1} FROM {0}.parent;
    INSERT INTO {0}.events SELECT generate_series(100 * {1}, 100 * {1} + 50);
"""


def placed(*faults):
    return Schedule("tables", "postgres", "append", list(faults))


def draw_for_tables(seed):
    random = Random(seed)
    places = random.choices(list(COMMITS), k=random.randint(1, 3))
    points = [(place, random.choice(SIDES), random.randint(1, COMMITS[place])) for place in places]
    return placed(*(fault(random.choice(_KINDS), "tables", *point) for point in points))


class TablesScene(Scene):
    """It is its own judge."""

    def _set_up(self):
        rig, name, self._judge = self.rig, self.name, self
        rig.source.query((_LINKED + _OTHERS + _EDITION).format(name, 1))
        rig.warehouse.query(_LINKED.format(name))
        sync = {
            "source": {"type": "postgres", "url": rig.source.url, "tables": f"{name}.*"},
            "destination": {"type": "postgres", "url": rig.warehouse.url},
            "mode": "mirror",
            "per_table": {"events": {"mode": "append", "incremental": {"field": "id"}}},
            "retry": {"attempts": 200, "max_wait": "300ms"},
        }
        self._apply(name, {name: sync})
        assert (receipt := self._run_in_peace("before"))["status"] == "completed", receipt
        rig.source.query(_EDITION.format(name, 2))

    def failure(self, receipt, explained):
        require(receipt["error"]["code"] in explained, "unexplained failure", receipt["error"])
        editions = self.rig.warehouse.query(
            f"SELECT edition FROM {self.name}.parent UNION SELECT edition FROM {self.name}.child"
        )
        require(len(editions) == 1, "half published", "the linked tables are of different editions")

    def success(self, receipt, failed_keys, *, began_again):
        for table in _TABLES:
            ends = (contents(database, self.name, table) for database in (self.rig.source, self.rig.warehouse))
            require(next(ends) == next(ends), "rows differ", table)
        counts = receipt["counts"]
        require((counts["delivered"], counts["deleted"], failed_keys) == (4 * 51, 20, []), "miscounted", counts)
        left = "SELECT tablename FROM pg_tables WHERE schemaname = %s AND tablename ~ '_(rows|ledger)$'"
        require(not (staging := self.rig.warehouse.query(left, [self.name])), "staging left", staging)

    def second_opinion(self, receipt):
        found = receipt["verification"]
        require((found["status"], found["extra"], found["behind"]) == ("equal", 0, 0), "judges disagree", found)
