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
