"""The Compose file and the Dockerfile, as far as they can be checked without a Docker engine."""

import re
import shutil
import socket
import subprocess
import sys
import tomllib
from contextlib import ExitStack
from pathlib import Path
from urllib.parse import quote

import pytest
import yaml
from psycopg.conninfo import conninfo_to_dict

from rowcall.service.up import free_ports
from support.api import Client
from support.flower import live_workers, wait_for_a_run, wait_for_workers
from support.paths import ROOT
from support.processes import PATIENCE_SECONDS, Process, child_environment

COMPOSE = (ROOT / "docker-compose.yml").read_text()
SERVICES = yaml.safe_load(COMPOSE)["services"]
PASSWORDS = {"POSTGRES_PASSWORD": "store0secret", "REDIS_PASSWORD": "broker0secret", "FLOWER_PASSWORD": "flower0secret"}


def example_variables():
    lines = (ROOT / ".env.example").read_text().splitlines()
    return dict(line.split("=", 1) for line in lines if line and not line.startswith("#"))


class LocalCompose:
    """Runs the file's services as local processes. Only hosts, ports and paths are changed."""

    def __init__(self, directory, store, variables):
        self._directory = directory
        self._variables = variables
        self.ports = dict(zip(("6379", "8000", "5555"), free_ports({"a": 0, "b": 0, "c": 0}), strict=True))
        database = conninfo_to_dict(store.url)
        self._places = {
            "postgres:5432/rowcall": f"{quote(database['host'], safe='')}/{database['dbname']}",
            "@redis:": "@127.0.0.1:",
            "0.0.0.0": "127.0.0.1",
            "/project/": f"{directory}/",
        } | {inside: str(outside) for inside, outside in self.ports.items()}

    def command(self, service, container):
        return [self._translate(word, container) for word in SERVICES[service]["command"]]

    def process(self, service, container):
        (self._directory / container).mkdir()
        command = self.command(service, container)
        return Process(command, self._directory / container / "log", variables=self._environment(service, container))

    def is_healthy(self, service, container):
        kind, *words = (self._translate(word, container) for word in SERVICES[service]["healthcheck"]["test"])
        command = {"CMD": words, "CMD-SHELL": ["sh", "-c", *words]}[kind]
        return self.execute(service, container, command).returncode == 0

    def execute(self, service, container, command):
        environment = child_environment(self._environment(service, container))
        return subprocess.run(command, env=environment, capture_output=True, text=True, timeout=PATIENCE_SECONDS)

    def _environment(self, service, container):
        own = {name: self._translate(value, container) for name, value in SERVICES[service]["environment"].items()}
        path = f"{Path(sys.executable).parent}:{child_environment()['PATH']}"
        return (self._variables if "env_file" in SERVICES[service] else {}) | own | {"PATH": path}

    def _translate(self, text, container):
        def interpolate(match):
            name, operator, default = match.groups()
            if name is None:
                return "$"
            return self._variables[name] if operator == "?" else self._variables.get(name, default)

        places = self._places | {"/tmp/": f"{self._directory / container}/"}
        text = re.sub(r"\$\$|\$\{(\w+):([?-])([^}]*)\}", interpolate, text)
        return re.sub("|".join(map(re.escape, places)), lambda match: places[match[0]], text)


