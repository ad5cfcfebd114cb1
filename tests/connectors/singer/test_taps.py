import json
import signal
import sys
import textwrap
from datetime import UTC, datetime
from pathlib import Path

import psutil
import pytest

import rowcall
from rowcall.records.errors import PermanentError
from support.opened import chunks_read, wait_until_gone
from support.processes import wait_until
from support.queues import stored

PRELUDE = """
import json, os, sys, time
def path(flag): return sys.argv[sys.argv.index(flag) + 1]
def given(flag): return json.load(open(path(flag))) if flag in sys.argv else None
def say(type, **fields): print(json.dumps({"type": type, **fields}), flush=True)
def record(stream="orders", **row): say("RECORD", stream=stream, record=row)
"""
SELECTIVE = """
if "--discover" in sys.argv:
    fields = [{"breadcrumb": ["properties", "id"], "metadata": {"inclusion": "available"}}]
    streams = [{"tap_stream_id": f"shop-{n}", "stream": n, "schema": {}, "metadata": fields} for n in ("a", "orders")]
    sys.exit(print(json.dumps({"streams": streams}, indent=2)))
for entry in (given(FLAG) or {"streams": []})["streams"]:
    if all(item["metadata"].get("selected") for item in entry["metadata"]):
        record(entry["stream"], id=entry["tap_stream_id"])
"""


@pytest.fixture
def tap(project):
    def define(code, *, sync=None, **keys):
        project.file.with_name("tap.py").write_text(PRELUDE + textwrap.dedent(code))
        project.define({"type": "singer", "command": [sys.executable, "-S", "tap.py"]} | keys, **sync or {})

    return define


@pytest.mark.parametrize("flag", ["--catalog", "--properties"])
def test_a_stream_is_discovered_and_selected(project, tap, flag):
    tap(f"FLAG = {flag!r}" + SELECTIVE, stream="orders")
    project.run()
    assert project.rows() == [{"id": "shop-orders"}]


def test_a_catalog_file_chooses_the_stream(project, tap):
    chosen = {"stream": "orders", "metadata": [{"breadcrumb": [], "metadata": {"selected": True}}]}
    project.file.with_name("catalog.json").write_text(json.dumps({"streams": [{"stream": "a"}, chosen]}))
    tap("record('a', id=1); record(id=len(given('--catalog')['streams']))", catalog="catalog.json")
    assert [chunk.rows for chunk in chunks_read(project)] == [[{"id": 2}]]


@pytest.mark.parametrize(
    ("code", "keys", "words"),
    [
        ("FLAG = ''" + SELECTIVE, {}, "Set `stream` to one of: shop-a, shop-orders"),
        ("FLAG = ''" + SELECTIVE, {"stream": "shop-order"}, "Did you mean `shop-orders`"),
        ("FLAG = ''" + SELECTIVE, {"stream": "orders"}, "no SCHEMA and no RECORD"),
        ("record(id=1); record('users', id=2)", {}, "both orders and users"),
        ("record(id=1)", {"stream": "order"}, "only of orders"),
        ("", {}, "no SCHEMA and no RECORD"),
        ("sys.exit(3 * ('--discover' in sys.argv))", {}, "exited with status 3"),
        ("say('SCHEMA', stream='a', schema={}) if '--discover' not in sys.argv else 1 / 0", {}, "ZeroDivisionError"),
        ("record(id=1); say('BATCH', stream='orders')", {}, "BATCH files"),
        ("", {"command": "no-such-tap --verbose"}, "The tap no-such-tap cannot be started"),
        ("", {"catalog": "tap.py"}, "is not JSON"),
    ],
)
def test_a_read_that_may_be_of_nothing_or_the_wrong_thing_fails(project, tap, code, keys, words):
    tap(code, **keys)
    with pytest.raises(PermanentError, match=words):
        chunks_read(project)


@pytest.mark.parametrize(
    ("ending", "words"),
    [("sys.exit(1)", "exited with status 1"), ("os.kill(os.getpid(), 9)", "was killed by SIGKILL")],
)
def test_a_tap_that_does_not_exit_with_zero_fails_the_run(project, tap, ending, words):
    tap(f"record(id=1); say('STATE', value={{}}); {ending}")
    assert words in project.run_to_failure()["error"]["message"]
    assert project.rows() is None


