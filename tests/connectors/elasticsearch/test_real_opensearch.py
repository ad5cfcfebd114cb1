import uuid
from datetime import UTC, datetime
from decimal import Decimal

import pytest

from rowcall.connectors.testing import LoopbackServer, Reply
from rowcall.records.errors import PermanentError, StartOver
from support.elasticsearch import error, read_whole
from support.opensearch import running_opensearch

pytestmark = pytest.mark.services


@pytest.fixture(scope="module")
def search():
    with running_opensearch() as server:
        yield server


@pytest.fixture(autouse=True, params=["none", "all"])
def concurrent_segment_search(search, request):
    """From version 3 it is on by default for searches with aggregations."""
    search.call("PUT", "/_cluster/settings", {"persistent": {"search.concurrent_segment_search.mode": request.param}})


@pytest.fixture
def index():
    return f"orders-{uuid.uuid4().hex[:8]}"


@pytest.fixture
def block(search, index):
    return {"url": search.url, "index": index}


def numbered(count):
    return [(number, {"id": number}) for number in range(count)]


def typed(block, **keys):
    return {"type": "elasticsearch"} | block | keys


def ids_in(chains):
    return sorted(row["id"] for chain in chains for row in chain)


def test_more_than_the_result_window_reaches_postgres_and_the_point_in_time_is_closed(search, index, block, project):
    search.create(index, shards=3)
    search.load(index, numbered(10_500))
    open_before = search.points_in_time()
    project.define(typed(block))
    receipt = project.run()
    assert project.rows() == [{"id": number, "_id": str(number)} for number in range(10_500)]
    assert (receipt["proof"]["source_total"], receipt["proof"]["checks"]) == (10_500, ["total"])
    assert search.points_in_time() <= open_before


def test_ties_between_shards_and_indices_drop_nothing_at_any_page_size(search, index, block, connector):
    for suffix, shards in (("a", 3), ("b", 2)):
        search.create(f"{index}-{suffix}", shards=shards)
        search.load(f"{index}-{suffix}", numbered(40))
    expected = sorted((f"{index}-{suffix}", str(number)) for suffix in "ab" for number in range(40))
    for page_size, lanes in ((1, 1), (5, 3), (7, 1), (16, 4), (80, 1)):
        chains = read_whole(connector("source", block | {"index": f"{index}-*", "page_size": page_size}), lanes)
        assert len(chains) == lanes
        assert sorted((row["_index"], row["_id"]) for chain in chains for row in chain) == expected


def test_nested_and_rewritten_documents_are_each_in_one_slice(search, index, block, connector):
    search.create(index, shards=3, properties={"lines": {"type": "nested"}})
    for step in (1, 2, 3):
        search.load(index, [(number, {"id": number, "lines": [{"n": 1}] * step}) for number in range(0, 60, step)])
    assert ids_in(read_whole(connector("source", block | {"page_size": 7}), lanes=4)) == list(range(60))


def test_a_user_who_may_not_ask_for_the_version_can_read(search, index, block, connector):
    def guard(request):
        if request.path == "/":
            return error(403, "security_exception")
        reply = search.request(request.method, request.target, request.body or None)
        return Reply(reply.data, reply.status)

    search.load(index, numbered(3))
    with LoopbackServer(guard) as guarded:
        assert ids_in(read_whole(connector("source", block | {"url": guarded.url}))) == [0, 1, 2]


def test_writes_during_the_read_change_nothing(search, index, block, connector):
    search.load(index, numbered(10))
    source = connector("source", block | {"page_size": 4})
    page = source.fetch(source.parts(1)[0])
    search.call("DELETE", f"/{index}/_doc/7")
    search.load(index, [(8, {"id": -8}), (10, {"id": 10})])
    rows = page.rows
    while page.next:
        page = source.fetch(page.next)
        rows += page.rows
    assert ids_in([rows]) == list(range(10))


def test_values_arrive_exactly_and_an_empty_document_is_a_row(search, index, block, connector):
    search.load(index, [(1, b'{"price":0.12345678901234567890123,"big":9007199254740993}'), (2, {})])
    assert read_whole(connector("source", block)) == [
        [{"price": Decimal("0.12345678901234567890123"), "big": 9007199254740993, "_id": "1"}, {"_id": "2"}]
    ]


def test_parameters_fill_the_index_and_the_query(search, index, block, project):
    search.load(f"{index}-eu", numbered(10))
    source = typed(block, index=index + "-{region}", query={"range": {"id": {"gte": "{least}"}}})
    project.define(source, parameters={"region": "us", "least": 0})
    project.run(parameters={"region": "eu", "least": 8})
    assert [row["id"] for row in project.rows()] == [8, 9]
    assert project.run(parameters={"region": "eu", "least": 99})["proof"]["source_total"] == 0


