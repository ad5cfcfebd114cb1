"""A table of every type, damaged at random in each kind of destination. A verify must name exactly that damage."""

from contextlib import nullcontext
from decimal import Decimal
from random import Random

import pyarrow as pa
import pyarrow.parquet as pq
import pytest
import yaml
from hypothesis import given, settings
from hypothesis import strategies as st

from rowcall.engine.verify.forms import form_of, forms_of
from rowcall.records.column_types import type_named
from support.mariadb import running_mariadb
from support.sql_destination import Database
from support.verifying import counts, in_order, named

# Each column's type, and values that differ as little as they can.
COLUMNS = {
    "flag": ("boolean", "true", "false"),
    "small": ("smallint", "-32768", "32767"),
    "whole": ("integer", "5", "-5"),
    "big": ("bigint", "1", "4294967296", "9223372036854775807", "9223372036854775806"),
    "money_": ("numeric(12,2)", "1.2", "1.4", "-1.2"),
    "exact": ("numeric", "1.000000000000000000000000000001", "1.000000000000000000000000000002", "1e-20", "2e-20"),
    "rounded": ("numeric", "1.26", "1.14", "-0.04"),
    "single": ("real", "0.1", "0.10000001", "-3.4e38"),
    "double_": ("double precision", "0.1", "0.10000000000000002", "5e-324", "1.7976931348623157e308"),
    "words": ("text", "", " ", "<null>", "\\N", "a", "A", "a ", "é", "é", "=1+1", 'two\n"lines",\t🎁'),
    "short": ("varchar(5)", "ß", "ss"),
    "padded": ("char(3)", "a", "ab"),
    "bytes": ("bytea", "\\x", "\\x00", "\\x0000ff"),
    "day": ("date", "2024-02-29", "1000-01-01", "9999-12-31"),
    "clock": ("time", "00:00:00", "23:59:59.999999", "23:59:59.999998"),
    "zoned_clock": ("timetz", "10:00+01", "09:00+00"),
    "local_": ("timestamp", "2026-03-29 02:30", "2026-03-29 02:30:00.000001"),
    "moment": ("timestamptz", "2026-10-25 02:30+02", "2026-10-25 02:30+01", "1900-01-01 00:00:00.5Z"),
    "span": ("interval", "1 mon", "31 days", "36 hours", "-1 day +00:00:00.000001"),
    "uid": ("uuid", "00000000-0000-0000-0000-00000000000a", "a0000000-0000-0000-0000-000000000000"),
    "document": ("jsonb", '{"b": 1, "aa": [5.5]}', '{"b": 1, "aa": [-5.5]}', '"7"', "7", "{}", "[]"),
    "verbatim": ("json", '{"z": 1,  "a": {"y": null}}', '{"z": 1, "a": {}}'),
    "numbers": ("integer[]", "{}", "{1,2}", "{2,1}", "{1,NULL}"),
    "texts": ("text[]", '{"a,b"}', "{a,b}", '{""}', "{NULL}"),
    "moments": ("timestamptz[]", '{"2026-01-01 00:00Z"}', '{"2026-01-01 00:00:00.001Z"}'),
    "address": ("inet", "10.0.0.1", "10.0.0.1/8"),
    "period": ("daterange", "[2026-01-01,2026-02-01)", "empty"),
    "feeling": ("mood", "sad", "ok"),
    "born": ("year", "1999", "2000"),
}
ROUNDING = {"types": {"rounded": "numeric(5,1)"}, "on_inexact": {"rounded": "round"}}
ROWS = 120
KEY = ["shop", "id"]
SHOPS = ["a", "A", "å", "z", "a b"]
KINDS = ["postgres", "postgres-streamed", "duckdb", "sqlite", pytest.param("mariadb", marks=pytest.mark.services)]


def fill(copy, random):
    """Returns each row's choice among the values of each column, or None for a null."""
    chosen = {
        (SHOPS[id_ % 5], id_): {name: random.choice([None, *values]) for name, (_, *values) in COLUMNS.items()}
        for id_ in range(ROWS)
    }
    columns = ", ".join(f"{name} {kind}" for name, (kind, *_) in COLUMNS.items())
    copy.at_source(f"CREATE TABLE {{t}} (shop text, id integer, {columns}, PRIMARY KEY (shop, id))")
    with copy.origin.connect() as conn, conn.cursor().copy(f"COPY {copy.project.table} FROM STDIN") as lines:
        for key, row in chosen.items():
            lines.write_row([*key, *row.values()])
    return chosen


def plan_damage(chosen, random):
    """Three cells of each column take another row's value. One row goes, and one has its key changed."""
    keys = random.sample(sorted(chosen), ROWS)
    gone, rekeyed, *victims = keys[: 2 + 3 * len(COLUMNS)]
    swaps = [
        (victim, name, random.choice([key for key in chosen if chosen[key][name] != chosen[victim][name]]))
        for victim, name in zip(victims, [*COLUMNS] * 3, strict=True)
    ]
    expected = [(list(victim), "changed", name) for victim, name, _ in swaps]
    expected += [(list(gone), "missing"), (list(rekeyed), "missing"), ([rekeyed[0] + " ", rekeyed[1]], "extra")]
    return swaps, gone, rekeyed, in_order(*expected)


def tally(**more):
    return {"compared": ROWS} | more


@pytest.fixture
def database(request, copy):
    """The destination's block, and a way to run statements there."""
    kind = request.param
    copy.by_query = kind == "postgres-streamed"
    if kind.startswith("postgres"):
        yield {}, lambda *statements: copy.damage(";".join(statements))
        return
    with running_mariadb("--default-time-zone=-08:00") if kind == "mariadb" else nullcontext() as server:
        made = Database(kind, copy.project.file.parent, server)
        yield {"type": "sql", "url": made.url}, made.query


