"""What a provider's connector may ask of the client."""

from types import SimpleNamespace

import msgspec
import pytest

from rowcall.config.secrets import Secrets
from rowcall.config.sync import Endpoint, Sync
from rowcall.connectors.shared.http.client import HttpClient
from rowcall.connectors.shared.http.settings import ClientSettings
from rowcall.records.errors import PermanentError
from rowcall.store import database
from rowcall.store.vault import StoredVault


class ProviderSettings(ClientSettings, frozen=True):
    def default_scopes(self):
        return ("read",)


@pytest.fixture
def client(cluster, monkeypatch):
    for name, value in cluster.variables.items():
        monkeypatch.setenv(name, value)

    def client(**written):
        end = Endpoint(id="crm", type="http", settings=written)
        sync = Sync(name="crm", workspace="default", mode="append", source=end, destination=end)
        context = SimpleNamespace(
            sync=sync, parameters={}, secrets=Secrets(sync, {}), vault=StoredVault(), staging_id="0"
        )
        return HttpClient(msgspec.convert(written, ProviderSettings), context, "source")

    with database.new_pool(cluster.store.url, 1) as pool:
        monkeypatch.setattr(database, "_pool", lambda process_id: pool)
        yield client


def test_a_client_moves_to_the_address_that_came_with_its_token(client, api, provider):
    provider.extras = {"instance_url": api.url}
    crm = client(url=provider.url, auth=provider.auth())
    crm.move_to(crm.granted("instance_url"))
    assert (crm.url, crm.granted("scope"), crm.granted("access_token")) == (api.url, "read", None)
    assert crm.request("GET", "/none").json()["data"] == api.rows
    with pytest.raises(PermanentError, match="another origin"):
        crm.target(provider.url, crm.url)


def test_other_kinds_of_auth_are_granted_nothing(client, api):
    assert client(url=api.url, auth={"type": "bearer", "token": "open-sesame"}).granted("instance_url") is None


def test_a_client_does_not_move_out_of_tls(client, api):
    with pytest.raises(PermanentError, match="without TLS"):
        client(url=api.url.replace("http:", "https:")).move_to(api.url)