def test_lines_that_are_no_messages_are_poison(project, tap):
    tap(
        """
        record(id=1)
        print("signing in with", given("--config")["password"], "\\n\\n[]")
        say("RECORD", stream="orders"); say("ROW"); say("ACTIVATE_VERSION", stream="orders", version=1)
        record(id=2)
        sys.stdout.write('{"type": "RECORD", "stream": "orders", "record": {"id": 3')
        """,
        config={"password": "hunter2-hunter2"},
    )
    receipt = project.run()
    assert (receipt["poison"], project.rows()) == ({"malformed": 4, "unknown_format": 1}, [{"id": 1}, {"id": 2}])
    assert stored(project, "sync_dead_letters")[0]["body"] == b"signing in with *** \n"


def test_the_schema_gives_types_where_they_are_safe(project, tap):
    tap("""
        moment = {"type": "string", "format": "date-time"}
        fields = {"id": {"type": "integer"}, "at": {"anyOf": [moment, {"type": "null"}]}, "unsent": {"type": "boolean"}}
        say("SCHEMA", stream="orders", schema={"properties": fields | {"either": {"type": ["number", "string"]}}})
        record(id=2**70, at="2026-01-02T03:04:05.000006+01:00", either="n/a")
    """)
    project.run()
    at = datetime(2026, 1, 2, 2, 4, 5, 6, UTC)
    assert project.rows() == [{"id": 2**70, "at": at, "either": "n/a", "unsent": None}]


def test_state_comes_with_the_last_chunk_alone_and_goes_back_to_the_tap(project, tap):
    code = """
        after = (given("--state") or {"id": 0})["id"]
        for number in range(after + 1, 4):
            record(id=number)
        say("STATE", value={"id": 3, "token": given("--config")["token"]})
        assert not after or given("--state")["token"] == "hunter2-hunter2"
    """
    tap(code, config={"token": "hunter2-hunter2"}, sync={"incremental": {}})
    first, last = chunks_read(project, chunk_rows=2)
    assert (first.bookmarks, len(first.rows + last.rows)) == ({}, 3)
    assert "hunter2" not in last.bookmarks["state"]
    [again] = chunks_read(project, bookmarks=lambda: last.bookmarks)
    assert (again.rows, again.done) == ([], True)
    tap(code, config={"token": "hunter2-hunter2"})
    [whole] = chunks_read(project, bookmarks=lambda: last.bookmarks)
    assert (len(whole.rows), whole.bookmarks) == (3, {})


def test_an_older_tap_that_fails_is_not_taken_for_one_with_nothing_new(project, tap):
    code = "FLAG = ''" + SELECTIVE + "say('STATE', value={})\nsys.exit(STATUS * ('--properties' in sys.argv))"
    keys, saved = {"stream": "orders", "sync": {"incremental": {}}}, lambda: {"orders": "{}"}
    tap("STATUS = 2\n" + code, **keys)
    assert [chunk.rows for chunk in chunks_read(project, bookmarks=saved)] == [[]]
    tap("STATUS = 1\n" + code, **keys)
    with pytest.raises(PermanentError, match="exited with status 1"):
        chunks_read(project, bookmarks=saved)


def test_secrets_reach_the_tap_and_nothing_else(project, tap):
    variables = {"WORD": "two 'words'; $(x)", "PEM": "first-line-of-key\nsecond-line-of-key"}
    tap(
        """
        config = given("--config")
        assert (sys.argv[1], os.stat(path("--config")).st_mode & 0o777) == (config["word"], 0o600)
        sys.stderr.write("x" * 1_000_000 + f"\\n{config['pem']}\\n{path('--config')}\\n")
        raise ConnectionError(f"{config['word']} and {config['password']} were refused")
        """,
        command=f"'{sys.executable}' -S tap.py ${{WORD}}",
        config={"word": "${WORD}", "pem": "${PEM}", "password": "hunter2-hunter2"},
        log="tap.log",
    )
    with pytest.raises(PermanentError, match=r"status 1, after ConnectionError\. Its own words are in tap\.log"):
        chunks_read(project, variables=variables)
    log = project.file.with_name("tap.log").read_text()
    assert "ConnectionError: ${WORD} and *** were refused" in log
    assert "line-of-key" not in log
    assert not Path(next(line for line in log.splitlines() if line.endswith("config.json"))).parent.exists()


