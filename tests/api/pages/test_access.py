import pytest

from rowcall.api.pages import actions, views
from rowcall.service import stores, tokens


def routes_of(module):
    return [
        (method, route.path.format(name="absent", job_run_id="absent"))
        for route in module.router.routes
        for method in route.methods
    ]


def sign_in(site, token, headers=None, **fields):
    client = site.client(None)
    return client, client.post("/sign-in", data={"token": token} | fields, headers=headers, allow_redirects=False)


@pytest.mark.parametrize(("method", "path"), routes_of(views) + routes_of(actions))
def test_every_page_asks_a_stranger_to_sign_in_and_refuses_an_ingest_token(site, method, path):
    reply = site.client(None).request(method, path)
    assert (reply.status_code, 'action="/sign-in"' in reply.text) == (401, True)
    assert site.client("ingest").request(method, path).status_code == 403
    assert site.client("admin").request(method, path).status_code == (200 if path == "/" else 404)


@pytest.mark.parametrize(("method", "path"), routes_of(actions))
def test_a_reader_may_press_no_button(site, method, path):
    assert site.client("read").request(method, path).status_code == 403


def test_buttons_are_shown_only_to_those_who_may_use_them(site, owing):
    run, sync = f"/runs/{owing['job_run_id']}", f"/syncs/{owing['sync']}"
    for path in (run, sync, f"{run}/failed-records"):
        assert "Retry owed rows" in site.client("run").get(path).text
        shown = site.client("read").get(path).text
        assert 'method="post"' not in shown and "/discard" not in shown


def test_the_cookie_is_hidden_from_script_and_other_sites_and_secure_over_https(site):
    plain = sign_in(site, site.token("read"))[1].headers["Set-Cookie"].lower()
    assert "httponly" in plain and "samesite=strict" in plain and "; secure" not in plain
    behind_a_proxy = {"Origin": "https://rowcall.example", "Sec-Fetch-Site": "same-origin"}
    assert "; Secure" in sign_in(site, site.token("read"), behind_a_proxy)[1].headers["Set-Cookie"]


def test_the_cookie_opens_the_pages_but_not_the_api(site):
    client, _ = sign_in(site, site.token("admin"))
    assert [client.get(path).status_code for path in ("/", "/v1/runs", "/metrics")] == [200, 401, 401]


def test_a_token_in_the_address_opens_nothing_and_is_not_repeated(site):
    reply = site.client(None).get("/", params={"token": site.token("admin")})
    assert reply.status_code == 401 and site.token("admin") not in reply.text


def test_a_token_that_cannot_read_gets_no_cookie(site):
    for token, status in [("wrong", 401), ("", 401), (site.token("ingest"), 403)]:
        _, reply = sign_in(site, token)
        assert (reply.status_code, reply.headers.get("Set-Cookie")) == (status, None)


def test_revoking_a_token_signs_its_browser_out(site):
    with stores.connect(site.cluster.store.url) as conn:
        token, secret = tokens.create(conn, "read")
        client, _ = sign_in(site, secret)
        assert client.get("/").status_code == 200
        tokens.revoke(conn, token.id)
    assert client.get("/").status_code == 401


@pytest.mark.parametrize("then", ["//other.example", "https://other.example", "/\\other.example", "/\t/other.example"])
def test_signing_in_never_leads_to_another_site(site, then):
    assert sign_in(site, site.token("read"), next=then)[1].headers["Location"] == "/"


@pytest.mark.parametrize(
    "headers",
    [{}, {"Origin": "null"}, {"Origin": "http://127.0.0.1:1"}, {"Sec-Fetch-Site": "same-site"}],
)
def test_a_signed_in_post_must_show_that_it_comes_from_these_pages(site, headers):
    client, _ = sign_in(site, site.token("run"))
    for path in ("/runs/absent/cancel", "/sign-out", "/sign-in"):
        assert client.post(path, headers=headers).status_code == 403
    assert client.post("/runs/absent/cancel", headers={"Origin": site.url}).status_code == 404


def test_pages_allow_nothing_inline_or_from_outside_and_are_not_cached(site):
    for role in (None, "read", "ingest"):
        headers = site.client(role).get("/").headers
        policy = dict(rule.strip().split(" ", 1) for rule in headers["Content-Security-Policy"].split(";"))
        assert set(policy.values()) == {"'self'", "'none'"}
        assert policy["default-src"] == policy["frame-ancestors"] == "'none'"
        assert headers["Cache-Control"] == "no-store"
