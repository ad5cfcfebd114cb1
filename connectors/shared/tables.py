"""Rules that the `postgres` and `sql` destinations share: rows that no table takes, names, and the order of tables."""

import re
from graphlib import CycleError, TopologicalSorter
from hashlib import blake2b
from typing import TypeVar

from ...config.sync import Sync
from ...records.outcome import Fault
from ..context import Context

_Table = TypeVar("_Table")

PUBLISHING = -1  # The ledger's line for publishing. Each slice has the line of its own number.
BAD_FIELD_NAME = Fault("22021", "invalid_text", "A field's name holds NUL or half a surrogate pair.")


def too_many_fields(limit: int) -> Fault:
    return Fault("54011", "too_large", f"The row has more than {limit:,} fields.")


def null_key(field: str) -> Fault:
    return Fault(
        "23502",
        "null_key",
        f"The key field {field!r} is null or missing.",
        field=field,
        detail="a key cannot be null or missing",
    )


def is_storable(field: str) -> bool:
    return not any(character == "\0" or "\ud800" <= character <= "\udfff" for character in field)


def name_suffix(field: str) -> str:
    """A hash that keeps a column's name unique where the field's own name must be cut short or changed."""
    return "_" + blake2b(field.encode(errors="surrogatepass"), digest_size=5).hexdigest()


def table_label(sync: Sync) -> str:
    settings = sync.destination.settings
    return f"the table {settings.get('table') or settings['path']}"


def parents_first(parents: dict[_Table, set[_Table]]) -> list[tuple[_Table, ...]]:
    """The tables, each after those that it refers to. Those in a circle come together."""
    circles: dict[_Table, tuple[_Table, ...]] = {table: (table,) for table in parents}
    while True:
        sorter = TopologicalSorter[tuple[_Table, ...]]()
        for table, circle in circles.items():
            sorter.add(circle, *(circles[parent] for parent in parents[table] if circles[parent] != circle))
        try:
            return list(sorter.static_order())
        except CycleError as error:
            joined = tuple(table for circle in error.args[1][1:] for table in circle)
            circles |= dict.fromkeys(joined, joined)


def staging_prefix(context: Context) -> str:
    """The start of the name of each staging table or file. The run's generation follows it."""
    return f"_rowcall_{context.staging_id}_"


def is_spent(name: str, context: Context, this_one_too: bool) -> bool:
    """Whether `name` is staging of an earlier generation, which can no longer be resumed, or if asked of this one."""
    parts = re.fullmatch(r"(.*_)(\d+)(?:_rows|_ledger|_ranges|_unmatched|_trial|-journal)?", name)
    return bool(parts and parts[1] == staging_prefix(context) and int(parts[2]) < context.generation + this_one_too)
