import html
import re

from rowcall.connectors.testing import Reply
from support.api import running_api


def words(reply):
    assert reply.status_code == 200, reply.text
    return " ".join(html.unescape(re.sub(r"<[^>]*>", " ", reply.text)).split())


def walk(client, path, pattern):
    """What matches on each page, following the links to the last."""
    pages = []
    while path:
        text = client.get(path).text
        pages.append(re.findall(pattern, text))
        link = re.search(r'rel="next" href="([^"]*)"', text)
        path = link and html.unescape(link[1])
    return pages


def test_a_new_service_says_what_to_do_and_then_that_no_worker_is_alive(private_cluster, project_on, api, tmp_path):
    project = project_on(private_cluster(workers=0))
    project.define(api.source("offset"), schedule="0 3 * * *", timezone="Europe/Oslo")
    with running_api(project.cluster, tmp_path) as site:
        client = site.client("run")
        assert "No syncs yet" in words(client.get("/"))
        assert project.command("apply").returncode == 0
        home = words(client.get("/"))
        assert "No worker is alive" in home and "At 03:00 every day Europe/Oslo Next in" in home

        project.cluster.store.query("UPDATE sync_definitions SET next_tick_at = now() - interval '1 hour'")
        assert "Overdue. Is beat running?" in words(client.get("/"))
        assert "Waiting for a worker" in words(client.post(f"/syncs/{project.sync}/run"))
        assert "A run had already started" in words(client.post(f"/syncs/{project.sync}/run"))


def test_failed_syncs_come_first_then_those_that_owe(site, sender, owing):
    stem = owing["sync"]
    sender.project.sync = f"{stem}_well"
    well = sender.send([{"id": 1}])
    sender.project.sync = f"{stem}_stopped"
    sender.receiver.intercept = lambda request: Reply(status=401)
    failed = sender.send([{"id": 1}])
    home = site.client("read").get("/", params={"q": stem}).text
    assert re.findall(r'"name plain"[^>]*>(\w+)<', home) == [failed["sync"], stem, well["sync"]]
    assert well["sync"] in home.partition("Other syncs")[2]
    shown = site.client("run").get(f"/runs/{failed['job_run_id']}").text
    assert "auth_failed" in shown and 'class="primary">Resume<' in shown


def test_failed_records_are_grouped_and_paged_with_the_switch_that_hid_their_text(site, sender):
    sender.receiver.refuse = lambda row: None if row["id"] == 0 else 409 if row["id"] % 10 == 0 else 422
    receipt, client = sender.send({"id": number} for number in range(71)), site.client("read")
    for base in (f"/runs/{receipt['job_run_id']}", f"/syncs/{receipt['sync']}"):
        shown = words(client.get(f"{base}/failed-records"))
        assert "All reasons 70 Unprocessable 63 Conflict 7" in shown
        assert "Suppressed by capture_error_detail" in shown
        pages = walk(client, f"{base}/failed-records?reason=unprocessable", r'"row"><code>(\d+)<')
        assert [len(page) for page in pages] == [50, 13]
        assert sorted(int(key) for page in pages for key in page) == [n for n in range(71) if n % 10]


def test_dead_letters_are_paged_and_shown_whatever_their_bytes(site, project):
    lines = [b'{"id": 1}', *(b"bad %d" % number for number in range(60)), b"nul \0", b"\xff\xfe", b"x" * 100_000]
    (project.file.parent / "rows.jsonl").write_bytes(b"\n".join(lines))
    project.define({"type": "file", "path": "rows.jsonl"})
    first, second = walk(site.client("read"), f"/runs/{project.run()['job_run_id']}/dead-letters", r'"body">([^<]*)<')
    bodies = [body.strip() for body in first + second]
    assert bodies == [*(f"bad {number}" for number in range(60)), "nul ␀", "//4=", "x" * 4000 + "…"]


