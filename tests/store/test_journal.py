import tracemalloc
from contextlib import nullcontext
from random import Random
from types import SimpleNamespace

import pytest

from rowcall.engine.read import opening
from rowcall.records.identity import identity
from rowcall.records.outcome import Outcome, Progress
from rowcall.store import database, dead_letters, journal, missing_keys
from support.query_plans import Explaining


def test_repeated_keys_are_counted_however_they_fall_into_batches(conn, enqueue):
    run, random, counts = enqueue(conn, "first"), Random(1), set()
    keys = [*range(-3, 30), "text", 2**62 - 1]
    for _ in range(200):
        starts = random.choices(range(len(keys)), k=3)
        batches = [keys[start : start + random.randrange(12) : random.choice([1, 5])] for start in starts]
        batches[0] += batches[0][: random.random() < 0.1]
        journal.remove_all(conn, run.id)
        for batch in batches:
            identities = [identity({"id": key}, ["id"]) for key in batch]
            progress = Progress(checkpoint=b"", read=len(batch), done=False, fingerprints=[1], identities=identities)
            journal.add(conn, run, Outcome(number=1, position=0, progress=progress, failed=[]), with_identities=True)
        read = [key for batch in batches for key in batch]
        counts.add(repeats := len(read) - len(set(read)))
        assert journal.repeated_keys(conn, run.id, "sent") == repeats, batches
    assert {0, 1, 2} <= counts


def test_a_turn_loads_no_more_fingerprints_however_long_the_read_has_been(conn, enqueue, monkeypatch):
    monkeypatch.setattr(database, "connection", lambda: nullcontext(conn))
    run, other, pages = (
        enqueue(conn, "first"),
        enqueue(conn, "other", name="other"),
        5 * opening.MOST_FINGERPRINTS_LOADED,
    )
    entries = """INSERT INTO sync_journal SELECT %s, n, ARRAY(SELECT generate_series(n, n + 99)), '{}'
                   FROM generate_series(%s::bigint, %s, 100) n"""
    conn.execute(entries, [run.id, 0, pages - 1])
    conn.execute(entries, [other.id, pages, pages])
    tracemalloc.start()
    has_seen = opening.StoredHistory(SimpleNamespace(run=run)).seen()
    kept, _ = tracemalloc.get_traced_memory()
    tracemalloc.stop()
    assert kept < 10 * pages
    assert list(map(has_seen, [-1, 0, pages - 1, pages])) == [False, True, True, False]


def journal_of(conn, run, identities, *, fate="sent", size=100):
    for start in range(0, len(identities), size):
        journal.note(conn, run.id, fate, identities[start : start + size])


@pytest.mark.parametrize("asker", ["paging", "a look", "dead letters"])
def test_asking_for_unsorted_keys_stops_opening_the_whole_journal(conn, enqueue, asker):
    run, other = enqueue(conn, "first"), enqueue(conn, "other", name="other")
    conn.execute("UPDATE sync_runs SET phase = 'published'")
    keys = Random(1).sample(range(10**9), 10_100)
    met, unmet = keys[:10_000], keys[10_000:]
    journal_of(conn, run, met)
    journal_of(conn, run, unmet[:50], fate="read")
    journal_of(conn, other, unmet[50:], size=5)
    journal.have_read(conn, other.id, ["sent"], unmet)
    ask = {
        "paging": lambda conn, ids: journal.have_read(conn, run.id, ["sent"], ids),
        "a look": lambda conn, ids: missing_keys.already_met(conn, run.id, ids),
        "dead letters": lambda conn, ids: {ids[i] for i, _ in dead_letters.later_reads(conn, run, [0] * len(ids), ids)},
    }[asker]
    for page in range(100):
        assert ask(conn, [*met[page::1000], *unmet[page % 10 :: 10]]) == set(met[page::1000])
    ask(explaining := Explaining(conn), unmet)
    assert explaining.handled < len(met) / 4


def test_a_source_that_sorts_by_its_key_is_never_indexed(conn, enqueue):
    run = enqueue(conn, "first")
    journal_of(conn, run, list(range(2000)), fate="read")
    for start in range(50, 1900, 100):
        assert journal.have_read(conn, run.id, ["read"], range(start, start + 100)) == set(range(start, start + 100))
    assert not conn.execute("SELECT FROM sync_journal WHERE is_indexed").rowcount
