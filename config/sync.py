"""A sync's definition: what the project file says, and what a run keeps as its snapshot."""

import re
import shlex
from collections.abc import Mapping, Sequence
from datetime import timedelta
from typing import Annotated, Any, ClassVar, Literal, Self, get_args
from zoneinfo import ZoneInfo

import msgspec

from ..records.changes import LogState
from ..records.identity import digest
from ..records.limits import MAX_DEPTH
from ..records.losses import Rule
from ..records.moments import Format, moment_of
from ..records.names import SEPARATOR, snake_case
from ..records.notations import DATE, Notation, check_send_as
from ..records.rows import Scalar, to_json
from ..records.sources import Moment
from ..records.tables import Table
from .fields import Allowance, HttpUrl, RowExpression, Settings, Text, checked
from .modes import Mode
from .references import names_in, strings_in
from .schedules import check_schedule, check_timezone
from .steps import Step

PARAMETER_NAME = r"[A-Za-z_][A-Za-z0-9_]*"
TABLE_MARK = "/"  # Between the name of a sync of many tables and a table's, in the name of that table's sync.
FRAME = "frame"  # The type of the source whose rows were given to `rowcall.sync`.
INDEX = "_index"  # The field in which `unnest` numbers the elements of a list, from 0.

EndedStatus = Literal["completed", "completed_with_failures", "failed", "cancelled"]
_NOT_ABOUT_THE_PARENT = (401, 403, 407, 408, 429)
_TIMESTAMP = re.compile(r"(?i)timestamp")


def _check_type_name(name: str) -> None:
    if not re.fullmatch(r"[A-Za-z_][\w. ]*(\(\d+(, ?-?\d+)?\)[A-Za-z ]*)?(\[\])*", name):
        raise ValueError("must name a column type, such as timestamptz, numeric(12,2) or text[]")


def _name_of(path: Sequence[str], style: str | None) -> str:
    return snake_case(path) if style else SEPARATOR.join(path)


class Retry(Settings, frozen=True):
    attempts: Annotated[int, msgspec.Meta(ge=1, le=1000)] = 8
    max_wait: timedelta = timedelta(seconds=30)


class Notify(Settings, frozen=True):
    url: HttpUrl
    statuses: tuple[EndedStatus, ...] = get_args(EndedStatus)

    def __post_init__(self) -> None:
        if not self.statuses:
            raise ValueError("needs at least one of `statuses`; leave the key out for all of them")


class Verify(Settings, frozen=True):
    schedule: Annotated[str, checked(check_schedule)]
    repair: bool = False


class Incremental(Settings, frozen=True):
    field: Text | None = None
    param: Text | None = None
    format: Format | None = None
    start: Text | None = None
    lookback: timedelta = timedelta()
    send_as: Annotated[str, checked(check_send_as)] | None = None
    timezone: Annotated[str, checked(check_timezone)] | None = None

    @property
    def zone(self) -> ZoneInfo | None:
        return ZoneInfo(self.timezone) if self.timezone else None

    def notation(self, *, of_dates: bool = False) -> Notation:
        """How times are sent to an API: by `send_as`, or else as the cursor field has them."""
        usual = self.format if self.format in ("epoch", "epoch_ms") else DATE if of_dates else "iso"
        return Notation(self.send_as or usual or "iso", self.zone)

    def __post_init__(self) -> None:
        if (self.send_as or self.timezone) and self.format == "number":
            raise ValueError("takes `send_as` and `timezone` only for times, not with `format: number`")
        if names_in([self.send_as, self.timezone]):
            raise ValueError("cannot take ${NAME} in `send_as` or `timezone`")
        if self.start is not None:
            self.moment(self.start, "has a `start` that")
        if self.lookback and self.format == "number":
            raise ValueError("cannot look back by a duration on a plain number; use `format: epoch` if it is a time")

    def moment(self, text: str, subject: str) -> Moment:
        """A mark as a person writes it. A time may be given in ISO, whatever the source's format."""
        for written_as in (self.format, "number" if self.format == "number" else "iso"):
            try:
                if (moment := moment_of(text, written_as, self.zone)) is not None:
                    return moment
            except ValueError:
                continue
        raise ValueError(f"{subject} is neither a time such as 2026-01-31T00:00:00Z nor in the `format` of the field")


