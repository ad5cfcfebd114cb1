"""The shared path on each warehouse, driven without workers, and read back by the warehouse's own client."""

from contextlib import suppress
from datetime import UTC, datetime
from decimal import Decimal
from functools import partial

import pyarrow as pa
import pyarrow.parquet as pq
import pytest

from rowcall.config.sync import Range
from rowcall.connectors.clickhouse.client import Server
from rowcall.connectors.clickhouse.table import ClickhouseDraft
from rowcall.connectors.shared.parquet.format import Parquet
from rowcall.connectors.shared.warehouse import lakes
from rowcall.connectors.shared.warehouse.sql.table import SqlDraft
from rowcall.records.destinations import Families
from rowcall.records.errors import LeaseLost, PermanentError, SyncError, TransientError
from support.clouds import CLOUDS
from support.sql_destination import Judge, Vetoed
from support.warehouse_runs import Pausing, Run, held, rows
from support.warehouses import WAREHOUSES

pytestmark = pytest.mark.services

with_clouds = pytest.mark.parametrize("lake", [*WAREHOUSES, *CLOUDS], indirect=True)


@with_clouds
def test_a_publisher_that_wakes_late_commits_nothing(lake):
    def overtake():
        run.publish(2)

    def overtake_and_stop():
        with pytest.raises(Vetoed):
            run.publish(2, Judge(veto=lambda judge: True))

    # Its successor publishes; or is stopped by a brake; or begins the run again. The first makes the table, too.
    for number, meanwhile in enumerate([overtake, overtake_and_stop, lambda: Run(lake)]):
        run = Run(lake, rows(number))
        with pytest.raises(TransientError):
            run.publish(1, Pausing(meanwhile))
        assert held(lake) == rows(0)

    run = Run(lake, rows(5))
    run.publish(2)
    run.publish(3)
    with pytest.raises(LeaseLost):
        run.publish(1)
    run.opened().clean_up()
    assert (held(lake), lake.staging()) == (rows(0, 5), [])


@with_clouds
def test_two_syncs_that_publish_at_once_lose_no_row(lake):
    one, other = Run(lake, rows(1)), Run(lake, rows(2), name="other")

    with pytest.raises(TransientError, match="changed while"):
        one.publish(1, Pausing(other.finish))
    one.finish(2)

    assert (held(lake), lake.staging()) == (rows(1, 2), [])


@pytest.mark.parametrize("lake", [*WAREHOUSES, "bigquery"], indirect=True)
def test_nothing_is_published_if_the_brakes_object_or_a_row_is_lost_in_loading(lake, monkeypatch):
    with pytest.raises(Vetoed):
        Run(lake, rows(1)).publish(1, Judge(veto=lambda judge: True))
    assert lake.arrow() is None

    Run(lake, rows(1)).finish()
    run = Run(lake, [{"id": 2, "new": "a"}, {"id": 3}], mode="replace")
    for draft in (lakes.LakeDraft, ClickhouseDraft, SqlDraft):
        monkeypatch.setattr(draft, "add", lambda self, some, add=draft.add: add(self, (it[1:] for it in some)))
    with pytest.raises(TransientError, match=r"1 rows were loaded .* in place of 2"):
        run.publish()
    assert lake.rows() == rows(1)


@with_clouds
def test_a_mirror_matches_keys_of_several_types_and_keeps_the_last_of_each(lake):
    def row(text, day, version):
        return {"id": text, "at": f"2026-03-0{day}T00:00:00Z", "sum": Decimal("1.5"), "v": version}

    keys = {"mode": "mirror", "key": ("id", "at", "sum"), "declared": {"at": "timestamptz"}}
    Run(lake, [row("a", 1, 1), row("a", 2, 1), row("b", 1, 1), row("c", 1, 1)], **keys).finish()
    kept = [row("b", 1, 0) | {"at": "2026-03-01T02:00:00+02:00", "sum": "1.50"}, row("c", 1, 0) | {"at": "no time"}]

    run = Run(lake, [row("a", 1, 2), row("d", 1, 2)], [row(None, 1, 3), row("a", 1, 3), {"id": "e"}], **keys)
    run.finish(judge=Judge(keep=kept))

    assert run.refused == {2: "null_key", 4: "null_key"}
    assert [(it["id"], it["at"].day, it["v"]) for it in held(lake)] == [("a", 1, 3), ("b", 1, 1), ("d", 1, 2)]
    assert run.judge.sizes == (4, 3, 2)


