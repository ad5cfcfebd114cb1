"""Rules that the `postgres` and `sql` destinations share: rows that no table takes, new columns, and staging names."""

import re
from hashlib import blake2b

from ...config.sync import Sync
from ...records.column_types import type_named
from ...records.errors import PermanentError, bad_configuration
from ...records.outcome import Fault
from ..context import Context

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
    return f"the table {sync.destination.settings['table']}"


def adds_column(sync: Sync, new_columns: str | None, field: str, *, made_by_rowcall: bool) -> bool:
    """Whether an existing table gains a column for a new field. Raises where `new_columns` is `fail`."""
    choice = new_columns or ("add" if made_by_rowcall else "fail")
    if choice == "fail":
        raise PermanentError(
            "new_columns",
            f"The rows have the field {field!r}, which {table_label(sync)} lacks. "
            "Add the column and resume the run, or set `new_columns` to `add` or `ignore`.",
        )
    return choice == "add"


def turns_to_text(column_type: str, in_source: str | None) -> bool:
    """Whether Rowcall's own column of numbers must become text, as its source has. Otherwise '01067' would be 1067."""
    old, new = type_named(column_type), type_named(in_source or "")
    return bool(old and new and old.is_number and new.is_text)


def type_conflict(sync: Sync, field: str, declared: str, found: str) -> PermanentError:
    return bad_configuration(
        f"`types` makes {field!r} {declared}, but it {found} in {table_label(sync)}. "
        "Alter the column, drop the table, or change `types`."
    )


def staging_prefix(context: Context) -> str:
    """The start of the name of each staging table or file. The run's generation follows it."""
    return f"_rowcall_{context.staging_id}_"


def is_spent(name: str, context: Context, this_one_too: bool) -> bool:
    """Whether `name` is staging of an earlier generation, which can no longer be resumed, or if asked of this one."""
    generation = re.fullmatch(rf"{staging_prefix(context)}(\d+)(_rows|_ledger|_trial|-journal)?", name)
    return generation is not None and int(generation[1]) < context.generation + this_one_too
