"""The settings that say which rows a sync moves. Its marks and key sets are stored under their hash."""

import pytest

from rowcall.connectors import sdk
from rowcall.connectors.registry import settings_types


@pytest.mark.parametrize("side", ["source", "destination"])
def test_every_built_in_type_declares_keys_that_it_has(side):
    for name, settings in settings_types()[side].items():
        assert set(settings.address_keys) <= set(settings.__struct_fields__), name


@pytest.mark.parametrize("base", [sdk.EndpointSettings, sdk.ClientSettings])
def test_a_plug_in_that_declares_none_is_known_by_the_usual_keys(base):
    class Acme(base, frozen=True, kw_only=True):
        url: str
        base: str
        table: str
        page_size: int

    class Declared(Acme, frozen=True):
        address_keys = ("table",)

    written = {"url": "https://acme.test", "base": "shop", "table": "orders"}
    assert Acme(**written, page_size=5).address() == written
    assert Declared(**written, page_size=5).address() == {"table": "orders"}
