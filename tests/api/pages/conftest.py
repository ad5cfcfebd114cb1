import shutil
import threading

import pytest
from playwright.sync_api import expect, sync_playwright

from support.api import running_api
from support.processes import PATIENCE_SECONDS

QUIET = ["--disable-background-networking", "--disable-component-update", "--disable-sync", "--disable-quic"]


@pytest.fixture(scope="session")
def site(cluster, tmp_path_factory):
    with running_api(cluster, tmp_path_factory.mktemp("site")) as server:
        yield server


@pytest.fixture
def owing(sender):
    """The receipt of a run that delivered the row 1, and owes the rows 2 and 3."""
    sender.receiver.refuse_ids(2, 3)
    return sender.send({"id": number} for number in (1, 2, 3))


@pytest.fixture
def held(sender):
    """A live run of 300 rows, whose destination takes 100 and then waits until `gate` is set."""
    gate = threading.Event()

    def wait_at_the_gate(request):
        if sender.receiver.rows_in(request)[0]["id"] >= 100:
            gate.wait()

    sender.receiver.intercept = wait_at_the_gate
    sender.define([{"id": number} for number in range(300)], to={"batch_size": 100}, concurrency=1)
    yield f"/runs/{sender.start()['job_run_id']}", gate
    gate.set()


@pytest.fixture(scope="module")
def browser():
    program = next(filter(None, map(shutil.which, ["chromium", "chromium-browser", "google-chrome"])), None)
    assert program, "These tests need Chromium on PATH. `make test-services` installs it."
    expect.set_options(timeout=PATIENCE_SECONDS * 1000)
    with sync_playwright() as playwright:
        yield playwright.chromium.launch(
            executable_path=program, args=[*QUIET, "--disable-gpu", "--disable-software-rasterizer"]
        )


@pytest.fixture
def visit(browser, site):
    """Call it for a tab that has signed in and is at that path. Nothing in the tab may break the security policy."""
    contexts, faults = [], []

    def open_tab(path, role="run", **options):
        contexts.append(browser.new_context(base_url=site.url, **options))
        tab = contexts[-1].new_page()
        tab.on("pageerror", faults.append)
        tab.on("console", lambda line: faults.append(line.text) if "Content Security Policy" in line.text else None)
        tab.goto(path)
        tab.get_by_label("Token").fill(site.token(role))
        with tab.expect_navigation():
            tab.keyboard.press("Enter")
        return tab

    yield open_tab
    for context in contexts:
        context.close()
    assert faults == []
