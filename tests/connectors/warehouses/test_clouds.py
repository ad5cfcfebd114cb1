"""The recipe that Snowflake and BigQuery share, at each step at which a worker may die or wake, and their own rules."""

from contextlib import contextmanager
from decimal import Decimal

import pytest

from rowcall.connectors.shared.warehouse.sql import table
from rowcall.records.errors import PermanentError, TransientError
from support.clouds import CLOUDS, IS_LIVE
from support.warehouse_runs import Run, held, rows

pytestmark = pytest.mark.services

both = pytest.mark.parametrize("lake", CLOUDS, indirect=True)
# For a rule of the recipe in which the two do not differ.
either = pytest.mark.parametrize("lake", CLOUDS if IS_LIVE else ["bigquery"], indirect=True)


class Died(BaseException):
    pass


@contextmanager
def intercepted(run, words, instead):
    """Yields the run's destination. In place of its first request that has these words, `instead` is given a sender."""
    destination, seen = run.opened(), []

    def hooked(send):
        def request(sent, *rest):
            if seen or words not in str(sent):
                return send(sent, *rest)
            seen.append(sent)
            return instead(lambda: send(sent, *rest))

        return request

    client = destination._client
    client.run, client.transact = hooked(client.run), hooked(client.transact)
    yield destination
    assert seen


def publish(run, token, words, instead):
    with intercepted(run, words, instead) as destination:
        destination.publish(token, run.staged, run.judge)


def die_after(send):
    send()
    raise Died


@both
@pytest.mark.parametrize(
    ("row", "steps"),
    [
        ({"id": 2, "new": "a"}, ["-open", "ADD COLUMN", "WHERE TRUE AND"]),
        ({"id": "x"}, ["VALUES", "draft = '_rowcall", "OR REPLACE"]),
    ],
    ids=["added", "retyped"],
)
def test_a_worker_may_die_after_any_step(lake, row, steps):
    Run(lake, rows(1)).finish()
    run = Run(lake, [row])
    before = run.opened().look_at_table().table_id

    for token, words in enumerate(steps, 1):
        assert [it["id"] for it in lake.rows()] == [1]
        with pytest.raises(Died):
            publish(run, token, words, die_after)
    run.finish(9)

    assert sorted(str(it["id"]) for it in lake.rows()) == ["1", str(row["id"])]
    sighting = run.opened().look_at_table()
    assert (sighting.table_id, sighting.stamp.table_id, lake.staging()) == (before, before, [])


@both
def test_a_transaction_that_is_sent_twice_loads_once(lake):
    run = Run(lake, rows(1))

    publish(run, 1, "WHERE TRUE AND", lambda send: (send(), send()))

    assert lake.rows() == rows(1)


@either
def test_a_table_that_is_being_made_afresh_holds_up_other_syncs_and_not_a_successor(lake):
    Run(lake, rows(1)).finish()
    run = Run(lake, [{"id": "x"}])

    def sleep_before(send):
        with pytest.raises(TransientError, match="Another sync is making"):
            Run(lake, rows(2), name="other").publish()
        run.finish(2)
        Run(lake, [{"id": "y"}], name="other").finish()
        send()

    with pytest.raises(TransientError, match="changed while"):
        publish(run, 1, "OR REPLACE", sleep_before)

    assert (held(lake), lake.staging()) == (rows("1", "x", "y"), [])


@both
def test_values_are_read_back_as_they_were_written(lake, monkeypatch):
    monkeypatch.setattr(table, "FILE_BYTES", 1)
    monkeypatch.setattr(table, "grouped", lambda batches: ([batch] for batch in batches))
    cells = {
        "orderId": ("bigint", 2**63 - 1),
        "NAME": ("text", "\\N"),
        "a b": ("real", 0.1),
        "t": ("text", "the table's name"),
        "tiny": ("numeric(38,38)", Decimal("1e-38")),
        "wide": ("numeric(38,0)", Decimal(10**38 - 1)),
        "at": ("timestamptz", "9999-12-31T23:59:59.999999Z"),
        "clock": ("time", "01:02:03.000004"),
    }
    given = [{"id": 1} | {name: value for name, (_, value) in cells.items()}, {"id": 2} | dict.fromkeys(cells)]

    run = Run(lake, given[:1], given[1:], declared={name: kind for name, (kind, _) in cells.items()}).finish()

    assert (run.refused, held(lake)[0]["a b"]) == ({}, 0.1)
    found = [row for chunk in run.opened().reader().rows(b"", ["id", *cells], 10) for row in chunk]
    assert sorted(found, key=lambda row: row["id"]) == [given[0] | {"a b": Decimal("0.1")}, given[1]]


@both
def test_a_users_table_keeps_its_types_and_the_columns_that_rows_lack(lake):
    lake.run("CREATE SCHEMA {}")
    lake.run("CREATE TABLE {}.t (id INTEGER NOT NULL, price NUMERIC(4, 2), note STRING)")
    lake.run("INSERT INTO {}.t VALUES (1, 1, 'mine')")
    prices = [{"id": number, "price": price} for number, price in enumerate(["2.5", "3", "1.005", "100"], 1)]

    assert Run(lake, prices, mode="upsert").finish().refused == {2: "inexact_value", 3: "out_of_range"}

    assert [list(row.values()) for row in held(lake)] == [[1, Decimal("2.5"), "mine"], [2, 3, None]]
    lake.drop()
    if lake.kind == "snowflake":
        lake.run("CREATE TABLE {}.t (id VARCHAR(9))")
    else:
        from google.cloud.bigquery import SchemaField, Table

        client = lake.account.client
        client.create_table(Table(f"{client.project}.{lake.schema}.t", [SchemaField("id", "JSON")]))
    with pytest.raises(PermanentError, match="cannot check values"):
        Run(lake, rows(1))