NOON = datetime(2025, 1, 1, 12, 0, 0, 500, tzinfo=UTC)
SECONDS = 1_735_732_800


@pytest.mark.parametrize(
    ("mapping", "form", "since", "before", "at"),
    [
        ({"type": "date"}, None, NOON, "2025-01-01T11:59:59.999Z", "2025-01-01T13:00:00.0005+01:00"),
        ({"type": "date_nanos"}, "iso", NOON, "2025-01-01T11:59:59.999Z", "2025-01-01T12:00:00.0005Z"),
        ({"type": "date", "format": "epoch_second"}, "epoch", NOON, SECONDS - 1, SECONDS),
        ({"type": "date"}, "epoch", NOON, SECONDS - 1, SECONDS),  # The server takes these for milliseconds.
        ({"type": "date"}, "epoch_ms", NOON, SECONDS * 1000 - 1, SECONDS * 1000),
        ({"type": "long"}, "epoch", NOON, SECONDS - 1, SECONDS),
        ({"type": "long"}, "epoch_ms", NOON, SECONDS * 1000 - 1, SECONDS * 1000),
        ({"type": "long"}, "number", Decimal("7.5"), 6, 7.5),
    ],
)
def test_incremental_reads_from_the_mark_and_documents_that_lack_the_field(
    search, index, block, connector, mapping, form, since, before, at
):
    search.create(index, properties={"at": mapping})
    search.load(index, enumerate([{"id": 0, "at": before}, {"id": 1, "at": at}, {"id": 2, "at": None}, {"id": 3}]))
    source = connector("source", block, since=since, incremental={"field": "at", "format": form})
    assert ids_in(read_whole(source)) == [1, 2, 3]


@pytest.mark.parametrize("field", ["@timestamp", "audit.at"])
def test_increments_bring_ties_and_undated_documents_once(search, index, block, project, field):
    def dated(number, day):
        at = f"2025-01-0{day}T01:00:00Z"
        return number, {"id": number, "@timestamp": at, "audit": {"at": at}}

    search.load(index, [dated(1, 1), dated(2, 2)])
    project.define(typed(block), incremental={"field": field})
    project.run()
    search.load(index, [dated(3, 2), dated(4, 3), (5, {"id": 5})])
    assert [project.run()["counts"]["read"] for _ in range(2)] == [4, 2]
    assert [row["id"] for row in project.rows()] == [1, 2, 3, 4, 5]


def test_for_each_passes_over_an_index_that_is_gone_only_if_told_to(search, index, block, project):
    search.load(f"{index}-eu", numbered(2))
    source, loop = typed(block, index=index + "-{region}"), {"values": ["us", "eu"], "as": "region"}
    project.define(source | {"for_each": loop})
    assert "matches no index" in project.run_to_failure()["error"]["message"]
    project.define(source | {"for_each": loop | {"gone_status": [404]}})
    assert project.run()["counts"]["delivered"] == 2


def test_incremental_refuses_a_field_that_is_compared_as_text(search, index, block, connector):
    search.create(index, properties={"at": {"type": "keyword"}})
    search.load(index, [(1, {"at": 1000})])
    with pytest.raises(PermanentError, match="mapped as a date or a number"):
        connector("source", block, since=Decimal(999), incremental={"field": "at"}).parts(1)


def test_an_unknown_or_closed_index_and_a_bad_query_are_named(search, index, block, connector):
    for suffix in ("open", "closed"):
        search.create(f"{index}-{suffix}")
    search.call("POST", f"/{index}-closed/_close")
    open_before = search.points_in_time()
    for keys, cause in [
        ({"index": "missing"}, "matches no index"),
        ({"index": "missing-*"}, "matches no index"),
        ({"index": f"{index}-open,missing-*"}, "matches no index"),
        ({"index": f"{index}-*"}, "closed index"),
        ({"index": f"{index}-open", "query": {"nonsense": {}}}, r"parsing_exception.*Check `query`"),
    ]:
        with pytest.raises(PermanentError, match=cause):
            connector("source", block | keys).parts(1)
    assert search.points_in_time() <= open_before
    assert read_whole(connector("source", block | {"index": f"{index}-*,-{index}-closed"})) == [[]]


