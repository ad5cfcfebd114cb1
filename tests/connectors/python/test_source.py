import os
import py_compile
import signal
from datetime import UTC, date, datetime
from decimal import Decimal

import psutil
import pytest

import rowcall
from rowcall.records.errors import PermanentError
from support.opened import chunks_read, wait_until_gone
from support.processes import wait_until
from support.queues import stored

SOURCE = {"type": "python", "function": "shop:rows"}


def test_values_arrive_exactly(project, module):
    module("""
        import dataclasses, datetime as dt, decimal, enum, typing, uuid
        class Tier(enum.Enum): GOLD = "gold"
        class Point(typing.NamedTuple): x: float
        @dataclasses.dataclass
        class Order:
            id: int
            at: object
            price: object
            more: object
        def rows():
            print("not a row")
            at = dt.datetime(2026, 1, 2, 3, 4, 5, 6, dt.timezone(dt.timedelta(hours=2)))
            more = {1: uuid.UUID(int=1), "all": (Tier.GOLD, Point(0.1), b"\\xff", dt.date(2026, 1, 2), 2**70)}
            yield Order(1, at, decimal.Decimal("12345678901234567890.123456789010"), more)
    """)
    project.define(SOURCE, types={"at": "timestamptz"})
    project.run()
    [row] = project.rows()
    assert row["at"] == datetime(2026, 1, 2, 1, 4, 5, 6, UTC)
    assert str(row["price"]) == "12345678901234567890.123456789010"
    assert row["more"] == {
        "1": "00000000-0000-0000-0000-000000000001",
        "all": ["gold", {"x": 0.1}, "\\xff", "2026-01-02", 2**70],
    }


def test_what_is_no_row_is_poison_and_a_reused_dict_is_many_rows(project, module):
    module("""
        def rows():
            row = {}
            for row["id"] in (1, 2):
                yield row
            yield from (None, "text", (3, "name"), {"id": 4, "what": object()}, {1: 1, "1": 2})
            yield [{"id": 5}, 6]
            yield ({"id": 7}, {"id": 8})
    """)
    project.define(SOURCE)
    receipt = project.run()
    assert [row["id"] for row in project.rows()] == [1, 2, 5, 7, 8]
    assert (receipt["counts"]["read"], receipt["poison"]) == (11, {"malformed": 5, "duplicate_column": 1})
    assert len(stored(project, "sync_dead_letters")) == 6


@pytest.mark.parametrize(
    ("code", "words"),
    [
        ("def rows():\n  yield {'id': 1}\n  raise KeyError('private')", "raised KeyError at shop.py, line 4"),
        ("def rows():\n  yield {'id': 1}\n  sys.exit(0)", "raised SystemExit at shop.py, line 4"),
        ("def rows():\n  yield {'id': 1}\n  os._exit(0)", "did not finish: its process exited with status 0"),
        ("def rows(): pass", "returned None"),
        ("def rows(): return {'id': 1}", "returned a value of type dict"),
        ("import pyarrow\ndef rows(): return pyarrow.table([[1], [2]], ['a', 'a'])", "frame that has two columns"),
        ("def rows(tier): yield []", "missing a required argument: 'tier'"),
        ("def rows(:", "raised SyntaxError at shop.py, line 2"),
        ("import not_there", "raised ModuleNotFoundError for not_there at shop.py, line 2"),
        ("", "shop has no function named rows"),
    ],
)
def test_a_function_that_does_not_reach_its_end_fails_the_run(project, module, code, words):
    module(code)
    project.define(SOURCE)
    message = project.run_to_failure()["error"]["message"]
    assert words in message
    assert "private" not in message
    assert project.rows() is None


@pytest.mark.parametrize(("name", "words"), [("absent", "no module absent"), ("json", "Rename json.py")])
def test_a_module_that_cannot_be_reached_is_named(project, module, name, words):
    module("def rows(): return []", name="json")
    project.define(SOURCE | {"function": f"{name}:rows"})
    with pytest.raises(PermanentError, match=words):
        chunks_read(project)


