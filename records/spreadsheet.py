"""Cells that a spreadsheet shows, and does not run."""

import re

FORMULA_STARTS = ("=", "+", "-", "@", "\t", "\r", "\n")
# Numbers and phone numbers: nothing in them can call a function or name a cell.
_HARMLESS = re.compile(r"[+-](?:[0-9 ().,/-]*|[0-9.]+[eE][+-]?[0-9]+)")


def safe_cell(text: str) -> str:
    """The text, behind an apostrophe if a spreadsheet would otherwise run it as a formula."""
    runs = text.startswith(FORMULA_STARTS) or text.lstrip().startswith(FORMULA_STARTS)
    return f"'{text}" if runs and not _HARMLESS.fullmatch(text.strip(" ")) else text
