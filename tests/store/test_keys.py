from itertools import pairwise
from random import Random

import pytest

from rowcall.records.outcome import Outcome, Progress
from rowcall.store import journal, keys, missing_keys
from rowcall.store.memory import Memory


@pytest.mark.parametrize("most_listed", [3, 1000])
def test_a_mirror_treats_its_keys_alike_whether_or_not_those_that_differ_are_listed(
    conn, enqueue, monkeypatch, most_listed
):
    monkeypatch.setattr(keys, "_MOST_LISTED", most_listed)
    run, random = enqueue(conn, "first"), Random(1)
    memory = Memory.of(run)

    def held(**options):
        return {key.identity for page in keys.pages(conn, memory, **options) for key in page}

    for _ in range(40):
        confirmed, unconfirmed, sent, unchanged, filtered = (
            {*random.sample(range(-5, 25), random.choice([0, 4, 20]))} for _ in range(5)
        )
        unconfirmed -= confirmed
        conn.execute("DELETE FROM sync_keys; DELETE FROM sync_journal")
        keys.add_ahead(conn, memory, 0, list(unconfirmed), list(map(str, unconfirmed)))
        keys.set_unconfirmed(conn, memory, True)
        keys.add_ahead(conn, memory, 0, list(confirmed), list(map(str, confirmed)))
        for fate, identities in {"sent": sent, "unchanged": unchanged, "filtered": filtered}.items():
            journal.note(conn, run.id, fate, list(identities))
        known, missed = confirmed | unconfirmed, confirmed - sent - unchanged

        difference = keys.difference(conn, memory, run.id)
        missing_keys.begin(conn, run, difference)
        keys.note_misses(conn, memory, run.id, difference)
        staying = [int(record) for page in keys.present_but_unsent(conn, memory, run.id, difference) for record in page]
        keys.add_delivered(conn, memory, run.id, difference)

        assert {key.identity for key in missing_keys.page(conn, run.id, after=-99, size=99)} == missed - filtered
        assert held(are_missed=True) == missed
        assert sorted(staying) == sorted(known - missed - sent)
        assert held() == (known | sent) - missed


def test_entries_that_lie_apart_are_compared_with_the_key_set_range_by_range(conn, enqueue):
    run, random = enqueue(conn, "first"), Random(1)
    memory = Memory.of(run)
    for _ in range(40):
        held, read = ({n for n in range(-10, 30) if random.random() < random.choice([0.5, 0.95, 1])} for _ in "ab")
        held |= random.choice([set(), {2**63 - 1}])
        conn.execute("DELETE FROM sync_keys; DELETE FROM sync_journal")
        keys.add_ahead(conn, memory, 0, list(held), list(map(str, held)))
        for start, end in pairwise([-10, *sorted(random.choices(range(-10, 30), k=4)), 30]):
            identities = sorted(read.intersection(range(start, end)), reverse=random.random() < 0.2)
            progress = Progress(checkpoint=b"", identities=identities, fingerprints=[start])
            journal.add(conn, run, Outcome(number=1, position=0, progress=progress, failed=[]), with_identities=True)
        assert journal.lie_apart(conn, run.id, "sent")

        difference = keys.difference(conn, memory, run.id)
        everything = f"SELECT identity FROM unnest('{journal.array_literal([*held | read])}'::bigint[]) k (identity)"
        unkept, new = (conn.execute(f"{everything} WHERE {test}").fetchall() for test in difference[:2])
        assert (sorted(unkept), sorted(new)) == (list(zip(sorted(held - read))), list(zip(sorted(read - held))))
