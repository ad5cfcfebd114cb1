"""Before `mirror` deletes a key, it looks at a source that may have moved again."""

import itertools
import random
import threading
import time
from concurrent.futures import ThreadPoolExecutor
from contextlib import closing

import pytest

from rowcall.connectors.registry import open_source
from rowcall.connectors.testing import LoopbackServer, Reply, numbered_rows
from support.opened import context_of
from support.shop import Table, counts, define, preview


class Feed(LoopbackServer):
    """Lists the most recently edited row first, by cursor or offset. An edit moves a row to the head."""

    def __init__(self):
        super().__init__(self._page)
        self._clock = itertools.count()
        self.edited_at, self.size = {}, 2
        self.before_page = lambda: None

    def source(self, paginator="cursor", **keys):
        paginate = (
            {"type": "cursor", "next": "next"} if paginator == "cursor" else {"type": "offset", "size": self.size}
        )
        return {"type": "http", "url": self.url, "records": "data", "paginate": paginate} | keys

    def edit(self, *ids):
        self.edited_at |= {id: next(self._clock) for id in ids}

    def edit_the_oldest(self):
        self.edit(min(self.edited_at, key=self.edited_at.get))

    def _page(self, request):
        self.before_page()
        before = int(request.query.get("cursor", 2**62))
        ids = sorted((id for id, at in self.edited_at.items() if at < before), key=self.edited_at.get, reverse=True)
        left = ids[int(request.query.get("offset", 0)) :]
        page = left[: int(request.query.get("limit", self.size))]
        has_next = len(left) > len(page) and "offset" not in request.query
        rows = [{"id": id, "name": f"row {id}"} for id in page]
        return Reply({"data": rows, "next": str(self.edited_at[page[-1]]) if has_next else None})


@pytest.fixture
def feed():
    with Feed() as server:
        server.edit(*range(1, 11))
        yield server


def ids(destination):
    return [row["id"] for row in destination.rows()]


@pytest.fixture
def hide(project, shop):
    """Call it with the ids that the shop hides from a run's read, from its first look, and so on.

    It returns a dict that gains the requests of the read under 0, and those of each look under its number.
    """

    def from_now_on(*hidden_in):
        rows, reads = shop.rows, {}

        def intercept(request):
            query = "SELECT looks FROM sync_runs WHERE sync = %s ORDER BY id DESC LIMIT 1"
            look = project.cluster.store.query(query, [project.sync])[0]["looks"]
            shop.rows = [row for row in rows if row["id"] not in hidden_in[min(look, len(hidden_in) - 1)]]
            reads.setdefault(look, []).append(request)

        shop.intercept = intercept
        return reads

    return from_now_on


@pytest.mark.parametrize("changes_only", [False, True])
def test_a_row_that_jumps_behind_a_cursor_is_found_and_kept(project, feed, either_destination, changes_only):
    define(project, feed.source(), either_destination, mode="mirror", changes_only=changes_only)
    project.run()
    del feed.edited_at[5]
    feed.requests.clear()
    feed.before_page = lambda: feed.edit(1) if len(feed.requests) == 3 else None

    receipt = project.run()
    assert counts(receipt) == {"read": 9, "unchanged" if changes_only else "delivered": 9, "deleted": 1}
    assert (ids(either_destination), receipt["notices"]) == ([1, 2, 3, 4, 6, 7, 8, 9, 10], [])


def test_no_row_is_deleted_from_an_offset_list_that_is_edited_every_four_requests(project, feed):
    feed.size = 100
    feed.edit(*range(1, 3001))
    define(project, feed.source("offset"), table := Table(project), mode="mirror", changes_only=True)
    project.run()
    feed.before_page = lambda: feed.edit_the_oldest() if len(feed.requests) % 4 == 0 else None

    assert project.run()["counts"]["deleted"] == 0
    assert ids(table) == list(range(1, 3001))


def test_a_look_costs_nothing_unless_a_key_is_missing_and_stops_once_all_are_found(
    project, shop, hide, either_destination
):
    shop.page_size, shop.rows = 2, numbered_rows(20)
    define(project, shop.source(), either_destination, mode="mirror", where="name != 'unwanted'")
    project.run()
    shop.put(20, name="unwanted")
    reads = hide([])
    assert (project.run()["counts"]["deleted"], len(reads)) == (1, 1)

    reads = hide([3], [])
    assert counts(project.run()) == {"read": 20, "delivered": 19, "filtered": 1}
    assert len(reads) == 2
    assert len(reads[1]) == 2


