"""Credentials go out on every request."""

from base64 import b64encode

import pytest

from rowcall.connectors.testing import Reply
from support.mischief import pointing_to
from support.verdicts import assert_failed, assert_whole

BASIC = "Basic " + b64encode("ada:pä:ss word".encode()).decode()
SCHEMES = {
    "bearer": (
        {"type": "bearer", "token": "open-sesame"},
        lambda request: request.headers["Authorization"] == "Bearer open-sesame",
    ),
    "basic": (
        {"type": "basic", "username": "ada", "password": "pä:ss word"},
        lambda request: request.headers["Authorization"] == BASIC,
    ),
    "api_key_header": (
        {"type": "api_key", "key": "open-sesame", "header": "X-Api-Key"},
        lambda request: request.headers["X-Api-Key"] == "open-sesame",
    ),
    "api_key_param": (
        {"type": "api_key", "key": "open&se+same=", "param": "api_key"},
        lambda request: request.query.get("api_key") == "open&se+same=" and request.target.count("api_key=") == 1,
    ),
}


def require(api, is_authorized):
    api.on_request(lambda request: None if is_authorized(request) else Reply(status=401))


@pytest.mark.parametrize("paginator", ["offset", "link"])
@pytest.mark.parametrize("scheme", SCHEMES)
def test_every_page_is_asked_for_with_credentials(project, api, scheme, paginator):
    auth, is_authorized = SCHEMES[scheme]
    require(api, is_authorized)
    project.define(api.source(paginator, size=10) | {"auth": auth})
    assert_whole(project, project.run(), api.rows)


def test_an_api_key_is_added_to_a_next_link_that_lacks_it(project, api):
    auth, is_authorized = SCHEMES["api_key_param"]
    require(api, is_authorized)
    api.on_request(lambda request: pointing_to("/link?cursor=after-100", "link", api.page(request)), nth=1)
    project.define(api.source("link", size=10) | {"auth": auth})
    assert_whole(project, project.run(), api.rows)


def test_wrong_credentials_fail_the_run_at_once(project, api):
    require(api, SCHEMES["bearer"][1])
    project.define(api.source("cursor") | {"auth": {"type": "bearer", "token": "open-barley"}})
    assert_failed(project, project.run_to_failure(), "auth_failed")
    assert len(api.requests) == 1
