"""A secret in every auth kind and URL, and in fields that `columns` drops or hashes, taken down every error path.

It is then looked for wherever Rowcall writes.
"""

import json
import re
import socket
import sqlite3
import threading
from base64 import b64decode, b64encode
from contextlib import ExitStack, closing, contextmanager
from hashlib import sha256
from itertools import product
from urllib.parse import quote

import duckdb
import pytest
from cryptography.hazmat.primitives import serialization
from cryptography.hazmat.primitives.asymmetric import rsa

from rowcall.connectors.testing import LoopbackServer, Reply
from support.api import Client, running_api
from support.cluster import ROWCALL
from support.crowd import ends_of, enqueue
from support.flower import wait_for_a_run, wait_for_workers
from support.processes import Process, wait_until

pytestmark = pytest.mark.timeout(600)

# The mark survives every escaping, and the rest makes the escaped forms differ from the plain one.
MARK = "canary7f3a9c51d8e2"
SECRET = f'{MARK}+/=&"k'
TOKEN_TROUBLES = ("unauthorized", "broken", "html", "redirect", "hang")
SOURCE_TROUBLES = (*TOKEN_TROUBLES, "refused", "foreign_link", "loop", "closed")
DESTINATION_TROUBLES = ("unauthorized", "broken", "redirect", "rows_refused", "closed")
ROWS = [{"id": 1, "at": "2020-01-01T00:00:00Z"}, {"id": 2, "at": "2020-01-02T00:00:00Z"}]


def spellings(mark):
    """Base64 has three, by where in the encoded text the mark starts."""
    shifted = [b64encode(b"-" * shift + mark.encode()).decode()[4:-4] for shift in range(3)]
    return [mark, mark.encode().hex(), *shifted]


def leaks(places, marks):
    pattern = re.compile("|".join(re.escape(form) for mark in marks for form in spellings(mark)))
    return sorted(
        {
            (place, text[max(0, found.start() - 150) : found.end() + 30])
            for place, text in places.items()
            for found in pattern.finditer(text)
        }
    )


def with_bytes_as_text(dump):
    return re.sub(r"\\x((?:[0-9a-f]{2})+)", lambda found: bytes.fromhex(found[1]).decode(errors="replace"), dump)


class Careless(LoopbackServer):
    """The first part of the path names its trouble. Each quotes the whole request back, credentials and all."""

    def __init__(self, elsewhere):
        super().__init__(self._reply)
        self._elsewhere = elsewhere

    def _reply(self, request):
        said = f"{request.target} {request.headers} {request.body.decode()}"
        echo = {"error": said, "url": quote(said), "base64": b64encode(said.encode()).decode()}
        away, page = self._elsewhere + request.target, {"data": ROWS}
        match request.path.split("/")[1]:
            case "people":
                return Reply(
                    {"data": [row | {"ssn": MARK, "email": f"{MARK}@example.com"} for row in ROWS], "next": None}
                )
            case "token":
                granted = {"access_token": f"{MARK}/access", "refresh_token": f"{MARK}/refresh"}
                return Reply(granted | {"token_type": "Bearer", "expires_in": 3600})
            case "unauthorized":
                return Reply(echo, status=401, headers=[("WWW-Authenticate", f'Bearer error="{quote(said)}"')])
            case "refused":
                return Reply(echo, status=400)
            case "broken":
                return Reply(echo, status=500)
            case "rows_refused":
                return Reply(echo, status=422) if request.json["id"] == 2 else Reply({})
            case "html":
                return Reply(f"<html>{said}</html>".encode())
            case "hang":
                return Reply(held_until=threading.Event())
            case "redirect":
                return Reply(status=307, headers=[("Location", away)])
            case "foreign_link":
                return Reply(page | {"next": away})
            case "loop":
                signed = quote(request.headers.get("Authorization") or request.headers.get("X-Key", ""), safe="")
                target = request.target.partition("&echo=")[0]
                return Reply(page | {"next": f"{self.url}{target}{'' if '?' in target else '?a=1'}&echo={signed}"})
        return Reply(page | {"next": None})