class Backfill(msgspec.Struct, frozen=True):
    """The range of the cursor field that one run reads, as a person wrote it. It leaves out `end`."""

    start: str | None = None
    end: str | None = None

    def bounds(self, incremental: Incremental) -> tuple[Moment | None, Moment | None]:
        """With no start of its own, it begins at `incremental.start`. Raises ValueError for what is no range."""
        first = incremental.start if self.start is None else self.start
        start = None if first is None else incremental.moment(first, "The start of the backfill")
        end = None if self.end is None else incremental.moment(self.end, "The end of the backfill")
        if start is not None and end is not None and (type(start) is not type(end) or start >= end):  # type: ignore[operator]
            raise ValueError("A backfill must start before it ends, and both must be times or both numbers")
        return start, end


class ForEach(Settings, frozen=True, kw_only=True):
    """`source.for_each`: one read for each value, or for each row of another sync's source."""

    name: Text = msgspec.field(name="as")
    values: list[Any] = []
    sync: Text | None = None
    gone_status: tuple[Annotated[int, msgspec.Meta(ge=400, le=499)], ...] = ()

    def __post_init__(self) -> None:
        if bool(self.values) == bool(self.sync):
            raise ValueError("needs either `values` or `sync`, and not both")
        if not re.fullmatch(r"(?!row$)[A-Za-z_]\w*", self.name, re.ASCII):
            raise ValueError("needs an `as` of letters, digits and underscores, other than `row`")
        if len(set(map(to_json, self.values))) < len(self.values):
            raise ValueError("has a value twice, so its rows would be read twice")
        if names_in(self.values):
            raise ValueError("cannot take ${NAME} among its `values`, since they are stored and shown")
        if set(self.gone_status) & set(_NOT_ABOUT_THE_PARENT):
            raise ValueError("cannot take a status about credentials or throttling as `gone_status`")

    def names_used_in(self, settings: Any) -> set[str]:
        """The parent's own name, and its fields as `{name.field}` has them."""
        pattern = re.compile(rf"\{{({self.name}(?:\.\w+)+)\}}", re.ASCII)
        return {self.name, *(name for text in strings_in(settings) for name in pattern.findall(text))}


class Range(Settings, frozen=True):
    """A range in `within`. It includes `from` and leaves out `to`."""

    start: Scalar = msgspec.field(default=None, name="from")
    end: Scalar = msgspec.field(default=None, name="to")

    def __post_init__(self) -> None:
        if self.start is None and self.end is None:
            raise ValueError("needs `from`, `to` or both")


class Unnest(Settings, frozen=True):
    """A row for each element at `path`, with these fields of its parent."""

    path: RowExpression
    parent: dict[str, RowExpression] = {}

    def __post_init__(self) -> None:
        if INDEX in self.parent:
            raise ValueError(f"cannot have `{INDEX}` in `parent`, since that is each element's place in its list")


