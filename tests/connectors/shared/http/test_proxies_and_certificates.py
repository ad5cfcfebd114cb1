"""The usual environment variables choose a proxy and the authorities to trust."""

import ssl
from base64 import b64encode

import pytest
import trustme

from rowcall.connectors.testing import PagedApi, numbered_rows
from support.proxy import running_proxy
from support.verdicts import assert_failed, assert_whole

NO_BUNDLES = dict.fromkeys(["SSL_CERT_FILE", "SSL_CERT_DIR", "REQUESTS_CA_BUNDLE", "CURL_CA_BUNDLE"])


@pytest.fixture(scope="module")
def authority():
    return trustme.CA()


@pytest.fixture
def bundle(authority, tmp_path):
    authority.cert_pem.write_to_path(tmp_path / "bundle.pem")
    return str(tmp_path / "bundle.pem")


def secure_api(certificate):
    context = ssl.SSLContext(ssl.PROTOCOL_TLS_SERVER)
    certificate.configure_cert(context)
    return PagedApi(numbered_rows(25), tls=context)


@pytest.fixture
def tls_api(authority):
    with secure_api(authority.issue_cert("127.0.0.1")) as server:
        yield server


@pytest.fixture
def proxy():
    with running_proxy() as server:
        yield server


@pytest.fixture
def project_with(project_on, private_cluster):
    return lambda **variables: project_on(private_cluster(processes=1, variables=NO_BUNDLES | variables))


def assert_read_whole(project, api):
    project.rename()
    project.define(api.source("link", size=10))
    assert_whole(project, project.run(), api.rows)


def test_http_proxy_carries_plain_requests_with_its_own_credentials(project_with, api, proxy):
    proxy.upstream_port = api.port
    assert_read_whole(project_with(http_proxy=f"http://ada:p%40ss@{proxy.address}"), api)
    assert all(request.target.startswith(api.url) for request in api.requests)
    assert f"Basic {b64encode(b'ada:p@ss').decode()}" in proxy.openings[0]


def test_https_proxy_tunnels_secure_requests_and_no_others(project_with, api, tls_api, proxy, bundle):
    proxy.upstream_port = tls_api.port
    project = project_with(HTTPS_PROXY=f"http://{proxy.address}", SSL_CERT_FILE=bundle)
    assert_read_whole(project, tls_api)
    assert_read_whole(project, api)
    assert {tuple(opening.split()[:2]) for opening in proxy.openings} == {("CONNECT", f"127.0.0.1:{tls_api.port}")}


def test_no_proxy_exempts_a_host(project_with, api, proxy):
    proxy.upstream_port = api.port
    assert_read_whole(project_with(HTTP_PROXY=f"http://{proxy.address}", NO_PROXY="internal.test, 127.0.0.1"), api)
    assert proxy.openings == []


@pytest.mark.parametrize("variable", ["SSL_CERT_FILE", "REQUESTS_CA_BUNDLE"])
def test_a_bundle_makes_its_authority_trusted_for_the_names_it_signed(
    project_with, authority, tls_api, bundle, variable
):
    project = project_with(**{variable: bundle})
    assert_read_whole(project, tls_api)
    with secure_api(authority.issue_cert("another-name.test")) as impostor:
        assert_certificate_refused(project, impostor)


def test_an_untrusted_certificate_fails_the_run(project, tls_api):
    assert_certificate_refused(project, tls_api)


def assert_certificate_refused(project, api):
    project.rename()
    project.define(api.source("none"))
    receipt = project.run_to_failure()
    assert_failed(project, receipt, "source_unavailable", "source_refused")
    assert "certificate" in receipt["error"]["message"]
    assert api.requests == []
