"""Incremental reads of a Python function and a Singer tap, over several whole runs."""

import json
import sys

import pytest

from support.shop import at, counts

FUNCTION = """
import json
from datetime import datetime
from pathlib import Path

def orders(since):
    for row in json.loads(Path("rows.json").read_text()):
        if since is None or row["changed"] is None or datetime.fromisoformat(row["changed"]) >= since:
            yield row
    assert not Path("broken").exists()
"""
TAP = """
import json, os, sys
print(json.dumps({"type": "SCHEMA", "stream": "orders", "schema": {}, "key_properties": ["id"]}))
after = json.load(open(sys.argv[sys.argv.index("--state") + 1]))["id"] if "--state" in sys.argv else 0
for row in json.load(open("rows.json"))[after:]:
    print(json.dumps({"type": "RECORD", "stream": "orders", "record": row}))
    print(json.dumps({"type": "STATE", "value": {"id": row["id"]}}))
sys.exit(os.path.exists("broken"))
"""


@pytest.mark.parametrize("mode", ["append", "upsert"])
@pytest.mark.parametrize(
    ("source", "incremental", "unchanged"),
    [
        ({"type": "python", "function": "shop:orders"}, {"field": "changed"}, 1),
        ({"type": "singer", "command": [sys.executable, "-S", "tap.py"]}, {}, 0),
    ],
    ids=["python", "singer"],
)
def test_a_run_goes_on_from_the_last_success(project, mode, source, incremental, unchanged):
    beside = project.file.with_name
    beside("shop.py").write_text(FUNCTION)
    beside("tap.py").write_text(TAP)
    project.define(source, mode=mode, key=["id"], incremental=incremental)
    times = [at(days=-1), at(), at(), at(microseconds=1), None]
    rows = [{"id": number, "changed": time} for number, time in enumerate(times, 1)]
    beside("rows.json").write_text(json.dumps(rows[:2]))
    project.run()

    beside("rows.json").write_text(json.dumps(rows))
    beside("broken").touch()
    project.run_to_failure()
    beside("broken").unlink()
    assert counts(project.run()) == {"read": 3 + unchanged, "delivered": 3} | ({"unchanged": 1} if unchanged else {})
    assert project.run()["counts"]["delivered"] == 0
    assert [row["id"] for row in project.rows()] == [1, 2, 3, 4, 5]
