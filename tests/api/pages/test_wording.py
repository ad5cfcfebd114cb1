from typing import get_args

import pytest

from rowcall.api.pages import wording
from rowcall.records.error_text import Switch
from rowcall.records.receipt import EndedBy, Status
from rowcall.records.wording import SWITCHES, claims


def test_every_status_switch_and_ending_has_its_words():
    assert set(wording.STATUSES) == set(get_args(Status))
    assert set(SWITCHES) == set(get_args(Switch))
    for ending in get_args(EndedBy):
        assert len(claims({"ended_by": ending, "source_total": 5, "checks": ["total", "seams"]})) == 3


@pytest.mark.parametrize(("part", "shown"), [(1, "<0.1%"), (500_000, "50%"), (999_999, ">99.9%"), (10**6, "100%")])
def test_a_share_is_never_rounded_to_none_or_to_all(part, shown):
    assert wording.share(part, 10**6) == shown


def test_markup_in_a_runs_error_stays_text_inside_backticks_and_outside():
    assert wording.with_code("<b> `<i>`") == "&lt;b&gt; <code>&lt;i&gt;</code>"
    assert wording.with_code("<b> `<i>") == "&lt;b&gt; `&lt;i&gt;"
