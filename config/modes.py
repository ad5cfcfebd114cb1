"""The modes of a sync, and what each does to the rows that a destination already holds."""

from enum import StrEnum


class Mode(StrEnum):
    """Rowcall asks a mode these questions, and never compares its name. Plug-ins may use it as the text that it is."""

    APPEND = "append"
    UPSERT = "upsert"
    REPLACE = "replace"
    MIRROR = "mirror"

    @property
    def appends(self) -> bool:
        """Whether every row that is sent becomes one more row, and none is changed or removed."""
        return self is Mode.APPEND

    @property
    def upserts(self) -> bool:
        """Whether a row takes the place of the one that has its key."""
        return self in (Mode.UPSERT, Mode.MIRROR)

    @property
    def replaces(self) -> bool:
        """Whether all earlier rows go, whatever their keys."""
        return self is Mode.REPLACE

    @property
    def mirrors(self) -> bool:
        """Whether the keys that the source no longer has are deleted."""
        return self is Mode.MIRROR

    @property
    def removes_rows(self) -> bool:
        """Whether rows that were not read can go. Such a mode must read everything, and has the brakes."""
        return self.replaces or self.mirrors
