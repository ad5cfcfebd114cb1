"""The pages lead to the action that can work, and a button does what its page showed. All in Chromium."""

import re
import ssl
import threading

import pytest
import trustme
from playwright.sync_api import expect

from rowcall.connectors.testing import LoopbackServer, Reply, numbered_rows
from support.browser import expect_status, first_action, press, run_page, sync_page
from support.processes import wait_until

pytestmark = pytest.mark.services

BY_RESULTS = {"batch_size": 16, "results": {"ok": "ok"}}


def listed(tab, column="tbody th"):
    return [text.strip() for text in tab.locator(column).all_inner_texts()]


def by_results(sender, refuses):
    """An API that answers for each row, which takes far fewer requests than halving a batch."""

    def answer(request):
        sender.receiver.taken += [row for row in request.json if not refuses(row)]
        return Reply([{"ok": not refuses(row)} for row in request.json])

    return answer


def test_discard_under_a_filter_takes_only_that_reason(visit, sender):
    sender.receiver.refuse = lambda row: None if row["id"] == 0 else 409 if row["id"] % 3 == 0 else 422
    receipt = sender.send({"id": number} for number in range(121))
    tab = visit(f"{run_page(receipt)}/failed-records")
    press(tab, "Conflict", "link")
    press(tab, "Discard 40 rows…", "link")
    expect(tab.get_by_role("heading", level=1)).to_have_text("Discard 40 owed rows?")
    press(tab, "Discard for good")
    expect(tab.get_by_text("Discarded 40 rows.")).to_be_visible()
    assert sorted(sender.reasons()) == [number for number in range(121) if number % 3]
    tab.reload()
    expect(tab.get_by_text("Discarded 40 rows.")).to_have_count(0)


def test_discard_on_a_run_names_that_runs_rows(visit, sender):
    sender.receiver.refuse = lambda row: 422
    sender.send({"id": number} for number in range(5))
    tab = visit(run_page(sender.send({"id": number} for number in (7, 8, 9))))
    press(tab, "Discard…", "link")
    expect(tab.get_by_role("heading", level=1)).to_have_text("Discard 3 owed rows?")
    assert listed(tab, ".keys li") == ["7", "8", "9"]
    press(tab, "Discard for good")
    expect(tab.get_by_text("Discarded 3 rows.")).to_be_visible()
    assert sorted(sender.reasons()) == [0, 1, 2, 3, 4]


@pytest.mark.parametrize("ids", [(4, 5), (2, 3)], ids=["others", "newer versions"])
def test_discard_is_refused_once_a_run_has_replaced_the_rows(visit, sender, owing, ids):
    tab = visit(f"{sync_page(owing)}/discard")
    sender.receiver.refuse_ids(*ids)
    assert sender.send({"id": number, "v": 2} for number in range(1, 6))["owed"] == 2
    press(tab, "Discard for good")
    expect(tab.get_by_role("alert")).to_contain_text("Nothing was discarded")
    assert listed(tab, ".keys li") == list(map(str, ids))
    assert tuple(sender.reasons()) == ids


def test_discard_is_refused_while_a_retry_is_live(visit, site, sender, owing):
    tab, gate = visit(f"{sync_page(owing)}/discard"), threading.Event()
    sender.receiver.intercept = lambda request: Reply(status=422, held_until=gate)
    retry = site.client().post(f"/v1/runs/{owing['job_run_id']}/retry").json()
    try:
        press(tab, "Discard for good")
        expect(tab.get_by_role("alert")).to_contain_text("is sending owed rows")
    finally:
        gate.set()
    assert sender.ended(retry)["owed"] == 2