class Plan:
    """The syncs, and the variables that they name."""

    def __init__(self, server, closed_port, warehouse, directory):
        self._server, self._closed, self._directory = server, f"127.0.0.1:{closed_port}", directory
        self._warehouse = warehouse
        self.variables, self.syncs = {"SECRET": SECRET}, {}
        self.key = (
            rsa.generate_private_key(65537, 2048)
            .private_bytes(serialization.Encoding.PEM, serialization.PrivateFormat.PKCS8, serialization.NoEncryption())
            .decode()
        )
        self._add_http()
        self._add_token_endpoints()
        self._add_other_urls()
        self._add_webhooks()
        self._add_written_secrets()
        self._add_private_fields()

    def _hidden(self, value):
        self.variables[name := f"HIDDEN_{len(self.variables)}"] = value
        return f"${{{name}}}"

    def _url(self, trouble):
        bases = {"closed": f"http://{self._closed}", "bad": "http://127.0.0.1:port"}
        return f"{bases.get(trouble, self._server.url)}/{trouble}"

    def _granted(self, trouble):
        url = f"{self._url(trouble)}?tenant={MARK}"
        account = {"type": "service_account", "client_email": "a@example.com", "private_key": self.key}
        (file := self._directory / f"{MARK}-{trouble}.json").write_text(json.dumps(account | {"token_uri": url}))
        client = {"client_id": trouble, "client_secret": "${SECRET}", "refresh_token": "${SECRET}"}
        return {
            "oauth2": {"type": "oauth2", "token_url": self._hidden(url), **client},
            "service_account": {"type": "service_account", "file": self._hidden(str(file)), "scopes": ["read"]},
            "login": {
                "type": "login",
                "url": self._hidden(url),
                "body": {"user": "ada", "password": "${SECRET}", "pin": MARK},
                "token": "access_token",
                "header": "X-Key",
            },
        }

    def _ways_in(self, trouble):
        url = self._url(trouble)
        auths = self._granted("token") | {
            "bearer": {"type": "bearer", "token": "${SECRET}"},
            "basic": {"type": "basic", "username": "ada", "password": "${SECRET}"},
            "key_header": {"type": "api_key", "key": "${SECRET}", "header": "X-Key"},
            "key_param": {"type": "api_key", "key": "${SECRET}", "param": "k"},
        }
        return {kind: {"url": url, "auth": auth} for kind, auth in auths.items()} | {
            "in_url": {"url": url.replace("://", "://ada:${SECRET}@")},
            "whole_url": {"url": self._hidden(f"{url}/{MARK}/rows?k={MARK}".replace("://", f"://ada:{MARK}@"))},
        }

    def _add(self, name, source=None, destination=None, **keys):
        self.syncs[name] = {
            "source": source or self._reading({"url": self._url("sound")}),
            "destination": destination or {"type": "http", "url": self._url("sound")},
            "mode": "append",
            "key": ["id"],
            "capture_errors": True,
            "retry": {"attempts": 1},
        } | keys

    def _reading(self, keys, trouble=None):
        block = {"type": "http", "records": "data", "paginate": {"type": "next_url", "next": "next"}} | keys
        return block | ({"timeout": "100ms"} if trouble == "hang" else {})

    def _add_http(self):
        for trouble in (*SOURCE_TROUBLES, "sound"):
            for kind, keys in self._ways_in(trouble).items():
                incremental = {"incremental": {"field": "at", "param": "since"}} if trouble == "sound" else {}
                self._add(f"from_{kind}_{trouble}", self._reading(keys, trouble), **incremental)
        for trouble in DESTINATION_TROUBLES:
            for kind, keys in self._ways_in(trouble).items():
                self._add(f"to_{kind}_{trouble}", destination={"type": "http", "batch_size": 1} | keys)
        self._add("from_whole_url_bad", self._reading(self._ways_in("bad")["whole_url"]))

    def _add_token_endpoints(self):
        for trouble in (*TOKEN_TROUBLES, "closed", "bad"):
            for kind, auth in self._granted(trouble).items():
                self._add(f"token_{kind}_{trouble}", self._reading({"url": self._url("sound"), "auth": auth}, trouble))

    def _add_other_urls(self):
        schemes = {
            "postgres": ["postgresql"],
            "sql": ["postgresql+psycopg", "mysql+pymysql"],
            "queue": ["redis", "amqp"],
        }
        for kind, (trouble, host) in product(schemes, {"closed": self._closed, "bad": "127.0.0.1:port"}.items()):
            for scheme in schemes[kind]:
                for way, url in {
                    "in": f"{scheme}://ada:${{SECRET}}@{host}/0",
                    "whole": self._hidden(f"{scheme}://ada:{MARK}@{host}/0"),
                }.items():
                    block = {"type": kind, "url": url, "queue" if kind == "queue" else "table": "t"}
                    self._add(f"from_{kind}_{scheme[:4]}_{way}_{trouble}", block)
                    if kind == "postgres" or scheme.startswith("mysql"):
                        self._add(f"to_{kind}_{way}_{trouble}", destination=block)
        real = self._hidden(self._warehouse.url.replace("@", f":{MARK}@"))
        self._add("from_postgres_no_table", {"type": "postgres", "url": real, "table": "missing"})
        self._add("to_postgres_sound", destination={"type": "postgres", "url": real, "table": "canary"})

    def _add_webhooks(self):
        for trouble in ("unauthorized", "broken", "redirect", "closed", "bad"):
            url = f"{self._url(trouble)}/{MARK}".replace("://", f"://ada:{MARK}@")
            self._add(f"notify_{trouble}_sound", notify={"url": self._hidden(url), "statuses": ["completed"]})

    def _add_written_secrets(self):
        for trouble in ("sound", "unauthorized"):
            keys = {"url": f"{self._url(trouble)}?api_key={MARK}", "auth": {"type": "bearer", "token": MARK}}
            self._add(f"written_{trouble}", self._reading(keys), notify={"url": f"{self._url('broken')}/{MARK}"})

    def _add_private_fields(self):
        """Each destination refuses the second row. A run that is `stopped` for that leaves its staging behind."""
        shaping = {
            "source": self._reading({"url": self._url("people")}),
            "columns": {"id": "id", "who": "sha256(email)"},
        }
        for ending, keys in {"rows_refused": {}, "stopped": {"max_failed": 0}}.items():
            for kind, destination in self._picky_destinations(ending).items():
                self._add(f"private_{kind}_{ending}", destination=destination, **shaping, **keys)
        # Refused as it is staged, so the row is in the batch's outcome, which the ledger keeps.
        shaping["columns"] = shaping["columns"] | {"id": "id == `1` && id || `null`"}
        for kind, destination in self._picky_destinations("no_key").items():
            self._add(f"private_{kind}_no_key_stopped", destination=destination, mode="upsert", max_failed=0, **shaping)

    def _picky_destinations(self, table):
        create = f"CREATE TABLE {table} (id bigint UNIQUE CHECK (id <> 2), who text)"
        self._warehouse.query(create)
        blocks = {"postgres": {"type": "postgres", "url": self._warehouse.url, "table": table}}
        (folder := self._directory / "databases").mkdir(exist_ok=True)
        for kind, driver in {"sqlite": sqlite3, "duckdb": duckdb}.items():
            with closing(driver.connect(str(folder / f"{table}.{kind}"))) as connection:
                connection.execute(create)
            blocks[kind] = {"type": "sql", "url": f"{kind}:///{folder / table}.{kind}", "table": table}
        return blocks | {"http": {"type": "http", "url": self._url("rows_refused"), "batch_size": 1}}


