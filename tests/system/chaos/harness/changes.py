"""A schedule for `cdc`: a seeded workload is waiting in the source's log, and the run that applies it meets faults."""

from contextlib import closing, suppress
from random import Random

import psycopg
from psycopg.conninfo import conninfo_to_dict

from support.change_capture import LARGE
from support.databases import contents
from support.processes import wait_until

from .faults import Kind, crashed
from .judge import require
from .scene import Scene
from .schedules import SIDES, Fault, Schedule, fault
from .tripwire import Point

COMMITS = {"store": 50, "destination": 16}  # About as many as a run makes.
CRASH_SOURCE = Kind("crash_source", lambda scene, hit: crashed(scene.rig.logical_server), 0.5, (), False)
_KINDS = (
    *("kill_child", "kill_child", "kill_worker", "kill_all_workers", "freeze_worker", "replace_worker", "lose_reply"),
    *("crash_store", "crash_destination", "crash_source", "crash_source", "cut_connections", "cancel_while_publishing"),
)
_TABLES = f"""
    CREATE TABLE accounts (id integer PRIMARY KEY, balance integer, note text);
    CREATE TABLE payments (id serial PRIMARY KEY, amount integer);
    CREATE TABLE scratch (id serial PRIMARY KEY, n integer);
    CREATE SEQUENCE keys START 100;
    INSERT INTO accounts SELECT n, 0, n || {LARGE} FROM generate_series(1, 40) n;
    INSERT INTO scratch (n) VALUES (1), (2);
"""
# Two sessions overlap. Each has the accounts of its own parity, so neither waits for the other.
_ANY = "(SELECT id FROM accounts WHERE id % 2 = {side} ORDER BY md5(id || '-{n}') LIMIT 1)"
_STEPS = (
    f"UPDATE accounts SET balance = balance + {{n}} WHERE id = {_ANY}; INSERT INTO payments (amount) VALUES ({{n}})",
    f"UPDATE accounts SET id = 2 * nextval('keys') + {{side}} WHERE id = {_ANY}",
    f"UPDATE accounts SET note = {LARGE} WHERE id = {_ANY}",
    f"INSERT INTO accounts VALUES (2 * nextval('keys') + {{side}}, 0, {LARGE})",
    f"WITH it AS (DELETE FROM accounts WHERE id = {_ANY} RETURNING *)"
    " INSERT INTO payments (amount) SELECT -balance FROM it",
    "SAVEPOINT s; UPDATE accounts SET balance = 1 WHERE id % 2 = {side}; ROLLBACK TO s",
    "COMMIT; BEGIN",
    "COMMIT; BEGIN",
    "ROLLBACK; BEGIN",
)
_BETWEEN = (
    "TRUNCATE scratch; INSERT INTO scratch (n) VALUES ({n})",
    "ALTER TABLE scratch ALTER n TYPE integer USING n + 1",
    "ALTER TABLE scratch ADD IF NOT EXISTS filled integer DEFAULT {n}",
    "ALTER TABLE accounts ADD IF NOT EXISTS added integer; UPDATE accounts SET added = {n} WHERE id % 7 = 0",
    *["INSERT INTO scratch (n) VALUES ({n})"] * 4,
)
_IMBALANCE = (
    "SELECT (SELECT sum(balance) FROM {0}.accounts) - (SELECT coalesce(sum(amount), 0) FROM {0}.payments) AS it"
)


def blow_at(name, place, side, nth):
    if name == CRASH_SOURCE.name:
        return Fault(CRASH_SOURCE, Point("tables", place, side), nth)
    return fault(name, "tables", place, side, nth)


def with_changes(*faults, seed=0):
    return Schedule("changes", "postgres", "mirror", list(faults), seed=seed)


def draw_for_changes(seed):
    random = Random(seed)
    places = random.choices(list(COMMITS), k=random.randint(1, 3))
    points = [(place, random.choice(SIDES), random.randint(1, COMMITS[place])) for place in places]
    return with_changes(*(blow_at(random.choice(_KINDS), *point) for point in points), seed=seed)


class ChangesScene(Scene):
    """It is its own judge."""

    def _set_up(self):
        rig, name, self._judge = self.rig, self.name, self
        self._source = rig.logical_server.create_database("source")
        self.stack.callback(self._drop_the_source)
        self._onlooker = None
        self._source.query(_TABLES)
        sync = {
            "source": {"type": "postgres", "url": self._source.url, "tables": "*", "cdc": True},
            "destination": {"type": "postgres", "url": rig.warehouse.url, "schema": name},
            "mode": "mirror",
            "retry": {"attempts": 200, "max_wait": "300ms"},
        }
        self._apply(name, {name: sync})
        assert (receipt := self._run_in_peace("before"))["status"] == "completed", receipt
        for _ in range(2):
            self._work()

    def _work(self):
        random = self.random
        with self._source.connect() as even, self._source.connect() as odd:
            for session in (even, odd):
                session.execute("BEGIN")
            for side in random.choices((0, 1), k=60):
                (even, odd)[side].execute(random.choice(_STEPS).format(side=side, n=random.randint(1, 99)))
            for session in (odd, even):
                session.execute("COMMIT")
            even.execute(random.choice(_BETWEEN).format(n=random.randint(1, 99)))

    def _tend(self, *, has_ended=False):
        super()._tend(has_ended=has_ended)
        with suppress(psycopg.OperationalError):  # The destination may be down.
            if self._onlooker is None or self._onlooker.closed:  # A new one for each look would cost more than the run.
                self._onlooker = self.stack.enter_context(closing(self.rig.warehouse.connect()))
            [found] = self._onlooker.execute(_IMBALANCE.format(self.name))
            require(found["it"] == 0, "half published", "the accounts and the payments do not balance")

    def failure(self, receipt, explained):
        require(receipt["error"]["code"] in explained, "unexplained failure", receipt["error"])

    def success(self, receipt, failed_keys, *, began_again):
        require(receipt["status"] == "completed", "miscounted", receipt["counts"])
        self._compare()
        self._work()  # The next run must go on from where this one has left each table.
        after = self._run_in_peace("after")
        require(not any("slot" in it or "destination" in it for it in after["notices"]), "place lost", after["notices"])
        self._compare()

    def second_opinion(self, receipt):
        found = receipt["verification"]
        require((found["status"], found["behind"]) == ("equal", 0), "judges disagree", found)

    def _compare(self):
        for table in ("accounts", "payments", "scratch"):
            wanted = wait_until(lambda table=table: self._contents(table), "the source to recover")
            require(wanted == [contents(self.rig.warehouse, self.name, table)], "rows differ", table)

    def _contents(self, table):
        with suppress(psycopg.OperationalError):
            return [contents(self._source, "public", table)]

    def _drop_the_source(self):
        """Its slot goes with it. Hundreds of databases would slow every recovery."""
        with suppress(psycopg.Error):
            name = conninfo_to_dict(self._source.url)["dbname"]
            self.rig.logical_server.database("postgres").query(f"DROP DATABASE {name} WITH (FORCE)")
