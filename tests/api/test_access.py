"""Tokens, and the roles that each route takes."""

import json
import re

import pytest
from fastapi.routing import iter_route_contexts

from rowcall.api.server import create_app
from support.api import ROLES, Client, refusal, status_of_unfinished

OPEN = {"/healthz", "/openapi.json", "/static/{name}", "/sign-in", "/sign-out"}
ROUTES = sorted(
    (method, route.path) for route in iter_route_contexts(create_app("").routes) for method in route.methods
)
GUARDED = [(method, path) for method, path in ROUTES if path not in OPEN]


def roles_for(method, path):
    if path.endswith("/ingest"):
        return {"ingest", "admin"}
    acts = method != "GET" or path.endswith(("/run", "/discard", "/allow-deletes"))  # Those pages lead up to an act.
    return {"run", "admin"} if acts else {"read", "run", "admin"}


def test_the_route_table_holds_the_api_and_the_pages():
    assert {("POST", "/v1/syncs/{name}/runs"), ("GET", "/metrics"), ("GET", "/")} <= set(GUARDED)


@pytest.mark.parametrize(("method", "path"), GUARDED)
def test_a_route_refuses_no_token_and_the_wrong_role_before_it_reads_or_looks_up_anything(server, method, path):
    address = re.sub(r"\{\w+\}", "absent", path)
    unsent = {"Content-Length": str(10**12)}
    assert status_of_unfinished(server, method, address, unsent) == 401
    assert status_of_unfinished(server, method, address, unsent | {"Authorization": "Bearer rowcall_x"}) == 401
    for role in ROLES:
        if role in roles_for(method, path):
            assert server.client(role).request(method, address).status_code in (200, 404)
        else:
            bearer = {"Authorization": f"Bearer {server.token(role)}"}
            assert status_of_unfinished(server, method, address, unsent | bearer) == 403


@pytest.mark.parametrize("header", ["Bearer", "Basic YTpi", "Bearer \xff\xfe", "Bearer a b", "Bearer " + "x" * 9000])
def test_a_malformed_token_is_a_401(server, header):
    reply = server.client(None).get("/v1/runs", headers={"Authorization": header})
    assert refusal(reply) == (401, "unauthorized")
    assert reply.headers["WWW-Authenticate"] == "Bearer"


def test_a_token_is_shown_once_and_stops_as_soon_as_it_is_revoked(server, project):
    made = json.loads(project.command("token", "create", "--role", "read", "--name", "dashboard", "--json").out)
    client = Client(server.url, made["token"])
    assert client.get("/v1/runs", params={"secret": "in-the-query"}).status_code == 200

    assert project.command("token", "revoke", made["id"]).returncode == 0
    assert refusal(client.get("/v1/runs")) == (401, "unauthorized")

    listed = project.command("token", "list", "--json").out
    [entry] = [entry for entry in map(json.loads, listed.splitlines()) if entry["id"] == made["id"]]
    assert (entry["role"], entry["name"], bool(entry["revoked_at"])) == ("read", "dashboard", True)
    mistaken = project.command("token", "revoke", made["token"])
    assert mistaken.returncode == 2
    stored = str(project.cluster.store.query("SELECT * FROM sync_tokens"))
    assert made["token"] not in listed + mistaken.err + server.log() + stored
    assert "in-the-query" not in server.log()


def test_health_and_the_description_need_no_token_and_no_viewer_is_served(server):
    anyone = server.client(None)
    assert server.url.startswith("http://127.0.0.1:")
    assert anyone.get("/healthz").json() == {"status": "ok"}
    assert "Receipt" in anyone.get("/openapi.json").json()["components"]["schemas"]
    assert [anyone.get(path).status_code for path in ("/docs", "/redoc")] == [404, 404]