def test_a_syncs_runs_are_paged_newest_first(site, owing):
    site.cluster.store.query(
        """
        INSERT INTO sync_runs (job_run_id, sync, definition, parameters, scope, kind, concurrency,
                               allow_mass_delete, status, error_code, ended_at)
        SELECT sync || '-' || n, sync, definition, '{}', '{}', 'sync', 1, false, 'cancelled', 'cancelled', now()
          FROM sync_runs, generate_series(1, 60) n WHERE job_run_id = %s ORDER BY n
        """,
        [owing["job_run_id"]],
    )
    first, second = walk(site.client("read"), f"/syncs/{owing['sync']}", r"<small><code>([^<]*)<")
    assert first + second == [*(f"{owing['sync']}-{n}" for n in range(60, 0, -1)), owing["job_run_id"]]


def test_discarding_needs_the_digest_that_was_confirmed(site, sender, owing):
    client, path = site.client("run"), f"/runs/{owing['job_run_id']}/discard"
    assert [client.post(path, data=form).status_code for form in ({}, {"digest": "1"})] == [409, 409]
    assert len(sender.failures()) == 2
    digest = re.search(r'"digest" value="(.*?)"', client.get(path).text)[1]
    assert "Discarded 2 rows" in words(client.post(path, data={"digest": digest}))
    assert "Nothing to discard" in words(client.get(path))


def test_bad_input_is_answered_with_a_page_and_never_a_500(site, owing):
    client, run, sync = site.client("admin"), f"/runs/{owing['job_run_id']}", f"/syncs/{owing['sync']}"
    odd = ["%00", "%ff", "%ed%a0%80", "-1", "9" * 30, "9223372036854775807", "%27%22%3C", "x" * 3000]
    lists = [f"{base}/{name}" for base in (run, sync) for name in ("failed-records", "dead-letters")]
    paths = [f"/{kind}/{text}{page}" for kind in ("runs", "syncs") for text in odd for page in ("", "/discard")]
    paths += [f"{sync}?{name}={text}" for name in ("before", "back") for text in odd]
    paths += [f"/?{name}={text}" for name in ("q", "show", "page") for text in odd]
    paths += [f"{sync}/trace?{name}={text}" for name in ("key", "of") for text in odd]
    paths += [f"{run}/discard?{name}={text}" for name in ("only", "reason") for text in odd]
    paths += [
        f"{path}?after=1&{name}={text}" for path in lists for name in ("after", "scope", "reason") for text in odd
    ]
    replies = [client.get(path) for path in paths]
    form = {"Content-Type": "application/x-www-form-urlencoded"}
    for path in ("/sign-in", f"{sync}/run", f"{sync}/discard"):
        bodies = [b"\xff", b"token=%ff", b"token=%00&next=%00", b"%00=1", b".options=" + b"[" * 5000, b".shown=x"]
        refused = [client.post(path, data=body, headers=form) for body in bodies] + [client.post(path, json={"a": 1})]
        assert all(reply.status_code >= 400 for reply in refused)
        replies += refused
    for reply in replies:
        assert reply.status_code < 500 and reply.headers["Content-Type"].startswith("text/html"), reply.url


def test_a_retry_that_left_rows_for_another_destination_offers_to_send_them(site, sender, owing):
    sender.receiver.refuse_ids()
    sender.define(to={"path": "/new"})
    run, client = f"/runs/{sender.retry(owing)['job_run_id']}", site.client("run")
    shown = html.unescape(client.get(run).text)
    assert "Nothing was sent" in shown and "Retry owed rows" not in shown
    address, options = re.search(
        r'action="(/syncs[^"]*)".*?".options" value="(.*?)">.*?Send them here', shown, re.S
    ).groups()
    pressed = client.post(address, data={".options": options}, allow_redirects=False)
    assert sender.ended({"job_run_id": pressed.headers["Location"].rpartition("/")[2]})["owed"] == 0


def test_the_overview_of_a_thousand_syncs_is_paged(private_cluster, project_on, api, tmp_path):
    project = project_on(private_cluster(workers=0))
    project.define(api.source("offset"))
    with running_api(project.cluster, tmp_path) as site:
        assert project.command("apply").returncode == 0
        project.cluster.store.query(
            """INSERT INTO sync_definitions (name, definition)
               SELECT 's' || n, replace(definition, name, 's' || n) FROM sync_definitions, generate_series(1, 999) n"""
        )
        pages = walk(site.client("read"), "/?q=s9", r'"name plain"[^>]*>(s9\d*)<')
        assert [len(page) for page in pages] == [50, 50, 11]
        assert "All 1,000" in words(site.client("read").get("/"))
