"""Dead letters for a run that no worker takes."""

from rowcall.records.poison import Unreadable
from rowcall.store import dead_letters


def park(conn, run, lines=(1,), size=1):
    poison = [Unreadable("malformed", "It is not valid JSON.").at({"line": n}, b"{" * size) for n in lines]
    dead_letters.park(conn, run, poison, "orders")
