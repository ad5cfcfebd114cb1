"""What a connector is told about the run that it serves."""

from collections.abc import Callable, Mapping, Sequence
from dataclasses import dataclass
from datetime import datetime, timedelta

from ..config.secrets import Secrets
from ..config.sync import Sync
from ..records.frames import Frame
from ..records.rows import Scalar
from ..records.sources import Moment, Quota, Requester
from ..records.vault import Vault


@dataclass(frozen=True, slots=True, kw_only=True)
class Context:
    sync: Sync  # As written, with its references unresolved: the only form that messages may quote.
    parameters: dict[str, Scalar]
    secrets: Secrets
    staging_id: str  # The same for every run of this sync, and for no other sync of any store.
    generation: int  # Higher for each later run, and each time a read starts over.
    lease: timedelta
    keeps_order: bool  # Whether a key's versions must be read one after another to arrive in order.
    # The Postgres type that `types`, or else the destination, gives each of these fields. It may connect to ask.
    column_types: Callable[[Sequence[str]], Mapping[str, str]]
    requests: Callable[[Quota], Requester]
    vault: Vault
    # With `incremental`: every row whose field is at least this, or is null, must be read. More do no harm.
    since: Moment | None = None
    until: Moment | None = None  # In a backfill: rows from here on are not needed.
    window: tuple[datetime, datetime] | None = None  # For a source with `Paging.window`: the times to ask for.
    # With `incremental`: what the chunks of earlier runs left.
    bookmarks: Callable[[], Mapping[str, str]] = dict
    frame: Frame | None = None  # The rows that the run was given, if its source is those.
    snapshot: str | None = None  # For one table of many: the name of the snapshot that all are read in.
    takes_columns: bool = False  # Rows given as `Columns` will reach the destination so, and save it work.
    takes_lines: bool = False  # The same, but only for a table's lines, whose fields are in one order in every row.
    # For a file's headings: the name for each that `key`, `types` or the table spells otherwise. It may connect.
    spellings: Callable[[Sequence[str]], Mapping[str, str]] = lambda headings: {}