def test_any_name_is_a_column_and_can_be_added_and_retyped(lake):
    names = ["a b", "a.b", "1st", 'q"`\\', "{x:String} %s", "é;--"]
    first, second = {"id": 1} | dict.fromkeys(names[:3], 7), {"id": 2} | dict.fromkeys(names, 8)
    Run(lake, [first], mode="upsert").finish()
    assert Run(lake, [second, {"id": 9, "": 1}], mode="upsert").finish().refused == {1: "invalid_text"}
    Run(lake, [{"id": 3, "a.b": "x", "1st": "y"}], mode="upsert").finish()

    found = [[row[name] for name in names[:4]] for row in held(lake)]
    assert found == [[7, "7", "7", None], [8, "8", "8", 8], [None, "x", "y", None]]
    assert lake.arrow().column_names == ["id", *names]
    with pytest.raises(PermanentError, match="differ only in case"):
        Run(lake, [{"ID": 4}]).publish()


def test_a_value_that_a_file_would_take_by_changing_its_type_fails_its_row(lake):
    Run(lake, rows(1)).finish()
    values = [
        ("at", "2026-03-04T10:00:00.123456789"),
        ("at", "infinity"),
        ("sum", "NaN"),
        ("at", "2026-03-04T10:00:00"),
    ]

    run = Run(lake, [{"id": 2, name: it} for name, it in values], declared={"at": "timestamp", "sum": "numeric(4,2)"})

    assert run.finish().refused == {0: "inexact_value", 1: "out_of_range", 2: "out_of_range"}
    assert held(lake)[1]["at"].replace(tzinfo=UTC) == datetime(2026, 3, 4, 10, tzinfo=UTC)


@pytest.mark.parametrize("lake", ["delta"], indirect=True)
def test_misfits_are_found_without_encoding_the_good_rows_over_and_over(lake, monkeypatch):
    sizes, encode = [], Parquet.encode
    monkeypatch.setattr(
        Parquet, "encode", lambda self, some, *rest: sizes.append(len(some)) or encode(self, some, *rest)
    )
    given = [{"id": number, "qty": 1} for number in range(1000)]
    given[10]["qty"], given[300]["qty"], given[600]["id"] = "x", 2**40, None
    del given[900]["id"]

    run = Run(lake, given, mode="upsert", types={"qty": "integer"}).finish()

    assert run.refused == {10: "invalid_value", 300: "out_of_range", 600: "null_key", 900: "null_key"}
    assert len(lake.rows()) == 996
    assert sum(sizes) <= 2000


def test_a_users_table_keeps_its_types_and_the_columns_that_rows_lack(lake):
    schema = pa.schema([pa.field("id", pa.int32(), nullable=False), ("size", pa.int32()), ("note", pa.string())])
    lake.make(pa.Table.from_pylist([{"id": 1, "size": 1, "note": "mine"}], schema))
    given = [{"id": 1, "size": "2"}, {"id": 2, "size": 3}, {"id": 3, "size": 2**32 + 1}, {"id": 4, "size": "x"}]

    assert Run(lake, given, mode="upsert").finish().refused == {2: "out_of_range", 3: "invalid_value"}
    assert Run(lake, [{"id": None}, {"size": 1}]).finish().refused == {0: "null_value", 1: "null_value"}
    for some, problem in [([{"id": 5, "new": 1}], "new_columns"), ([{"id": 1}, {"id": 2, "note": "x"}], "Only some")]:
        with pytest.raises(PermanentError, match=problem):
            Run(lake, some, mode="upsert").publish()
    with pytest.raises(PermanentError, match="`types` makes 'size' text"):
        Run(lake, types={"size": "text"})
    Run(lake, [{"id": 5, "new": 1}], block={"new_columns": "ignore"}).finish()

    assert [list(row.values()) for row in held(lake)] == [[1, 2, "mine"], [2, 3, None], [5, None, None]]
    assert lake.arrow().schema.types[:2] == [pa.int32(), pa.int32()]


def test_another_syncs_column_keeps_its_values_as_the_key_changes_its_type(lake):
    Run(lake, [{"id": 1, "note": "a"}, {"id": 2, "note": "b"}], mode="upsert", name="other").finish()

    Run(lake, mode="upsert").finish()
    Run(lake, [{"id": "x", "size": 1}, {"id": "2", "size": 2}], mode="upsert").finish()

    assert [list(row.values()) for row in held(lake)] == [["1", "a", None], ["2", "b", 2], ["x", None, 1]]


def days(*pairs):
    return [{"id": number, "day": day and f"2026-03-0{day}"} for number, day in pairs]