def test_a_retry_leaves_an_unfinished_run_in_sight_and_resumable(visit, sender):
    answer = by_results(sender, lambda row: row["id"] <= 136 and row["id"] % 8 == 0)
    sender.receiver.intercept = lambda request: Reply(status=401) if request.json[0]["id"] > 144 else answer(request)
    sender.page_size = 16
    stopped = sender.send(numbered_rows(1000), to=BY_RESULTS, concurrency=1)
    assert (stopped["counts"]["read"], stopped["owed"]) == (144, 17)
    sender.receiver.intercept = by_results(sender, lambda row: False)
    tab = visit(run_page(stopped))
    press(tab, "Retry owed rows")
    expect(tab.get_by_role("img", name="17 delivered")).to_be_visible()
    expect(tab.get_by_text("failed after 144 rows, and is unfinished")).to_be_visible()
    tab.goto(f"/?show=attention&q={stopped['sync']}")
    press(tab, stopped["sync"], "link")
    expect_status(tab, "Failed")
    first_action(tab, "Resume").click()
    expect_status(tab, "Completed with failures")  # It still counts the 17 that the retry delivered.
    expect(tab.locator(".advice")).to_have_count(0)
    assert sender.receiver.ids == list(range(1, 1001))


def test_too_many_failed_offers_a_new_run_and_no_resume(visit, sender):
    sender.receiver.refuse_ids(1, 2)
    tab = visit(run_page(sender.send(numbered_rows(4), max_failed=1)))
    expect(tab.get_by_role("button", name="Resume")).to_have_count(0)
    sender.receiver.refuse_ids()
    first_action(tab, "Run again").click()
    expect_status(tab, "Completed")


def test_a_mass_delete_can_be_allowed_after_a_confirmation(visit, project, api):
    project.define(api.source("offset"), mode="replace")
    project.run()
    api.rows = []
    tab = visit(run_page(project.run_to_failure()))
    first_action(tab, "Run again")
    expect(tab.get_by_text("There were no rows to read.")).to_be_visible()
    press(tab, "Allow the deletes…", "link")
    expect(tab.get_by_text("from 95 rows to 0")).to_be_visible()
    assert len(project.rows()) == 95
    press(tab, "Resume and delete")
    expect_status(tab, "Completed")
    assert project.rows() == []


def test_after_a_definition_is_mended_a_new_run_comes_first(visit, sender, apply):
    sender.receiver.intercept = lambda request: Reply(status=503) if request.path == "/old" else None
    tab = visit(run_page(sender.send(numbered_rows(2), to={"path": "/old"})))
    first_action(tab, "Resume")
    sender.define(numbered_rows(2), to={"path": "/new"})
    apply(sender.project)
    first_action(tab, "Run again").click()
    expect_status(tab, "Completed")


def test_after_a_cancel_the_syncs_page_leads_to_resume_and_no_row_arrives_twice(visit, held, sender):
    path, gate = held
    wait_until(lambda: len(sender.receiver.requests) == 2, "the second request")
    tab = visit(path)
    press(tab, "Cancel run")
    gate.set()  # The run ends once its request in flight is answered.
    expect_status(tab, "Cancelled")
    expect(tab.get_by_role("img", name=f"{len(sender.receiver.taken)} delivered")).to_be_visible()
    press(tab, sender.project.sync, "link")
    first_action(tab, "Resume").click()
    expect_status(tab, "Completed")
    expect(tab.get_by_role("img", name="300 delivered")).to_be_visible()
    assert sender.receiver.ids == list(range(300))


def test_a_retry_that_can_send_nothing_is_not_offered_and_makes_no_run(visit, site, sender, apply):
    sender.receiver.refuse_ids(1)
    receipt = sender.send(numbered_rows(2), columns={"id": "id"})
    tab = visit(f"{run_page(receipt)}/failed-records")
    sender.define(numbered_rows(2), columns={"id": "id", "n": "id"})
    apply(sender.project)
    press(tab, "Retry owed rows")
    expect(tab.get_by_text("A retry could send nothing, so no run was made.")).to_be_visible()
    expect(tab.get_by_text("1 row cannot be resent, since the shaping has changed")).to_be_visible()
    first_action(tab, "Run again")
    assert len(site.client().records("/v1/runs", sync=receipt["sync"])) == 1