class SyncOptions(Settings, frozen=True, kw_only=True):
    """The keys of a sync, other than its two ends."""

    mode: Mode
    key: tuple[Text, ...] = ()
    types: dict[str, Annotated[str, checked(_check_type_name)]] = {}
    infer_types: bool = False
    on_inexact: dict[str, Rule] = {}
    parameters: dict[str, Scalar] = {}
    concurrency: Annotated[int, msgspec.Meta(ge=1, le=256)] = 8
    retry: Retry = Retry()
    max_failed: Allowance | None = None
    allow_mass_delete: bool = False
    capture_errors: bool = False
    dead_letters: bool = True
    keep_failed_rows: bool | Literal["shaped", "source"] = True
    schedule: Annotated[str, checked(check_schedule)] | None = None
    timezone: Annotated[str, checked(check_timezone)] = "UTC"
    verify: Verify | None = None
    notify: Notify | None = None
    after: tuple[Text, ...] = ()
    then: tuple[Step, ...] = ()
    incremental: Incremental | None = None
    changes_only: bool = False
    on_delete: Literal["delete", "clear", "mark"] = "delete"
    columns: dict[str, RowExpression] = {}
    unnest: Unnest | None = None
    drop: tuple[Text, ...] = ()
    add: dict[str, RowExpression] = {}
    flatten: bool | Annotated[int, msgspec.Meta(ge=1, le=MAX_DEPTH)] = False
    names: Literal["snake_case"] | None = None
    where: RowExpression | None = None
    within: dict[str, str | int | float | bool | Range] = {}
    per_table: dict[str, dict[str, Any]] = {}  # By pattern, the keys that differ for some of the source's `tables`.

    @property
    def marks_deletes(self) -> bool:
        return self.on_delete == "mark"

    @property
    def lifetime_setting(self) -> str | None:
        """The setting by which it keeps rows that have ended, for messages. None where it keeps none."""
        return "`mode: history`" if self.mode.keeps_versions else "`on_delete: mark`" if self.marks_deletes else None

    @property
    def remembers(self) -> bool:
        """Whether it holds back the rows that earlier runs have delivered."""
        return bool(self.incremental or self.changes_only)

    @property
    def cursor(self) -> tuple[str | None, str | None] | None:
        """What its marks are values of: the field of `incremental`, and its format and zone."""
        if not (incremental := self.incremental):
            return None
        return incremental.field, " ".join(filter(None, [incremental.format, incremental.timezone])) or None

    @property
    def types_digest(self) -> int:
        return digest(to_json(sorted(self.types.items())))

    def __post_init__(self) -> None:
        msgspec.structs.force_setattr(self, "mode", Mode(self.mode))  # A plug-in's tests may give it as text.
        if self.unnest and len(self.unnest.parent) == 1 and not self.key:
            key = tuple(_name_of([name], self.names) for name in (*self.unnest.parent, INDEX))
            if not self.columns or all(map(self.is_among_columns, key)):
                msgspec.structs.force_setattr(self, "key", key)
        self._check_changes()
        if self.columns and (self.drop or self.add):
            raise ValueError("cannot have `drop` or `add` with `columns`, which already names all that is sent")
        if len(set(self.key)) < len(self.key):
            raise ValueError("names a field twice in `key`")
        for name in self.parameters:
            if not re.fullmatch(rf"{PARAMETER_NAME}(\.\w+)*", name):
                raise ValueError(f"has the parameter {name!r}, but names hold only letters, digits and underscores")

    def _check_changes(self) -> None:
        if self.incremental and self.mode.removes_rows:
            raise ValueError(
                f"cannot be `incremental` with `mode: {self.mode}`, which would remove every row that it did not "
                "read. Use `mode: upsert`, or read everything with `mode: mirror` and `changes_only: true`"
            )
        if self.changes_only and self.mode.replaces:
            raise ValueError("cannot have `changes_only` with `mode: replace`; use `mode: mirror`")
        if self.on_delete == "clear" and not (self.mode.mirrors and self.columns.keys() - set(self.key)):
            raise ValueError("needs `mode: mirror`, and `columns` to name the fields to blank, for `on_delete: clear`")
        if self.marks_deletes and not self.mode.mirrors:
            raise ValueError("needs `mode: mirror` for `on_delete: mark`")
        for name in self.key if self.columns else ():
            if not self.is_among_columns(name):
                raise ValueError(f"has `{name}` in `key`, but not among its `columns`, whose new names `key` uses")

    def is_among_columns(self, name: str) -> bool:
        """Whether `columns` makes a column of this final name, or an object that `flatten` could make it from."""
        path = name.split(SEPARATOR) if self.flatten else [name]
        rests = [path[start:] for start in range(1, len(path) + 1)]
        return any(_name_of([column, *rest], self.names) == name for column in self.columns for rest in rests)


