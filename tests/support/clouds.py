"""Tables in Snowflake and BigQuery, read and changed by their own clients. Tests that use them are marked `services`.

Each service is an emulator on loopback. Only under `make test-live` is it the account that the variables name.
"""

import os
import re
import uuid
from contextlib import closing, contextmanager
from pathlib import Path

from .apart import installed_apart
from .paths import TESTS
from .processes import Process

CLOUDS = ("snowflake", "bigquery")
IS_LIVE = os.environ.get("TEST_LIVE") == "yes"
PASSWORD = "cloud-dummy-word"

os.environ["SNOWFLAKE_DISABLE_PLATFORM_DETECTION"] = "true"


class SnowflakeAccount:
    emulated = {"account": "test", "user": "loader", "password": PASSWORD, "database": "rowcall"}
    live = ("account", "user", "private_key", "private_key_password", "password", "warehouse", "database", "role")

    def __init__(self, keys):
        import snowflake.connector

        self.keys, self.schemas = {"type": "snowflake"} | keys, []
        options = {"server_url" if name == "url" else name: value for name, value in keys.items()}
        options["enable_server_session_keep_alive_auto_detection"] = False
        session = {"TIMEZONE": "UTC", "CLIENT_TELEMETRY_ENABLED": False}
        self.client = snowflake.connector.connect(**options, session_parameters=session, arrow_number_to_decimal=True)

    def run(self, statement):
        return self.client.cursor().execute(statement)

    def arrow(self, table):
        found = self.run(f"SELECT * FROM {table}").fetch_arrow_all(True, force_microsecond_precision=True)
        return found.rename_columns([it.lower() if it.isupper() else it for it in found.column_names])

    def tables(self, schema):
        found = self.run(f"SELECT table_name FROM information_schema.tables WHERE table_schema = '{schema.upper()}'")
        return [name.lower() for (name,) in found]


class BigqueryAccount:
    emulated = {"project": "test-project", "auth": {"type": "bearer", "token": PASSWORD}}
    live = ("project", "key_file", "location")

    def __init__(self, keys):
        from google.cloud import bigquery
        from google.oauth2 import credentials, service_account

        if "url" in keys:
            given = credentials.Credentials(PASSWORD)
        else:
            keys["auth"] = {"type": "service_account", "file": str(Path(keys.pop("key_file")).absolute())}
            given = service_account.Credentials.from_service_account_file(keys["auth"]["file"])
        self.keys, self.schemas = {"type": "bigquery"} | keys, []
        address = {"api_endpoint": keys.get("url")}
        self.client = bigquery.Client(keys["project"], given, location=keys.get("location"), client_options=address)

    def run(self, statement):
        return self.client.query(statement).result()

    def arrow(self, table):
        return self.run(f"SELECT * FROM {table}").to_arrow(create_bqstorage_client=False)

    def tables(self, schema):
        from google.api_core.exceptions import NotFound

        try:
            return [table.table_id for table in self.client.list_tables(schema)]
        except NotFound:
            return []


class Cloud:
    """A schema of its own in an account."""

    def __init__(self, folder, account):
        self.account, self._staging = account, folder / "staging"
        self.kind, self.schema = account.keys["type"], f"rowcall_test_{uuid.uuid4().hex[:12]}"
        account.schemas.append(self.schema)

    def block(self, name="t"):
        return self.account.keys | {"staging": str(self._staging), "table": f"{self.schema}.{name}"}

    def block_for_many(self):
        return self.account.keys | {"staging": str(self._staging), "schema": self.schema}

    def arrow(self, name="t"):
        return self.account.arrow(f"{self.schema}.{name}") if name in self.account.tables(self.schema) else None

    def rows(self, name="t"):
        table = self.arrow(name)
        return [] if table is None else table.to_pylist()

    def delete(self, where):
        self.run(f"DELETE FROM {{}}.t WHERE {where}")

    def drop(self):
        self.run("DROP TABLE {}.t")

    def roll_back(self):
        """As a backup would be restored."""
        self.run("CREATE TABLE {0}.kept AS SELECT * FROM {0}.t")
        self.drop()
        self.run("CREATE TABLE {0}.t AS SELECT * FROM {0}.kept")

    def staging(self):
        drafts = [it for it in self.account.tables(self.schema) if re.match("_rowcall_(?!stamps)", it)]
        return [*drafts, *self._staging.glob("*")]

    def run(self, statement):
        return self.account.run(statement.format(self.schema))


@contextmanager
def running_cloud(kind, directory):
    account = {"snowflake": SnowflakeAccount, "bigquery": BigqueryAccount}[kind]
    with _live(kind, account) if IS_LIVE else _emulated(kind, account, directory) as opened:
        yield opened


@contextmanager
def _emulated(kind, account, directory):
    command = [installed_apart(kind) / "bin" / "python", "-P", TESTS / "support" / f"{kind}_server.py", PASSWORD]
    with Process(command, directory / f"{kind}.log", variables={"TMPDIR": str(directory)}) as server:
        port = server.wait_until(lambda: re.search(r"Listening on (\d+)\.", server.log()), f"{kind} was ready")[1]
        opened = account(account.emulated | {"url": f"http://127.0.0.1:{port}"})
        with closing(opened.client):
            yield opened


@contextmanager
def _live(kind, account):
    keys = {name: value for name in account.live if (value := os.environ.get(f"LIVE_{kind}_{name}".upper()))}
    assert account.live[0] in keys, f"Set LIVE_{kind.upper()}_{account.live[0].upper()} and the rest."
    opened = account(keys)
    with closing(opened.client):
        try:
            yield opened
        finally:
            for schema in opened.schemas:
                opened.run(f"DROP SCHEMA IF EXISTS {schema} CASCADE")
