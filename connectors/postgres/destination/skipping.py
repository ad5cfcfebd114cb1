"""Keeping out of staging the rows that the target already has, since most of a second `upsert` or `mirror` is such.

A batch's lines are compared with the target's own, between the batch's first and last key. Staging notes that range,
and the keys in it that had no equal line. All other rows in the range are skipped. They must still be there when the
run publishes, so only rows older than a baseline are compared. Such rows can go but not come, so a count shows that.
"""

from collections.abc import Callable, Iterable, Sequence
from contextlib import suppress
from itertools import compress, filterfalse

import msgspec
from psycopg import Connection, errors, sql

from ....config.sync import Sync
from ....records.columns import TextRows
from ....records.copy_text import unescaped
from ....records.errors import StartOver
from ....records.outcome import Batch
from ...shared.table_policy import DELETED_AT
from ..client import EXACT_OUTPUT, ConfiguredConnection, configure, count, has_rows, quoted, run
from ..source.copying import copied
from .catalog import Table
from .deleting import Condition
from .layout import Layout
from .staging import Staging
from .target import Target

FEWEST_ROWS = 20_000  # In a source. Fewer are sooner staged.
_MOST_TIMES_LARGER = 4  # The target than the source, since it is scanned twice.
_BYTES_A_ROW_HEADER = 30
_BY_INDEX = {"enable_seqscan": "off", "jit": "off"}
# The target is locked or has changed, or a bound is not of the key's type.
_CANNOT_COMPARE = (errors.LockNotAvailable, errors.ProgrammingError, errors.DataError)


class Baseline(msgspec.Struct, frozen=True):
    """The target as it was before any row was skipped."""

    oid: int
    file: int  # A rewrite or a TRUNCATE gives it another.
    columns: dict[str, tuple[int, str]]  # The number and type of each that is compared.
    nulled: list[str]  # Those that no field fills, and that an update would null.
    key: str
    collation: int  # The key's, in whose order the ranges lie. It can change with no rewrite.
    horizon: int  # A transaction id. All before it had ended.
    old_rows: int = 0

    def keeps_shape_of(self, earlier: "Baseline") -> bool:
        now, then = ((it.oid, it.file, it.columns, it.collation) for it in (self, earlier))
        return now == then and set(self.nulled) >= set(earlier.nulled)

    @property
    def is_old(self) -> str:
        return f"age(t.xmin) > (SELECT age('{self.horizon:d}'::xid))"

    @property
    def can_match(self) -> str:
        """SQL for whether the target's row `t` may be skipped, if its line is equal."""
        nulls = (f"num_nulls(t.{quoted(name)}) = 1" for name in self.nulled)
        return " AND ".join([self.is_old, f"t.tableoid = {self.oid:d}", *nulls])


def _baseline_of(
    conn: Connection, target: Target, table: Table, sync: str, names: list[str], key: str
) -> Baseline | None:
    """It has yet to be counted. None where writing an equal row might do something, or others may well write."""
    is_plain = table.made_by_rowcall and not (table.has_triggers or table.has_policies)
    if not (is_plain and {key} in table.unique_keys and table.columns.keys() >= set(names)):
        return None
    if not table.columns[key].not_null and has_rows(conn, f"{target.sql} WHERE {quoted(key)} IS NULL"):
        return None  # Such a row lies in no range and no gap, so a mirror would keep it.
    # A parent that is published with it may cascade into skipped rows, and an unvalidated check may refuse them.
    found = conn.execute(
        """SELECT relfilenode, attcollation, txid_snapshot_xmin(txid_current_snapshot()) %% 4294967296
             FROM pg_class JOIN pg_attribute ON attrelid = oid
            WHERE oid = %s AND attname = %s AND NOT relhassubclass
              AND NOT EXISTS (SELECT FROM pg_constraint
                               WHERE conrelid = attrelid AND (confupdtype IN ('c', 'n', 'd') OR NOT convalidated))""",
        [table.oid, key],
    ).fetchone()
    columns = {name: (table.columns[name].number, table.columns[name].type) for name in names}
    own = (name for name, column in table.columns.items() if column.is_made_by(sync) or name == DELETED_AT)
    nulled = [name for name in own if name not in columns]
    return Baseline(table.oid, found[0], columns, nulled, key, collation=found[1], horizon=found[2]) if found else None