@pytest.mark.parametrize(
    ("hidden_in", "read", "deleted"),
    [
        ([[1]], 7, 1),
        ([[1, 2], [1], [1]], 7, 1),
        ([[1, 2, 3], [1, 2], [1], [1]], 7, 1),
        ([[1, 2, 3], [1, 2], [1], []], 8, 0),
    ],
)
def test_a_look_that_finds_a_key_is_followed_by_another(
    project, shop, hide, either_destination, hidden_in, read, deleted
):
    shop.page_size, shop.rows = 3, numbered_rows(8)
    define(project, shop.source(), either_destination, mode="mirror")
    project.run()
    reads = hide(*hidden_in)

    receipt = project.run()
    assert (receipt["counts"]["read"], receipt["counts"]["deleted"], receipt["notices"]) == (read, deleted, [])
    assert (len(reads), ids(either_destination)) == (max(2, len(hidden_in)), list(range(1 + deleted, 9)))


def test_the_deletes_wait_if_the_third_look_still_finds_a_key(project, shop, hide, either_destination):
    shop.rows = numbered_rows(8)
    define(project, shop.source(), either_destination, mode="mirror", changes_only=True)
    project.run()
    reads = hide([1, 2, 3, 4], [1, 2, 3], [1, 2], [1])

    receipt = project.run()
    assert (counts(receipt), len(reads)) == ({"read": 7, "unchanged": 7}, 4)
    [notice] = receipt["notices"]
    assert notice.startswith("Nothing was deleted, although the read did not meet 1 key.")
    assert ids(either_destination) == list(range(1, 9))

    hide([])
    receipt = project.run()
    assert (counts(receipt), receipt["notices"]) == ({"read": 7, "unchanged": 7, "deleted": 1}, [])


def test_a_look_that_fails_deletes_nothing_and_is_resumed_where_it_stopped(project, shop, hide, either_destination):
    shop.page_size, shop.rows = 2, numbered_rows(8)
    define(project, shop.source(), either_destination, mode="mirror")
    project.run()
    reads, hiding = hide([1, 8], [8]), shop.intercept
    shop.intercept = lambda request: (
        Reply(status=401) if len(reads) == 2 and request.query == {"cursor": "4"} else hiding(request)
    )
    failed = project.run_to_failure()
    assert (failed["counts"]["read"], ids(either_destination)) == (7, list(range(1, 9)))

    shop.intercept = hiding
    resumed = project.command("resume", failed["job_run_id"], "--json").receipt
    assert (counts(resumed), len(reads)) == ({"read": 7, "delivered": 7, "deleted": 1}, 3)
    assert [request.query.get("cursor") for request in reads[1][:4]] == [None, "2", "4", "6"]
    assert ids(either_destination) == list(range(1, 8))


def test_a_look_that_cannot_prove_its_end_deletes_nothing(project, api, either_destination):
    api.rows = numbered_rows(6)
    define(project, api.source("cursor", size=2), either_destination, mode="mirror")
    project.run()
    del api.rows[0]
    api.requests.clear()
    cut_short = Reply({"data": api.rows[:2], "meta": {"total": 5, "next": None}})
    api.on_request(lambda request: cut_short if len(api.requests) > 3 else None)

    assert project.run_to_failure()["error"]["code"] == "count_mismatch"
    assert ids(either_destination) == [1, 2, 3, 4, 5, 6]


def test_a_found_row_may_fail_or_be_filtered_and_is_counted_so(project, shop, hide, either_destination):
    shop.rows = numbered_rows(6)
    define(project, shop.source(), either_destination, mode="mirror", where="name != 'unwanted'", max_failed="50%")
    project.run()
    shop.put(2, name="unwanted")
    either_destination.refuse(1)
    hide([1, 2], [])
    receipt = project.run()
    assert (counts(receipt), receipt["owed"]) == (
        {"read": 6, "delivered": 4, "filtered": 1, "failed": 1, "deleted": 1},
        1,
    )

    either_destination.refuse()
    assert counts(project.command("retry", receipt["job_run_id"], "--json").receipt) == {"read": 1, "delivered": 1}
    assert ids(either_destination) == [1, 3, 4, 5, 6]