def test_a_run_whose_every_row_was_refused_leads_to_the_refusals(visit, sender):
    sender.receiver.intercept = by_results(sender, lambda row: True)
    receipt = sender.send(numbered_rows(1100), to=BY_RESULTS)
    assert receipt["error"]["code"] == "destination_refused"
    tab = visit(run_page(receipt))
    expect(tab.get_by_text("before the first row")).to_have_count(0)
    press(tab, "A sample of 5 refusals", "link")
    expect(tab.locator("tbody tr")).to_contain_text(["A sample"] * 5)


def test_a_parameter_of_the_wrong_kind_is_refused_beside_its_field(visit, site, sender, apply):
    sender.define(parameters={"tier": "gold", "days": 30})
    apply(sender.project)
    tab = visit(f"/syncs/{sender.project.sync}/run")
    tab.get_by_label("days").fill("abc")
    press(tab, "Run now")
    expect(tab.get_by_role("alert")).to_contain_text("'days' must be a number")
    expect(tab.locator("[aria-invalid]")).to_have_value("abc")
    expect(tab.get_by_label("days")).to_be_focused()
    assert site.client().records("/v1/runs", sync=sender.project.sync) == []


def test_a_page_says_that_a_selection_has_paused_it(visit, held):
    path, gate = held
    tab = visit(path)
    expect_status(tab, "Running")
    tab.evaluate("getSelection().selectAllChildren(document.querySelector('h1'))")
    expect(tab.get_by_text("Updates are paused")).to_be_visible()
    gate.set()
    tab.evaluate("getSelection().removeAllRanges()")
    expect_status(tab, "Completed")
    expect(tab.get_by_text("Updates are paused")).to_be_hidden()


def test_an_ended_runs_page_follows_someone_elses_resume_and_a_stale_resume_does_nothing(visit, sender):
    sender.receiver.intercept = lambda request: Reply(status=401)
    receipt = sender.send(numbered_rows(1))
    tab = visit(run_page(receipt))
    tab.route("**/runs/*", lambda route: route.abort())  # It misses the first resume.
    sender.resume(receipt)
    requests_made = len(sender.receiver.requests)
    press(tab, "Resume")
    expect(tab.get_by_text("That page was out of date, so nothing was changed.")).to_be_visible()
    assert len(sender.receiver.requests) == requests_made
    tab.unroute("**/runs/*")
    sender.receiver.intercept = lambda request: None
    sender.resume(receipt)
    expect_status(tab, "Completed")


@pytest.mark.parametrize("button", ["Run now", "Retry owed rows"])
@pytest.mark.parametrize("has_ended", [False, True])
def test_a_second_click_leads_to_the_run_that_the_first_made(visit, site, sender, owing, button, has_ended):
    tab, gate = visit(sync_page(owing)), threading.Event()
    tab.route(f"**{sync_page(owing)}", lambda route: route.abort())
    sender.receiver.intercept = lambda request: Reply(status=422, held_until=gate)
    # The first click's request arrives, and the second click cuts off its answer.
    send = """({form}) => fetch(form.action, {method: "POST", body: new URLSearchParams(new FormData(form))})
                  .then(reply => reply.url)"""
    first = tab.get_by_role("button", name=button).evaluate(send)
    try:
        if has_ended:
            gate.set()
            sender.ended({"job_run_id": first.rpartition("/")[2]})
        press(tab, button)
        expect(tab).to_have_url(first)
    finally:
        gate.set()
    assert len(site.client().records("/v1/runs", sync=owing["sync"])) == 2


def test_an_old_runs_lists_say_what_became_of_each(visit, sender):
    lines = ['{"id": 1}', '{"id": 2}', '{"id": 3}', '{"id": 4}', "oops"]
    (sender.project.file.parent / "in.jsonl").write_text("\n".join(lines))
    sender.receiver.refuse = lambda row: {1: 422, 2: 409, 3: 422}.get(row["id"])
    receipt = sender.send(source={"type": "file", "path": "in.jsonl"}, concurrency=1)
    sender.receiver.refuse = lambda row: {2: 409, 3: 422}.get(row["id"])
    sender.retry()
    tab = visit("/")
    for path in ("failed-records?reason=conflict", "dead-letters"):
        tab.goto(f"{sync_page(receipt)}/{path}")
        press(tab, re.compile("^Discard"), "link")
        press(tab, "Discard for good")
        expect(tab.get_by_text("Discarded 1 row.")).to_be_visible()
    tab.goto(f"{run_page(receipt)}/failed-records")
    fates = dict(zip(listed(tab), listed(tab, "td:last-child > span"), strict=True))
    assert fates == {"1": "Settled", "2": "Discarded", "3": "Still owed"}
    tab.goto(f"{run_page(receipt)}/dead-letters")
    expect(tab.get_by_text("The run parked 1. Still waiting: 0. Discarded: 1.")).to_be_visible()