def test_the_services_own_commands_take_a_posted_run_to_its_end(postgres, warehouse, api, tmp_path):
    source = api.source("offset", size=20) | {"auth": {"type": "bearer", "token": "${SHOP_TOKEN}"}}
    destination = {"type": "postgres", "url": "${WAREHOUSE_URL}", "table": "composed_orders"}
    sync = {"source": source, "destination": destination, "mode": "append"}
    (tmp_path / "rowcall.yaml").write_text(yaml.safe_dump({"syncs": {"orders": sync}}))
    variables = example_variables() | PASSWORDS | {"SHOP_TOKEN": "shop-secret", "WAREHOUSE_URL": warehouse.url}
    compose = LocalCompose(tmp_path, postgres.create_database("store"), variables)
    containers = {name: name.partition("-")[0] for name in ("api", "worker-1", "worker-2", "beat", "flower")}

    with ExitStack() as running:

        def bring_up(wanted):
            assert not any(compose.is_healthy(service, name) for name, service in wanted.items())
            started = {name: running.enter_context(compose.process(service, name)) for name, service in wanted.items()}
            for name, process in started.items():
                process.wait_until(lambda name=name: compose.is_healthy(wanted[name], name), "it was healthy")

        bring_up({"redis": "redis"})
        migrate = compose.execute("migrate", "migrate", compose.command("migrate", "migrate"))
        assert migrate.returncode == 0, migrate.stderr
        bring_up(containers)
        token = compose.execute("api", "api", ["rowcall", "token", "create", "--role", "run"]).stdout.strip()
        client = running.enter_context(Client(f"http://127.0.0.1:{compose.ports['8000']}", token))
        flower = running.enter_context(Client(f"http://127.0.0.1:{compose.ports['5555']}", None))
        assert flower.get("/").status_code == 401
        flower.auth = ("rowcall", PASSWORDS["FLOWER_PASSWORD"])
        wait_for_workers(flower, 2)

        receipt = client.ended(client.post("/v1/syncs/orders/runs").json()["job_run_id"])

        assert receipt["status"] == "completed"
        assert warehouse.rows("composed_orders") == api.rows
        assert api.requests[-1].headers["Authorization"] == "Bearer shop-secret"
        wait_for_a_run(flower)
        page = flower.get(f"/worker/{live_workers(flower)[0]}").text
        assert "broker_url" in page
        with socket.create_connection(("127.0.0.1", compose.ports["6379"])) as stranger:
            stranger.sendall(b"PING\r\n")
            assert stranger.recv(100).startswith(b"-NOAUTH")
    shown = "\n".join([page, *(log.read_text() for log in tmp_path.glob("*/log"))])
    assert [password for password in PASSWORDS.values() if password in shown] == []


def test_every_lasting_service_is_checked_and_restarted_and_none_is_published_beyond_loopback():
    lasting = [service for name, service in SERVICES.items() if name != "migrate"]
    published = [port for service in SERVICES.values() for port in service.get("ports", [])]

    assert set(SERVICES) == {"postgres", "redis", "migrate", "api", "worker", "beat", "flower"}
    assert all(service["restart"] == "unless-stopped" and service["healthcheck"]["test"] for service in lasting)
    assert [port.partition(":")[0] for port in published] == ["127.0.0.1"] * 2
    assert not SERVICES["worker"].keys() & {"ports", "container_name", "hostname"}, "These would prevent --scale."


def test_no_password_has_a_default():
    assert set(re.findall(r"\$\{(\w+_PASSWORD)(..)", COMPOSE)) == {(name, ":?") for name in PASSWORDS}
    assert [example_variables()[name] for name in PASSWORDS] == [""] * 3


def test_the_image_is_not_root_and_is_built_from_every_package_with_every_extra_that_a_node_can_use():
    dockerfile = (ROOT / "Dockerfile").read_text()
    pyproject = tomllib.loads((ROOT / "pyproject.toml").read_text())
    rules = [line for line in (ROOT / ".dockerignore").read_text().splitlines() if not line.startswith("#")]
    extras = set(pyproject["project"]["optional-dependencies"]) - {"dev", "local"}

    assert re.findall(r"^USER (.*)", dockerfile, re.MULTILINE) == ["1000:1000"]
    assert set(re.search(r'"\.\[(.*)\]"', dockerfile)[1].split(",")) == extras
    assert rules[0] == "*"
    assert set(rules) >= {f"!{folder}" for folder in pyproject["tool"]["setuptools"]["package-dir"].values()}


def compose_config(directory, variables):
    program = ["docker-compose"] if shutil.which("docker-compose") else ["docker", "compose"]
    shutil.copy(ROOT / "docker-compose.yml", directory)
    (directory / ".env").write_text("".join(f"{name}={value}\n" for name, value in variables.items()))
    environment = child_environment(dict.fromkeys(variables))
    return subprocess.run([*program, "config"], cwd=directory, env=environment, capture_output=True, text=True)


@pytest.mark.services
def test_compose_accepts_the_file_and_gives_the_syncs_variables_only_to_workers(tmp_path):
    config = compose_config(tmp_path, example_variables() | PASSWORDS | {"SHOP_TOKEN": "shop-secret"})

    assert config.returncode == 0, config.stderr
    services = yaml.safe_load(config.stdout)["services"]
    assert [name for name, service in services.items() if "SHOP_TOKEN" in service["environment"]] == ["worker"]


@pytest.mark.services
@pytest.mark.parametrize("name", PASSWORDS)
def test_compose_refuses_an_empty_password(tmp_path, name):
    config = compose_config(tmp_path, example_variables() | PASSWORDS | {name: ""})

    assert config.returncode != 0
    assert f"set {name} in .env" in config.stderr
