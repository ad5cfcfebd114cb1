import json
import re
from contextlib import closing

import pytest

import rowcall
from rowcall.connectors.registry import open_destination
from rowcall.connectors.testing import numbered_rows
from support.opened import context_of
from support.paths import ROOT
from support.receiver import tally

TO = {"type": "python", "function": "shop:save", "batch_size": 4}
NOTE = "def note(value):\n  with open('notes', 'a') as file: file.write(f'{value}\\n')\n"


def notes(project):
    return list(map(json.loads, project.file.with_name("notes").read_text().splitlines()))


def test_a_refused_row_is_owed_as_it_was_read(project, module, sender):
    module("""
        def save(rows):
            rows.reverse()
            return [Refused(row, "no") for row in rows if row.pop("id") == 2]
    """)
    receipt = sender.send(numbered_rows(6), to=TO)
    assert tally(receipt) == (5, 1, 1)
    [failure] = sender.failures(receipt)
    assert (failure["reason"], failure["row"]) == ("refused", {"id": 2, "name": "row 2"})


def test_a_batch_refused_whole_is_halved(project, module, sender):
    module(NOTE + "async def save(rows):\n  if any(r['id'] == 3 for r in rows): raise BatchRefused\n  note(len(rows))")
    receipt = sender.send(numbered_rows(8), to=TO)
    assert (tally(receipt), list(sender.reasons(receipt)), sum(notes(project))) == ((7, 1, 1), [3], 7)


def test_try_again_repeats_the_batch_until_the_attempts_are_spent(project, module, sender):
    module(NOTE + "calls = []\ndef save(rows):\n  calls.append(note(len(rows)))\n  if len(calls) < 3: raise TryAgain()")
    assert (tally(sender.send(numbered_rows(4), to=TO)), notes(project)) == ((4, 0, 0), [4, 4, 4])
    module("def save(rows): raise TryAgain(after=0.01)")
    assert sender.send(numbered_rows(4), to=TO)["error"]["code"] == "destination_unavailable"


@pytest.mark.parametrize(
    ("code", "words"),
    [
        ("def save(rows): 1 / 0", "raised ZeroDivisionError at shop.py, line 2"),
        ("def save(rows): os._exit(0)", "did not finish"),
        ("def save(rows): return False", "gave back a value of type bool"),
        ("def save(rows): return rows[:1]", "gave back a value of type dict"),
        ("def save(rows): yield Refused(dict(rows[0]))", "not in its batch"),
    ],
)
def test_a_call_in_doubt_delivers_nothing(module, sender, code, words):
    module(code)
    receipt = sender.send(numbered_rows(4), to=TO)
    assert (receipt["status"], receipt["counts"]["delivered"]) == ("failed", 0)
    assert words in receipt["error"]["message"]


def test_calls_come_one_at_a_time_and_in_order(project, module, sender):
    module(NOTE + "import time\ndef save(rows):\n  note(rows[0]['id'])\n  time.sleep(0.01)\n  note(rows[-1]['id'])")
    assert tally(sender.send(numbered_rows(24), to=TO)) == (24, 0, 0)
    assert notes(project) == [number for first in range(1, 24, 4) for number in (first, first + 3)]


def test_parallel_calls_overlap_in_processes_of_their_own(project, module, sender):
    wait = "  while len(open('notes').readlines()) < 2: time.sleep(0.01)"
    module(NOTE + f"import time\ndef save(rows):\n  note(os.getpid())\n{wait}")
    assert tally(sender.send(numbered_rows(8), to=TO | {"parallel": True})) == (8, 0, 0)
    assert len(set(notes(project))) == 2


def test_delete_takes_keys_and_may_refuse_them(project, module, sender):
    module("def remove(keys, config): yield Refused(keys[1], config['why'])")
    sender.define(to=TO | {"delete": "shop:remove", "config": {"why": "in use"}}, mode="mirror")
    with closing(open_destination(context_of(project))) as destination:
        faults = destination.delete([{"id": 1}, {"id": 2}], "place")
    assert {index: fault.response for index, fault in faults.items()} == {1: "in use"}


@pytest.mark.parametrize(("mode", "words"), [("replace", "cannot `replace`"), ("mirror", "needs a `delete`")])
def test_a_mode_that_it_cannot_serve_makes_no_run(sender, mode, words):
    with pytest.raises(rowcall.UsageError, match=words):
        sender.send(to=TO, mode=mode)


def test_the_manuals_example(project):
    manual = (ROOT / "docs/connectors/python.md").read_text()
    definition, code = re.findall(r"(?s)```\w+\n(.*?)```", manual)
    project.write(definition.replace("  orders:", f"  {project.sync}:").replace("${SHOP_TOKEN}", "a-token"))
    project.file.with_name("shop.py").write_text(code)
    assert tally(project.run()) == (2, 1, 1)


def test_a_parameter_reaches_it_through_config_and_keeps_its_own_owed_rows(project, module, sender):
    module("def save(rows, config): return [Refused(row) for row in rows[:1] if config == {'shops': [1]}]")
    sender.send(numbered_rows(2), to=TO | {"config": {"shops": ["{shop}"]}}, parameters={"shop": 1})
    assert tally(project.run(parameters={"shop": 2})) == (2, 0, 1)


def test_an_argument_that_would_miss_its_parameter_fails_the_run(module, sender):
    module("def save(rows, shop=1): pass")
    receipt = sender.send(numbered_rows(2), to=TO, parameters={"shop": 2})
    assert 'config: {shop: "{shop}"}' in receipt["error"]["message"]
