"""Each folder of examples/, run as it stands but for the address of a hosted service."""

import json
import os
import re
import shutil
import subprocess
import sys
import sysconfig
from datetime import UTC, date, datetime
from decimal import Decimal

import pytest
import yaml
from psycopg.conninfo import conninfo_to_dict

from rowcall.connectors.testing import LoopbackServer, Reply
from support.apart import installed_apart
from support.cluster import running_cluster
from support.hubspot import FakeHubspot
from support.local import local_project
from support.paths import ROOT
from support.processes import child_environment

from . import fake_github, fake_stripe

HUBSPOT_TOKEN = "pat-sesame"
REPOSITORIES = ("pallets/itsdangerous", "pallets/markupsafe", "pallets-eco/blinker")


@pytest.fixture(scope="module")
def warehouse(postgres):
    return postgres.create_database("examples")


@pytest.fixture(scope="module")
def cluster(postgres, warehouse, tmp_path_factory):
    """Its own, since workers need the examples' variables, and the examples' names are not unique."""
    tokens = {"GITHUB_TOKEN": fake_github.TOKEN, "STRIPE_KEY": fake_stripe.KEY, "HUBSPOT_TOKEN": HUBSPOT_TOKEN}
    variables = tokens | dict.fromkeys(("ROWCALL_LOCAL_URL", "WAREHOUSE_URL"), warehouse.url)
    with running_cluster(postgres, tmp_path_factory.mktemp("cluster"), variables=variables) as running:
        yield running


def copy_example(project, name, *changes):
    folder = project.file.parent
    shutil.copytree(ROOT / "examples" / name, folder, dirs_exist_ok=True, ignore=shutil.ignore_patterns(".*"))
    for old, new in changes:
        assert old in project.file.read_text()
        project.write(project.file.read_text().replace(old, new))
    return folder


def counts(receipt):
    assert receipt["status"] == "completed"
    return {name: count for name, count in receipt["counts"].items() if count}


def test_every_example_has_a_page_and_a_test():
    for file in (ROOT / "examples").glob("*/rowcall.yaml"):
        name = file.parent.name
        assert f"../../examples/{name}/rowcall.yaml" in (ROOT / "docs" / "guides" / f"{name}.md").read_text()
        assert f"test_{name.replace('-', '_')}" in globals()


def test_github_issues(project, warehouse):
    big, small, _empty = REPOSITORIES
    with fake_github.FakeGithub(*REPOSITORIES) as github:
        copy_example(project, "github-issues", ("https://api.github.com", github.url), ("10/s", "9999/s"))
        issues = [github.open_issue(big, state="closed" if number % 2 else "open") for number in range(105)]
        pull = github.open_issue(small, pull_request={"merged_at": None}, labels=[{"name": "bug"}], user=None)
        comments = [github.comment(big, issues[0], f"Comment {number}") for number in range(101)]
        github.before_reply = lambda request: "page" in request.query and github.edit(issues[3], title="Mid-read")
        assert counts(project.run("issues")) == {"read": 106, "delivered": 106}
        github.before_reply = lambda request: None
        assert counts(project.run("comments")) == {"read": 101, "delivered": 101}

        github.edit(issues[0], state="closed")
        github.edit(comments[0], body="Edited")
        github.comment(small, pull, "New")
        for sync in ("issues", "comments"):
            second = counts(project.run(sync))
            assert (second["delivered"], second["read"] < 6) == (2, True)

        github.react(pull, "heart")
        github.reactions |= {issues[1]["id"]: 410, issues[2]["id"]: 404}
        assert counts(project.run("reactions")) == {"read": 1, "delivered": 1}

    rows = warehouse.rows("issues")
    assert [(row["id"], row["title"], row["state"]) for row in rows] == [
        (issue["id"], issue["title"], issue["state"]) for issue in [*issues, pull]
    ]
    assert [(row["repo"], row["labels"], row["author"]) for row in rows if row["is_pull_request"]] == [
        ("markupsafe", ["bug"], None)
    ]
    assert rows[0]["created_at"] == datetime(2024, 1, 1, tzinfo=UTC)
    joined = warehouse.query("SELECT number, body FROM comments c JOIN issues i ON i.url = c.issue_url ORDER BY c.id")
    assert [row["body"] for row in joined] == [*(comment["body"] for comment in comments), "New"]
    assert [(row["issue_id"], row["content"]) for row in warehouse.rows("reactions")] == [(pull["id"], "heart")]


def test_github_comments_past_the_end_of_their_list_fail_the_run_and_arrive_by_issue(project, warehouse):
    with fake_github.FakeGithub(*REPOSITORIES) as github:
        changes = [("https://api.github.com", github.url), ("10/s", "9999/s"), ("30000", "3")]
        copy_example(project, "github-issues", *changes, ("table: comments", "table: many_comments"))
        github.comments_cap, issues = 3, [github.open_issue(REPOSITORIES[0]) for _ in range(2)]
        comments = [github.comment(REPOSITORIES[0], issue, "Hello") for issue in issues * 2]
        ended = project.command("run", "comments", "--json")
        assert json.loads(ended.out)["error"]["code"] == "count_mismatch"
        project.run("comments_by_issue")
    assert [row["id"] for row in warehouse.rows("many_comments")] == [comment["id"] for comment in comments]