class Skipper:
    """One turn's part in skipping. After a batch that mostly differs it pauses, for twice as long each time."""

    def __init__(self, conn: ConfiguredConnection, sync: Sync, staging: Staging, target: Target) -> None:
        self._conn = conn
        self._staging = staging
        self._target = target
        self._sync = sync.name
        is_plain = sync.mode.upserts and not (sync.mode.keeps_versions or sync.within or sync.rebuilds)
        # Postgres cannot end an index scan at a key of several columns.
        self._key = sync.key[0] if is_plain and len(sync.key) == 1 else ""
        self._baseline: Baseline | None = None
        self._lock = f"LOCK ONLY {target.sql} IN ACCESS SHARE MODE NOWAIT"
        self._pause = self._batches_left = 0

    def get_ready(self, batch: Batch, rows: TextRows, layout: Layout, hold: Callable[..., None]) -> bool:
        """Returns whether to compare these lines, which pass into the layout as they are. `hold` fences the slice."""
        self._batches_left -= 1
        if not (self._key and batch.whole_rows and batch.whole_rows >= FEWEST_ROWS) or self._batches_left >= 0:
            return False
        staged = layout.staged
        types = {staged[field].name: staged[field].type for field in rows.fields}
        if not self._baseline and self._target.exists():
            source_bytes = batch.whole_rows * (len(rows.text) // len(rows) + _BYTES_A_ROW_HEADER)
            with suppress(*_CANNOT_COMPARE), self._conn.transaction(self._lock):
                hold(for_ddl_on=self._staging.ranges)
                self._baseline = _saved_baseline(self._staging) or self._begin(layout, list(types), source_bytes)
        columns = self._baseline.columns if self._baseline else {}
        if list(types.items()) != [(name, its_type) for name, (_, its_type) in columns.items()]:
            self._give_up()
        return self._batches_left < 0

    def _begin(self, layout: Layout, names: list[str], source_bytes: int) -> Baseline | None:
        """Takes the run's baseline and makes its tables, unless the target does not suit."""
        conn, staging, target = self._conn, self._staging, self._target
        table = target.read()
        found = _baseline_of(conn, target, table, self._sync, names, layout.staged[self._key].name)
        [(size,)] = conn.execute("SELECT pg_relation_size(%s::oid)", [table.oid])
        if not found or target.misfits(table, layout) or not 0 < size <= source_bytes * _MOST_TIMES_LARGER:
            return None
        found = msgspec.structs.replace(found, old_rows=count(conn, f"ONLY {target.sql} t WHERE {found.is_old}"))
        staging.keep_baseline(msgspec.json.encode(found))
        key, no_rows = quoted(found.key), f"FROM {target.sql} WITH NO DATA"
        run(conn, f"CREATE TABLE {staging.ranges} AS SELECT {key} AS low, {key} AS high, 0 AS skipped {no_rows}")
        run(conn, f"CREATE TABLE {staging.unmatched} AS SELECT {key} AS key {no_rows}")
        return found

    def differing(self, rows: TextRows) -> Sequence[int]:
        """The indexes of the rows to stage. Call this in the transaction that stages them."""
        with suppress(*_CANNOT_COMPARE), self._conn.transaction():
            if (indexes := self._compare(rows)) is not None:
                self._pause = 0
                return indexes
        self._give_up()
        return range(len(rows))

    def _compare(self, rows: TextRows) -> list[int] | None:
        conn, ranges, baseline = self._conn, self._staging.ranges, self._baseline
        assert baseline
        ends = self._keys([rows.lines[0], rows.lines[-1]], rows)
        low, high = (f"{sql.quote(unescaped(end))}::{baseline.columns[baseline.key][1]}" for end in ends)
        new, unmatched, held = set(rows.lines), [], 0
        with conn.transaction(self._lock, force_rollback=True):
            configure(conn, EXACT_OUTPUT | _BY_INDEX)
            query = f"""SELECT {", ".join(f"t.{quoted(name)}" for name in baseline.columns)}
                          FROM ONLY {self._target.sql} t
                         WHERE t.{quoted(baseline.key)} BETWEEN {low} AND {high} AND {baseline.can_match}"""
            for some, _, _ in copied(conn, f"{query} LIMIT {2 * len(rows)}", rows.forms, len(rows)):
                unmatched += self._keys(filterfalse(new.__contains__, some.lines), rows)
                new.difference_update(some.lines)
                held += len(some)
        skipped = len(rows) - len(new)
        if held == 2 * len(rows) or skipped < len(new):
            return None
        is_apart = f"NOT EXISTS (SELECT FROM {ranges} WHERE low <= {high} AND high >= {low})"
        if not run(conn, f"INSERT INTO {ranges} SELECT {low}, {high}, {skipped} WHERE {is_apart}").rowcount:
            return None
        with conn.cursor().copy(f"COPY {self._staging.unmatched} FROM STDIN".encode()) as copy:
            copy.write("\n".join([*unmatched, ""]))
        return list(compress(range(len(rows)), map(new.__contains__, rows.lines)))

    def _keys(self, lines: Iterable[bytes], like: TextRows) -> list[str]:
        return TextRows.of(list(lines), like.forms).column(self._key) or []

    def _give_up(self) -> None:
        self._pause = self._batches_left = 2 * self._pause + 1


class Skipped:
    """The rows that a run has skipped, for publishing."""

    def __init__(self, conn: Connection, sync: Sync, staging: Staging, target: Target) -> None:
        self._conn = conn
        self._staging = staging
        self._target = target
        self._sync = sync.name
        self._baseline = _saved_baseline(staging) if sync.mode.upserts else None
        query = f"SELECT coalesce(sum(skipped), 0)::bigint FROM {staging.ranges}"
        self.rows: int = run(conn, query).fetchall()[0][0] if self._baseline else 0

    def settle(self, table: Table | None) -> None:
        """Lists the table's other keys, for `unread` in this transaction. Raises if a skipped row may have changed."""
        if not (self.rows and (baseline := self._baseline)):
            return
        now = table and _baseline_of(self._conn, self._target, table, self._sync, [*baseline.columns], baseline.key)
        if not (now and now.keeps_shape_of(baseline)):
            raise _changed()
        self._list_the_others(baseline)
        if self._are_muddled(quoted(baseline.key)):
            raise StartOver("state_mismatch", "The destination's table orders or compares keys unlike the source.")

    def unread(self) -> Condition | None:
        """Whether the target's row has a key that was neither skipped nor staged. None if no row was skipped.

        The keys are listed and indexed, since some plans would otherwise scan staging for each such row.
        """
        if not (self.rows and self._baseline):
            return None
        staging, key = self._staging, quoted(self._baseline.key)
        keys = f"pg_temp._rowcall_unread_{self._baseline.oid}"
        run(
            self._conn,
            f"""CREATE TEMPORARY TABLE {keys} ON COMMIT DROP AS
                    SELECT key FROM {staging.unmatched} EXCEPT SELECT {key} FROM {staging.rows};
                CREATE INDEX ON {keys} (key); ANALYZE {keys}""",
        )
        return lambda alias: f"EXISTS (SELECT FROM {keys} u WHERE u.key = {alias}.{key})"

    def _list_the_others(self, baseline: Baseline) -> None:
        """Adds to the unmatched keys those of the rows that were never compared."""
        conn, ranges, unmatched = self._conn, self._staging.ranges, self._staging.unmatched
        key, rows = f"t.{quoted(baseline.key)}", f"ONLY {self._target.sql} t"
        counts = f"count(*) FILTER (WHERE {baseline.is_old}), count(*) FILTER (WHERE NOT ({baseline.can_match}))"
        [(old_rows, unmatchable)] = run(conn, f"SELECT {counts} FROM {rows}")
        if old_rows != baseline.old_rows:
            raise _changed()
        if unmatchable:
            run(conn, f"INSERT INTO {unmatched} SELECT {key} FROM {rows} WHERE NOT ({baseline.can_match})")
        configure(conn, _BY_INDEX)
        run(
            conn,
            f"""
            INSERT INTO {unmatched}
            SELECT {key} FROM {rows} WHERE {key} < (SELECT low FROM {ranges} ORDER BY low LIMIT 1) UNION ALL
            SELECT {key} FROM {rows} WHERE {key} > (SELECT high FROM {ranges} ORDER BY low DESC LIMIT 1) UNION ALL
            SELECT inside.* FROM {self._gaps},
                   LATERAL (SELECT {key} FROM {rows} WHERE {key} > gap.high AND {key} < gap.next OFFSET 0) inside;
            SET LOCAL enable_seqscan TO DEFAULT; ANALYZE {unmatched}
            """,
        )

    @property
    def _gaps(self) -> str:
        return f"(SELECT high, lead(low) OVER (ORDER BY low) AS next FROM {self._staging.ranges}) gap"

    def _are_muddled(self, key: str) -> bool:
        """Whether ranges overlap, or a key was both staged and skipped. The target may order or tell keys otherwise."""
        listed = f"SELECT {key} FROM {self._staging.rows} EXCEPT SELECT key FROM {self._staging.unmatched}"
        both = f"({listed}) new JOIN ONLY {self._target.sql} t USING ({key})"
        return has_rows(self._conn, f"{self._gaps} WHERE next <= high") or has_rows(self._conn, both)


def _saved_baseline(staging: Staging) -> Baseline | None:
    saved = staging.baseline()
    return msgspec.json.decode(saved, type=Baseline) if saved else None


def _changed() -> StartOver:
    return StartOver("state_mismatch", "Something changed the destination's table while the run compared rows with it.")
