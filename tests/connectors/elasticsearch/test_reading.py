from datetime import UTC, datetime, timedelta

import pytest

from rowcall.connectors.testing import Reply
from rowcall.records.errors import PermanentError
from support.elasticsearch import error, read_whole

ROWS = [{"id": number, "_id": str(number)} for number in range(25)]


def is_page(request):
    return request.path == "/_search" and request.json["size"] > 0


def is_later_page(request):
    return is_page(request) and "search_after" in request.json


def without_hits(**signs):
    """The worst form of each flaw: a page that would otherwise pass for the end."""
    return lambda reply: reply.body.update(signs, hits={"hits": []})


def hits_lacking(field):
    def spoil(reply):
        for hit in reply.body["hits"]["hits"]:
            del hit[field]

    return spoil


FLAWS = {
    "timed_out": without_hits(timed_out=True),
    "with 1 failed": without_hits(_shards={"total": 3, "successful": 3, "failed": 1}),
    "2 of its 3 shards": without_hits(_shards={"total": 3, "successful": 2, "skipped": 1, "failed": 0}),
    "terminated_early": without_hits(terminated_early=True),
    "remote cluster": without_hits(_clusters={"total": 2, "successful": 1, "skipped": 1}),
    "or part of one": without_hits(_clusters={"total": 2, "successful": 2, "partial": 1}),
    "without sort values": hits_lacking("sort"),
    "without `_source`": hits_lacking("_source"),
    "other than a search result": lambda reply: reply.body.update(hits={}),
    "cut short": lambda reply: setattr(reply, "cut_short", True),
}


def test_slices_share_one_point_in_time_which_is_closed_at_the_end(fake, project):
    project.define(fake.block(page_size=4))
    receipt = project.run()
    assert project.rows() == ROWS
    assert (receipt["proof"]["source_total"], receipt["proof"]["checks"]) == (25, ["total"])
    assert (fake.opened, fake.snapshots) == (1, {})
    assert all(page["track_total_hits"] == ("search_after" not in page) for page in fake.pages)


@pytest.mark.parametrize("words", FLAWS)
def test_a_partial_reply_never_ends_a_read(fake, project, words):
    fake.spoil = lambda request, reply: FLAWS[words](reply) if is_later_page(request) else None
    project.define(fake.block(page_size=4))
    failure = project.run_to_failure()["error"]
    assert failure["code"] == "bad_reply"
    assert words in failure["message"]
    assert not project.rows()


def test_partial_replies_that_pass_are_asked_for_again(fake, project):
    flaws = list(FLAWS.values())

    def spoil(request, reply):
        if flaws and is_later_page(request):
            flaws.pop()(reply)

    fake.spoil = spoil
    project.define(fake.block(page_size=4), retry={"attempts": 20, "max_wait": "10ms"})
    project.run()
    assert (project.rows(), flaws) == (ROWS, [])


def test_a_slice_that_ends_below_its_total_fails_the_run(fake, project):
    fake.spoil = lambda request, reply: without_hits()(reply) if is_later_page(request) else None
    project.define(fake.block(page_size=4))
    assert project.run_to_failure()["error"]["code"] == "count_mismatch"


def test_a_server_that_ignores_search_after_fails_the_run(fake, project):
    first_hits = {}

    def repeat(request, reply):
        if is_page(request):
            reply.body["hits"] = first_hits.setdefault("hits", reply.body["hits"])

    fake.spoil = repeat
    project.define(fake.block(page_size=4), concurrency=1)
    failure = project.run_to_failure()["error"]
    assert failure["code"] == "no_progress"
    assert "`paginate" not in failure["message"]


def test_a_capped_total_is_not_trusted(fake, project):
    fake.spoil = lambda request, reply: reply.body["hits"]["total"].update(relation="gte") if is_page(request) else None
    project.define(fake.block())
    assert "no exact total" in project.run_to_failure()["error"]["message"]


def test_a_short_page_is_not_the_end(fake, connector):
    def shorten(request, reply):
        if is_page(request):
            del reply.body["hits"]["hits"][2:]

    fake.spoil = shorten
    assert read_whole(connector("source", fake.block())) == [ROWS]


@pytest.mark.parametrize("shards", [{"successful": 2, "failed": 1}, {"successful": 2, "skipped": 1, "failed": 0}])
def test_a_partial_point_in_time_is_closed_and_never_read(fake, project, shards):
    fake.spoil = lambda request, reply: reply.body["_shards"].update(shards) if request.path == "/orders/_pit" else None
    project.define(fake.block())
    assert "2 of its 3 shards" in project.run_to_failure()["error"]["message"]
    assert (fake.pages, fake.snapshots) == ([], {})


