"""Switches that take one defence out of a worker, to show that the judge notices."""

from rowcall.records.errors import LeaseLost
from rowcall.records.sources import Paging
from rowcall.store import runs, slices

_IS_LEASED = "SELECT 1 FROM sync_slices WHERE id = %s AND state = 'leased'"


def install(wrap, is_removed):
    @wrap(slices, "_update_held")
    def fence(real, *args, **options):
        """A holder that has lost its lease carries on."""
        try:
            real(*args, **options)
        except LeaseLost:
            if not is_removed("fence"):
                raise

    @wrap(slices, "lock_and_renew")
    def fence_of_a_transaction(real, conn, run_id, *args):
        try:
            return real(conn, run_id, *args)
        except LeaseLost:
            if not is_removed("fence"):
                raise
            return runs.lock(conn, run_id)

    @wrap(slices, "announce_due")
    def sweep(real, conn, **options):
        """New slices are announced, and those of dead workers are not."""
        due = real(conn, **options)
        return [each for each in due if not (conn.execute(_IS_LEASED, each[:1]).rowcount and is_removed("sweep"))]

    @wrap(Paging, "__init__")
    def count_check(real, paging, **fields):
        """The rows read are not compared with the source's total."""
        real(paging, **fields | ({"total_is_estimate": True} if is_removed("count_check") else {}))
