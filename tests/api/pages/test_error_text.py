"""What the pages show of a destination's own words. The operator's settings change here, so it has its own store."""

import re
import shlex
from contextlib import ExitStack

import pytest
from playwright.sync_api import expect

from rowcall.connectors.testing import Reply
from support import airtable, google_sheets, hubspot, salesforce
from support.api import running_api
from support.browser import expect_status, press, run_page
from support.cluster import running_cluster
from support.error_text import WORDS, set_settings
from support.processes import wait_until

pytestmark = pytest.mark.services

MARKUP = "</pre></code><img id=planted src=x onerror=alert(1)><script>alert(1)</script>"


@pytest.fixture(scope="module")
def cluster(postgres, tmp_path_factory):
    with running_cluster(postgres, tmp_path_factory.mktemp("cluster"), processes=1) as running:
        yield running


@pytest.fixture(scope="module")
def site(cluster, tmp_path_factory):
    with running_api(cluster, tmp_path_factory.mktemp("site")) as server:
        yield server


def with_text(sender, is_kept, send):
    """The receipt of a run whose error text is kept, or is not. The worker hears of the setting in its own time."""
    set_settings(sender.project.cluster.store, capture_error_detail=str(is_kept).lower())

    def heard():
        receipt = send()
        return all(("error" in failure) == is_kept for failure in sender.failures(receipt)) and receipt

    return wait_until(heard, "the worker to hear of the setting")


def test_doing_what_the_page_says_brings_the_text(visit, sender):
    sender.receiver.refuse = lambda row: Reply(WORDS.encode(), status=422)
    tab = visit(run_page(with_text(sender, False, lambda: sender.send([{"id": 1}]))) + "/failed-records")
    steps = tab.locator(".notice ol li")
    expect(steps).to_have_text([re.compile("settings set"), re.compile("capture_errors: true"), re.compile("retry")])
    sender.define([{"id": 1}], capture_errors=True)
    for words in steps.locator("code", has_text="rowcall").all_inner_texts():
        assert sender.project.command(*shlex.split(words)[1:]).returncode == 0

    def is_shown():
        press(tab, "Retry owed rows")
        expect_status(tab, "Completed with failures")
        press(tab, "Failed records", "link")
        return WORDS in tab.inner_text("table")

    wait_until(is_shown, "the worker to hear of the setting")


def test_markup_in_a_key_a_row_and_an_error_text_stays_text(visit, sender):
    sender.receiver.refuse = lambda row: Reply(f"error {MARKUP}".encode(), status=422)
    rows = [{"id": f"key {MARKUP}", "note": f"row {MARKUP}"}]
    tab = visit(run_page(with_text(sender, True, lambda: sender.send(rows, capture_errors=True))) + "/failed-records")
    tab.get_by_text("Source row").click()
    for place in ("key", "row", "error"):
        assert f"{place} {MARKUP}" in tab.inner_text("table")
    assert tab.locator("main img, main script").count() == 0


def to_hubspot(stack):
    fake = stack.enter_context(hubspot.FakeHubspot())
    rows = [{"email": "ann@example.com"}, {"email": "nobody"}]
    return fake, {"rows": rows, "to": fake.destination(), "key": ["email"]}


def to_airtable(stack):
    fake = stack.enter_context(airtable.FakeAirtable())
    rows = [{"Key": "a", "Qty": 1}, {"Key": "b", "Qty": "many"}]
    return fake, {"rows": rows, "to": fake.destination(), "key": ["Key"]}


def to_salesforce(stack):
    fake = stack.enter_context(salesforce.Salesforce())
    fake.define("Account", Name="string", Key__c="external")
    fake.refuse = lambda record: record["Name"] is None and "REQUIRED_FIELD_MISSING"
    rows = [{"Key__c": "a", "Name": "Ann"}, {"Key__c": "b", "Name": None}]
    return fake, {"rows": rows, "to": fake.destination(object="Account"), "key": ["Key__c"]}


def to_google_sheets(stack):
    fake = stack.enter_context(google_sheets.GoogleSheets())
    rows = [{"id": 1, "name": "Ann"}, {"id": 2, "name": "n" * 50_001}]
    return fake, {"rows": rows, "to": fake.destination()}


@pytest.mark.parametrize(
    ("provider", "reason", "words", "of_the_token"),
    [
        (to_hubspot, "Bad request 400", "INVALID_EMAIL", "HubSpot's contacts .* answered 401"),
        (to_airtable, "Unprocessable 422", "INVALID_VALUE_FOR_COLUMN", "Airtable's table .* answered 401"),
        (to_salesforce, "Null value", "REQUIRED_FIELD_MISSING", "Salesforce .* answered 401 .INVALID_SESSION_ID"),
        (to_google_sheets, "Too large", "50,000 characters at most", "answered 401"),
    ],
    ids=["hubspot", "airtable", "salesforce", "google_sheets"],
)
def test_a_providers_refusals_of_a_row_and_of_the_token_are_shown(visit, sender, provider, reason, words, of_the_token):
    with ExitStack() as stack:
        fake, sync = provider(stack)
        receipt = with_text(sender, True, lambda: sender.send(**sync, capture_errors=True))
        tab = visit(f"{run_page(receipt)}/failed-records")
        expect(tab.locator("tbody td")).to_contain_text([reason, words, "Still owed"])

        token, fake.token = fake.token, "another"
        tab.goto(run_page(sender.project.run_to_failure()))
        expect(tab.locator(".advice").first).to_contain_text(re.compile(f"auth_failed.*{of_the_token}", re.DOTALL))
        assert token not in tab.content()
        fake.token = token
        tab.locator(".primary").click()
        expect_status(tab, "Completed with failures")
