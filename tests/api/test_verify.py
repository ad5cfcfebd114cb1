"""A verify over HTTP, and what the pages and the metrics then show."""

from support.api import refusal


def test_a_sync_that_differs_needs_attention_until_it_is_repaired(project, api, client, apply):
    project.define(api.source("link"), mode="mirror", key=["id"])
    address, gauge = apply(project), f'rowcall_verify_differences{{sync="{project.sync}"}}'
    project.run()
    project.warehouse.query(f"UPDATE {project.table} SET name = 'a secret' WHERE id <= 30")

    reply = client.post(f"{address}/verify", json={"wait": True})
    receipt, run = reply.json(), reply.headers["Location"]
    assert (reply.status_code, receipt["status"]) == (200, "completed_with_failures")
    assert (receipt["verification"]["status"], receipt["verification"]["changed"]) == ("different", 3)
    found = client.records(f"{run}/differences", page_size=2)
    assert sorted((each["record"], each["columns"]) for each in found) == [(n, ["name"]) for n in (10, 20, 30)]
    assert f"{gauge} 3.0" in client.get("/metrics").text
    home = client.get("/", params={"q": project.sync}).text
    assert project.sync in home.partition("Needs attention")[2].partition("Other syncs")[0]
    for page in (client.get(each.removeprefix("/v1")).text for each in (address, run)):
        assert "95 compared: 3 changed" in page and "<code>20</code>" in page and "a secret" not in page

    repaired = client.post(f"{address}/verify", json={"wait": True, "repair": True}).json()
    assert (repaired["status"], repaired["verification"]["repaired"]) == ("completed", 3)
    assert f"{gauge} 0.0" in client.get("/metrics").text
    assert "Equal. 95 compared" in client.get(address.removeprefix("/v1")).text
    assert refusal(client.post(f"{address}/verify", json={"tables": ["a"]}))[0] == 400
