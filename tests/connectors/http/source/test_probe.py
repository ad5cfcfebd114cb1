"""`rowcall probe`. The servers that others wrote are probed beside their other tests."""

import json
import subprocess

import pytest

from rowcall.connectors.testing import LoopbackServer, Reply
from rowcall.records.errors import RowcallError
from rowcall.service.probes import probe
from support.paged_sources import running_site
from support.paths import ROOT
from support.probing import read_as_probed
from support.verdicts import assert_whole


@pytest.mark.parametrize(
    ("path", "paginate"),
    [
        ("cursor", {"type": "cursor", "param": "cursor", "next": "meta.next"}),
        ("link", {"type": "link"}),
        ("next_url", {"type": "next_url", "next": "meta.next"}),
        ("offset", {"type": "offset", "param": "offset", "size_param": "limit", "size": 30}),
    ],
)
def test_each_paginator_is_found(api, path, paginate):
    api.cap = 30
    finding = probe(f"{api.url}/{path}", [], None)
    expected = {"type": "http", "url": f"{api.url}/{path}", "records": "data", "total": "meta.total"}
    assert (finding.source, finding.key) == (expected | {"paginate": paginate}, ["id"])
    assert {request.method for request in api.requests} == {"GET"} and len(api.requests) < 15


def test_pages_of_one_size_that_count_from_zero_and_end_in_a_404(api):
    def answer(request):
        rows = api.rows[int(request.query.get("page", 0)) * 20 :][:20]
        return Reply(rows, 200 if rows else 404)

    api.on_request(answer)
    assert probe(api.url, [], None).source["paginate"] == {"type": "page", "first": 0, "end_status": 404}


def test_an_address_from_the_middle_of_a_list_is_read_from_its_start(api):
    api.on_request(lambda request: Reply(api.rows[(int(request.query.get("page", 1)) - 1) * 20 :][:20]))
    finding = probe(f"{api.url}?page=2&state=open", [], None)
    assert (finding.source["params"], finding.source["paginate"]["type"]) == ({"state": "open"}, "page")
    assert "`page`" in finding.notes[-1]


def test_it_prints_no_block_that_would_miss_rows(project, api):
    api.on_request(lambda _: Reply({"data": api.rows[:10], "total": 95}))
    command = project.command("probe", api.url)
    assert (command.returncode, command.out) == (1, "")
    assert "a total above its number of rows" in command.err


def test_secrets_are_sent_but_never_printed(project, api):
    arguments = ["--header", "X-Api-Key: hush-one", "--header", "Accept: text/json", "--auth-env", "SHOP"]
    command = project.command("probe", f"{api.url}/none?token=hush-two", *arguments, variables={"SHOP": "hush-three"})
    first = api.requests[0]
    sent = first.headers["X-Api-Key"], first.query["token"], first.headers["Authorization"]
    assert sent == ("hush-one", "hush-two", "Bearer hush-three")
    assert "hush" not in command.out + command.err
    assert all(text in command.out for text in ("${API_KEY}", "${API_TOKEN}", "${SHOP}", "text/json"))


def test_a_reply_cannot_name_a_variable(api, monkeypatch):
    monkeypatch.setenv("OTHER", "hush")
    api.on_request(lambda _: Reply({"data": api.rows[:3], "next": {"${OTHER}": "abc"}}))
    assert probe(api.url, [], None).source is None
    assert not any("hush" in request.target for request in api.requests)


@pytest.mark.parametrize(("status", "header"), [(302, "Location"), (200, "X-Next")])
def test_another_origin_is_sent_nothing(api, status, header):
    with LoopbackServer(lambda _: Reply([])) as other, pytest.raises(RowcallError, match="another origin"):
        api.on_request(lambda _: Reply(api.rows, status, [(header, other.url)]))
        probe(api.url, [], None)
    assert other.requests == []


@pytest.mark.services
def test_json_server_is_read_whole(project, orders, tmp_path):
    subprocess.run([ROOT / "scripts/install-json-server.sh"], check=True)
    (tmp_path / "db.json").write_text(json.dumps({"orders": orders}))
    site = """const server = require("json-server"), app = server.create().use(server.router(process.argv[1]));
        const it = app.listen(0, "127.0.0.1", () => console.log(`Running on http://127.0.0.1:${it.address().port}`))"""
    modules = str(ROOT / "build/json-server/node_modules")
    with running_site(["node", "-e", site, tmp_path / "db.json"], tmp_path / "log", NODE_PATH=modules) as url:
        source, receipt = read_as_probed(project, f"{url}/orders")
    assert_whole(project, receipt, orders)
    assert (source["paginate"]["param"], receipt["proof"]["source_total"]) == ("_start", len(orders))