def files_in(folder):
    """All that the databases and their staging files hold, deleted pages too."""
    return "\n".join(path.read_bytes().decode(errors="replace") for path in folder.rglob("*") if path.is_file())


@contextmanager
def broker_traffic(cluster):
    """Every command that Redis is sent, with message bodies decoded."""
    seen = []
    with cluster.broker.client() as client, client.monitor() as monitor:
        yield seen
        client.echo("enough")
        while (command := monitor.next_command()["command"]) != "ECHO enough":
            seen += [command, *(b64decode(body).decode() for body in re.findall(r'"body": "([\w+/=]+)"', command))]


def shown_by_the_api(server, ids):
    with server.client() as client:
        paths = ["/", "/metrics", "/v1/runs?page_size=1000"]
        for sync, run in ids.items():
            paths += [f"/syncs/{sync}", f"/runs/{run}"]
            if sync.endswith("rows_refused"):
                paths += [f"/v1/runs/{run}/failed-records", f"/runs/{run}/failed-records"]
        form = dict(re.findall(r'type="hidden" name="(\w+)" value="([^"]*)"', client.get("/sign-in").text))
        client.post("/sign-in", data=form | {"token": server.token("admin")}, headers={"Origin": server.url})
        replies = {path: client.get(path, allow_redirects=False) for path in paths}
    assert {path: reply.status_code for path, reply in replies.items() if reply.status_code != 200} == {}
    return {path: reply.text for path, reply in replies.items()}