def test_a_later_page_keeps_the_filter_and_leads_back(visit, sender):
    sender.receiver.intercept = by_results(sender, lambda row: row["id"] > 1)
    receipt = sender.send(numbered_rows(130), to=BY_RESULTS)
    tab, pages = visit(f"{run_page(receipt)}/failed-records"), []
    press(tab, "Refused", "link")
    for _ in range(2):
        pages.append(listed(tab))
        press(tab, "Next page", "link")
    expect(tab.locator("tbody tr")).to_have_count(29)
    expect(tab.locator("[aria-current]")).to_contain_text("Refused")
    while pages:
        press(tab, "Previous page", "link")
        expect(tab.locator("tbody th")).to_have_text(pages.pop())
    expect(tab.get_by_role("link", name="Previous page")).to_have_count(0)


def test_a_wrong_address_gets_a_page_with_a_way_back(visit, site, owing):
    tab = visit("/")
    tab.goto("/syncs")
    assert tab.url == f"{site.url}/"
    for path, status, way in [
        ("/sinks", 404, "All syncs"),
        ("/runs/absent", 404, "All syncs"),
        (f"{run_page(owing)}/failures", 404, "Back to the run"),
        (f"{run_page(owing)}/resume", 405, "Back to the run"),
        (f"{sync_page(owing)}?before=x", 400, "Back to the sync"),
    ]:
        assert tab.goto(path).status == status
        with tab.expect_navigation() as went:
            press(tab, way, "link")
        assert went.value.status == 200
    tab.goto(f"{sync_page(owing)}?discarded=500")
    expect(tab.get_by_text("Discarded")).to_have_count(0)


def test_a_syncs_page_tells_its_schedule_parameters_history_and_schema_changes(visit, project, api):
    keys = {"parameters": {"shop": "north"}, "schedule": "30 3 * * 1-5", "timezone": "Europe/Oslo"}
    project.define(api.source("offset"), mode="upsert", key=["id"], **keys)
    project.run()
    api.rows = [{"id": 10, "colour": "red"}]
    tab = visit(sync_page(project.run(parameters={"shop": "south"})))
    expect(tab.locator(".facts")).to_contain_text(re.compile(r"At 03:30 on Monday through Friday\s+Europe/Oslo\s*Next"))
    assert listed(tab, "tbody .parameter") == ['shop = "south"', 'shop = "north"']
    expect(tab.get_by_role("img", name="Rows read in 2 runs, at most 95 rows")).to_be_visible()
    expect(tab.get_by_role("img", name="Duration in 2 runs")).to_be_visible()
    expect(tab.get_by_text("Added colour")).to_be_visible()
    tab.get_by_label("id").fill("10")
    press(tab, "Look up")
    expect(tab.locator("tbody th").first).to_have_text("Delivered")


def test_a_frames_sync_has_no_button_to_run_it_and_its_run_shows_where_the_time_went(visit, project):
    receipt = project.sync_rows([{"id": 1}])
    tab = visit(sync_page(receipt))
    expect(tab.locator(".facts")).to_contain_text("When a program calls rowcall.sync")
    expect(tab.locator("main").get_by_role("button")).to_have_count(0)
    press(tab, receipt["job_run_id"], "link")
    spent = tab.get_by_role("region", name="Where the time went")
    expect(spent.locator(".bar rect").first).to_be_attached()
    expect(spent.locator("p")).to_contain_text(re.compile(r"\w+ .*\.$"))


