"""The ways in which a file stops a run."""

from ....records.errors import PermanentError, Unproven
from ....records.limits import MAX_ROW_BYTES as MAX_ROW_BYTES

MAX_COLUMNS = 1500


def bad_file(name: str, cause: str) -> Unproven:
    """Whoever mends the file changes it, so a resumed run must read it from the start."""
    return Unproven("bad_file", f"The file {name} {cause}")


def wrong_encoding(name: str, encoding: str) -> Unproven:
    shown = "UTF-8" if encoding == "utf-8" else encoding
    return bad_file(name, f"is not {shown} text. Set `encoding` to the one it was saved in, such as cp1252 or utf-16.")


def changed(name: str, how: str) -> Unproven:
    return Unproven(
        "source_changed",
        f"The file {name} {how} during the run. Wait until nothing writes to it, then resume the run to read it anew.",
    )


def too_long(name: str, line: int) -> Unproven:
    return Unproven(
        "limit_exceeded",
        f"Line {line} of the file {name} starts a row of over {MAX_ROW_BYTES // 2**20} MB, which is the limit. "
        "Check the file's `format`, or split the row.",
    )


class UnclearLayout(PermanentError):
    """The separator or the header row could be either of two."""

    def __init__(self, name: str, doubt: str) -> None:
        super().__init__("bad_file", f"The file {name} can be read in more than one way: {doubt}")


class AmbiguousValue(Exception):
    """The text completes a sentence about the value, and names the setting that would settle it."""

    def __init__(self, value: str, doubt: str) -> None:
        super().__init__(doubt)
        self.value = value

    def in_column(self, column: str) -> str:
        return f"the value {self.value!r} of the column {column!r} {self}"