@pytest.mark.parametrize("mode", ["replace", "mirror"])
def test_within_confines_the_deletes_and_refuses_what_lies_outside(lake, mode):
    typed = {"types": {"day": "date"}}
    Run(lake, days((1, 1), (2, 2), (3, 3), (4, 3), (5, 4), (6, None)), name="other", **typed).finish()
    given = days((3, 2), (7, 4)), [{"id": 9, "day": "no day"}, *days((8, None), (1, 2), (10, 3))]

    run = Run(lake, *given, mode=mode, within={"day": Range(start="2026-03-02", end="2026-03-04")}, **typed)
    assert (run.opened().count(10), run.opened().holds(rows(1, 2, 5))) == (3, {1})
    run.finish()

    taken = [(1, 2)] * (mode == "replace")  # Only a mirror would update the row that has its key.
    strays = {it.position: (it.reason, it.row["id"]) for it in run.judge.refusals}
    assert strays == {at: ("outside_scope", it) for at, it in [(1, 7), (3, 8), (4, 1)][: 3 - len(taken)]}
    found = sorted((row["id"], row["day"] and row["day"].day) for row in lake.rows())
    assert found == [(1, 1), *taken, (3, 2), (5, 4), (6, None), (10, 3)]
    assert run.judge.sizes == ((3, 3, 0) if taken else (3, 2, 2))


@pytest.mark.parametrize("lake", [*WAREHOUSES, "bigquery"], indirect=True)
def test_within_may_name_a_column_that_is_new_or_must_widen(lake):
    Run(lake, rows(1), name="other").finish()

    for number, shop in [(2, 7), (3, "x"), (4, 7)]:
        Run(lake, [{"id": number, "shop": shop}], mode="mirror", within={"shop": shop}).finish()
    Run(lake, mode="replace", within={"shop": "x"}).finish()

    assert held(lake) == [{"id": 1, "shop": None}, {"id": 4, "shop": "7"}]
    with pytest.raises(PermanentError, match="Check its spelling"):
        Run(lake, rows(5), within={"shp": 1}).publish()


def test_a_full_refresh_lays_the_table_out_afresh(lake):
    Run(lake, [{"id": "01", "old": 1}]).finish()

    run = Run(lake, [{"new": True, "id": 1}], full_refresh=True).finish()

    assert lake.rows() == [{"new": True, "id": 1}]
    assert {it["column"]: it["change"] for it in run.judge.changes} == {"new": "added", "id": "retyped", "old": "gone"}


@pytest.mark.parametrize("lake", ["delta", "iceberg"], indirect=True)
def test_rows_that_fill_several_files_all_arrive_and_can_be_updated(lake, tmp_path, monkeypatch):
    monkeypatch.setattr(lakes, "FILE_BYTES", 30)
    monkeypatch.setattr(lakes, "grouped", partial(lakes.grouped, group_bytes=1))
    Run(lake, *(rows(number, number + 1) for number in range(0, 10, 2))).finish()
    assert len(list(tmp_path.rglob("rowcall-*.parquet"))) == 3

    run = Run(lake, [{"id": 0, "new": 1}], [{"id": 9, "new": 1}], mode="mirror")
    run.finish(judge=Judge(keep=rows(1, 4, 5, 6, 7)))

    assert {row["id"]: row["new"] for row in lake.rows()} == dict.fromkeys([1, 4, 5, 6, 7]) | {0: 1, 9: 1}


@pytest.mark.parametrize("lake", ["delta"], indirect=True)
class TestDelta:
    def test_an_upsert_rewrites_only_the_files_that_hold_its_keys(self, lake):
        for ids in ((1, 2), (3, 4)):
            Run(
                lake,
                [{"id": number, "at": f"2026-03-04T10:00:00.00000{number}Z"} for number in ids],
                types={"at": "timestamptz"},
            ).finish()
        before = set(lake.table().file_uris())

        Run(lake, rows(1), mode="upsert").finish()

        assert len(before & set(lake.table().file_uris())) == 1
        last = pa.table(lake.table().scan(predicate="at > '2026-03-04T10:00:00.000003Z'"))
        assert last["id"].to_pylist() == [4]  # The bounds in the log hide no row.

    def test_the_stamp_outlasts_upkeep(self, lake):
        Run(lake, rows(1)).finish()
        run = Run(lake, rows(2))
        run.publish()
        before, table = run.opened().look_at_table(), lake.table()

        table.optimize.compact()
        table.create_checkpoint()
        table.vacuum(0, dry_run=False, enforce_retention_duration=False, full=True)

        assert run.finish(2).opened().look_at_table() == before
        assert held(lake) == rows(1, 2)

    def test_a_table_with_a_rule_that_files_would_bypass_is_refused(self, lake):
        Run(lake, rows(1)).finish()
        lake.table().alter.add_constraint({"small": "id < 5"})

        with pytest.raises(PermanentError, match="constraints"):
            Run(lake, rows(9))


