"""The path that warehouses and lakes share: check each row, stage it, and publish all in one commit.

A destination adds only a `Warehouse`, which is its type map and its recipe for a commit. Every command imports
this module, so it stays light.
"""

from ....config.sync import SyncOptions

_MODES = ("append", "upsert", "replace", "mirror")


def check_can_serve(sync: SyncOptions) -> None:
    """Raise ValueError for what only the `postgres` and `sql` destinations can do so far."""
    wishes = {
        f"`mode: {sync.mode}`": sync.mode not in _MODES,
        f"`on_delete: {sync.on_delete}`": sync.on_delete != "delete",
    }
    for wish in filter(wishes.get, wishes):
        raise ValueError(f"cannot do {wish}; leave that out, or use another type of destination")