def test_an_edit_is_seen_by_the_next_run_and_projects_keep_apart(project, project_on, module):
    module("import helper\ndef rows(): yield {'id': helper.ID}")
    helper = project.file.with_name("helper.py")
    helper.write_text("ID = 1")
    py_compile.compile(helper)
    project.define(SOURCE)
    project.run()
    before = helper.stat()
    helper.write_text("ID = 2")
    os.utime(helper, ns=(before.st_atime_ns, before.st_mtime_ns))
    other = project_on(project.cluster)
    other.file.with_name("shop.py").write_text("def rows(): yield {'id': 9}")
    other.define(SOURCE)
    other.run()
    project.run()
    assert (project.rows(), other.rows()) == ([{"id": 1}, {"id": 2}], [{"id": 9}])


@pytest.mark.parametrize("since", [None, datetime(2026, 1, 2, 3, 4, 5, 6, UTC), Decimal("0.5")])
def test_it_is_given_what_its_signature_names(project, module, since):
    module("""
        async def rows(since, share, *, config):
            yield {"given": repr([since, share, config])}
    """)
    source = SOURCE | {"config": {"token": "${TOKEN}"}}
    project.define(source, parameters={"share": 0.5, "unused": 1}, incremental={"field": "at"})
    chunk, _ = chunks_read(project, since=since, variables={"TOKEN": "abc"})
    assert chunk.rows == [{"given": repr([since, 0.5, {"token": "abc"}])}]


def test_a_run_starts_over_when_its_worker_dies_and_the_function_dies_with_it(project, module, private_cluster):
    module("""
        import pathlib, time
        def rows():
            yield [{"id": number} for number in range(12_000)]
            if not os.path.exists("pid"):
                pathlib.Path("new").write_text(str(os.getpid()))
                os.rename("new", "pid")
                time.sleep(600)
    """)
    project.cluster = private_cluster(processes=1)
    project.define(SOURCE)
    command = project.start_command("run", project.sync, "--json")
    pid = project.file.with_name("pid")
    wait_until(lambda: pid.exists() and project.cluster.store.query("SELECT 1 FROM sync_runs WHERE read > 0"), "rows")
    host = psutil.Process(int(pid.read_text()))
    host.parent().send_signal(signal.SIGKILL)
    wait_until_gone(host)
    # The lease is ended here, since a short one could run out by itself on a busy machine.
    project.cluster.store.query("UPDATE sync_slices SET not_before = now() WHERE state = 'leased' AND token = 1")
    assert command.finish().receipt["counts"]["read"] == len(project.rows()) == 12_000


@pytest.mark.parametrize(
    ("source", "keys", "words"),
    [
        ({"function": "shop.py:rows"}, {}, "module:name"),
        ({"function": "shop"}, {}, "module:name"),
        ({}, {"incremental": {}}, "needs `incremental.field`"),
        ({}, {"incremental": {"field": "at"}, "parameters": {"since": 1}}, "needs another name"),
    ],
)
def test_bad_settings_make_no_run(project, source, keys, words):
    project.define(SOURCE | source, **keys)
    with pytest.raises(rowcall.UsageError, match=words):
        project.run()


def test_secrets_that_it_prints_are_masked_in_the_log(project, module, capfd):
    module("""
        def rows(config):
            print("using", config["token"])
            os.write(2, config["private_key"].encode())
            return [{"id": 1}]
    """)
    project.define(SOURCE | {"config": {"token": "${TOKEN}", "private_key": "${KEY}"}})
    chunks_read(project, variables={"TOKEN": "canary-token", "KEY": "canary-first-line\ncanary-last-line"})
    assert capfd.readouterr().err == "using ${TOKEN}\n***\n***"


def test_frames_and_rows_may_be_yielded_in_any_mix_and_frames_bring_their_types(project, module):
    module("""
        import datetime as dt, pyarrow as pa
        def rows():
            yield pa.table({"id": [1, 2], "day": [dt.date(2026, 1, 2), None]})
            yield {"id": 3}
            yield "no row"
            yield [pa.record_batch({"id": range(4, 25_001)})]
    """)
    project.define(SOURCE)
    assert project.run()["counts"]["read"] == 25_001
    rows = project.rows()
    assert ([row["id"] for row in rows], rows[0]["day"]) == (list(range(1, 25_001)), date(2026, 1, 2))
    assert project.command("dead-letters", "--sync", project.sync, "--json").receipt["position"] == {"item": 4}
