"""What is known of a provider from its address. Nothing is sent."""

import pytest

from rowcall.connectors.shared.http.oauth import provider_defaults
from rowcall.connectors.shared.http.settings import OAuth2


@pytest.mark.parametrize(
    ("host", "keys", "habits"),
    [
        ("oauth2.googleapis.com", {}, ("body", False)),
        ("example.my.salesforce.com", {}, ("body", True)),
        ("googleapis.com.example.com", {}, (None, True)),
        ("oauth2.googleapis.com", {"client_auth": "basic", "single_use": True}, ("basic", True)),
    ],
)
def test_settings_come_before_what_is_known(host, keys, habits):
    assert (
        provider_defaults(host, OAuth2(token_url=f"https://{host}", client_id="a", client_secret="b", **keys)) == habits
    )
