"""The sources and destinations of a history. Each has two accounts, and is read and changed without Rowcall."""

import json
from contextlib import closing, contextmanager, suppress
from datetime import datetime

import duckdb
from psycopg.errors import UndefinedColumn
from psycopg.types.json import Jsonb

from rowcall.connectors.testing import LoopbackServer, Reply
from system.histories.definition import ACCOUNTS

SPELLINGS = 3


def _plain(row):
    """A destination's row without its nulls, and without its time, which each kind of end spells in its own way."""
    return {name: value for name, value in row.items() if value is not None and name != "changed"}


def _postgres_block(database, address, table):
    url = database.url.replace("@", f":{address.token}@", 1)
    url, table = [(url, table), (f"{url}&sslmode=disable", table), (url, f"public.{table}")][address.spelling]
    return {"type": "postgres", "url": url, "table": table}


class _Api(LoopbackServer):
    """One URL for both accounts. Only an account's latest token opens it."""

    is_api = True

    def __init__(self):
        super().__init__(self._admit)
        self.secrets = dict.fromkeys(ACCOUNTS, 0)
        self._answers_left = None

    @contextmanager
    def down(self, after):
        self._answers_left = after
        yield
        self._answers_left = None

    def _block(self, definition, address, path):
        url = self.url.replace("127.0.0.1", "localhost") if address.spelling == 1 else self.url
        block = {"type": "http", "url": url, "path": path, "auth": {"type": "bearer", "token": address.token}}
        block["params"] = {"locale": "en"} if address.spelling == 2 else {}
        return block | ({"account": address.account} if definition.names_accounts else {})

    def _admit(self, request):
        account, _, secret = request.headers["Authorization"].removeprefix("Bearer ").split("-")
        if int(secret) != self.secrets[account]:
            return Reply(status=401)
        if self._answers_left == 0:
            return Reply(status=503)
        if self._answers_left:
            self._answers_left -= 1
        return self._serve(account, request)


class ApiSource(_Api):
    incremental = {"field": "changed", "param": "since"}

    def __init__(self):
        super().__init__()
        self._rows = {}
        self.at_last_page = lambda: None

    def block(self, definition):
        block = self._block(definition, definition.source, "/rows")
        block["params"]["limit"] = definition.page_size
        return block | {"records": "data", "paginate": {"type": "cursor", "next": "next"}}

    def hold(self, account, rows):
        self._rows[account] = sorted(rows, key=lambda row: row["id"])

    def _serve(self, account, request):
        since = datetime.fromisoformat(request.query.get("since", "2000-01-01T00:00:00Z"))
        after, size = int(request.query.get("cursor", 0)), int(request.query["limit"])
        left = [r for r in self._rows[account] if r["id"] > after and datetime.fromisoformat(r["changed"]) > since]
        if len(left) <= size:
            self.at_last_page()
        return Reply({"data": left[:size], "next": str(left[size - 1]["id"]) if len(left) > size else None})


class PostgresSource:
    """An account is a database."""

    is_api = False
    incremental = {"field": "changed"}

    def __init__(self, databases):
        self._databases = databases
        self.secrets = dict.fromkeys(ACCOUNTS, 0)

    def block(self, definition):
        return _postgres_block(self._databases[definition.source.account], definition.source, "people")

    def hold(self, account, rows):
        conn = self._databases[account].conn
        conn.execute(
            "CREATE TABLE IF NOT EXISTS people"
            " (id bigint PRIMARY KEY, code text, name text, tier text, amount bigint, changed timestamptz);"
            "DELETE FROM people"
        )
        conn.execute("INSERT INTO people SELECT * FROM jsonb_populate_recordset(NULL::people, %s)", [Jsonb(rows)])

    @contextmanager
    def down(self, after):
        self._rename("people", "hidden")
        try:
            yield
        finally:
            self._rename("hidden", "people")

    def _rename(self, old, new):
        for database in self._databases.values():
            database.conn.execute(f"ALTER TABLE {old} RENAME TO {new}")


class Receiver(_Api):
    """Upserts by `id`, or keeps every row that it is sent while `appends` is set."""

    def __init__(self):
        super().__init__()
        self.appends = False
        self._rows = {account: [] for account in ACCOUNTS}
        self._needs_amounts = False

    def block(self, definition):
        block = self._block(definition, definition.destination, "/rows")
        delete_path = "/rows" + "".join(f"/{{row.{name}}}" for name in definition.key)
        return block | ({"delete_path": delete_path} if definition.mode == "mirror" else {})

    def rows(self, account):
        return list(self._rows[account])

    @contextmanager
    def needing_amounts(self, account):
        self._needs_amounts = True
        yield
        self._needs_amounts = False

    def failing_to_publish(self, account, source, after):
        return self.down(after)

    def _serve(self, account, request):
        held = self._rows[account]
        if request.method == "DELETE":
            key = request.path.rpartition("/")[2]
            self._rows[account] = [row for row in held if key not in (str(row["id"]), row["code"])]
            return Reply(status=404 if self._rows[account] == held else 204)
        row = _plain(request.json)
        if self._needs_amounts and "amount" not in row:
            return Reply({"message": "no"}, status=422)
        self._rows[account] = [*(other for other in held if self.appends or other["id"] != row["id"]), row]
        return Reply({})


