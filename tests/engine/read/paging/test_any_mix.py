"""Whatever the mix of troubles, a success holds each steady row once."""

from collections import Counter
from dataclasses import dataclass

from hypothesis import Phase, given, seed, settings
from hypothesis import strategies as st

from rowcall.connectors.testing import PagedApi, Reply, numbered_rows
from support.mischief import NUMBERED, PAGED, delete_row, insert_row
from support.verdicts import assert_failed, assert_steady_rows_arrived_once

EXAMPLES = 80
FAULTS = {
    "unavailable": Reply(status=503),
    "throttled": Reply(status=429),
    "html": Reply(b"<html></html>"),
    "cut": Reply({"data": []}, cut_short=True),
}


@dataclass(frozen=True)
class Scenario:
    paginator: str
    key: list | None
    gives_total: bool
    row_count: int
    size: int
    cap: int | None
    concurrency: int
    troubles: dict  # The request's number -> (what happens, a number that says where or how much).


def detectable_changes(paginator, key, gives_total):
    """The sets of changes that leave a trace in this kind of read."""
    if paginator not in NUMBERED or (paginator == "offset" and key):
        return [["insert", "delete"]]
    if gives_total:
        return [["insert"], ["delete"]]  # Together they could leave the total as it was.
    return [["insert"]] if key else [[]]


@st.composite
def scenarios(draw):
    paginator = draw(st.sampled_from([*NUMBERED, *NUMBERED, *PAGED]))
    key = draw(st.sampled_from([["id"], None]))
    gives_total = draw(st.booleans())
    changes = draw(st.sampled_from(detectable_changes(paginator, key, gives_total)))
    kinds = [*changes * 3, *FAULTS, *["short"] * 3 * (paginator != "page")]
    trouble = st.tuples(st.sampled_from(kinds), st.integers(0, 99))
    return Scenario(
        paginator=paginator,
        key=key,
        gives_total=gives_total,
        row_count=draw(st.integers(30, 100)),
        size=draw(st.integers(4, 20)),
        cap=draw(st.none() | st.integers(3, 12)),
        concurrency=draw(st.sampled_from([8, 3, 1])),
        troubles=draw(st.dictionaries(st.integers(1, 16), trouble, min_size=2, max_size=8)),
    )


def make_trouble(api, scenario, inserted):
    def hook(request):
        kind, amount = scenario.troubles.get(request.number, (None, 0))
        place = 10 * (amount % scenario.row_count + 1)
        if kind == "insert":
            row_id = next(place - gap for gap in range(1, 10) if place - gap not in inserted)
            inserted[row_id] = insert_row(api, row_id)
        elif kind == "delete":
            delete_row(api, place)
        elif kind == "short":
            return api.page(request, at_most=amount % 3 + 1)
        return FAULTS.get(kind)

    api.on_request(hook)


def test_no_success_has_a_row_missing_or_doubled(project):
    statuses = Counter()

    # No shrinking: the order in which parallel requests arrive differs from one try to the next.
    @seed(1)
    @settings(max_examples=EXAMPLES, deadline=None, database=None, phases=[Phase.generate])
    @given(scenarios())
    def read(scenario):
        before, inserted = numbered_rows(scenario.row_count, step=10), {}
        with PagedApi(before, cap=scenario.cap, gives_total=scenario.gives_total) as api:
            make_trouble(api, scenario, inserted)
            project.rename()
            project.define(
                api.source(scenario.paginator, size=scenario.size),
                key=scenario.key,
                concurrency=scenario.concurrency,
                retry={"attempts": 3, "max_wait": "5ms"},
            )
            receipt = project.run_to_any_end()
        statuses[receipt["status"]] += 1
        if receipt["status"] == "failed":
            honest_codes = ("source_shifted", "count_mismatch", "source_unavailable", "rate_limited", "bad_reply")
            assert_failed(project, receipt, *honest_codes)
        else:
            steady = [row for row in before if row in api.rows]
            assert_steady_rows_arrived_once(project, receipt, steady, [*before, *inserted.values()])

    read()
    # Failing every run would keep the promise too.
    assert statuses["completed"] >= 0.8 * statuses.total()
