import json

import pytest
from playwright.sync_api import expect

from rowcall.connectors.testing import LoopbackServer, Reply
from support.browser import expect_status, press

pytestmark = pytest.mark.services

MARKUP = "</pre></code><img id=planted src=x onerror=alert(1)><script>alert(1)</script>"


def test_signing_in_leads_to_the_page_asked_for_and_signing_out_closes_it(visit, site, owing):
    path = f"/runs/{owing['job_run_id']}"
    tab = visit(path)
    assert tab.url == site.url + path
    expect(tab.get_by_role("img", name="1 delivered, 2 failed")).to_be_visible()
    assert tab.evaluate("document.cookie") == ""

    press(tab, "Sign out")
    expect(tab.get_by_label("Token")).to_be_visible()
    assert tab.goto(path).status == 401


def test_markup_in_a_dead_letter_and_its_file_name_stays_text(visit, project):
    (project.file.parent / "<img src=x>.jsonl").write_text(f"{json.dumps({'id': 1})}\n{MARKUP}\n")
    project.define({"type": "file", "path": "*.jsonl"})
    tab = visit(f"/runs/{project.run()['job_run_id']}")
    press(tab, "Unreadable, and kept", "link")
    expect(tab.locator("article pre")).to_have_text(MARKUP)
    expect(tab.locator("article")).to_contain_text("<img src=x>.jsonl")
    assert tab.locator("main img, main script").count() == 0


def test_a_form_on_another_port_of_the_same_host_discards_nothing(visit, site, sender, owing):
    tab = visit("/")
    form = f"""<form method=post action="{site.url}/syncs/{owing["sync"]}/discard">
               <button>Win a prize</button></form>"""
    with LoopbackServer(lambda request: Reply(form.encode(), headers=[("Content-Type", "text/html")])) as elsewhere:
        tab.goto(elsewhere.url)
        with tab.expect_response(lambda reply: reply.request.method == "POST") as posted:
            press(tab, "Win a prize")
    assert "rowcall_token" in posted.value.request.header_value("cookie")
    assert posted.value.status == 403
    assert len(sender.failures()) == 2


def test_a_live_run_moves_on_to_its_receipt_without_a_reload(visit, held):
    path, gate = held
    tab = visit(path)
    expect_status(tab, "Running")
    tab.evaluate("window.firstLoad = true")
    gate.set()
    expect_status(tab, "Completed")
    expect(tab.get_by_role("img", name="300 delivered")).to_be_visible()
    expect(tab.get_by_text("Read to the last page.")).to_be_visible()
    assert tab.evaluate("window.firstLoad")


def test_a_live_run_moves_on_without_script_too(visit, held):
    path, gate = held
    tab = visit(path, java_script_enabled=False)
    expect_status(tab, "Running")
    gate.set()
    expect_status(tab, "Completed")


def test_a_live_page_says_when_it_is_out_of_date_and_keeps_the_keyboards_place(visit, held):
    tab = visit(held[0])
    cancel, warning = tab.get_by_role("button", name="Cancel run"), tab.get_by_text("Rowcall is not answering")
    cancel.focus()
    tab.context.set_offline(True)
    expect(warning).to_be_visible()
    tab.context.set_offline(False)
    expect(warning).to_be_hidden()
    expect(cancel).to_be_focused()


def test_run_takes_the_parameters_typed_and_the_defaults_of_the_rest(visit, sender):
    sender.send([{"id": 1}], to={"path": "/{tier}/{size}"}, parameters={"tier": "gold", "size": 5})
    tab = visit(f"/syncs/{sender.project.sync}")
    press(tab, "Run…", "link")
    tab.get_by_label("tier").fill("[1]")
    press(tab, "Run now")
    expect(tab.get_by_role("alert")).to_contain_text("'tier' is an array")
    tab.get_by_label("tier").fill("silver")
    press(tab, "Run now")
    expect_status(tab, "Completed")
    assert sender.receiver.requests[-1].path == "/silver/5"


def test_retry_sends_only_what_is_owed_and_run_sends_everything(visit, sender, owing):
    sender.receiver.refuse_ids()
    tab = visit(f"/runs/{owing['job_run_id']}")
    press(tab, "Retry owed rows")
    expect(tab.get_by_role("img", name="2 delivered")).to_be_visible()
    expect_status(tab, "Completed")
    press(tab, owing["sync"], "link")
    press(tab, "Run now")
    expect(tab.get_by_role("img", name="3 delivered")).to_be_visible()
    assert sender.receiver.ids == [1, 1, 2, 2, 3, 3]


def test_discard_asks_first(visit, sender, owing):
    tab = visit(f"/syncs/{owing['sync']}")
    press(tab, "Discard…", "link")
    press(tab, "Keep them", "link")
    assert len(sender.failures()) == 2
    press(tab, "Discard…", "link")
    press(tab, "Discard for good")
    expect(tab.get_by_text("Discarded 2 rows.")).to_be_visible()
    assert sender.failures() == []