def test_stripe(project, warehouse):
    with fake_stripe.FakeStripe() as stripe:
        copy_example(project, "stripe", ("https://api.stripe.com", stripe.url), ("20/s", "9999/s"))
        sources = {name: sync["source"] for name, sync in yaml.safe_load(project.file.read_text())["syncs"].items()}
        paths = {name: source["path"] for name, source in sources.items() if "for_each" not in source}
        sizes = dict.fromkeys(paths, 2) | {"charges": 250, "customers": 100, "events": 120, "topups": 0}
        for name, size in sizes.items():
            for _ in range(size):
                stripe.add(paths[name], status="canceled")
        lines = {}
        for owner in ("invoice", "credit_note"):
            owner_id = stripe.objects[paths[f"{owner}s"]][0]["id"]
            lines[owner] = {stripe.add(f"/v1/{owner}s/{owner_id}/lines")["id"]: owner_id for _ in range(11)}
            sizes[f"{owner}_lines"] = 11
        ended = project.command("run", "*", "--json")
        receipts = list(map(json.loads, ended.out.splitlines()))
        assert (ended.returncode, len(receipts)) == (0, 22), ended.out
        assert {receipt["sync"]: receipt["counts"]["delivered"] for receipt in receipts} == sizes

        stripe.add(paths["events"], created=stripe.objects[paths["events"]][-1]["created"])
        second = counts(project.run("events"))
        assert (second["delivered"], second["read"] < 10) == (1, True)

    for name, path in paths.items():
        arrived = {row["id"]: row["created"].timestamp() for row in warehouse.rows(f"stripe.{name}") or []}
        assert arrived == {row["id"]: row["created"] for row in stripe.objects[path]}
    for owner, expected in lines.items():
        assert {row["id"]: row[f"{owner}_id"] for row in warehouse.rows(f"stripe.{owner}_lines")} == expected


def test_hubspot_contacts(project, warehouse):
    with FakeHubspot() as hubspot:
        hubspot.token = HUBSPOT_TOKEN
        address = ("object: contacts", f"object: contacts\n      url: {hubspot.url}")
        warehouse.query((copy_example(project, "hubspot-contacts", address) / "customers.sql").read_text())
        hubspot.add(email="lead@example.com")
        assert counts(project.run("active_customers")) == {"read": 3, "delivered": 3}

        warehouse.query("UPDATE customers SET city = NULL WHERE id = 1")
        warehouse.query("UPDATE customers SET is_active = false WHERE id = 3")
        assert counts(project.run("active_customers")) == {"read": 2, "delivered": 1, "unchanged": 1, "deleted": 1}

    assert sorted(hubspot.rows(), key=lambda row: row["email"]) == [
        {"email": "ada@example.com", "firstname": "Ada"},
        {"email": "bo@example.com", "firstname": "Bo", "city": "Bergen"},
        {"email": "lead@example.com"},
    ]


def test_spreadsheet_csv(project, warehouse):
    warehouse.query((copy_example(project, "spreadsheet-csv") / "invoices.sql").read_text())
    assert counts(project.run("invoices")) == {"read": 4, "delivered": 4}
    assert [tuple(row.values()) for row in warehouse.rows("invoices", "number")] == [
        (1001, "Bäckerei am Markt", "01067", date(2026, 4, 3), Decimal("1234.50")),
        (1002, "Holz; Stahl & Co", "80331", date(2026, 4, 25), Decimal("89.90")),
        (1003, "Café Süd", None, date(2026, 5, 1), Decimal("-12.00")),
        (1004, "Gärtnerei Nord", "20095", date(2026, 5, 12), Decimal("2000.00")),
    ]


def test_from_python(project, warehouse):
    script = copy_example(project, "from-python") / "load_orders.py"

    def load(day):
        environment = child_environment(project.cluster.variables)
        ended = subprocess.run([sys.executable, script, day], env=environment, capture_output=True, text=True)
        assert "Traceback" not in ended.stderr
        return ended.returncode, ended.stdout

    assert load("2026-06-01") == load("2026-06-01") == (0, "2026-06-01: 2 of 2 orders arrived.\n")
    assert load("2026-06-02") == (3, "2026-06-02: 1 of 2 orders arrived.\n")
    assert load("2026-06-03") == (1, "")
    assert [row["total"] for row in warehouse.rows("daily_orders")] == [Decimal("19.90"), 250, Decimal("7.25")]


