"""A seeded history: a few runs of one sync, with random steps between them, each run judged as it ends."""

import os
import random
import re
from contextlib import ExitStack, closing, contextmanager, nullcontext
from dataclasses import dataclass, replace
from unittest import mock

import psycopg

import rowcall
from rowcall.engine.runs.orders import place_orders
from rowcall.records.errors import NothingToSend
from rowcall.service import failures, projects, reports, runs, state, stores
from rowcall.store.runs import ENDED_CHANNEL
from support.cluster import running_cluster
from support.processes import child_environment
from support.project import Project
from support.shop import at, now
from system.histories.definition import ACCOUNTS, COLUMNS, KEYS, TYPES, WHERES, Address, Definition
from system.histories.ends import SPELLINGS, ApiSource, DuckDbTable, PostgresSource, PostgresTable, Receiver
from system.histories.judge import CANNOT_BE_KEYED, FAULT_CODES, Judge, Run

DESTINATIONS = ("postgres", "duckdb", "http")
ROUNDS = 3
IDS = range(1, 15)
# A mode, with `incremental` and `changes_only`, and how often it is drawn.
MODES = {
    ("append", False, False): 1,
    ("append", True, False): 6,
    ("append", False, True): 2,
    ("upsert", False, False): 1,
    ("upsert", True, False): 4,
    ("upsert", False, True): 2,
    ("upsert", True, True): 1,
    ("mirror", False, False): 2,
    ("mirror", False, True): 4,
    ("replace", False, False): 1,
}


@dataclass(frozen=True)
class OpenDatabase:
    url: str
    conn: psycopg.Connection


class Stage:
    """The cluster and the databases that histories use, one after another."""

    def __init__(self, cluster, sources, warehouses, store):
        self.cluster, self.sources, self.warehouses, self.store = cluster, sources, warehouses, store
        store.execute(f"LISTEN {ENDED_CHANNEL}")

    def run(self, order):
        """See a run to its end on the open connection, since `rowcall.run` would make two more each time."""
        runs.enqueue(self.store, [order])
        return self._receipt(order.job_run_id)

    def resume(self, job_run_id):
        runs.resume(self.store, runs.get(self.store, job_run_id))
        return self._receipt(job_run_id)

    def _receipt(self, job_run_id):
        while runs.is_live(self.store, job_run_id):
            list(self.store.notifies(timeout=1, stop_after=1))
        return reports.receipt(self.store, runs.get(self.store, job_run_id))

    def lose_the_store(self):
        """Leave it as a new one is, with its sequences at their start. Only its workers stay registered."""
        tables = self.store.execute(
            "SELECT relname FROM pg_stat_user_tables WHERE relname NOT IN ('sync_migrations', 'sync_workers')"
        )
        deletes = "".join(f"DELETE FROM {table};" for (table,) in tables)
        self.store.execute(
            f"SET LOCAL session_replication_role = replica; {deletes}"
            "SELECT setval(seqrelid, seqstart, false) FROM pg_sequence"
        )

    def play(self, destination, seed, directory):
        """Play one history, and return it. A failure's notes give the seed and the steps."""
        self.lose_the_store()
        with ExitStack() as stack:
            stack.enter_context(mock.patch.dict(os.environ, child_environment(self.cluster.variables), clear=True))
            dice = random.Random(f"{destination} {seed}")
            source = stack.enter_context(ApiSource()) if dice.random() < 0.75 else PostgresSource(self.sources)
            opened = {
                "postgres": lambda: PostgresTable(self.warehouses),
                "duckdb": lambda: stack.enter_context(closing(DuckDbTable(directory))),
                "http": lambda: stack.enter_context(Receiver()),
            }[destination]()
            history = History(self, Project(directory, self.cluster, None), source, opened, dice)
            try:
                history.play()
            except Exception as error:
                error.add_note("\n  ".join([f"Seed {seed}, to {destination}. The steps were:", *history.steps]))
                error.add_note(f"Replay it: make chaos HISTORIES={seed}")
                raise
        return history


