"""Sending a table's rows, and a query's."""

import json
from datetime import timedelta
from decimal import Decimal

import pytest

from rowcall.connectors.testing import Reply
from support.receiver import sending_from, tally

WIDE = "SELECT n AS id, repeat('x', 1500) AS pad FROM generate_series(1, {}) n"


def table_of(project, query, key="id"):
    project.warehouse.query(f"CREATE TABLE {project.table} AS {query}")
    project.warehouse.query(f"ALTER TABLE {project.table} ADD PRIMARY KEY ({key})")
    return {"type": "postgres", "url": project.warehouse.url, "table": project.table}


def test_a_table_goes_from_two_workers_in_whole_batches_each_row_once(two_workers, project_on):
    with sending_from(project_on(two_workers)) as sender:
        sender.receiver.refuse_ids(10, 3990)
        to = {"batch_size": 50, "headers": {"X-Worker": "${WORKER_NAME}"}}
        sender.receiver.latency = timedelta(milliseconds=20)
        receipt = sender.send(source=table_of(sender.project, WIDE.format(4000)), to=to, concurrency=4)
        assert (tally(receipt), list(sender.reasons(receipt))) == ((3998, 2, 2), [10, 3990])
    assert sender.receiver.ids == [number for number in range(1, 4001) if number not in (10, 3990)]
    assert len({request.headers["X-Worker"] for request in sender.receiver.requests}) == 2
    assert sender.receiver.peak_in_flight == 4


def test_one_slice_of_404s_is_no_wrong_url_when_another_delivers(two_workers, project_on):
    with sending_from(project_on(two_workers)) as sender:
        wide = "SELECT n AS id, repeat(md5(n::text), 50) AS a FROM generate_series(1, 600) n"
        source = table_of(sender.project, wide)
        table, warehouse = sender.project.table, sender.project.warehouse
        warehouse.query(f"ALTER TABLE {table} ALTER a SET STORAGE EXTERNAL; UPDATE {table} SET a = repeat(a, 5)")
        sender.receiver.refuse = lambda row: 404 if row["id"] <= 500 else None
        sender.receiver.intercept = lambda r: Reply(delay=timedelta(milliseconds=30)) if r.json["id"] > 500 else None
        assert tally(sender.send(source=source, to={"path": "/{row.id}"})) == (100, 500, 500)


@pytest.mark.parametrize("key", ["id", "at", "amount"])
def test_a_retry_sends_the_very_bytes_that_were_refused(sender, receiver, key):
    query = """SELECT gen_random_uuid() AS id, timestamptz '2020-01-01 00:00:00.5Z' + n * interval '1 day' AS at,
                      n * 12345678901234567890.10 AS amount, 1e20::float8 AS big, '\\x00ff'::bytea AS raw,
                      jsonb_build_object('n', n) AS nested, ARRAY[n] AS list FROM generate_series(1, 2) n"""
    receiver.refuse = lambda row: 422 if row["list"] == [1] else None
    assert tally(sender.send(source=table_of(sender.project, query), key=[key])) == (1, 1, 1)
    [refused] = [request.body for request in receiver.requests if request.json["list"] == [1]]
    assert json.loads(refused, parse_float=Decimal)["amount"] == Decimal("12345678901234567890.10")
    assert tally(sender.retry()) == (0, 1, 1)
    assert receiver.requests[-1].body == refused
    receiver.refuse_ids()
    assert tally(sender.project.run()) == (2, 0, 0)


def test_a_query_that_meets_an_outage_is_sent_whole_by_resume_under_the_same_keys(sender, receiver):
    query = "SELECT n AS id FROM generate_series(1, 1000) n"
    source = {"type": "postgres", "url": sender.project.warehouse.url, "query": query}
    receiver.refuse = lambda row: 422 if row["id"] == 5 else 503 if row["id"] == 900 else None
    receipt = sender.send(source=source, to={"batch_size": 10})
    assert receipt["error"]["code"] == "destination_unavailable"
    receiver.refuse_ids(5)
    assert tally(sender.resume(receipt)) == (999, 1, 1)
    assert set(receiver.ids) == set(range(1, 1001)) - {5}
    assert len({r.headers["Idempotency-Key"] for r in receiver.requests}) == len({r.body for r in receiver.requests})


def test_a_tables_lines_make_the_same_requests_as_a_querys_rows(sender, receiver):
    query = r"""SELECT n AS id, timestamptz '2020-01-01 00:00:00.5Z' AS at, n / 8::float8 AS part, n > 5 AS "is ""big",
                       nullif(E'a "b"\n\\N' || n % 3, E'a "b"\n\\N0') AS note, jsonb_build_object('n', n) AS nested
                  FROM generate_series(1, 700) n"""
    table, sent = table_of(sender.project, query), []
    receiver.refuse_ids(7)
    for source in (table, {"type": "postgres", "url": table["url"], "query": f"TABLE {table['table']} ORDER BY id"}):
        receiver.forget()
        receipt = sender.send(source=source, to={"batch_size": 30, "wrap": "records"}, concurrency=1)
        assert receipt["counts"]["failed"] == 1
        sent.append(([request.body for request in receiver.requests], sender.failures(receipt)))
    assert sent[0] == sent[1]
