import json

import pytest
from jsonschema import Draft7Validator

from rowcall import UsageError
from rowcall.config.fields import Settings
from rowcall.config.project import Unusable
from rowcall.config.schema import project_schema
from rowcall.config.sync import EndpointSettings
from rowcall.connectors.registry import settings_types
from rowcall.service import projects
from support.paths import ROOT
from support.schema import complaints

FILES = [ROOT / "service" / "example.yaml", *sorted(ROOT.glob("examples/*/rowcall.yaml"))]


def test_the_committed_schema_is_what_the_command_prints(project):
    printed = project.command("schema").out
    Draft7Validator.check_schema(json.loads(printed))
    is_current = printed == (ROOT / "rowcall.schema.json").read_text()
    assert is_current, "Settings have changed. Run: .venv/bin/rowcall schema > rowcall.schema.json"


@pytest.mark.parametrize("file", FILES, ids=lambda file: file.parent.name)
def test_examples_are_valid(file):
    assert complaints(file.read_text()) == []
    assert projects.load(file).syncs


PAGINATE = "paginate: {type: offset, size: 1000}"
DEFAULTS = "mode: upsert, key: [id]"
DESTINATION = "{use: warehouse, table: orders}"
SHOP = "url: https://shop.example"


@pytest.mark.parametrize(
    ("old", "new"),
    [
        (PAGINATE, "paginate: link"),
        (PAGINATE, "paginate: {type: Offset, size: 1_000, overlap: no, end_status: 404}"),
        (PAGINATE, "paginate: {type: page, size: '50', end_status: [400, 404]}\n      method: post"),
        (PAGINATE, f"{PAGINATE}\n      for_each: {{as: shop, values: [1, {{a: b}}]}}"),
        (PAGINATE, f"{PAGINATE}\n      for_each:\n      auth:\n      headers:\n      body: [{{a: [1]}}]"),
        (PAGINATE, f"{PAGINATE}\n      type: HTTP"),
        ("{region: us}", "{region: [1, true, x], status: null, day: 2026-01-01, code: 007}"),
        (SHOP, 'url: "${SHOP_URL}"\n    auth: {type: oauth2, token_url: "${T}", client_id: 7, client_secret: "${S}"}'),
        (SHOP, f"{SHOP}\n    timeout: 1.5"),
        (SHOP, f"{SHOP}\n    timeout: 2 M"),
        ("sources:", "workspace: 7\nsources:\n  signed: {auth: {type: bearer, token: x}}\n  blank:"),
        (DEFAULTS, "mode: UPSERT, key: id, max_failed: 50, retry: {max_wait: 500ms}, notify: null, types: null"),
        (DEFAULTS, f"{DEFAULTS}, source: shop, destination: {{type: postgres}}, changes_only: yes"),
        (DEFAULTS, f"{DEFAULTS}, parameters: {{a: 1.5, b: null, c: true}}, incremental: {{field: at, start: 0}}"),
        (DESTINATION, "{type: file, path: out.csv}\n    mode: append"),
        (DESTINATION, "{<<: {use: warehouse}, table: 2026}"),
    ],
)
def test_what_the_loader_takes_is_valid(file, old, new):
    assert file.orders(old, new)
    assert complaints(file.path.read_text()) == []


@pytest.mark.parametrize(
    ("old", "new"),
    [
        ("defaults:", "default:"),
        (DEFAULTS, "mode: upsret, key: [id]"),
        (DEFAULTS, "mode: upsert, keys: [id]"),
        (DEFAULTS, "mode: upsert, key: [[id]]"),
        (DEFAULTS, f"{DEFAULTS}, retry: {{attempt: 3}}"),
        (DEFAULTS, f"{DEFAULTS}, retry: {{max_wait: soon}}"),
        (DEFAULTS, f"{DEFAULTS}, concurrency: 0"),
        (DEFAULTS, f"{DEFAULTS}, changes_only: maybe"),
        (DEFAULTS, f"{DEFAULTS}, notify: {{url: 'https://a.example', statuses: [done]}}"),
        ("type: http", "type: htpp"),
        (SHOP, f"{SHOP}\n    table: orders"),
        (SHOP, f"{SHOP}\n    auth: bearer"),
        (SHOP, f"{SHOP}\n    auth: {{type: bearer, tokn: x}}"),
        ("path: /orders", "paht: /orders"),
        ("path: /orders", "method: FETCH"),
        ("path: /orders", "for_each: {values: [1]}"),
        (PAGINATE, "paginate: cursor"),
        (PAGINATE, "paginate: {type: link, size: 10}"),
        (PAGINATE, "paginate: {type: ofset}"),
        (PAGINATE, "paginate: {size: 10}"),
        (DESTINATION, "{use: warehouse, table: orders, new_columns: drop}"),
        (DESTINATION, "{use: warehouse, table: orders, for_each: {as: a, values: [1]}}"),
        (DESTINATION, "{type: postgres, table: orders}"),
    ],
)
def test_a_slip_that_the_loader_refuses_is_flagged(file, old, new):
    with pytest.raises(UsageError):
        file.load(old, new)
    assert complaints(file.path.read_text())


class Retry(Settings, frozen=True):
    """It has the name of a built-in block."""

    politely: bool = True


class AcmeSettings(EndpointSettings, frozen=True):
    retry: Retry = Retry()


class WithBrokenPlugin(dict):
    def __getitem__(self, name):
        if name == "broken":
            raise Unusable("It cannot be imported.")
        return super().__getitem__(name)


def test_a_plug_in_is_checked_and_a_broken_one_may_have_any_keys():
    sources = WithBrokenPlugin(acme=AcmeSettings, broken=None)
    validator = Draft7Validator(project_schema({**settings_types(), "source": sources}))

    def is_valid(source):
        return not complaints(f"syncs: {{a: {{source: {source}, retry: {{attempts: 2}}}}}}", validator)

    assert is_valid("{type: acme, retry: {politely: false}}")
    assert not is_valid("{type: acme, retry: {attempts: 2}}")
    assert is_valid("{type: broken, anything: 1}")
    assert is_valid("{use: a_broken_one, anything: 1}")