def test_a_resumed_runs_rate_leaves_out_the_time_that_it_stood_stopped(visit, site, sender):
    sender.receiver.intercept = lambda request: Reply(status=401)
    receipt = sender.send(numbered_rows(2))
    ago = "created_at = created_at - interval '3 hours', ended_at = ended_at - interval '3 hours'"
    site.cluster.store.query(f"UPDATE sync_runs SET {ago} WHERE job_run_id = %s", [receipt["job_run_id"]])
    sender.receiver.intercept = lambda request: None
    tab = visit(run_page(sender.resume(receipt)))
    expect(tab.locator(".facts div", has_text="Took")).not_to_contain_text(" h")


def test_the_overview_is_searched_and_filtered_and_says_why_a_sync_needs_attention(visit, sender, owing):
    stem = owing["sync"]
    sender.project.sync = f"{stem}_well"
    sender.send([{"id": 1}])
    tab = visit("/")
    tab.get_by_label("Search").fill(f"{stem.upper()} upsert")
    press(tab, "Search")
    expect(tab.locator("tbody .name")).to_have_text([stem, f"{stem}_well"])
    press(tab, "Need attention 1", "link")
    expect(tab.locator("tbody .name")).to_have_text([stem])
    expect(tab.locator(".why")).to_have_text("The sync owes 2 rows.")


def test_long_and_right_to_left_text_keeps_its_place_on_a_small_phone(visit, sender):
    sender.receiver.refuse = lambda row: 422
    rows = [{"a": "k" * 6000, "b": 1}, {"a": "مرحبا", "b": "عالم"}, {"a": "x\u202egpj.exe", "b": 2}]
    sender.define(rows, key=["a", "b"], parameters={"note": "n" * 300}, schedule="*/5 1,3,5 1-20 * *")
    receipt = sender.project.run()
    run, sync = run_page(receipt), sync_page(receipt)
    tab = visit(f"{run}/failed-records", viewport={"width": 320, "height": 700})
    assert max(row.bounding_box()["height"] for row in tab.locator("tbody tr").all()) < 400
    first, second = (tab.locator("th").get_by_text(word).bounding_box() for word in ("مرحبا", "عالم"))
    assert (first["y"], first["x"]) < (second["y"], second["x"])
    assert "x⟨U+202E⟩gpj.exe" in tab.inner_text("table")
    lists = [f"{run}/failed-records", f"{run}/dead-letters", f"{sync}/trace?key={'k' * 6000}&key=1"]
    for path in (f"/?q={receipt['sync']}", sync, run, *lists, f"{sync}/discard", f"{sync}/run", "/nothing"):
        tab.goto(path)
        assert tab.evaluate("document.documentElement.scrollWidth") <= 320, path[:99]


def test_signing_in_and_pressing_a_button_work_behind_a_proxy_that_ends_tls(browser, site, sender, owing):
    def forward(request):
        headers = dict(request.headers) | {"X-Forwarded-Proto": "https"}
        with site.client(None) as client:
            reply = client.request(
                request.method, request.target, headers=headers, data=request.body, allow_redirects=False
            )
        passed_on = [(name, value) for name, value in reply.raw.headers.iteritems() if name != "content-length"]
        return Reply(reply.content, reply.status_code, passed_on)

    tls = ssl.SSLContext(ssl.PROTOCOL_TLS_SERVER)
    trustme.CA().issue_cert("127.0.0.1").configure_cert(tls)
    sender.receiver.refuse_ids()
    with LoopbackServer(forward, tls=tls) as proxy, browser.new_context(ignore_https_errors=True) as context:
        tab = context.new_page()
        tab.goto(proxy.url + run_page(owing))
        tab.get_by_label("Token").fill(site.token("run"))
        press(tab, "Sign in")
        press(tab, "Retry owed rows")
        expect(tab.get_by_role("img", name="2 delivered")).to_be_visible()
        assert tab.url.startswith(f"{proxy.url}/runs/")
        assert [(it["name"], it["secure"], it["httpOnly"]) for it in context.cookies()] == [
            ("rowcall_token", True, True)
        ]