@pytest.mark.parametrize("database", KINDS, indirect=True)
def test_a_table_is_equal_until_it_is_damaged_and_again_once_it_is_repaired(copy, database):
    project, (block, run), random = copy.project, database, Random(18)
    chosen, table = fill(copy, random), project.table
    is_summed = not (block or copy.by_query)
    copy.define(key=KEY, destination=block, **{} if is_summed else ROUNDING)
    assert project.run()["status"] == "completed"
    reordered = """'{"a": {"y": null}, "z": 1.0}'"""
    [same, *_] = (id_ for (_, id_), row in chosen.items() if row["verbatim"] == COLUMNS["verbatim"][1])
    run(f"UPDATE {table} SET verbatim = {reordered} WHERE id = {same}")
    result = project.verify()
    assert (named(result), counts(result)) == ([], ("equal", tally()))
    assert copy.used_sums(result) == is_summed
    swaps, gone, rekeyed, expected = plan_damage(chosen, random)
    run(
        f"CREATE TABLE {table}_before AS SELECT * FROM {table}",
        *(
            f"UPDATE {table} SET {name} = (SELECT {name} FROM {table}_before WHERE id = {donor}) WHERE id = {victim}"
            for (_, victim), name, (_, donor) in swaps
        ),
        f"DELETE FROM {table} WHERE id = {gone[1]}",
        f"UPDATE {table} SET shop = '{rekeyed[0]} ' WHERE id = {rekeyed[1]}",
    )
    assert named(project.verify()) == expected
    assert counts(project.verify(repair=True)) == ("equal", tally(repaired=len(expected)))


def damage_parquet(path, swaps, gone, rekeyed):
    table = pq.read_table(path)
    ids, order = table["id"].to_pylist(), {name: list(range(ROWS)) for name in table.column_names}
    for (_, victim), name, (_, donor) in swaps:
        order[name][ids.index(victim)] = ids.index(donor)
    columns = {name: table[name].take(indexes) for name, indexes in order.items()}
    columns["shop"] = pa.array([SHOPS[id_ % 5] + " " * (id_ == rekeyed[1]) for id_ in ids])
    pq.write_table(pa.table(columns, table.schema).filter([id_ != gone[1] for id_ in ids]), path)


@pytest.mark.parametrize("extension", ["parquet", "csv", "jsonl.gz"])
def test_a_file_is_equal_until_it_is_damaged_and_again_once_it_is_repaired(copy, extension):
    project, random = copy.project, Random(18)
    chosen, path = fill(copy, random), project.file.with_name(f"rows.{extension}")
    copy.define(**ROUNDING)
    sync = yaml.safe_load(project.file.read_text())["syncs"][project.sync]
    sync |= {"destination": {"type": "file", "path": path.name}, "mode": "replace", "key": KEY}
    project.write({"syncs": {project.sync: sync}})
    assert project.run()["status"] == "completed"
    assert counts(project.verify()) == ("equal", tally())
    swaps, gone, rekeyed, expected = plan_damage(chosen, random)
    if extension == "parquet":
        damage_parquet(path, swaps, gone, rekeyed)
    else:  # The file is written from damaged rows, and the source is then put back.
        copy.at_source("CREATE TABLE {t}_before AS TABLE {t}")
        copy.at_source(
            "".join(
                f"UPDATE {{t}} SET {name} = (SELECT {name} FROM {{t}}_before WHERE id = {donor}) WHERE id = {victim};"
                for (_, victim), name, (_, donor) in swaps
            )
            + f"DELETE FROM {{t}} WHERE id = {gone[1]}; UPDATE {{t}} SET shop = shop || ' ' WHERE id = {rekeyed[1]}"
        )
        project.run()
        copy.at_source("DELETE FROM {t}; INSERT INTO {t} TABLE {t}_before")
    if extension == "csv":  # Only the file has the extra row, and it spells every value as text.
        expected = [([key[0], str(key[1])] if kind == "extra" else key, kind, *rest) for key, kind, *rest in expected]
    assert named(project.verify()) == in_order(*expected)
    assert counts(project.verify(repair=True)) == ("equal", tally(repaired=ROWS))


NUMBERS = st.integers() | st.decimals(allow_nan=False) | st.floats().map(lambda it: Decimal(repr(it)))
SPELT = st.from_regex(r"-?[01]\d{0,3}(\.\d{1,14})?", fullmatch=True)
MOMENTS = st.from_regex(
    r"[129]99\d-0[12]-[02][1-9][T ][01]\d:00:00(\.\d{1,7})?(Z|[+-]0\d(:30)?|)",
    fullmatch=True,
    alphabet="0123456789-:.TZ+ ",
)


@settings(max_examples=300, derandomize=True, deadline=None, database=None)
@given(
    st.tuples(st.sampled_from(["bigint", "numeric(6,2)", "float8", "real"]), st.lists(NUMBERS | SPELT, max_size=2))
    | st.tuples(st.sampled_from(["timestamp", "timestamptz(3)"]), st.lists(MOMENTS, max_size=2))
    | st.tuples(st.sampled_from(["text", "boolean", "uuid"]), st.lists(st.text() | st.booleans() | st.uuids().map(str)))
)
def test_the_short_cuts_give_the_canonical_forms(case):
    column, values = type_named(case[0]), case[1]
    assert forms_of(column, [None, *values]) == [None, *(form_of(column, value) for value in values)]