class Shaping(msgspec.Struct, frozen=True, kw_only=True, omit_defaults=True):
    """All that decides what a source's row becomes. It is stored with an owed row, and compared as text."""

    key: tuple[str, ...] = ()
    folds_key: bool = False
    where: str | None = None
    columns: tuple[tuple[str, str], ...] = ()  # Each name with its expression.
    times: tuple[tuple[str, str | None], ...] = ()  # Each field that `types` makes a time, with its epoch unit.
    drop: tuple[str, ...] = ()
    add: tuple[tuple[str, str], ...] = ()
    flatten: int = 0  # How many levels of objects.
    names: str | None = None
    unnest: tuple[str, tuple[tuple[str, str], ...]] | None = None  # Its path, and each field from the parent.
    variables: str = ""  # With an owed row: a fingerprint of the values of the variables in its expressions.

    def name_of(self, *path: str) -> str:
        """The final name of a field, or of a nested one, unless another field has it first."""
        return _name_of(path, self.names)

    @property
    def makes_rows(self) -> bool:
        """Whether it makes new rows, from which the source's rows cannot be had back."""
        return bool(self.columns or self.drop or self.add or self.flatten or self.names or self.unnest)

    @property
    def expressions(self) -> dict[str, str]:
        """Each expression, by its key in the project file."""
        path, parent = self.unnest or (None, ())
        blocks = {"columns": self.columns, "add": self.add, "unnest.parent": parent}
        named = {f"{block}.{name}": text for block, pairs in blocks.items() for name, text in pairs}
        return named | {key: text for key, text in (("where", self.where), ("unnest.path", path)) if text}

    @property
    def key_expressions(self) -> list[str]:
        """What each field of the key is made from."""
        made = {self.name_of(name): text for name, text in self.columns or self.add}
        return [made.get(name, name) for name in self.key]

    @property
    def of_key(self) -> tuple[object, ...]:
        """The part that decides a row's identity."""
        times = dict(self.times)
        return self.folds_key, self.unnest, *self.key_expressions, *(times.get(name, "") for name in self.key)

    @property
    def of_rows(self) -> "Shaping":
        """The part that decides what a row holds."""
        return msgspec.structs.replace(self, where=None)

    @property
    def text(self) -> str:
        """As JSON, in which the order of the columns does not show."""
        ordered = {name: tuple(sorted(getattr(self, name))) for name in ("columns", "drop", "add")}
        return msgspec.json.encode(msgspec.structs.replace(self, **ordered)).decode()


class Endpoint(msgspec.Struct, frozen=True, kw_only=True):
    """A source or destination. Its settings have been checked, and still hold their `${NAME}` references."""

    id: str
    type: str
    settings: dict[str, Any]
    account: str | None = None  # The user's name for the account that its credentials open.


class Masked(msgspec.Struct, frozen=True, array_like=True):
    """A value that a stored definition holds masked, since it has a secret in it."""

    path: tuple[str | int, ...]
    sealed: bytes  # The value, encrypted. Empty once it has been removed.


class Capture(msgspec.Struct, frozen=True, kw_only=True):
    """What one table's run does under `cdc`."""

    state: LogState  # The table's, once the run has published.
    reads_changes: bool  # If not, it copies the table.
    is_again: bool  # Whether the table has been delivered before.
    is_direct: bool  # Whether the destination is an API, where only the key set knows what there is to delete.


