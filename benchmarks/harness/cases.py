"""The work that is timed."""

from dataclasses import dataclass, replace
from typing import Literal, Self

from .shapes import FLAT, NESTED, NON_ASCII, ORDERS, SPARSE, WIDE, Columns, Shape


class Keys(dict[str, object]):
    """A block of the project file, in a case. Cases are told apart by their names."""

    def __hash__(self) -> int:
        return 0


@dataclass(frozen=True)
class PagedApi:
    paginator: Literal["offset", "cursor"]
    page_size: int = 1000
    latency_seconds: float = 0


@dataclass(frozen=True)
class Table:
    """In Postgres."""


@dataclass(frozen=True)
class Schema:
    """In Postgres: so many tables, each with the case's rows."""

    tables: int = 2


@dataclass(frozen=True)
class SearchIndex:
    """In OpenSearch, with one shard."""


@dataclass(frozen=True)
class DuckdbFile:
    """One that does not exist yet."""


@dataclass(frozen=True)
class SqlDatabase:
    """A SQLite file, or a MariaDB server of the trial's own."""

    kind: Literal["sqlite", "mariadb"]


@dataclass(frozen=True)
class Warehouse:
    """A table that does not exist yet. A lake is on a disk, and ClickHouse is its engine behind the tests' server."""

    kind: Literal["delta", "iceberg", "clickhouse"]


@dataclass(frozen=True)
class CsvFile:
    """As Postgres writes one, with a header."""


@dataclass(frozen=True)
class JsonLinesFile:
    """One object a line."""


@dataclass(frozen=True)
class ParquetFile:
    """Compressed with Snappy."""


@dataclass(frozen=True)
class Frame:
    """Of pandas, in the memory of the program that loads it."""


@dataclass(frozen=True)
class Receiver:
    batch_size: int = 100
    in_flight: int = 8
    latency_seconds: float = 0
    refuses_every: int = 0  # Rows whose id is a multiple of this, each in its own item of the reply.


@dataclass(frozen=True)
class Comparison:
    """The destination holds the source's rows already, and what is timed is finding those that differ."""

    changes: int = 0
    is_streamed: bool = False  # One column has another type at the destination, so Postgres cannot sum the rows.


@dataclass(frozen=True)
class Shaped:
    """What shaping should make of a table's rows: the SQL for each column that differs, or None for one that goes."""

    columns: tuple[tuple[str, str | None], ...] = ()
    where: str = "true"


@dataclass(frozen=True)
class Case:
    name: str
    rows: int
    source: PagedApi | Table | Schema | CsvFile | ParquetFile | Frame | SearchIndex | SqlDatabase
    destination: Table | Receiver | DuckdbFile | CsvFile | JsonLinesFile | ParquetFile | Warehouse | SqlDatabase = (
        Table()
    )
    mode: Literal["append", "upsert", "replace", "mirror"] = "append"
    # Whether the table already holds an earlier edition of every row. Otherwise there is no table.
    prefilled: bool = False
    changes_every: int = 0  # The earlier edition differs only in rows whose id is a multiple of this.
    changes_only: bool = False
    shaped: Shaped | None = None
    reads_only_changes: bool = False  # A query picks those rows, in place of `changes_only`.
    comparison: Comparison | None = None
    own_shape: Shape | None = None
    has_users_table: bool = False  # Made beforehand, empty, with a primary key.
    sync_keys: tuple[tuple[str, object], ...] = ()  # Rowcall's, in place of the usual ones.
    copies: int = 1  # Of the rows, each with ids of its own, to make a very large source quickly.
    only: tuple[str, ...] = ()  # The contenders that run it, where not all that can.
    is_run_once: bool = False
    beside: str | None = None  # The case whose time its own is set against.
    title: str = ""
    goal: float | None = None  # Warm, against the best peer.

    @property
    def shape(self) -> Shape:
        return self.own_shape or (ORDERS if isinstance(self.source, PagedApi) else FLAT)

    @property
    def columns(self) -> Columns:
        return self.shape.columns

    @property
    def columns_after(self) -> Columns:
        """Those that the destination should have."""
        shaped = dict(self.shaped.columns if self.shaped else ())
        return {name: self.columns.get(name, "text") for name in {**self.columns, **shaped} if shaped.get(name, name)}

    @property
    def all_rows(self) -> int:
        return self.rows * self.copies * (self.source.tables if isinstance(self.source, Schema) else 1)

    @property
    def refused_rows(self) -> int:
        every = self.destination.refuses_every if isinstance(self.destination, Receiver) else 0
        return every and self.rows // every

    @property
    def differing_rows(self) -> int:
        return min(self.comparison.changes, self.all_rows) if self.comparison else 0

    @property
    def warm_up(self) -> "Case":
        """Run untimed first, to bring a contender's files into memory and make the local stack's data directory."""
        source = PagedApi("offset", page_size=10) if isinstance(self.source, PagedApi) else _plain(self.source)
        destination = _plain(self.destination)
        return Case("warm-up", 100, source, destination, comparison=self.comparison and Comparison())

    def scaled(self, factor: float) -> Self:
        return replace(self, rows=max(round(self.rows * factor), 1))


