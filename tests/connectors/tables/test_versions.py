"""How each table destination keeps versions and marks, driven without workers."""

import random

import pytest

from rowcall.connectors.postgres.destination import publishing
from rowcall.connectors.postgres.destination.versions import Timeline, Versions
from rowcall.connectors.sql.destination.dialects import Dialect
from rowcall.records.errors import PermanentError
from support.places import KINDS, TABLES, Place

from .conftest import emptied_mariadb

MARK = {"mode": "mirror", "on_delete": "mark"}
TIME = {"postgres": "timestamptz", "duckdb": "timestamptz", "sqlite": "text", "mariadb": "datetime(6)"}


class Kept(Place):
    def load(self, *batches, mode="history", **keys):
        return self.run(*((rows, {}) for rows in batches), mode=mode, **keys)

    def query(self, statement):
        """`@` stands for the table, and TIME for the database's type for one."""
        found = self.database.query(statement.replace("@", self.name).replace("TIME", TIME[self.kind]))
        return [tuple(row.values() if self.kind == "postgres" else row) for row in found or ()]

    def versions(self, columns="id, v"):
        return self.query(f"SELECT {columns}, _valid_to IS NULL AS is_current FROM @ ORDER BY id, _valid_from")


@pytest.fixture(params=KINDS[: len(TABLES)])
def kept(request, tmp_path):
    server = request.getfixturevalue("warehouse") if request.param == "postgres" else None
    return Kept(request.param, tmp_path, emptied_mariadb(request) if request.param == "mariadb" else server)


def row(id, v, **more):
    return {"id": id, "v": v} | more


def test_any_difference_makes_a_version_and_nothing_else_does(kept):
    values = ["e", "E", "E ", "", None]
    same = row(2, "x", json={"a": [1, {"c": None, "d": 2}], "b": 1}, number=1.5, flag=True, nothing=None)
    for value in values:
        kept.load([row(1, value), same])
    kept.load([{"id": 1}, same | {"json": {"b": 1, "a": [1, {"d": 2, "c": None}]}}])
    assert kept.versions() == [*((1, value, value is None) for value in values), (2, "x", True)]


def test_versions_follow_a_model_whatever_the_batches(kept, monkeypatch):
    """Rows share keys and are refused, in parts of a few rows."""
    monkeypatch.setattr(publishing, "_CHUNK_ROWS", 3)
    monkeypatch.setattr(Dialect, "chunk_bytes", 1)
    kept.query("CREATE TABLE @ (id int, v int CHECK (v < 3), _valid_from TIME, _valid_to TIME)")
    chance, model = random.Random(7), {id: [] for id in range(5)}
    for _ in range(4):
        rows = [row(chance.randrange(5), chance.randrange(4)) for _ in range(9)]
        kept.load(rows[:3], rows[3:6], rows[6:])
        for id, history in model.items():
            staged = [each["v"] for each in rows if each["id"] == id]
            last = next((v for v in reversed(staged) if v < 3), None)
            if history and (not staged or last not in (None, history[-1][1])):
                history[-1] = (*history[-1][:2], False)
            if last is not None and not (history and history[-1][2]):
                history.append((id, last, True))
        assert kept.versions() == [version for history in model.values() for version in history]


def test_wider_and_new_columns_keep_old_versions_and_make_none(kept):
    kept.load([])
    kept.load([row(1, 1), row(2, 1)])
    kept.load([row(1, 2), row(2, 1)])
    kept.load([row(1, 2), row(2, 1), row("x", "text", w=1)])
    kept.load([row(1, 2, w=5), row(2, 1), row("x", "text")], types={"later": "date"})
    assert kept.versions("id, v, w") == [
        ("1", "1", None, False),
        ("1", "2", None, False),
        ("1", "2", 5, True),
        ("2", "1", None, True),
        ("x", "text", 1, False),
        ("x", "text", None, True),
    ]
    if kept.kind != "duckdb":
        with pytest.raises(Exception, match=r"(?i)unique|duplicate"):
            kept.query("INSERT INTO @ (id) VALUES ('2')")


def test_the_index_follows_a_key_that_widens_or_changes(kept):
    kept.load([row(True, 1)])
    kept.load([row("true", 1), row("x", 1)])
    kept.load([row("true", 1), row("x", 2), row("x", 3)], key=("id", "v"))
    assert sorted(kept.versions()) == [("true", 1, True), ("x", 1, False), ("x", 2, True), ("x", 3, True)]


def test_a_user_s_columns_pass_to_the_next_version(kept):
    columns = "id int, v int, note varchar(9), tier int DEFAULT 7, _valid_from TIME, _valid_to TIME"
    kept.query(f"CREATE TABLE @ ({columns}, PRIMARY KEY (id, _valid_from))")
    kept.load([row(1, 1), row(2, 1, tier=2)])
    kept.query("UPDATE @ SET note = 'mine'")
    kept.load([row(1, 1, tier=7), row(2, 2), row(3, 1)])
    assert kept.versions("id, v, note, tier") == [
        (1, 1, "mine", 7, True),
        (2, 1, "mine", 2, False),
        (2, 2, "mine", 2, True),
        (3, 1, None, 7, True),
    ]
    with pytest.raises(PermanentError, match="would spoil the old versions"):
        kept.load([row(1, 1)], mode="replace")