class _Table:
    """The table `t`, in a database for each account."""

    is_api = False

    def __init__(self):
        self.secrets = dict.fromkeys(ACCOUNTS, 0)

    def rows(self, account):
        return [_plain(json.loads(row)) for (row,) in self._if_there(account, "SELECT to_json(t)::text FROM t") or []]

    def drop(self, account):
        return self._if_there(account, "DROP TABLE t") is not None

    def empty(self, account):
        return self._if_there(account, "TRUNCATE t") is not None

    def swap(self, account, keeping):
        """Put a copy in the table's place, with the rows that pass `keeping`."""
        statements = f"{self._COPY}; INSERT INTO copied SELECT * FROM t WHERE {keeping}; DROP TABLE t"
        return self._if_there(account, f"{statements}; ALTER TABLE copied RENAME TO t") is not None


class PostgresTable(_Table):
    _COPY = "CREATE TABLE copied (LIKE t INCLUDING ALL)"

    def __init__(self, databases):
        super().__init__()
        self._databases = databases
        for database in databases.values():
            database.conn.execute("""
                DROP SCHEMA public CASCADE; CREATE SCHEMA public;
                CREATE FUNCTION hang_up() RETURNS trigger LANGUAGE plpgsql
                    AS 'BEGIN PERFORM pg_terminate_backend(pg_backend_pid()), pg_sleep(1); RETURN NULL; END'
            """)

    def block(self, definition):
        address = definition.destination
        return _postgres_block(self._databases[address.account], address, "t") | {"new_columns": "add"}

    @contextmanager
    def needing_amounts(self, account):
        with suppress(UndefinedColumn):  # A table that has had no rows has only its key.
            self._if_there(account, "ALTER TABLE t ADD CONSTRAINT has_amount CHECK (amount IS NOT NULL) NOT VALID")
        yield
        self._if_there(account, "ALTER TABLE t DROP CONSTRAINT IF EXISTS has_amount")

    @contextmanager
    def failing_to_publish(self, account, source, after):
        self._if_there(account, "CREATE TRIGGER hanging_up AFTER INSERT ON t EXECUTE FUNCTION hang_up()")
        yield
        self._if_there(account, "DROP TRIGGER IF EXISTS hanging_up ON t")

    def _if_there(self, account, statement):
        """The statement's rows, or None if there is no table."""
        conn = self._databases[account].conn
        if conn.execute("SELECT to_regclass('t')").fetchone() == (None,):
            return None
        cursor = conn.execute(statement)
        return cursor.fetchall() if cursor.description else []


class DuckDbTable(_Table):
    _COPY = "CREATE TABLE copied AS FROM t LIMIT 0"

    def __init__(self, directory):
        super().__init__()
        self._files = {account: directory / f"{account}.duckdb" for account in ACCOUNTS}
        self._duckdb = duckdb.connect(config={"threads": 1})  # To attach a file costs less than to open it.

    def close(self):
        self._duckdb.close()

    def block(self, definition):
        file = self._files[definition.destination.account]
        path, table = [(file.name, "t"), (file, "t"), (f"./{file.name}", "main.t")][definition.destination.spelling]
        return {"type": "sql", "url": f"duckdb:///{path}", "table": table, "new_columns": "add"}

    @contextmanager
    def needing_amounts(self, account):
        """DuckDB takes no constraint that its rows already break, so it may go on taking everything."""
        can = all("amount" in row for row in self.rows(account))
        if can:
            self._if_there(account, "ALTER TABLE t ALTER amount SET NOT NULL")
        yield
        if can:
            self._if_there(account, "ALTER TABLE t ALTER amount DROP NOT NULL")

    @contextmanager
    def failing_to_publish(self, account, source, after):
        """A folder takes the file's place once an API has been read, and from the start for any other source."""
        file, aside = self._files[account], self._files[account].with_suffix(".aside")

        def hide():
            if file.is_file():
                file.rename(aside)
                file.mkdir()

        if source.is_api:
            source.at_last_page = hide
        else:
            hide()
        yield
        source.at_last_page = lambda: None
        if file.is_dir():
            file.rmdir()
            aside.rename(file)

    def _if_there(self, account, statement):
        """The statement's rows, or None if there is no table."""
        if not self._files[account].exists():
            return None
        try:
            with closing(self._duckdb.cursor()) as conn:
                conn.execute(f"ATTACH '{self._files[account]}' AS shop; USE shop")
                return conn.execute(statement).fetchall() if ("t",) in conn.execute("SHOW TABLES").fetchall() else None
        finally:
            self._duckdb.execute("DETACH DATABASE IF EXISTS shop")
