"""The modes of a sync, and what each does to the rows that a destination already holds."""

from enum import StrEnum


class Mode(StrEnum):
    """Rowcall asks a mode these questions, and never compares its name. Plug-ins may use it as the text that it is."""

    APPEND = "append"
    UPSERT = "upsert"
    REPLACE = "replace"
    MIRROR = "mirror"
    HISTORY = "history"

    @property
    def appends(self) -> bool:
        """Whether every row that is sent becomes one more row, and none is changed or removed."""
        return self is Mode.APPEND

    @property
    def upserts(self) -> bool:
        """Whether a row takes the place of the one that has its key."""
        return self in (Mode.UPSERT, Mode.MIRROR, Mode.HISTORY)

    @property
    def keeps_versions(self) -> bool:
        """Whether a row that is superseded or deleted stays in the table, as a closed version."""
        return self is Mode.HISTORY

    @property
    def replaces(self) -> bool:
        """Whether all earlier rows go, whatever their keys."""
        return self is Mode.REPLACE

    @property
    def mirrors(self) -> bool:
        """Whether the keys that the source no longer has are always deleted. A sync's `mirrors` covers `history`."""
        return self is Mode.MIRROR

    @property
    def removes_rows(self) -> bool:
        """Whether rows that were not read can always go, so that a sync in this mode must read everything."""
        return self.replaces or self.mirrors