@pytest.mark.parametrize("lake", ["snowflake"], indirect=True)
class TestSnowflake:
    def test_a_value_that_it_could_not_hold_fails_its_row(self, lake):
        cells = [("day", "1581-12-31"), ("day", "1582-01-01"), ("text", "é" * (2**23 + 1)), ("id", "NaN")]

        run = Run(lake, [{"id": 1, name: it} for name, it in cells], mode="upsert", types={"day": "date", "id": "real"})

        assert run.refused == {0: "out_of_range", 2: "too_large", 3: "out_of_range"}

    def test_a_name_that_it_reserves_stays_in_lower_case(self, lake):
        for number in (1, 2):
            Run(lake, [{"id": 1, "current_role": number, "LOCALTIME": number}], mode="upsert").finish()

        found = lake.run("SELECT * FROM {}.t")
        assert [it.name for it in found.description] == ["ID", "current_role", "localtime"]
        assert found.fetchall() == [(1, 2, 2)]

    def test_a_table_with_a_policy_is_not_made_afresh(self, lake):
        Run(lake, rows(1)).finish()
        run = Run(lake, [{"id": "x"}])
        endings = {
            "row access policy": "(ID NUMBER(38,0)) WITH ROW ACCESS POLICY #UNKNOWN_POLICY ON (ID)",
            "masking policy": "(ID NUMBER(38,0) WITH MASKING POLICY A.B.C)",
            "tag": "(ID NUMBER(38,0) WITH TAG (A.B.C='secret'))",
            "clustering key": "cluster by (ID)(ID NUMBER(38,0))",
        }

        def defined_as(ending):
            return lambda send: [(f"create or replace TABLE T {ending};",)]

        for token, (what, ending) in enumerate(endings.items(), 1):
            with pytest.raises(PermanentError, match=f"would lose its {what}"):
                publish(run, token, "GET_DDL", defined_as(ending))
        publish(run, 9, "GET_DDL", defined_as("""("with tag" NUMBER(38,0) COMMENT 'it''s with no policy')"""))

        assert held(lake) == rows("1", "x")

    def test_nothing_follows_a_transaction_that_the_server_has_ended(self, lake):
        Run(lake, rows(1)).finish()
        run = Run(lake, rows(2), mode="replace")

        with pytest.raises(TransientError), intercepted(run, "WHERE TRUE AND", lambda send: send()) as destination:
            client, send = destination._client, destination._client.run
            client.run = lambda it, *rest: (send(it, *rest), it.startswith("DELETE") and send("ROLLBACK"))[0]
            destination.publish(1, run.staged, run.judge)

        assert lake.rows() == rows(1)

    def test_a_wrong_password_is_not_tried_again_or_shown(self, lake):
        with pytest.raises(PermanentError) as error:
            Run(lake, block={"password": "wrong-word", "private_key": None})

        assert (error.value.code, "wrong-word" in error.value.message) == ("auth_failed", False)


@pytest.mark.parametrize("lake", ["bigquery"], indirect=True)
class TestBigquery:
    @pytest.mark.parametrize("name", ["a.b", "a`b", "_TABLE_x", "a" * 301])
    def test_a_field_that_can_be_no_column_makes_no_table(self, lake, name):
        with pytest.raises(PermanentError, match="cannot have a column named"):
            Run(lake, [{name: 1}]).publish()

        assert lake.account.tables(lake.schema) == []

    def test_a_load_names_each_type_so_that_none_is_guessed(self, lake):
        types = {"a": "numeric(38,9)", "b": "numeric(38,8)", "c": "numeric(12,10)", "d": "timestamp"}
        run, jobs = Run(lake, [{"a": 1}], types=types), []
        destination = run.opened()
        api = destination._client._api
        load = api.load_table_from_file
        api.load_table_from_file = lambda *given, **keys: jobs.append(keys["job_config"]) or load(*given, **keys)

        destination.publish(1, run.staged, run.judge)

        assert [it.field_type for it in jobs[0].schema] == ["NUMERIC", "BIGNUMERIC", "BIGNUMERIC", "DATETIME"]

    def test_a_clustered_table_is_not_made_afresh(self, lake):
        Run(lake, rows(1)).finish()
        found = lake.account.client.get_table(f"{lake.schema}.t")
        found.clustering_fields = ["id"]
        lake.account.client.update_table(found, ["clustering_fields"])

        with pytest.raises(PermanentError, match="would lose its clustering"):
            Run(lake, [{"id": "x"}]).publish()

    def test_an_outage_during_a_load_is_not_blamed_on_the_disk(self, lake, monkeypatch):
        from google.api_core.exceptions import RetryError
        from google.cloud.bigquery import LoadJob

        def unanswered(job, **keys):
            raise RetryError("", ConnectionError())

        run = Run(lake, rows(1))
        with monkeypatch.context() as patch, pytest.raises(TransientError, match="BigQuery did not answer"):
            patch.setattr(LoadJob, "_set_future_result", lambda job: None)
            patch.setattr(LoadJob, "done", unanswered)
            run.publish()
        run.finish(2)

        assert (lake.rows(), lake.staging()) == (rows(1), [])
