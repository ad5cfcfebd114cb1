"""Rate limits and servers' pauses, shared by all workers."""

from datetime import timedelta

from psycopg import Connection


def reserve(conn: Connection, name: str, interval: timedelta) -> timedelta:
    """Reserve the next free moment for a request, and return how far off it is."""
    with conn.transaction():
        conn.execute("SET LOCAL synchronous_commit = off")  # Waiting for the disk would cap the rate.
        [(wait,)] = conn.execute(
            """
            INSERT INTO sync_throttles AS t (name, next_at) VALUES (%(name)s, clock_timestamp() + %(interval)s)
                ON CONFLICT (name) DO UPDATE SET next_at = greatest(t.next_at, clock_timestamp()) + %(interval)s
            RETURNING next_at - %(interval)s - clock_timestamp()
            """,
            {"name": name, "interval": interval},
        )
    return max(timedelta(), wait)


def take_if_free(conn: Connection, name: str, interval: timedelta) -> bool:
    """Reserve the present moment if it is free. One reserved far ahead would be wasted if its taker left."""
    taken = conn.execute(
        """
        INSERT INTO sync_throttles AS t (name, next_at) VALUES (%(name)s, clock_timestamp() + %(interval)s)
            ON CONFLICT (name) DO UPDATE SET next_at = excluded.next_at WHERE t.next_at <= clock_timestamp()
        """,
        {"name": name, "interval": interval},
    )
    return bool(taken.rowcount)


def free_in(conn: Connection, name: str) -> timedelta:
    query = "SELECT next_at - now() FROM sync_throttles WHERE name = %s AND next_at > now()"
    found = conn.execute(query, [name]).fetchone()
    return found[0] if found else timedelta()


def pause(conn: Connection, name: str, duration: timedelta, reason: str) -> None:
    """Pause requests for this long, unless a pause that ends later is already set."""
    conn.execute(
        """
        INSERT INTO sync_throttles AS t (name, paused_until, pause_reason) VALUES (%s, clock_timestamp() + %s, %s)
            ON CONFLICT (name) DO UPDATE SET paused_until = excluded.paused_until, pause_reason = excluded.pause_reason
         WHERE t.paused_until < excluded.paused_until
        """,
        [name, duration, reason],
    )


def paused_for(conn: Connection, name: str) -> tuple[timedelta, str] | None:
    """How much longer requests are paused, and why. None if they are not."""
    return conn.execute(
        "SELECT paused_until - now(), pause_reason FROM sync_throttles WHERE name = %s AND paused_until > now()", [name]
    ).fetchone()