@pytest.mark.parametrize("lake", ["iceberg"], indirect=True)
def test_iceberg_keeps_its_retries_for_other_writers_and_refuses_partitions(lake):
    Run(lake, rows(1)).finish()
    with lake.opened() as catalog:
        table = catalog.load_table("shop.t")
        assert list(table.properties) == ["rowcall.notes"]
        table.update_spec().add_identity("id").commit()

    with pytest.raises(PermanentError, match="partitioned"):
        Run(lake, rows(2))


@pytest.mark.parametrize("lake", ["iceberg"], indirect=True)
def test_iceberg_rewrites_files_that_were_added_or_whose_columns_have_other_names(lake, tmp_path):
    lake.make(pa.table({"id": [1, 2], "a": ["a1", "a2"], "b": ["b1", "b2"]}))
    pq.write_table(pa.table({"b": ["b3", "b4"], "id": [3, 4], "a": ["a3", "a4"]}), tmp_path / "added.parquet")
    with lake.opened() as catalog:
        table = catalog.load_table("shop.t")
        table.add_files([str(tmp_path / "added.parquet")])
        table.update_schema().delete_column("b").commit()
        table.update_schema().rename_column("a", "c").commit()

    Run(lake, [{"id": 1, "c": "new"}, {"id": 3, "c": "new"}], mode="upsert").finish()

    assert held(lake) == [{"id": id, "c": c} for id, c in enumerate(["new", "a2", "new", "a4"], 1)]


@pytest.mark.parametrize("lake", ["clickhouse"], indirect=True)
class TestClickhouse:
    def test_an_older_server_is_sent_no_date_that_it_would_clamp(self, lake, monkeypatch):
        monkeypatch.setattr(Server, "version", (25, 8))
        days = ["1899-12-31", "1900-01-01", "2299-12-31", "2300-01-01"]

        run = Run(lake, [{"id": 1, "day": day, "text": "1600-01-01"} for day in days], types={"day": "date"}).finish()

        assert run.refused == {0: "out_of_range", 3: "out_of_range"}
        with pytest.raises(PermanentError, match="outside the years 1900 to 2299"):
            Run(lake, types={"text": "date"}).publish()

    def test_an_exchange_that_is_sent_twice_is_not_taken_for_a_publish(self, lake, monkeypatch):
        def repeating(server, statement, run=Server.run):
            for _ in range(1 + statement.startswith("EXCHANGE")):
                run(server, statement)

        run = Run(lake, rows(1))
        with monkeypatch.context() as patch, pytest.raises(TransientError):
            patch.setattr(Server, "run", repeating)
            run.publish()
        run.finish(2)

        assert held(lake) == rows(1)

    def test_the_tables_own_definition_and_anothers_insert_survive(self, lake):
        Run(lake, rows(1)).finish()
        lake.run("ALTER TABLE {}.t ADD INDEX by_id id TYPE minmax, MODIFY COMMENT 'mine'")
        run = Run(lake, [{"id": 1, "new": 1}], mode="upsert")

        with suppress(TransientError):
            run.publish(1, Pausing(lambda: lake.run("INSERT INTO {}.t SELECT 2")))
        run.finish(2)

        assert held(lake) == [{"id": 1, "new": 1}, {"id": 2, "new": None}]
        assert all(word in lake.run("SHOW CREATE TABLE {}.t") for word in ("by_id", "mine"))

    @pytest.mark.parametrize(
        ("change", "left"),
        [("ALTER TABLE {}.t UPDATE n = 5 WHERE id = 1", [5, 3]), ("DELETE FROM {}.t WHERE id = 1", [3])],
    )
    def test_anothers_update_or_delete_survives(self, lake, change, left):
        Run(lake, [{"id": 1, "n": 1}, {"id": 2, "n": 2}]).finish()
        run = Run(lake, [{"id": 2, "n": 3}], mode="upsert")

        with pytest.raises(TransientError, match="changed while"):
            run.publish(1, Pausing(lambda: lake.run(f"{change} SETTINGS mutations_sync = 1")))
        run.finish(2)

        assert [row["n"] for row in held(lake)] == left

    @pytest.mark.parametrize(
        ("definition", "why"),
        [
            ("(id Int64) ENGINE = ReplacingMergeTree", "engine"),
            ("(id Int64, at DateTime) ENGINE = MergeTree", "cannot check values"),
            ("(id Int64, n Int64 DEFAULT 1) ENGINE = MergeTree", "default"),
        ],
    )
    def test_a_table_that_could_change_a_value_is_refused(self, lake, definition, why):
        lake.run("CREATE DATABASE {}")
        lake.run(f"CREATE TABLE {{}}.t {definition} ORDER BY id")

        with pytest.raises(PermanentError, match=why):
            Run(lake, rows(1))

    def test_a_wrong_password_is_not_tried_again_or_shown(self, lake):
        with pytest.raises(SyncError) as error:
            Run(lake, block={"url": lake.block()["url"].replace("dummy", "wrong")})

        assert error.value.code == "auth_failed"
        assert "wrong-word" not in error.value.message