@contextmanager
def running_stage(postgres, directory):
    with running_cluster(postgres, directory) as cluster, ExitStack() as stack:

        def opened(url):
            return OpenDatabase(url, stack.enter_context(psycopg.connect(url, autocommit=True)))

        sources, warehouses = ({name: opened(postgres.create_database(name).url) for name in ACCOUNTS} for _ in "12")
        yield Stage(cluster, sources, warehouses, stack.enter_context(stores.connect(cluster.store.url)))


class History:
    def __init__(self, stage, project, source, destination, dice):
        self._stage, self._project, self._dice = stage, project, dice
        self._source, self._destination = source, destination
        self._judge = Judge(source, destination)
        self._rows = {account: {} for account in ACCOUNTS}
        self._versions, self._day, self._has_failed = 0, 0, False
        self._last = None
        self.steps, self.ends = [], []
        self._definition = Definition(
            *self._draw_mode(),
            where=dice.choice(WHERES),
            columns=dice.choice(["all", *COLUMNS]),
            names_accounts=dice.random() < 0.2,
        )

    def play(self):
        dice = self._dice
        for account in dice.sample(ACCOUNTS, 2):
            self._put(account, dice.sample(IDS, 11))
        self.steps.append(f"start from {type(self._source).__name__} with {self._definition}")
        self._run(fault=self._draw_fault(0.2))
        for _ in range(ROUNDS):
            if dice.random() < 0.7:
                self._change_the_source()
            for _ in range(dice.choice([0, 1, 1, 1, 2, 2])):
                self._take_a_step()
            self._go_on()
        self._end_green()

    # The steps between runs.

    def _take_a_step(self):
        steps = {self._edit_the_shaping: 5, self._edit_the_mode: 2, self._respell: 3, self._lose_the_store: 2}
        steps |= {self._rotate_a_credential: 3, self._change_an_account: 3}
        if not self._destination.is_api:
            steps |= {self._upset_the_table: 6, self._replace_the_table: 1}
        self._dice.choices(list(steps), list(steps.values()))[0]()

    def _change_the_source(self):
        account = self._definition.source.account
        gone = self._dice.sample(sorted(self._rows[account]), self._dice.randint(0, 2))
        self._rows[account] = {id: row for id, row in self._rows[account].items() if id not in gone}
        put = self._dice.sample(IDS, self._dice.randint(1, 3))
        self._put(account, put)
        self.steps.append(f"in the source, delete {gone} and write {put}")

    def _put(self, account, ids, **fields):
        for id in ids:
            self._versions += 1
            self._day += self._dice.choice([0, 1, 1])
            # Old times move the mark. A row that changes while a run waits to be resumed must have the true time.
            changed = now() if self._has_failed else at(days=self._day)
            row = {"id": id, "code": f"c{id}", "name": f"{account} {id} v{self._versions}", "changed": changed}
            row |= {"tier": self._dice.choice(["gold", "silver", "bronze"]), "amount": self._versions} | fields
            self._rows[account] = self._rows[account] | {id: row}
        self._source.hold(account, list(self._rows[account].values()))

    def _edit(self, **keys):
        self._definition = replace(self._definition, **keys)
        self.steps.append(f"edit {keys}")

    def _other(self, choices, current):
        return self._dice.choice([choice for choice in choices if choice != current])

    def _edit_the_shaping(self):
        name, choices = self._dice.choice([("where", WHERES), ("columns", COLUMNS), ("key", KEYS), ("types", TYPES)])
        self._edit(**{name: self._other(choices, getattr(self._definition, name))})

    def _draw_mode(self):
        modes = [mode for mode in MODES if mode[0] != "replace" or not self._destination.is_api]
        return self._dice.choices(modes, [MODES[mode] for mode in modes])[0]

    def _edit_the_mode(self):
        mode, incremental, changes_only = self._draw_mode()
        self._edit(mode=mode, incremental=incremental, changes_only=changes_only)

    def _draw_side(self):
        side = self._dice.choice(["source", "destination"])
        return side, getattr(self._definition, side), self._source if side == "source" else self._destination

    def _respell(self):
        side, address, _ = self._draw_side()
        if side == "source" and self._source.is_api and self._dice.random() < 0.5:
            self._edit(page_size=self._other([3, 4, 5], self._definition.page_size))
        else:
            self._edit(**{side: replace(address, spelling=self._other(range(SPELLINGS), address.spelling))})

    def _rotate_a_credential(self):
        side, address, end = self._draw_side()
        end.secrets[address.account] += 1
        self._edit(**{side: replace(address, secret=end.secrets[address.account])})

    def _change_an_account(self):
        side, address, end = self._draw_side()
        account = self._other(ACCOUNTS, address.account)
        self._edit(**{side: Address(account, end.secrets[account], address.spelling)})

    def _lose_the_store(self):
        self.steps.append("lose the store")
        self._stage.lose_the_store()
        self._judge.store_was_lost()
        self._last = None

    def _upset_the_table(self, event=None):
        account, keeping = self._definition.destination.account, self._dice.choice(["true", "id % 2 = 0", "false"])
        event = event or self._dice.choice(["dropped", "emptied", "swapped"])
        upset = {
            "dropped": self._destination.drop,
            "emptied": self._destination.empty,
            "swapped": lambda account: self._destination.swap(account, keeping),
        }[event]
        if upset(account):
            self.steps.append(f"the table is {event}" + f" for a copy where {keeping}" * (event == "swapped"))
            self._judge.table_was(event, account)

    def _replace_the_table(self):
        self.steps.append("another sync replaces the table")
        rival = replace(self._definition, mode="replace", incremental=False, changes_only=False, where="bronze")
        self._project.write({"syncs": {"rival": rival.as_sync(self._source, self._destination)}})
        rowcall.run("rival", file=self._project.file)
        self._judge.table_was("swapped", rival.destination.account)

    # The runs.

    def _draw_fault(self, chance):
        return self._dice.choice([*FAULT_CODES, "rows refused"]) if self._dice.random() < chance else None

    def _go_on(self):
        last, chance = self._last, self._dice.random()
        if last and last.code == "state_mismatch" and chance < 0.8:
            self._mend()
        elif last and not last.is_green and chance < 0.65:
            self._resume()
        elif last and last.owed_ids and chance < 0.65:
            self._run("retry")
        else:
            can_be_refreshed = not (self._destination.is_api and self._definition.mode == "append")
            self._run("full refresh" if chance > 0.93 and can_be_refreshed else "run", self._draw_fault(0.4))

    def _end_green(self):
        """Do as the errors say until a plain run is green, so that no history passes by failing."""
        for _ in range(4):
            last = self._last
            if last and last.is_green and last.kind != "retry" and len(last.views) == 1 and not last.fault:
                return
            self._mend()
        raise AssertionError("The sync cannot be brought to a green run.")

    def _mend(self):
        last = self._last
        if last and last.code == "state_mismatch":
            ways = [way for way in ("adopt", "adopt", "--full-refresh") if way in last.receipt["error"]["message"]]
            others = {"source account"} | ({"destination account"} if self._destination.is_api else set())
            if others & self._judge.changes(self._definition):  # To adopt one would be to tell a lie.
                ways = [way for way in ways if way != "adopt"]
            way = self._dice.choice(ways or ["reset" if "reset" in last.receipt["error"]["message"] else "run"])
            if way == "--full-refresh":
                return self._run("full refresh")
            if way != "run":
                self._answer(way)
        elif last and not last.fault and last.code in CANNOT_BE_KEYED:
            self._upset_the_table("dropped")
        return self._run()

    def _write(self, definition):
        self._project.write({"syncs": {self._project.sync: definition.as_sync(self._source, self._destination)}})

    def _sync(self):
        return projects.one_sync(self._project.file, self._project.sync)

    def _answer(self, command):
        self.steps.append(f"state {command}")
        self._write(self._definition)
        {"adopt": state.adopt, "reset": state.reset}[command](self._stage.store, self._sync(), {})
        self._judge.answered(command, self._definition.destination.account)

    def _run(self, kind="run", fault=None):
        definition = self._definition
        if fault == "rows refused":
            spoilt = self._dice.sample(IDS, 2)
            self._put(definition.source.account, spoilt, amount=None, tier="bronze")
            self.steps.append(f"in the source, write {spoilt} with no amount")
            definition = replace(definition, max_failed=self._dice.choice([0, "100%", "100%", "100%"]))
        self._write(definition)
        run = Run(kind, definition, [self._rows[definition.source.account]], fault, fault == "rows refused")
        self.steps.append(kind + f", with {fault}" * bool(fault))
        refusal = None
        with self._striking(fault):
            try:
                self._see_through(run, self._retry if kind == "retry" else lambda: self._read(kind))
            except rowcall.UsageError as error:
                refusal = error
        if refusal:
            self.steps[-1] += f": refused. {refusal}"
            if self._last and not self._last.is_green and "rowcall resume" in str(refusal):
                return self._resume()
            is_needless = isinstance(refusal, NothingToSend)
            assert kind == "retry" and (is_needless or self._judge.changes(definition)), "It was refused for no reason."
            return None
        return self._judge.judge(run)

    def _read(self, kind):
        if kind == "full refresh":
            return self._project.run_to_any_end(full_refresh=True)
        return self._stage.run(*place_orders([self._sync()], {}, None))

    def _retry(self):
        store = self._stage.store
        owed = failures.subject(store, None, self._project.sync)
        return self._stage.run(failures.order_retry(store, self._project.file, owed, {}, None))

    def _resume(self):
        self.steps.append("resume")
        failed = self._last
        definition, job_run_id = failed.definition, failed.receipt["job_run_id"]
        ends = (self._source, definition.source), (self._destination, definition.destination)
        has_old_token = any(end.is_api and end.secrets[address.account] != address.secret for end, address in ends)
        views = [*failed.views, self._rows[definition.source.account]]
        run = replace(failed, views=views, fault=None, has_old_token=has_old_token)
        self._see_through(run, lambda: self._stage.resume(job_run_id))
        self._judge.judge(run)

    def _see_through(self, run, start):
        self._destination.appends = run.definition.mode == "append"
        run.receipt = receipt = start()
        run.owed_ids = self._owed_ids() if receipt["owed"] else frozenset()
        counts = {name: count for name, count in receipt["counts"].items() if count}
        self.steps[-1] += f": {receipt['error'] or receipt['status']} {counts}, owed {sorted(run.owed_ids)}"
        self.steps += [f"  notice: {notice}" for notice in receipt["notices"]]
        self.ends.append(f"{'resume' if len(run.views) > 1 else run.kind}: {run.code or receipt['status']}")
        self._last = run
        self._has_failed |= not run.is_green

    def _owed_ids(self):
        store = self._stage.store
        owed = failures.records(store, failures.subject(store, None, self._project.sync), with_rows=False)
        return frozenset(int(re.search(r"\d+", str(failure["record"]))[0]) for failure in owed)

    def _striking(self, fault):
        account = self._definition.destination.account
        match fault:
            case "source down":
                return self._source.down(after=self._dice.randint(0, 2))
            case "rows refused":
                return self._destination.needing_amounts(account)
            case "publishing fails":
                return self._destination.failing_to_publish(account, self._source, after=self._dice.randint(0, 6))
        return nullcontext()