def test_a_pattern_that_finds_no_shards_is_not_an_empty_index(fake, connector):
    nothing = {"total": 0, "successful": 0}
    fake.spoil = lambda request, reply: reply.body.update(_shards=nothing)
    with pytest.raises(PermanentError, match="matches no index"):
        connector("source", fake.block()).parts(1)


def test_an_expired_point_in_time_starts_the_read_over(fake, project):
    fake.spoil = lambda request, reply: fake.snapshots.clear() if is_page(request) and fake.opened == 1 else None
    project.define(fake.block(page_size=4))
    assert project.run()["counts"]["read"] == 25
    assert (project.rows(), fake.opened) == (ROWS, 2)


def test_a_point_in_time_that_keeps_expiring_is_named(fake, project):
    lost = {"total": 3, "successful": 2, "failures": [{"reason": {"type": "search_context_missing_exception"}}]}
    fake.spoil = lambda request, reply: reply.body.update(_shards=lost) if is_page(request) else None
    project.define(fake.block())
    failure = project.run_to_failure()["error"]
    assert failure["code"] == "source_shifted"
    assert "point in time" in failure["message"]


def test_each_page_uses_the_newest_id_and_the_exact_sort_values(fake, connector):
    read_whole(connector("source", fake.block(page_size=20)))
    assert [page["pit"]["id"] for page in fake.pages] == ["pit1@3", "pit1@4", "pit1@5"]
    assert [page.get("search_after") for page in fake.pages] == [None, [2**60 + 20], [2**60 + 25]]


@pytest.mark.parametrize(("version", "chains"), [((7, 12), 1), ((7, 14), 1), ((7, 15), 3), ((9, 1), 3)])
def test_slices_are_used_only_where_the_version_has_them(fake, connector, version, chains):
    fake.version = version
    assert len(read_whole(connector("source", fake.block(page_size=5)), lanes=3)) == chains


def test_a_page_size_over_the_result_window_is_clamped(fake, connector):
    assert read_whole(connector("source", fake.block(page_size=50_000))) == [ROWS]


def test_a_user_who_may_not_ask_for_the_version_can_read(fake, connector):
    fake.spoil = lambda request, reply: error(403, "security_exception") if request.path == "/" else None
    assert len(read_whole(connector("source", fake.block(page_size=5)), lanes=2)) == 2


def test_a_mark_stays_behind_writes_that_were_not_yet_searchable(fake, connector):
    noon = [("Date", "Wed, 01 Jan 2025 12:00:00 GMT")]
    fake.spoil = lambda request, reply: reply.headers.extend(noon) if request.path == "/orders/_pit" else None
    source = connector("source", fake.block())
    assert source.fetch(source.parts(1)[0]).clock == datetime(2025, 1, 1, 12, tzinfo=UTC) - timedelta(minutes=1)


@pytest.mark.parametrize(
    ("answer", "code", "words"),
    [
        (error(401, "security_exception"), "auth_failed", "did not accept the credentials"),
        (error(403, "security_exception"), "auth_failed", "lacks a privilege needed to read"),
        (error(404, "index_not_found_exception"), "source_refused", "/orders matches no index"),
        (Reply({"version": {"number": "7.10.2"}}), "source_refused", "too old"),
        (Reply({"hello": "private words"}), "source_refused", "does not answer as Elasticsearch"),
    ],
)
def test_a_refusal_names_its_cause_and_quotes_nothing(fake, project, answer, code, words):
    fake.spoil = lambda request, reply: answer
    project.define(fake.block(auth={"type": "bearer", "token": "private-token"}))
    failure = project.run_to_failure()["error"]
    assert failure["code"] == code
    assert words in failure["message"]
    assert "private" not in failure["message"]
    assert fake.requests[0].headers["Authorization"] == "Bearer private-token"


def test_a_count_that_ends_early_as_in_concurrent_segment_search_is_no_partial_page(fake, connector):
    def end_early(request, reply):
        if request.path == "/_search" and not is_page(request):
            reply.body["terminated_early"] = True

    fake.spoil = end_early
    assert read_whole(connector("source", fake.block())) == [ROWS]


@pytest.mark.parametrize(
    ("version", "greeting"),
    [
        ((8, 17), None),
        ((9, 2), None),
        ((8, 17), error(403, "security_exception")),
        ((9, 2), error(403, "security_exception")),
        ((9, 2), Reply({"version": {"number": "8.11.0", "build_flavor": "serverless"}})),
    ],
)
def test_vectors_arrive_from_every_version_even_an_unknown_one(fake, connector, version, greeting):
    fake.version, fake.vectors, fake.documents = version, {"embedding"}, {"a": {"embedding": [1, 2]}}
    fake.spoil = lambda request, reply: greeting if request.path == "/" else None
    assert read_whole(connector("source", fake.block())) == [[{"embedding": [1, 2], "_id": "a"}]]