def shown_by_flower(flower):
    query = {"draw": 1, "start": 0, "length": 10_000, "search[value]": "", "order[0][column]": 0}
    tasks = flower.get("/tasks/datatable", params=query | {"order[0][dir]": "asc", "columns[0][data]": "uuid"})
    [worker] = flower.get("/workers?json=1").json()["data"]
    pages = [flower.get(path) for path in ("/workers?json=1", f"/worker/{worker['hostname']}", "/broker")]
    return "\n".join(reply.text for reply in [tasks, *pages])


def test_the_search_finds_each_spelling():
    forms = [quote(SECRET), json.dumps(SECRET), SECRET.encode().hex()]
    forms += [b64encode(f"{user}:{SECRET}".encode()).decode() for user in ("a", "ad", "ada")]
    assert all(leaks({"place": form}, [MARK]) for form in forms)


def test_no_secret_shows_anywhere_on_any_path(private_cluster, project_on, postgres, tmp_path):
    warehouse = postgres.create_database("warehouse")
    with ExitStack() as stack:
        closed = stack.enter_context(socket.socket())
        closed.bind(("127.0.0.1", 0))  # And never listens.
        elsewhere = stack.enter_context(LoopbackServer(lambda request: Reply({})))
        server = stack.enter_context(Careless(elsewhere.url))
        plan = Plan(server, closed.getsockname()[1], warehouse, tmp_path)
        cluster = private_cluster(workers=0, variables=plan.variables)
        project = project_on(cluster)
        project.write({"syncs": plan.syncs})
        assert project.command("settings", "set", "capture_error_detail", "true").returncode == 0

        traffic = stack.enter_context(ExitStack())
        commands = traffic.enter_context(broker_traffic(cluster))
        command = [*ROWCALL, "flower", "--port", 0, "--log-level", "debug"]
        flower = stack.enter_context(Process(command, tmp_path / "flower.log", variables=cluster.variables))
        api = stack.enter_context(running_api(cluster, tmp_path))
        cluster.start_workers()
        port = flower.wait_until(lambda: re.search(r"flower\.ready.*port=(\d+)\n", flower.log()), "it was ready")[1]
        flower_client = stack.enter_context(Client(f"http://127.0.0.1:{port}", None))
        wait_for_workers(flower_client, 1)

        ids = enqueue(project)
        ends = ends_of(project, ids)
        wait_until(lambda: len(re.findall(r"notif\w+\.\w+", cluster.worker_logs())) >= 5, "the webhooks to be tried")
        wait_for_a_run(flower_client)
        started = [
            project.start_command(*words)
            for words in (
                ["preview", "from_whole_url_broken"],
                ["preview", "from_key_param_sound"],
                ["state", "from_whole_url_sound"],
            )
        ]
        places = shown_by_the_api(api, ids) | {"flower": shown_by_flower(flower_client)}
        assert [command.finish().returncode for command in started] == [1, 0, 0], [c.err for c in started]
        traffic.close()
        places |= {
            "commands": "\n".join(command.out + command.err for command in started),
            "store": with_bytes_as_text(cluster.store.dump()),
            "destination": with_bytes_as_text(warehouse.dump()),
            "sql destination": files_in(tmp_path / "databases"),
            "broker": "\n".join(commands),
            "worker log": cluster.worker_logs(),
            "api log": api.log(),
            "flower log": flower.log(),
            "another origin": str([(request.target, str(request.headers)) for request in elsewhere.requests]),
        }

    assert leaks(places, [MARK, plan.key.splitlines()[5][:40]]) == []
    # Each path was really taken.
    expected = {"sound": "completed", "rows_refused": "completed_with_failures"}
    assert {name: run["status"] for name, run in ends.items()} == {
        name: next((status for ending, status in expected.items() if name.endswith(ending)), "failed") for name in ends
    }
    assert [name for name, run in ends.items() if run["error_code"] == "internal_error"] == []
    assert (
        len(
            cluster.store.query("SELECT 1 FROM sync_failed_records WHERE error_response <> '' AND reason <> 'null_key'")
        )
        == 17
    )
    hashed = sha256(f"{MARK}@example.com".encode()).hexdigest()
    assert all(hashed in places[place] for place in ("store", "destination", "sql destination"))
    assert {ends[name]["error_code"] for name in ends if name.endswith("stopped")} == {"too_many_failed"}
    assert "LPUSH" in places["broker"]
    assert leaks({"sent": str([str(request.headers) for request in server.requests])}, [MARK])