class Sync(SyncOptions, frozen=True, kw_only=True):
    name: str
    workspace: str
    source: Endpoint
    destination: Endpoint
    directory: str = "."  # The project file's, which relative paths start from.
    has_one_writer: bool = False
    folds_key: bool = False
    for_each: ForEach | None = None
    parent: "Sync | None" = None  # The sync that `for_each` names.
    epochs: dict[str, str] = {}  # The unit of each field that `types` says is an epoch time.
    masked: tuple[Masked, ...] = ()  # Only a stored definition has any.
    full_refresh: bool = False  # Set only in the snapshot of a run that was started with it.
    is_unfiled: bool = False  # `rowcall copy` or `rowcall.sync` defined it, so `rowcall run` does not know it.
    is_copy: bool = False  # `rowcall copy` defined it, so what it makes is noted as a copy.
    writes_only_copies: bool = False  # It refuses a table or file that no copy made.
    backfill: Backfill | None = None  # Likewise.
    has_tables: bool = False  # Its source names many. A run of it makes a sync and a run for each.
    only_tables: tuple[str, ...] = ()  # The patterns of `--table`. Set only in a run's snapshot.
    table: Table | None = None  # Set where this is the sync of one table among many.
    cdc: bool = False  # Its source's log is read. It `has_tables`, even if its source names only one.
    follows: bool = False  # Set only in the snapshot of a run that waits for a change, and is one of a chain.
    explains: bool = False  # Set only in the snapshot of `retry --explain`.
    capture: Capture | None = None  # Set only in the snapshot of a table's run that reads the source.
    delete_key: tuple[str, ...] = ()  # What a change log has of a deleted row. It has no `key`, since keys repeat.

    @property
    def reads_changes(self) -> bool:
        """Whether this run is given only what has changed in its table, and so can tell nothing from what it lacks."""
        return bool(self.capture and self.capture.reads_changes)

    @property
    def folds_changes(self) -> bool:
        """Whether only the last change of each row matters."""
        return not (self.mode.appends or self.mode.keeps_versions)

    @property
    def deletes_by_key(self) -> bool:
        """Whether this run deletes the keys that its changes name."""
        return self.reads_changes and self.mode.mirrors

    @property
    def own_name(self) -> str:
        """The name in the project file. For the sync of one table among many, it is that of the whole."""
        return self.name.partition(TABLE_MARK)[0]

    @property
    def arguments(self) -> str:
        """How a command names it."""
        return f"{self.own_name} --table {shlex.quote(self.table.label)}" if self.table else self.name

    def for_retry(self) -> "Sync":
        """The definition for a retry, whose few rows are added to what a `replace` left, and may all fail again."""
        return msgspec.structs.replace(self, mode=Mode.APPEND if self.mode.replaces else self.mode, max_failed=None)

    @property
    def clears(self) -> bool:
        """Whether publishing to a table first deletes all its rows, or all that are `within` its scope."""
        return self.mode.replaces or self.full_refresh

    @property
    def rebuilds(self) -> bool:
        """Whether it lays out Rowcall's own table afresh. Not with `within`, since other rows stay."""
        return self.full_refresh and not self.within

    @property
    def mirrors(self) -> bool:
        """Whether the keys that a read lacks are deleted, marked or closed. `history` must see every row for that."""
        sees_all = not (self.incremental or self.is_pushed_to or self.reads_changes)
        return (self.mode.mirrors and not self.reads_changes) or (self.mode.keeps_versions and sees_all)

    @property
    def tracks_keys(self) -> bool:
        return (
            self.changes_only or self.mirrors or bool(self.deletes_by_key and self.capture and self.capture.is_direct)
        )

    @property
    def always_removes_rows(self) -> bool:
        """Whether rows that were not read can go in any run, and not only in a full refresh."""
        return self.mode.replaces or self.mirrors

    @property
    def removes_rows(self) -> bool:
        """Whether rows that were not read can go in this run, which then has the brakes."""
        return self.always_removes_rows or self.full_refresh

    @property
    def removes_children(self) -> bool:
        """Whether a parent that is read loses the rows that `unnest` no longer makes of it, in a table."""
        return bool(self.unnest) and self.mode.upserts and not self.removes_rows

    @property
    def makes_rows(self) -> bool:
        return self.shaping.makes_rows

    @property
    def is_transformed(self) -> bool:
        """Whether the rows that are sent may be other than those that are read."""
        is_changed = self.makes_rows or self.folds_key
        return bool(is_changed or self.where or self.incremental or self.tracks_keys or self.for_each)

    @property
    def sends_rows_as_read(self) -> bool:
        return not (self.is_transformed or self.types or self.infer_types or self.on_inexact)

    @property
    def only_compares(self) -> bool:
        """Whether rows are held back, if at all, by their keys and contents alone, and sent as they were read."""
        is_changed = self.makes_rows or self.types or self.folds_key
        return self.tracks_keys and not (is_changed or self.where or self.incremental or self.for_each)

    @property
    def keeps_columns(self) -> bool:
        """Whether a batch can stay as columns, since nothing that the sync does needs its rows one by one."""
        by_row = self.unnest or self.for_each or self.folds_key or self.changes_only
        return not (by_row or (self.makes_rows and self.keeps_source_rows))

    @property
    def shaping(self) -> Shaping:
        times = sorted((name, self.epochs.get(name)) for name, kind in self.types.items() if _TIMESTAMP.match(kind))
        return Shaping(
            key=self.key,
            folds_key=self.folds_key,
            where=self.where,
            columns=tuple(self.columns.items()),
            times=tuple(times),
            drop=self.drop,
            unnest=(self.unnest.path, tuple(sorted(self.unnest.parent.items()))) if self.unnest else None,
            add=tuple(self.add.items()),
            flatten=MAX_DEPTH if self.flatten is True else int(self.flatten),
            names=self.names,
        )

    @property
    def keeps_source_rows(self) -> bool:
        """Whether a failed row keeps the row that it was shaped from. It does unasked if that cannot be read again."""
        return self.keep_failed_rows == "source" or (self.keep_failed_rows is True and self.is_pushed_to)

    @property
    def can_reshape_failed_rows(self) -> bool:
        """Whether what is kept of a failed row is enough to shape it under another definition."""
        return self.keeps_source_rows or not (self.makes_rows or self.epochs or self.for_each)

    @property
    def lineage(self) -> list["Sync"]:
        """Those whose sources are read for this one's sake, from the first, and then itself."""
        return [*(self.parent.lineage if self.parent else ()), self]

    @property
    def parent_names(self) -> set[str]:
        """What `for_each` adds to the parameters of this sync's source."""
        loops = (sync.for_each for sync in self.lineage if sync.for_each)
        return {name for loop in loops for name in loop.names_used_in(self.source.settings)}

    @property
    def connection(self) -> str:
        return f"{self.source.id}:{self.destination.id}"

    @property
    def ingests(self) -> bool:
        return self.source.type == "ingest"

    @property
    def reads_frame(self) -> bool:
        return self.source.type == FRAME

    @property
    def has_memory(self) -> bool:
        """Whether its runs use or renew what the sync remembers."""
        return bool(self.incremental or self.tracks_keys or self.full_refresh)

    @property
    def is_pushed_to(self) -> bool:
        """Whether its rows come as messages, which can be read only once."""
        return self.source.type in ("ingest", "queue")