def test_a_clock_that_goes_back_ends_no_version_before_its_start(kept):
    kept.load([row(1, 1), row(2, 1)])
    kept.query(f"UPDATE @ SET _valid_from = '2999-01-01 00:00:00{'+00:00' * (kept.kind != 'mariadb')}'")
    kept.load([row(1, 2)])
    assert kept.query("SELECT count(*) FROM @ WHERE _valid_to >= _valid_from") == [(2,)]


@pytest.mark.parametrize(("keys", "end"), [({}, "_valid_to"), (MARK, "_deleted_at")], ids=["history", "mark"])
def test_a_key_that_has_ended_in_one_scope_may_begin_in_another(kept, keys, end):
    eu, us = ({"within": {"v": region}} | keys for region in ("eu", "us"))
    kept.load([row(1, "eu"), row(2, "eu")], **eu)
    assert kept.load([row(1, "us"), row(3, "us")], **us) == {1: "outside_scope"}
    kept.load([row(2, "eu")], **eu)
    assert kept.load([row(1, "us"), row(3, "us")], **us) == {}
    assert kept.query(f"SELECT id, v FROM @ WHERE {end} IS NULL ORDER BY id") == [(1, "us"), (2, "eu"), (3, "us")]


def test_a_change_of_mode_to_or_from_history_is_refused(kept):
    kept.load([row(1, 1)])
    for keys in ({"mode": "append"}, {"mode": "upsert"}, {"mode": "replace", "full_refresh": True}, MARK):
        with pytest.raises(PermanentError, match="would spoil the old versions"):
            kept.load([row(1, 2)], **keys)
    assert kept.versions() == [(1, 1, True)]

    kept.renew()
    kept.load([row(1, 1)], mode="upsert")
    with pytest.raises(PermanentError, match="Name a new table, or prepare this one: add _valid_from"):
        kept.load([row(1, 2)])
    assert kept.query("SELECT * FROM @") == [(1, 1)]

    kept.renew()
    kept.query("CREATE TABLE @ (id int PRIMARY KEY, v int, _valid_from TIME, _valid_to TIME)")
    with pytest.raises(PermanentError, match="drop its primary key"):
        kept.load([row(1, 2)])


def test_the_three_names_are_taken_only_where_they_are_used(kept):
    for name, keys in (("_valid_to", {}), ("_Deleted_At", {}), ("_deleted_at", MARK)):
        with pytest.raises(PermanentError, match=f"have the field '{name}'"):
            kept.load([row(1, 1, **{name: None})], **keys)
    for _ in range(2):
        assert kept.load([row(1, 1, _valid_from=1, _valid_to=2, _deleted_at=3)], mode="upsert") == {}
    with pytest.raises(PermanentError, match="needs the column _deleted_at"):
        kept.load([row(1, 1)], **MARK)


def test_marks_in_a_user_s_table_and_after_the_setting_has_gone(kept):
    kept.query("CREATE TABLE @ (id int PRIMARY KEY, v int)")
    with pytest.raises(PermanentError, match="needs _deleted_at in the table"):
        kept.load([row(1, 1)], **MARK)
    kept.query("ALTER TABLE @ ADD COLUMN _deleted_at TIME")
    kept.load([row(1, 1), row(2, 1), row(3, 1)], **MARK)
    kept.load([row(1, 1)], **MARK)
    kept.load([row(2, 1)], mode="upsert")
    assert kept.query("SELECT id FROM @ WHERE _deleted_at IS NOT NULL") == [(3,)]


def test_a_full_refresh_drops_the_marked_rows_and_keeps_the_column(kept):
    kept.load([row(1, 1), row(2, 1)], **MARK)
    kept.load([row(1, 1)], **MARK)
    kept.load([row(1, 2)], full_refresh=True, **MARK)
    assert (kept.query("SELECT id, v, _deleted_at FROM @"), kept.changes) == ([(1, 2, None)], {})


@pytest.mark.parametrize("kept", ["postgres"], indirect=True)
def test_a_timeline_gives_each_row_its_own_time(kept, monkeypatch):
    timeline = Timeline(time="to_timestamp(s.at)", is_delete="s.v IS NULL")
    monkeypatch.setattr(
        publishing, "Versions", lambda *common, **_: Versions(*common, varying={"at"}, timeline=timeline)
    )
    kept.load([row(1, 1, at=1)])
    kept.load([row(1, v, at=at) for at, v in enumerate([1, 2, 2, None, None, 2, 3], 2)] + [row(2, None, at=9)])
    times = "SELECT v, extract(epoch FROM _valid_from) AS a, extract(epoch FROM _valid_to) AS b FROM @ ORDER BY 2"
    assert kept.query(times) == [(1, 1, 3), (2, 3, 5), (2, 7, 8), (3, 8, None)]