def _plain(end):
    return end if isinstance(end, Warehouse | SqlDatabase) else type(end)()


_WARM = ("rowcall-warm",)
_SLOW_API = PagedApi("offset", page_size=100, latency_seconds=0.05)
_UPSERT = Case("", 500_000, PagedApi("offset"), mode="upsert", prefilled=True)
_MILLION = Case("", 500_000, Table(), copies=2)
_AGAIN = replace(_MILLION, prefilled=True, changes_every=100)
_PEERS = (
    Case("offset", 500_000, PagedApi("offset"), title="Offset API", goal=8),
    Case("cursor", 500_000, PagedApi("cursor"), title="Cursor API", goal=5),
    replace(_UPSERT, name="upsert", title="Offset API, upsert", goal=4),
    replace(_UPSERT, name="upsert-tenth", changes_every=10, title="Offset API, upsert of a tenth", goal=6),
    Case("slow", 20_000, _SLOW_API, title="Slow API", goal=6),
    Case("tiny", 100, PagedApi("offset"), title="Offset API", goal=2),
    replace(_MILLION, name="table", title="Postgres to Postgres", goal=4),
    replace(_AGAIN, name="table-upsert", mode="upsert", title="Postgres, second upsert", goal=4),
    replace(_AGAIN, name="table-mirror", mode="mirror", title="Postgres, second mirror", goal=4),
    replace(_MILLION, name="csv", source=CsvFile(), title="CSV to Postgres", goal=3),
    replace(_MILLION, name="to-csv", destination=CsvFile(), title="Postgres to CSV", goal=5),
    replace(_MILLION, name="to-jsonl", destination=JsonLinesFile(), title="Postgres to JSON Lines", goal=5),
    Case("to-parquet", 500_000, Table(), ParquetFile(), title="Postgres to Parquet", goal=2),
    Case("from-parquet", 500_000, ParquetFile(), title="Parquet to Postgres", goal=2),
    Case("frame", 500_000, Frame(), copies=2, title="pandas frame to Postgres", goal=2),
)
_LIKE_OFFSET = Case("", 500_000, PagedApi("offset"), only=_WARM, beside="offset")
_LIKE_TABLE = replace(_MILLION, only=_WARM, beside="table")
_HASHED = "encode(sha256(convert_to(email, 'UTF8')), 'hex')"
_FIVE = {name: name for name in ("id", "customer", "amount", "created_at")} | {"email": "sha256(email)"}
_FLATTENED = (("address", None), *((f"address__{name}", f"address ->> '{name}'") for name in ("street", "city")))


def _shaping(name: str, setting: object, *columns: tuple[str, str | None], where: str = "true") -> Case:
    return replace(_LIKE_TABLE, name=f"table-{name}", sync_keys=((name, setting),), shaped=Shaped(columns, where))


