"""`mode: history` under `cdc`, where each row is a change with the time of its commit."""

from datetime import UTC, datetime
from random import Random

from rowcall.config.sync import Capture
from rowcall.records.changes import COMMITTED_AT, ENDS, LogState
from support.sql_destination import Judge

CAPTURE = Capture(state=LogState(), reads_changes=True, is_again=True, is_direct=False)
OF_A_LOG = {"mode": "history", "cdc": True, "capture": CAPTURE}


def change(second, key, **fields):
    """With no fields, a delete."""
    return {"id": key, **fields, COMMITTED_AT: second * 1_000_000, ENDS: not fields}


def versions(db, columns):
    def second(time):
        return time and datetime.fromisoformat(time[:19]).replace(tzinfo=UTC).timestamp()

    utc = " AT TIME ZONE 'UTC'" * (db.kind == "duckdb")
    times = ", ".join(f"CAST({name}{utc} AS char(40))" for name in ("_valid_from", "_valid_to"))
    found = db.query(f"SELECT id, {columns}, {times} FROM t ORDER BY id, _valid_from")
    return [(*row, second(start), second(end)) for *row, start, end in found]


def test_each_change_that_alters_a_row_is_a_version(db):
    random, expected, current = Random(1), [], {}
    for run in range(4):
        rows = []
        for second in range(run * 40 + 1, run * 40 + 41):
            key, name = random.randrange(8), random.choice(["a", "A", "a", None, "delete"])
            rows.append(change(second, key) if name == "delete" else change(second, key, name=name))
            if key in current and current[key][1] != name:
                current.pop(key)[3] = second
            if key not in current and name != "delete":
                current[key] = [key, name, second, None]
                expected.append(current[key])
        judge = Judge()
        assert db.run(rows[:15], rows[15:], judge=judge, **OF_A_LOG) == {}
        assert judge.sizes[2] == sum(row[ENDS] for row in rows)
        assert versions(db, "name") == sorted(map(tuple, expected), key=lambda it: (it[0], it[2]))
    assert len(db.rows()[0]) == 4


def test_in_a_users_table_a_refused_change_fails_alone_and_times_never_go_back(db):
    time = {"sqlite": "text", "duckdb": "timestamptz", "mariadb": "datetime(6)"}[db.kind]
    db.query(
        f"""CREATE TABLE t (id integer, n integer CHECK (n < 9), tier integer DEFAULT 5, note text,
                            _valid_from {time}, _valid_to {time})"""
    )
    assert db.run([change(10, 1, n=1, tier=1), change(11, 2, n=1), change(12, 2, n=2)], **OF_A_LOG) == {}
    db.query("UPDATE t SET note = 'kept' WHERE id = 1")
    rows = [change(5, 1, n=2, tier=2), change(20, 1, n=9, tier=3), change(21, 1, n=3), change(22, 1)]
    assert list(db.run(rows, **OF_A_LOG)) == [1]
    assert sorted(versions(db, "n, tier, note")) == [
        *((1, 1, 1, "kept", 10, 10), (1, 2, 2, "kept", 10, 21), (1, 3, 2, "kept", 21, 22)),
        *((2, 1, 5, None, 11, 12), (2, 2, 5, None, 12, None)),
    ]
