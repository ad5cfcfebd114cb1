from hypothesis import given, settings
from hypothesis import strategies as st

from rowcall.records.halving import halve

ITEMS = range(40)
SOME = st.sets(st.sampled_from(ITEMS))


def sift(items, bad, suspects):
    taken, attempts = [], []

    def attempt(part):
        attempts.append(part)
        return "refused" if bad.intersection(part) else taken.extend(part)

    return [item for item, _ in halve(items, attempt, suspects=lambda: suspects)], taken, len(attempts)


@settings(derandomize=True, max_examples=200, deadline=None, database=None)
@given(SOME, SOME)
def test_whatever_is_suspected_each_item_is_taken_or_refused_once_and_in_order(bad, suspects):
    assert sift(ITEMS, bad, suspects)[:2] == (sorted(bad), [item for item in ITEMS if item not in bad])


def test_wrong_suspects_cost_few_attempts():
    assert sift(range(1024), {700}, range(1024))[2] <= sift(range(1024), {700}, ())[2] + 2