@pytest.mark.parametrize("lake", ["iceberg"], indirect=True)
def test_iceberg_gathers_the_manifests_of_small_runs_unless_the_table_forbids_it(lake):
    def manifests_after(numbers):
        for number in numbers:
            Run(lake, rows(number)).finish()
        with lake.opened() as catalog:
            table = catalog.load_table("shop.t")
            return len(table.current_snapshot().manifests(table.io))

    assert manifests_after(range(11)) == 2

    with lake.opened() as catalog:
        catalog.load_table("shop.t").transaction().set_properties(
            {"commit.manifest-merge.enabled": "false"}
        ).commit_transaction()
    assert manifests_after(range(11, 20)) == 11

    Run(lake, [{"id": 3, "new": 1}], mode="upsert").finish()
    assert held(lake) == [{"id": number, "new": 1 if number == 3 else None} for number in range(20)]


@pytest.mark.parametrize("lake", ["delta", "iceberg"], indirect=True)
def test_a_files_schema_is_not_built_again_for_each_of_its_columns(lake, monkeypatch):
    Run(lake, [{"id": number} | {f"c{column}": 1 for column in range(50)} for number in (1, 2)]).finish()
    built, build = [], pq.ParquetFile.schema_arrow.fget
    monkeypatch.setattr(pq.ParquetFile, "schema_arrow", property(lambda file: built.append(file) or build(file)))

    Run(lake, rows(1), mode="upsert").finish()

    assert len(built) < 10
    assert [row["c49"] for row in held(lake)] == [None, 1]


@pytest.mark.parametrize("lake", ["delta", "iceberg"], indirect=True)
def test_an_upsert_opens_only_the_files_whose_bounds_take_in_one_of_its_keys(lake, monkeypatch):
    far = 2**63 - 1
    for ids in ((-far, -3), (-2, 2), (3, 5), (6, 8), (far - 1, far)):
        Run(lake, rows(*ids)).finish()
    opened, batches_of = set(), lakes.LakeVersion.batches_of
    monkeypatch.setattr(
        lakes.LakeVersion, "batches_of", lambda self, file, *rest: opened.add(id(file)) or batches_of(self, file, *rest)
    )
    changed = [-far, 5, 9, far]

    Run(lake, [{"id": number, "new": 1} for number in changed], mode="upsert").finish()

    assert len(opened) == 3
    assert [row["id"] for row in held(lake)] == [-far, -3, -2, 2, 3, 5, 6, 8, 9, far - 1, far]
    assert [row["id"] for row in held(lake) if row["new"]] == changed


@pytest.mark.parametrize("lake", ["delta"], indirect=True)
@pytest.mark.parametrize("counted", ["0", "1"])
def test_an_upsert_finds_its_keys_in_files_that_have_no_bounds_for_them(lake, counted):
    from deltalake import write_deltalake

    old = pa.table({"qty": [1, 1], "id": [1, 2]})
    write_deltalake(lake.block()["path"], old, configuration={"delta.dataSkippingNumIndexedCols": counted})

    Run(lake, [{"id": 2, "qty": 5}], mode="upsert").finish()

    assert held(lake) == [{"id": 1, "qty": 1}, {"id": 2, "qty": 5}]


@pytest.mark.parametrize("lake", ["delta", "iceberg"], indirect=True)
def test_a_file_with_no_new_key_still_loses_the_rows_that_are_deleted(lake):
    for parent in (1, 2, 3):
        Run(lake, [{"id": parent, "line": 0}]).finish()
    judge = Judge()
    judge.families = lambda: Families(["id"], iter([rows(2)]), iter([]))

    Run(lake, [{"id": 9, "line": 0}], mode="upsert", key=("id", "line")).finish(judge=judge)

    assert [row["id"] for row in held(lake)] == [1, 3, 9]