def test_an_unassigned_shard_fails_the_run(search, index, block, project):
    search.load(f"{index}-here", numbered(3))
    nowhere = {"settings": {"index.routing.allocation.require._name": "nowhere"}}
    search.call("PUT", f"/{index}-lost?wait_for_active_shards=0", nowhere)
    project.define(typed(block, index=f"{index}-*"))
    assert project.run_to_failure()["error"]["code"] == "source_unavailable"


def test_a_lost_point_in_time_starts_the_read_over(search, index, block, connector):
    search.load(index, numbered(3))
    source = connector("source", block)
    [start] = source.parts(1)
    source.release(start)
    with pytest.raises(StartOver, match=r"point in time .* expired"):
        source.fetch(start)


def test_a_copy_keeps_ids_and_a_mapping_error_fails_its_row_alone(search, index, block, project):
    search.create(index, properties={"size": {"type": "keyword"}})
    search.load(index, [("a/1", {"size": "1"}), ("b", {"size": "large"}), ("c", {"size": "3"})])
    search.create(f"{index}-copy", properties={"size": {"type": "long"}})
    destination = typed(block, index=f"{index}-copy")
    sync = {"source": typed(block), "destination": destination, "mode": "upsert", "key": ["_id"]}
    project.write({"syncs": {project.sync: sync}})
    receipt = project.run()
    assert (receipt["status"], receipt["counts"]["failed"]) == ("completed_with_failures", 1)
    assert search.documents(f"{index}-copy") == {"a/1": {"size": "1"}, "c": {"size": "3"}}


def test_a_data_stream_takes_a_replayed_append_once_and_refuses_upsert(search, index, block, connector):
    search.call("PUT", f"/_index_template/{index}", {"index_patterns": [index], "data_stream": {}})
    rows = [{"@timestamp": "2025-01-01T00:00:00Z", "id": 1}] * 3
    destination = connector("destination", block)
    assert destination.send(rows, "run:0") == destination.send(rows[1:], "run:1") == {}
    assert list(search.documents(index).values()) == rows
    assert len(read_whole(connector("source", block))[0]) == 3
    with pytest.raises(PermanentError, match="is a data stream"):
        connector("destination", block, mode="upsert", key=["id"]).send(rows, "run:0")


def test_mirror_deletes_by_key_and_notices_an_emptied_index(search, index, block, connector):
    destination = connector("destination", block, mode="mirror", key=["shop", "id"])
    first, second = {"shop": "a", "id": 1}, {"shop": "b", "id": 1}
    assert destination.holds_rows() is None
    assert destination.delete([first], "run:0") == {}
    faults = destination.send([first, second, first | {"id": 2, "price": Decimal("NaN")}], "run:0")
    assert {place: fault.reason for place, fault in faults.items()} == {2: "unsendable"}
    assert destination.holds_rows() is True
    assert destination.delete([first, first | {"id": 9}], "run:3") == {}
    assert search.documents(index) == {'["b","1"]': second}
    destination.delete([second], "run:5")
    assert search.documents(index) == {}
    assert destination.holds_rows() is False


def test_clear_blanks_fields_and_makes_no_document(search, index, block, connector):
    destination = connector("destination", block, mode="mirror", key=["id"])
    destination.send([{"id": 1, "place": {"city": "Oslo"}, "note": "kept"}], "run:0")
    for _ in range(2):
        assert destination.clear([{"id": 1, "place": None}, {"id": 2, "place": None}], "run:1") == {}
    assert search.documents(index) == {"1": {"id": 1, "place": None, "note": "kept"}}


def test_a_mirror_of_changes_deletes_and_refills_a_dropped_index(search, index, block, project):
    def mirror():
        counts = project.run()["counts"]
        return counts["delivered"], counts["deleted"], sorted(search.documents(f"{index}-copy"))

    search.load(index, numbered(3))
    sync = {"source": typed(block), "destination": typed(block, index=f"{index}-copy"), "mode": "mirror"}
    project.write({"syncs": {project.sync: sync | {"key": ["_id"], "changes_only": True}}})
    assert mirror() == (3, 0, ["0", "1", "2"])
    search.call("DELETE", f"/{index}/_doc/0?refresh=true")
    assert mirror() == (0, 1, ["1", "2"])
    search.call("DELETE", f"/{index}-copy")
    assert mirror() == (2, 0, ["1", "2"])


def test_a_blocked_or_misnamed_index_fails_the_run_and_not_the_rows(search, index, block, connector):
    search.call("PUT", f"/{index}", {"settings": {"index.blocks.write": True}})
    for name, cause in ((index, "is blocked"), ("Capitals", "not a valid name")):
        with pytest.raises(PermanentError, match=cause):
            connector("destination", block | {"index": name}).send([{"id": 1}], "run:0")
