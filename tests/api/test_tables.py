"""A sync of many tables, through the API, the web pages and the metrics."""

import html
import re

from rowcall.records.poison import Poison
from rowcall.service import stores
from rowcall.store import dead_letters, runs
from support.api import refusal
from support.databases import Databases


def test_its_failures_are_paged_and_settled_by_table_and_only_the_whole_is_ever_named(project, postgres, client, apply):
    both, shop = Databases(project, postgres), project.sync
    both.fill("a", '"b.1"', "well", rows=40)
    both.refuse("a", '"b.1"', ids=range(1, 31))
    both.define(mode="upsert")
    route = apply(project)
    run = client.post(f"{route}/runs", json={"wait": True}).json()["job_run_id"]
    expected = [(table, key) for table in ("public.a", 'public."b.1"') for key in range(1, 31)]

    records = f"/v1/runs/{run}/failed-records"
    for size in (7, 30):
        assert [(it["table"], it["record"]) for it in client.records(records, page_size=size)] == expected
    assert [it["record"] for it in client.records(records, table="a", page_size=20)] == list(range(1, 31))
    token = client.get(records, params={"page_size": 1}).json()["next"]
    for wrong in ({"table": "a", "page_token": token}, {"table": "z\0"}):
        assert refusal(client.get(records, params=wrong)) == (400, "bad_request")
    assert client.records(f"/v1/runs/{run}/dead-letters", table="a") == []

    def linked(page, pattern):
        return client.get(html.unescape(re.search(pattern, page)[1])).text

    def keys(page):
        found = re.findall(r'"row"><code>(\d+)</code>\s*<small>(.*?)<', page)
        return [(html.unescape(table), int(key)) for key, table in found]

    first = client.get(f"/syncs/{shop}/failed-records").text
    assert sorted(keys(first) + keys(linked(first, r'rel="next" href="(.*?)"'))) == sorted(expected)
    of_one = linked(client.get(f"/runs/{run}").text, r'class="owes" href="(.*?)"')
    assert keys(of_one) == expected[30:]
    asked = linked(of_one, r'href="([^"]*/discard.*?)"')
    address = html.unescape(re.search(r'action="([^"]*/discard.*?)"', asked)[1])
    assert (
        "Discarded 30 rows"
        in client.post(address, data={"digest": re.search(r'"digest" value="(.*?)"', asked)[1]}).text
    )

    metrics = client.get("/metrics").text
    assert f'rowcall_owed_rows{{sync="{shop}"}} 30.0' in metrics
    for text in (metrics, client.get("/", params={"q": shop}).text, client.get("/v1/runs").text):
        assert f"{shop}/public" not in text

    both.relent("a")
    retried = client.post(f"/v1/runs/{run}/retry", json={"wait": True, "tables": ["a"]}).json()
    assert (list(retried["tables"]), retried["owed"]) == (["public.a"], 0)
    assert list(client.post(f"{route}/runs", json={"wait": True, "tables": ["w*"]}).json()["tables"]) == ["public.well"]

    # A reader who follows a live run is not led past a table that may yet have more failures.
    store = project.cluster.store
    store.query(
        "UPDATE sync_runs SET (status, ended_at) = ('running', NULL) WHERE job_run_id = %s AND sync = ANY(%s)",
        [run, [shop, f"{shop}/public.a"]],
    )
    assert [(it["table"], it["record"]) for it in client.records(records)] == expected[:30]
    store.query("DELETE FROM sync_runs WHERE job_run_id = %s", [run])


def test_dead_letters_are_listed_and_discarded_by_table(project, postgres, client):
    both = Databases(project, postgres)
    both.fill("a", "b")
    both.define()
    run = project.run()["job_run_id"]
    with stores.connect(project.cluster.store.url) as conn:
        for table_run in runs.of_tables(conn, runs.find(conn, run).id):
            poison = [Poison(reason="malformed", description="", position={"row": n}, body=b"?") for n in (1, 2, 3)]
            dead_letters.park(conn, table_run, poison, "")
    letters = client.records(f"/v1/runs/{run}/dead-letters", page_size=2)
    assert [(it["table"], it["position"]["row"]) for it in letters] == [
        (f"public.{t}", n) for t in "ab" for n in (1, 2, 3)
    ]
    assert client.get(f"/syncs/{project.sync}/dead-letters").text.count("public.b · row") == 3
    assert "now owes 3 rows" in project.command("discard", "--sync", project.sync, "--table", "a").out
    assert project.command("dead-letters", run).out.count("public.b row") == 3