@pytest.mark.parametrize("kind", ["postgres", "sqlite", "duckdb"])
def test_a_row_that_another_sync_put_in_the_table_is_looked_for(project, shop, hide, kind):
    url = project.warehouse.url if kind == "postgres" else f"{kind}:///copy.db"
    destination = {"type": "postgres" if kind == "postgres" else "sql", "url": url}
    shop.rows = numbered_rows(5)
    project.define(shop.source(), destination=destination, mode="upsert", key=["id"])
    project.run()
    project.sync += "_anew"
    project.define(shop.source(), destination=destination, mode="mirror", key=["id"])
    hide([1, 2], [1])
    assert counts(project.run()) == {"read": 4, "delivered": 4, "deleted": 1}


def test_keys_that_the_table_spells_in_its_own_way_are_matched(project, shop, hide):
    shop.rows = [{"id": f"2020-01-0{day}T12:00:00Z", "day": day} for day in range(1, 6)]
    keys = {"key": ["id"], "types": {"id": "timestamptz"}}
    project.define(shop.source(), mode="upsert", **keys)
    project.run()
    project.sync += "_anew"
    project.define(shop.source(), mode="mirror", where="day != `2`", **keys)
    hide([shop.rows[0]["id"]], [])
    assert counts(project.run()) == {"read": 5, "delivered": 4, "filtered": 1, "deleted": 1}

    reads = hide([])
    assert (counts(project.run()), len(reads)) == ({"read": 5, "delivered": 4, "filtered": 1}, 1)


@pytest.fixture
def tiers(project):
    """A function that yields two rows, and a file that counts its calls."""
    calls = project.file.with_name("calls")
    project.file.with_name("tiers.py").write_text(
        f"def rows():\n    with open({str(calls)!r}, 'a') as calls: calls.write('.')\n"
        "    yield from [{'id': 1, 'name': 'gold'}, {'id': 2, 'name': 'iron'}]\n"
    )
    return {"type": "python", "function": "tiers:rows"}, calls


@pytest.mark.parametrize("parents", ["values", "function"])
def test_a_row_that_moves_to_a_parent_that_has_been_read_is_found(project, shop, contacts, tiers, parents):
    function, calls = tiers
    loop = {"sync": "tiers"} if parents == "function" else {"values": [{"name": "gold"}, {"name": "iron"}]}
    source = shop.source(params={"tier": "{tier.name}"}, for_each=loop | {"as": "tier"})
    sync = {"source": source, "destination": contacts.block(), "mode": "mirror", "key": ["id"], "concurrency": 1}
    listing = {"source": function, "destination": {"type": "file", "path": "unused.jsonl"}, "mode": "replace"}
    project.write({"syncs": {project.sync: sync, "tiers": listing}})
    shop.rows = [{"id": id, "tier": "gold" if id < 3 else "iron"} for id in range(1, 6)]
    project.run()
    shop.remove(5)
    shop.intercept = lambda request: shop.put(3, tier="gold") if request.query["tier"] == "iron" else None

    assert counts(project.run()) == {"read": 4, "delivered": 4, "deleted": 1}
    assert contacts.rows() == shop.rows
    assert parents == "values" or calls.read_text() == ".."


def test_a_function_is_not_called_twice(project, tiers):
    function, calls = tiers
    define(project, function, table := Table(project), mode="mirror")
    table.add_foreign(9)
    assert not preview(project).would_look_again
    calls.unlink()
    assert (project.run()["counts"]["deleted"], calls.read_text()) == (1, ".")


def test_a_preview_says_that_a_run_would_look_again(project, shop):
    shop.rows = numbered_rows(2)
    define(project, shop.source(), table := Table(project), mode="mirror")
    table.add_foreign(9)
    assert "To delete, unless a second look finds them:" in project.command("preview", project.sync).out


@pytest.fixture(scope="module")
def db(postgres):
    database = postgres.create_database("moving")
    database.query("CREATE ROLE looker LOGIN IN ROLE pg_read_all_data")
    return database


