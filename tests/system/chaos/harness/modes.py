"""What each mode must leave in a destination. Rows are `(id, name, version)`, and a row's version never falls."""

from collections.abc import Callable
from typing import NamedTuple

APIS = ("offset", "cursor", "for_each")
SOURCES = (*APIS, "table", "csv")
DESTINATIONS = ("postgres", "file", "http")


def appended(before, taken, refused):
    return before + taken


def changes_appended(before, taken, refused):
    return before + sorted(set(taken) - set(before))


def upserted(before, taken, refused):
    return list({row[0]: row for row in before + taken}.values())


def replaced(before, taken, refused):
    return taken


def mirrored(before, taken, refused):
    """A refused key counts as present, so its old row stays."""
    keys = {row[0] for row in refused}
    return taken + [row for row in before if row[0] in keys]


class Mode(NamedTuple):
    keys: dict  # Of the sync.
    leaves: Callable
    destinations: tuple = ("postgres", "http")
    sources: tuple = SOURCES

    @property
    def skips_unchanged(self):
        """A row that the last run delivered is not delivered again."""
        return "changes_only" in self.keys or "incremental" in self.keys


_CHANGES = {"changes_only": True}
_INCREMENTAL = {"incremental": {"field": "version"}}

MODES = {
    "append": Mode({"mode": "append"}, appended, DESTINATIONS),
    "upsert": Mode({"mode": "upsert"}, upserted),
    "replace": Mode({"mode": "replace"}, replaced, ("postgres", "file")),
    "mirror": Mode({"mode": "mirror"}, mirrored),
    "changes_only append": Mode({"mode": "append"} | _CHANGES, changes_appended, DESTINATIONS),
    "changes_only upsert": Mode({"mode": "upsert"} | _CHANGES, upserted),
    "changes_only mirror": Mode({"mode": "mirror"} | _CHANGES, mirrored),
    "incremental append": Mode({"mode": "append"} | _INCREMENTAL, changes_appended, DESTINATIONS, (*APIS, "table")),
    "incremental upsert": Mode({"mode": "upsert"} | _INCREMENTAL, upserted, sources=(*APIS, "table")),
}
