"""Every form of RFC 8288 that names a next page is followed, and no other."""

import pytest

from rowcall.connectors.testing import Reply
from support.verdicts import assert_failed, assert_whole

NEXT = "/v1/link?cursor=after-500"
WRONG = "/v1/link?cursor=after-900"
LEADING_ON = {
    "delimiters_in_the_url": [f'<{NEXT}&fields=a,b;c>; rel="next"'],
    "delimiters_in_a_quoted_value": [f'<{NEXT}>; title="a, b; c=\\"d\\""; rel=next'],
    "a_link_in_a_quoted_value": [f'<{WRONG}>; title="x, <{WRONG}>; rel=next"; rel=last, <{NEXT}>; rel=next'],
    "several_relations": [f'<{NEXT}>; rel="last next"'],
    "upper_case": [f"<{NEXT}>; REL=NEXT"],
    "a_parameter_without_a_value": [f"<{NEXT}>; flag; rel=next"],
    "loose_spacing": [f'<{WRONG}>;rel=last ,, <{NEXT}> ;  rel = "next"'],
    "only_a_query": ["<?cursor=after-500>; rel=next"],
    "a_relative_path": ["<../v1/link?cursor=after-500>; rel=next"],
    "several_lines": [f"<{WRONG}>; rel=prev", f"<{NEXT}>; rel=next", f"<{WRONG}>; rel=last"],
    "after_a_second_rel": [f"<{WRONG}>; rel=prev; rel=next, <{NEXT}>; rel=next"],
    "after_a_longer_word": [f'<{WRONG}>; rel="next-archive", <{NEXT}>; rel=next'],
    "after_another_anchor": [f'<{WRONG}>; rel=next; anchor="/other", <{NEXT}>; rel=next'],
}


def link_the_first_page(project, api, lines):
    api.gives_total = False
    first_page = Reply({"data": api.rows[:50]}, headers=[("Link", line) for line in lines])
    api.on_request(lambda request: None if "cursor" in request.query else first_page)
    project.define(api.source("link") | {"path": "/v1/link"})


@pytest.mark.parametrize("form", LEADING_ON)
def test_the_next_link_is_found(project, api, form):
    link_the_first_page(project, api, LEADING_ON[form])
    assert_whole(project, project.run(), api.rows)
    assert [request.path for request in api.requests] == ["/v1/link"] * 2


def test_a_next_link_is_sent_as_it_was_given(project, api):
    target = f"{NEXT}&fields=a,b;c&q=a%2Fb%20c+d&tag=1&tag=2&limit=70"
    link_the_first_page(project, api, [f"<{target}>; rel=next"])
    project.run()
    assert api.requests[1].target == target


@pytest.mark.parametrize("line", [f"<{NEXT}; rel=next", f"{NEXT}; rel=next", f'<{NEXT}>; title="open; rel=next'])
def test_a_link_header_that_cannot_be_read_is_not_the_end(project, api, line):
    link_the_first_page(project, api, [line])
    assert_failed(project, project.run_to_failure(), "bad_reply")
