"""What a sync must be for a destination that finds its records by a match field."""

from ...config.sync import SyncOptions


def check_matching(sync: SyncOptions, id_property: str | None, *, most_fields: int) -> None:
    if sync.mode.replaces:
        raise ValueError("cannot `replace` its records; use `mode: mirror`, which deletes those that the source lost")
    if not sync.mode.upserts:
        return
    if id_property is None and len(sync.key) > most_fields:
        raise ValueError(f"matches on at most {most_fields} of a row's fields; shorten `key`, or set `id_property`")
    if id_property and sync.mode.mirrors and len(sync.key) > 1:
        raise ValueError("finds the records to delete by `id_property`, so `key` must be that one field")
