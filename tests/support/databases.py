"""A sync of many tables between two Postgres databases of its own, and a schema with all the awkward kinds of table."""

from contextlib import contextmanager

from psycopg import sql

from .processes import wait_until
from .project import QUICK_RETRY

SHOP = """
    CREATE TYPE mood AS ENUM ('sad', 'ok', 'glad');
    CREATE DOMAIN year AS integer CHECK (VALUE > 1900);
    CREATE TABLE store (id serial PRIMARY KEY, manager_id integer NOT NULL, name text UNIQUE);
    CREATE TABLE staff (id serial PRIMARY KEY, store_id int NOT NULL REFERENCES store ON DELETE RESTRICT, name text);
    ALTER TABLE store ADD FOREIGN KEY (manager_id) REFERENCES staff ON DELETE RESTRICT;
    CREATE TABLE customer (
        id bigint GENERATED ALWAYS AS IDENTITY PRIMARY KEY, store_id integer NOT NULL REFERENCES store,
        email text UNIQUE, mood mood, born year, tags text[], invited_by bigint REFERENCES customer);
    CREATE TABLE "Order Lines" (
        customer_id bigint REFERENCES customer ON DELETE CASCADE, "No." integer, price numeric(6,2),
        PRIMARY KEY (customer_id, "No."));
    CREATE TABLE payment (id integer, day date, customer_id bigint REFERENCES customer, PRIMARY KEY (id, day))
        PARTITION BY RANGE (day);
    CREATE TABLE payment_2025 PARTITION OF payment FOR VALUES FROM ('2025-01-01') TO ('2026-01-01');
    CREATE TABLE payment_2026 PARTITION OF payment FOR VALUES FROM ('2026-01-01') TO ('2027-01-01');
    CREATE TABLE log (at timestamptz, line text);
    CREATE TABLE "v1.2 ""it's"" ${HOME}" (id integer PRIMARY KEY);
    CREATE TABLE nothing (id integer PRIMARY KEY, note text);
    CREATE VIEW moods AS SELECT mood, count(*) FROM customer GROUP BY 1;
"""
SHOP_ROWS = """
    WITH stores AS (INSERT INTO store VALUES (1, 10, 'north'), (2, 20, 'south'), (3, 30, 'west'))
    INSERT INTO staff VALUES (10, 1, 'Ann'), (20, 2, 'Bo'), (21, 2, 'Cy'), (30, 3, 'Di');
    INSERT INTO customer (store_id, email, mood, born, tags)
    SELECT 1 + n % 3, n || '@example.com', (enum_range(NULL::mood))[1 + n % 3], 1950 + n, ARRAY['a', n::text]
      FROM generate_series(1, 30) n;
    UPDATE customer SET invited_by = id + 3 WHERE id < 6;
    INSERT INTO "Order Lines" SELECT id, n, id * 1.25 FROM customer, generate_series(1, 2) n;
    INSERT INTO payment SELECT id, date '2025-12-20' + id::int, id FROM customer;
    INSERT INTO log VALUES ('2026-01-01 10:00Z', 'twice'), ('2026-01-01 10:00Z', 'twice'), (NULL, NULL);
    INSERT INTO "v1.2 ""it's"" ${HOME}" VALUES (1);
"""
ODD_NAME = 'v1.2 "it\'s" ${HOME}'
SHOP_TABLES = ["Order Lines", "customer", "log", "moods", "nothing", "payment", "staff", "store", ODD_NAME]


class Databases:
    def __init__(self, project, postgres, source_server=None):
        self.project = project
        self.source = (source_server or postgres).create_database("source")
        self.destination = postgres.create_database("destination")

    def define(self, tables="public.*", *, mode="mirror", source=None, destination=None, **sync_keys):
        source = {"type": "postgres", "url": self.source.url, "tables": tables} | (source or {})
        ours = {"type": "postgres", "url": self.destination.url}
        destination = destination if "type" in (destination or {}) else ours | (destination or {})
        sync = {"source": source, "destination": destination, "mode": mode, "retry": QUICK_RETRY} | sync_keys
        self.project.write({"syncs": {self.project.sync: sync}})

    def fill(self, *names, rows=3):
        """Make tables of `id` and `name` in the source."""
        for name in names:
            self.source.query(
                f"CREATE TABLE {name} (id integer PRIMARY KEY, name text);"
                f"INSERT INTO {name} SELECT n, 'row ' || n FROM generate_series(1, {rows}) n"
            )

    def refuse(self, *names, ids):
        """Make tables like those of `fill` in the destination, which refuse these ids until `relent`."""
        check = f"CONSTRAINT picky CHECK (id <> ALL(ARRAY{list(ids)}))"
        for name in names:
            self.destination.query(f"CREATE TABLE {name} (id integer PRIMARY KEY {check}, name text)")

    def relent(self, name):
        self.destination.query(f"ALTER TABLE {name} DROP CONSTRAINT picky")

    @contextmanager
    def held_at(self, table):
        """Starts a run, and keeps it from reading this table."""
        with self.source.connect(autocommit=False) as gate:
            gate.execute(f"LOCK TABLE {table}")
            command = self.project.start_command("run", self.project.sync, "--json")
            waiting = "SELECT 1 FROM pg_locks WHERE relation = %s::regclass AND NOT granted"
            wait_until(lambda: self.source.query(waiting, [table]), f"a read of {table}")
            yield command, gate

    def made(self):
        """The destination's tables. Staging would be among them."""
        query = "SELECT schemaname || '.' || relname AS name FROM pg_stat_user_tables WHERE relname !~ '_stamps_'"
        return sorted(row["name"] for row in self.destination.query(query))

    def assert_equal(self, *names, schema="public"):
        for name in names:
            assert contents(self.destination, schema, name) == contents(self.source, "public", name), name


def contents(database, schema, name):
    query = sql.SQL("SELECT to_jsonb(t)::text AS row FROM {} t ORDER BY 1").format(sql.Identifier(schema, name))
    return [found["row"] for found in database.query(query)]


def statuses(receipt):
    """Each table's error code, or else its status."""
    return {name: (it["error"] or {}).get("code", it["status"]) for name, it in receipt["tables"].items()}
