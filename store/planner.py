"""Steering Postgres' planner. A run fills its tables faster than they are analysed, so their sizes are guessed low."""

from collections.abc import Iterator
from contextlib import contextmanager, nullcontext
from typing import Literal

from psycopg import Connection
from psycopg.pq import TransactionStatus


@contextmanager
def without(conn: Connection, method: Literal["nestloop", "seqscan", "sort"]) -> Iterator[None]:
    """Turn off one of the planner's methods for the block.

    A nested loop over two large sets, or a sort of all rows for each page of them, takes quadratic time.
    """
    with conn.transaction() if conn.info.transaction_status == TransactionStatus.IDLE else nullcontext():
        conn.execute(f"SET LOCAL enable_{method} = off")
        yield
        conn.execute(f"SET LOCAL enable_{method} TO DEFAULT")


def probed(table: str, condition: str, columns: str = "ctid") -> str:
    """A query for the rows that meet `condition` with each `id` of `%(ids)s`, by one probe of an index for each.

    Given `= ANY`, the planner would read all the rows of the run or the sync, which it takes to be few.
    """
    return f"""SELECT found.* FROM unnest(%(ids)s::bigint[]) AS id, LATERAL (
                   SELECT {columns} FROM {table} WHERE {condition} OFFSET 0) found"""