@pytest.mark.parametrize("ending", ["cancel", "kill"])
def test_the_tap_and_its_files_go_with_its_run_or_its_worker(project, tap, private_cluster, ending):
    if ending == "kill":
        project.cluster = private_cluster(processes=1)
    tap("""
        json.dump([os.getpid(), path("--config")], open("new", "w"))
        os.rename("new", "started")
        time.sleep(600)
    """)
    run = project.command("run", project.sync, "--detach", "--json").receipt["job_run_id"]
    started = project.file.with_name("started")
    wait_until(started.exists, "the tap to start")
    pid, config = json.loads(started.read_text())
    process = psutil.Process(pid)
    if ending == "kill":
        project.cluster.workers[0].stop(signal.SIGKILL)
    else:
        project.command("cancel", run)
    wait_until_gone(process)
    assert not Path(config).parent.exists()


@pytest.mark.parametrize(
    ("keys", "sync", "words"),
    [
        ({"command": "tap | head"}, {}, "no shell"),
        ({"command": "tap 'open"}, {}, "unclosed quote"),
        ({"command": []}, {}, "names the tap"),
        ({"command": "tap --state s.json"}, {}, "Rowcall keeps the tap's state"),
        ({"config": {"shop": "{shpo}"}}, {}, "not declared"),
        ({"config": {"query": "where shop = {shop}"}}, {"parameters": {"shop": 1}}, "a whole value"),
        ({"replication_key": "at"}, {}, "needs `incremental"),
        ({}, {"incremental": {"field": "at"}}, "keeps its own state"),
    ],
)
def test_bad_settings_make_no_run(project, tap, keys, sync, words):
    tap("", sync=sync, **keys)
    with pytest.raises(rowcall.UsageError, match=words):
        project.run()


COUNTING = """
    after = (given("--state") or {"id": 0})["id"]
    record(id=after + 1, shop=given("--config").get("shop"))
    say("STATE", value={"id": after + 1})
"""


def test_a_parameter_reaches_config_and_each_value_has_its_own_state(project, tap):
    tap(COUNTING, config={"shop": "{shop}"}, sync={"incremental": {}, "parameters": {"shop": 7}})
    for shop in (7, 8, 7):
        project.run(parameters={"shop": shop})
    assert sorted((row["id"], row["shop"]) for row in project.rows()) == [(1, 7), (1, 8), (2, 7)]


def test_each_for_each_value_has_its_own_state(project, tap):
    tap(COUNTING, config={"shop": "{shop}"}, for_each={"values": [7, 8], "as": "shop"}, sync={"incremental": {}})
    project.run()
    project.run()
    assert sorted((row["id"], row["shop"]) for row in project.rows()) == [(1, 7), (1, 8), (2, 7), (2, 8)]


def test_an_edited_catalog_stops_an_append_and_another_stream_starts_afresh_even_if_adopted(project, tap):
    tap(
        COUNTING.replace("record(", "record(given('--catalog')['streams'][0]['stream'], "),
        catalog="catalog.json",
        sync={"incremental": {}},
    )
    for stream, code in (("orders", None), ("users", "state_mismatch")):
        project.file.with_name("catalog.json").write_text(json.dumps({"streams": [{"stream": stream}]}))
        assert (project.run_to_any_end()["error"] or {}).get("code") == code
    assert project.command("state", "adopt", project.sync).returncode == 0
    project.run()
    assert [row["id"] for row in project.rows()] == [1, 1]


def test_another_replication_key_stops_an_append_until_it_is_reset(project, tap):
    project.file.with_name("catalog.json").write_text('{"streams": [{"stream": "orders"}]}')
    tap(COUNTING, catalog="catalog.json", replication_key="id", sync={"incremental": {}})
    project.run()
    tap(COUNTING, catalog="catalog.json", replication_key="changed", sync={"incremental": {}})
    assert project.run_to_any_end()["error"]["code"] == "state_mismatch"
    assert project.command("state", "reset", project.sync).returncode == 0
    project.run()
    assert [row["id"] for row in project.rows()] == [1, 1]