@pytest.mark.services
def test_dbt(project, warehouse):
    address = conninfo_to_dict(warehouse.url)
    folder = copy_example(
        project,
        "dbt",
        ("[dbt,", f"[{json.dumps(str(installed_apart('dbt') / 'bin/dbt'))},"),
        ("localhost", address["host"]),
        ("analytics", address["user"]),
        ("DB_NAME: warehouse", f"DB_NAME: {address['dbname']}\n          DO_NOT_TRACK: '1'"),
        ("${WAREHOUSE_PASSWORD}", "unused"),
    )
    loaded, exported = project.run(["shop_orders", "revenue_report"])
    assert (counts(loaded), counts(exported)) == ({"read": 3, "delivered": 3}, {"read": 2, "delivered": 2})
    assert (folder / "revenue.csv").read_text().split() == ["customer,revenue", "ada,19.75", "grace,40.00"]


def copy_shown_example(project, name, file, shop):
    """Copy an example whose guide shows all of this file, and point it at the shop."""
    assert (ROOT / "examples" / name / file).read_text() in (ROOT / "docs/guides" / f"{name}.md").read_text()
    return copy_example(project, name, ("https://shop.example", shop.url), ("table: orders", f"table: {project.table}"))


def run_in(folder, command, variables):
    path = {"PATH": os.pathsep.join([sysconfig.get_path("scripts"), os.environ["PATH"]])}
    ended = subprocess.run(command, cwd=folder, env=child_environment(path | variables), capture_output=True, text=True)
    return ended.returncode, ended.stdout + ended.stderr


@pytest.fixture
def orders():
    """An API whose `rows` come in one reply, unless it has `outages` left."""

    def answer(request):
        server.outages -= 1
        return Reply({}, status=401) if server.outages >= 0 else Reply({"data": server.rows})

    with LoopbackServer(answer) as server:
        server.rows, server.outages = [{"id": n, "updated_at": f"2026-01-0{n}T00:00:00Z"} for n in (1, 2)], 0
        yield server


@pytest.mark.services
def test_airflow(project, orders):
    folder = copy_shown_example(project, "airflow", "dags/orders.py", orders)
    dag = folder / "dags/orders.py"
    dag.write_text(
        re.sub(r"minutes=\d+", "seconds=0", dag.read_text()).replace("/opt/rowcall/bin/python", sys.executable)
    )
    dag.write_text(dag.read_text().replace("/opt/pipelines", str(folder)))
    variables = project.cluster.variables | {"AIRFLOW_HOME": str(folder), "AIRFLOW__CORE__LOAD_EXAMPLES": "false"}
    airflow = installed_apart("airflow") / "bin/airflow"
    orders.outages = 1  # It fails the first try.
    for words in (["db", "migrate"], ["dags", "test", "orders", "2026-01-03"]):
        code, printed = run_in(folder, [airflow, *words], variables)
        assert code == 0, printed
    [run] = project.cluster.store.query("SELECT job_run_id, times_ended FROM sync_runs WHERE sync = 'airflow_orders'")
    assert (run["job_run_id"].startswith("orders-manual__"), run["times_ended"]) == (True, 2)
    assert [row["id"] for row in project.rows()] == [1, 2]


@pytest.mark.services
def test_dagster(project, orders):
    folder = copy_shown_example(project, "dagster", "definitions.py", orders)
    script = """
import json, dagster, definitions
for _ in range(2):
    result = dagster.materialize([definitions.orders], raise_on_error=False)
    events, checks = result.asset_materializations_for_node("orders"), result.get_asset_check_evaluations()
    made = [{name: it.value for name, it in event.metadata.items()} for event in events]
    print("Result:", json.dumps([result.success, made, [check.passed for check in checks]]))
"""
    orders.outages = 1
    orders.rows.append({"id": 3, "updated_at": "2026-02-30T00:00:00Z"})
    _, printed = run_in(folder, [installed_apart("dagster") / "bin/python", "-c", script], project.cluster.variables)
    failed, loaded = map(json.loads, re.findall("Result: (.*)", printed))
    assert (failed, "auth_failed" in printed) == ([False, [], []], True)
    succeeded, [metadata], checks = loaded
    assert (succeeded, metadata["delivered"], metadata["failed"], checks) == (True, 2, 1, [False])
    assert [row["id"] for row in project.rows()] == [1, 2]


def test_ci(project, orders, warehouse, tmp_path):
    folder = copy_shown_example(project, "ci", "sync.sh", orders)

    def job(number):
        with local_project(tmp_path / str(number)) as machine:  # Nothing of an earlier job is on it.
            shutil.copytree(folder, machine.directory, dirs_exist_ok=True)
            code, printed = run_in(machine.directory, ["sh", "sync.sh"], {"WAREHOUSE_URL": warehouse.url})
        return code, printed, (machine.directory / "failures.csv").read_text().splitlines()[1:]

    assert job(1)[::2] == (0, [])
    orders.rows += [
        {"id": 3, "updated_at": "2026-01-03T00:00:00Z"},
        {"id": 4, "updated_at": "2026-01-04", "total": "x"},
    ]
    code, printed, failures = job(2)
    assert (code, [line.split(",")[0] for line in failures]) == (3, ["4"]), printed
    assert [row["id"] for row in project.rows()] == [1, 2, 3]
