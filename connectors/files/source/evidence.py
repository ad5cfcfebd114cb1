"""What the values that have one reading say about those that have two."""

from enum import IntFlag, auto


class Evidence(IntFlag):
    NONE = 0
    DAY_FIRST = auto()
    MONTH_FIRST = auto()
    DECIMAL_POINT = auto()
    DECIMAL_COMMA = auto()
    # Text such as 1,5 in a column with no type. It may be a list, so it raises a doubt and settles none.
    COMMA_IN_TEXT = auto()