_VERIFY = Case("verify", 500_000, Table(), mode="mirror", comparison=Comparison(), copies=2, only=(*_WARM, "reladiff"))
_UPSERT_FEW = Case(
    "",
    500_000,
    Table(),
    mode="upsert",
    changes_every=100,
    reads_only_changes=True,
    copies=20,
    only=_WARM,
    is_run_once=True,
)
GROUPS = {
    "peers": _PEERS,
    "shapes": tuple(
        Case(shape.name, 100_000, PagedApi("offset"), own_shape=shape) for shape in (WIDE, SPARSE, NESTED, NON_ASCII)
    ),
    "settings": (
        replace(_LIKE_OFFSET, name="users-table", has_users_table=True),
        replace(_LIKE_OFFSET, name="no-key", sync_keys=(("key", ()),)),
        replace(_LIKE_OFFSET, name="where", sync_keys=(("where", "status != 'lost'"),)),
    ),
    "shaping": (
        _shaping("where", "status != 'returned' && quantity > `2`", where="status <> 'returned' AND quantity > 2"),
        _shaping("columns", Keys(_FIVE), *((it, None) for it in FLAT.columns if it not in _FIVE), ("email", _HASHED)),
        _shaping("drop", ("email", "note"), ("email", None), ("note", None)),
        _shaping("add", Keys(contact="lower(email)"), ("contact", "lower(email)")),
        _shaping("incremental", Keys(field="created_at")),
        replace(_LIKE_TABLE, name="table-nested", own_shape=ORDERS),
        replace(_shaping("flatten", True, *_FLATTENED), own_shape=ORDERS, beside="table-nested"),
    ),
    "databases": (
        Case("tables", 1000, Schema(100), mode="replace", title="100 tables, Postgres to Postgres", goal=5),
        Case("tables-mirror", 1000, Schema(100), mode="mirror", only=_WARM, beside="tables"),
        Case("tables-200", 1000, Schema(200), mode="replace", only=_WARM, is_run_once=True),
        Case("tables-2000", 1000, Schema(2000), mode="replace", only=_WARM, is_run_once=True, beside="tables-200"),
    ),
    "warehouses": (
        Case("to-delta", 500_000, Table(), Warehouse("delta"), copies=2, title="Postgres to Delta", goal=2),
        Case("to-iceberg", 500_000, Table(), Warehouse("iceberg"), copies=2, title="Postgres to Iceberg", goal=2),
        Case("to-clickhouse", 500_000, Table(), Warehouse("clickhouse"), copies=2, title="Postgres to ClickHouse"),
        Case("to-duckdb", 500_000, Table(), DuckdbFile(), copies=2, title="Postgres to DuckDB", goal=2),
    ),
    "warehouse-upserts": (
        *(
            replace(_UPSERT_FEW, name=f"upsert-{it}", destination=Warehouse(it))
            for it in ("delta", "iceberg", "clickhouse")
        ),
        replace(_UPSERT_FEW, name="upsert-duckdb", destination=DuckdbFile()),
    ),
    "sql": (
        Case("to-sqlite", 500_000, Table(), SqlDatabase("sqlite"), copies=2, title="Postgres to SQLite", goal=2),
        Case("from-sqlite", 500_000, SqlDatabase("sqlite"), copies=2, title="SQLite to Postgres", goal=2),
        Case("to-mariadb", 500_000, Table(), SqlDatabase("mariadb"), copies=2, title="Postgres to MariaDB", goal=2),
        Case("from-mariadb", 500_000, SqlDatabase("mariadb"), copies=2, title="MariaDB to Postgres", goal=2),
    ),
    "million": (replace(_AGAIN, name="changes", mode="upsert", changes_only=True, only=_WARM, beside="table"),),
    "verifying": (
        replace(_VERIFY, title="Verify, equal", goal=2),
        replace(_VERIFY, name="verify-changes", comparison=Comparison(100), title="Verify, 100 changes", goal=5),
        replace(_VERIFY, name="verify-10m", copies=20, only=_WARM, is_run_once=True, beside="verify"),
        replace(_VERIFY, name="verify-streamed", comparison=Comparison(0, True), only=_WARM, beside="table"),
    ),
    "large": tuple(
        replace(
            case,
            name=f"{case.name}-10x",
            copies=10 * case.copies,
            only=_WARM,
            is_run_once=True,
            beside=case.name,
            goal=None,
        )
        for case in _PEERS
        if case.rows == 500_000 and case.source != Frame()  # A frame is in memory, however large it is.
    ),
    "extras": (
        Case("opensearch", 500_000, SearchIndex()),
        Case("duckdb", 500_000, PagedApi("offset"), DuckdbFile()),
        Case("csv-2gb", 500_000, CsvFile(), copies=36, only=_WARM, is_run_once=True),
        Case("to-http", 500_000, Table(), Receiver(latency_seconds=0.02)),
        Case("to-http-no-latency", 500_000, Table(), Receiver()),
        Case("refusals", 1_000_000, Table(), Receiver(refuses_every=10)),
    ),
}
CASES = {case.name: case for cases in GROUPS.values() for case in cases}