class EndpointSettings(Settings, frozen=True):
    """The keys of one type of source or destination. Each connector subclasses this, and overrides what applies."""

    # The keys that say which rows these are, such as `url` and `table`, unlike those that say how to move them.
    address_keys: ClassVar[tuple[str, ...]]
    # Whether one run may read this source again, as a mirror does to look for missing keys.
    can_be_read_twice: ClassVar[bool] = True
    # Whether other credentials can lead to other rows at the same address, as with an API's test and live keys.
    has_accounts: ClassVar[bool] = True
    # Whether this source writes the mark into its requests as `incremental.send_as` and `timezone` say.
    takes_notation: ClassVar[bool] = False
    # Whether this destination is a table, which several syncs may share, each `within` its own rows.
    is_table: ClassVar[bool] = False
    # Whether this destination can be published to every few seconds, as a sync that follows a log does.
    can_keep_up: ClassVar[bool] = True

    def check_against(self, sync: SyncOptions) -> None:
        """Raise ValueError where these settings cannot serve that sync."""

    def check_parameters(self, parameters: dict[str, Scalar]) -> None:
        """Raise ValueError where a run's parameters cannot be used."""

    def parameters_used(self) -> set[str]:
        """The names of the parameters that these settings refer to, whether or not the sync declares them."""
        return set()

    def with_parameters(self, parameters: Mapping[str, Scalar]) -> Self:
        """These settings as the connector is given them. Call this once the variables are filled in."""
        return self

    def implied_key(self) -> tuple[str, ...]:
        """The fields that identify a row at this destination, for a sync that names no `key`."""
        return ()

    def address(self) -> dict[str, Any]:
        """The values of `address_keys`, without those left at their defaults.

        Its hash names a sync's marks and key sets, so a change to it makes the sync start afresh.
        """
        return {name: value for name, value in msgspec.to_builtins(self).items() if name in self.address_keys}

    def location(self, directory: str) -> dict[str, Any]:
        """`address`, in one spelling for all that mean the same. Call this once the variables are filled in."""
        return self.address()

    def in_files(self, directory: str) -> dict[str, Any]:
        """The settings that this block keeps in files. They count as part of its address and its credentials."""
        return {}

    def table_patterns(self) -> tuple[Sequence[str], Sequence[str]]:
        """The patterns of the tables that this source reads, if it reads many, and of those that it leaves out."""
        return (), ()

    def reads_log(self) -> bool:
        """Whether this source's changes are read from its log. It must then have `table_patterns`."""
        return False

    def of_table(self, table: Table) -> Self:
        """These settings for one table of a sync of many. Raise ValueError where they cannot serve one."""
        raise ValueError("can send many `tables` only to a database or to files")

    def keeps_schemas(self) -> bool:
        """Whether one of many tables goes by default to a schema of the same name. Needs the variables filled in."""
        return True

    def takes_one_writer(self) -> bool:
        """Whether this destination must be given one batch at a time, across all workers."""
        return False

    def takes_one_table(self) -> bool:
        """Whether a run of many tables must work on one at a time."""
        return self.takes_one_writer()

    def folds_key(self, sync: SyncOptions) -> bool:
        """Whether keys that differ only in case, or in the spaces around them, are one record at this destination."""
        return False

    def cursor_field(self, incremental: Incremental) -> str | None:
        """The field of this source's rows that `incremental` follows, or None where the source keeps bookmarks.

        Raise ValueError where the source cannot be read that way.
        """
        raise ValueError("cannot be read with `incremental`; use `changes_only: true` to send only what changed")