@pytest.mark.parametrize("columns", [None, {"id": "abs(id)", "place": "place"}])
@pytest.mark.parametrize("kind", ["postgres", "http"])
def test_a_row_whose_primary_key_moves_into_a_range_that_was_read_is_looked_up(project, db, contacts, kind, columns):
    name, rows = project.table, 5100 if kind == "postgres" else 40
    db.query(f"""
        CREATE TABLE {name} (place int PRIMARY KEY, id int UNIQUE);
        INSERT INTO {name} SELECT n, n FROM generate_series(1, {rows}) n;
        ALTER TABLE {name} ENABLE ROW LEVEL SECURITY; CREATE POLICY trap ON {name} USING (true)
    """)
    source = {"type": "postgres", "url": db.url.replace("rowcall@", "looker@"), "table": name, "row_security": "allow"}
    destination = Table(project, "id bigint PRIMARY KEY, place int") if kind == "postgres" else contacts
    define(project, source, destination, mode="mirror", **{"columns": columns} if columns else {})
    project.run()
    db.query(f"ALTER POLICY trap ON {name} USING (1 / (place - {rows - 2}) IS NOT NULL)")
    failed = project.run_to_failure()
    assert failed["counts"]["read"]
    db.query(f"""
        ALTER POLICY trap ON {name} USING (true);
        UPDATE {name} SET place = -1 WHERE id = {rows - 1}; DELETE FROM {name} WHERE id = {rows}
    """)

    resumed = project.command("resume", failed["job_run_id"], "--json").receipt
    assert counts(resumed) == {"read": rows - 1, "delivered": rows - 1, "deleted": 1}
    assert destination.rows() == db.rows(name)


def test_a_lookup_takes_keys_of_any_type_and_passes_over_those_that_no_row_could_have(project, db):
    name = project.table
    db.query(f"""
        CREATE TABLE {name} (n smallint PRIMARY KEY, "a%" text[], at timestamptz, note json);
        INSERT INTO {name} SELECT n, ARRAY['it''s'], '2020-01-01 12:00Z', '{{ }}' FROM generate_series(1, 3) n
    """)
    project.define({"type": "postgres", "url": db.url, "table": name})
    rest = {"a%": ["it's"], "at": "2020-01-01T13:00:00+01:00", "note": {}}
    with closing(open_source(context_of(project))) as source:
        chunks = source.look_up([{"n": n} | rest for n in (1, "three", 10**9, "\0", "3", 4)], 10)
        assert sorted(row["n"] for chunk in chunks for row in chunk.rows) == [1, 3]
        [start] = source.plan(1)
        first, *_, last = source.read(start, 1)
        *_, resumed = source.read(first.checkpoint, 1)
        assert (source.was_snapshot([last.checkpoint]), source.was_snapshot([resumed.checkpoint])) == (True, False)


def test_a_table_under_a_steady_writer_is_mirrored_ten_times(project, db):
    """It is wide enough to be cut into ranges. Ids above `lasting` come and go, and the others only move."""
    name, lasting, stop = project.table, 3000, threading.Event()
    db.query(f"""
        CREATE TABLE {name} (place bigint PRIMARY KEY, id bigint UNIQUE, filler text DEFAULT repeat('x', 1500));
        INSERT INTO {name} SELECT (n - {lasting // 2})::bigint * 1000000, n FROM generate_series(1, {lasting + 5}) n
    """)

    def write():
        draw = random.Random(1)
        with db.connect() as conn:
            for step in itertools.takewhile(lambda _: not stop.is_set(), itertools.count(1)):
                conn.execute(f"""
                    UPDATE {name} SET place = -place / 1000000 * 1000000 + id * sign(-place)::int
                     WHERE id = {draw.randint(1, lasting)} AND abs(place) >= 1000000;
                    DELETE FROM {name} WHERE id = {lasting + step};
                    INSERT INTO {name} VALUES ({10**12 + step}, {lasting + step + 5})
                """)
                time.sleep(0.002)

    source = {"type": "postgres", "url": db.url, "table": name}
    project.define(source, mode="mirror", key=["id"], changes_only=True, columns={"id": "id", "place": "place"})
    project.run()
    with ThreadPoolExecutor(1) as thread:
        writer, deleted = thread.submit(write), 0
        try:
            for _ in range(10):
                deleted += project.run()["counts"]["deleted"]
                assert set(range(1, lasting + 1)) - set(ids(project)) == set()
        finally:
            stop.set()
    writer.result()
    assert deleted
