"""MeltanoLabs' tap-postgres, which needs discovery and selection, on a real database."""

import hashlib
import subprocess
import sys
from pathlib import Path

import pytest

from support.opened import chunks_read
from support.paths import ROOT

pytestmark = [pytest.mark.services, pytest.mark.timeout(600)]

REQUIREMENTS = Path(__file__).with_name("real_tap_requirements.txt")


@pytest.fixture(scope="module")
def program():
    venv = ROOT / "build" / f"tap-{hashlib.sha256(REQUIREMENTS.read_bytes()).hexdigest()[:8]}"
    if not (venv / "installed").exists():
        uv = Path(sys.executable).with_name("uv")
        subprocess.run([uv, "venv", "--quiet", "--clear", "--python", sys.executable, venv], check=True)
        install = [uv, "pip", "install", "--quiet", "--compile-bytecode", "--python", venv / "bin/python"]
        subprocess.run([*install, "-r", REQUIREMENTS], check=True)
        (venv / "installed").touch()
    return venv / "bin/tap-postgres"


@pytest.fixture
def shop(postgres):
    database = postgres.create_database("shop")
    database.query("""
        CREATE TABLE users (id int PRIMARY KEY);
        CREATE TABLE orders (id bigint PRIMARY KEY, price numeric, at timestamptz, naive timestamp, day date,
                             paid boolean, tags jsonb, name text);
        INSERT INTO orders
        SELECT n, n + 0.123456789012345678901, '2026-01-01'::timestamptz + n * interval '1.000001s',
               '2026-01-02 03:04:05', '2026-01-02', n % 2 = 0, '{"a": [1]}', 'Zoë ' || n
          FROM generate_series(1, 250) n
    """)
    return database


def source(program, shop, **keys):
    # The tap insists on a host and a password. The URL's own `host`, which is the socket's folder, overrides the first.
    url = shop.url.replace("postgresql://rowcall@", "postgresql+psycopg2://rowcall:unused@socket")
    config = {"sqlalchemy_url": url, "filter_schemas": ["public"]}
    return {"type": "singer", "command": [str(program)], "config": config, "stream": "public-orders"} | keys


def test_a_table_arrives_whole_and_exact(project, program, shop):
    project.define(source(program, shop), types={"naive": "timestamp"})
    assert project.run()["status"] == "completed"
    assert project.rows() == shop.rows("orders")


def test_its_state_leads_on_from_the_last_row(project, program, shop):
    project.define(source(program, shop, replication_key="id"), incremental={})
    [first] = chunks_read(project)
    shop.query("INSERT INTO orders (id) VALUES (251)")
    [second] = chunks_read(project, bookmarks=lambda: first.bookmarks)
    assert (len(first.rows), [row["id"] for row in second.rows]) == (250, [250, 251])


def test_its_failure_fails_the_run(project, program, postgres):
    project.define(source(program, postgres.database("absent")))
    assert "tap-postgres exited with status 1, after OperationalError" in project.run_to_failure()["error"]["message"]
