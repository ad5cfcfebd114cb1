"""A failed read leaves the table alone, and `resume` takes it up where it stopped."""

import pytest

from rowcall.connectors.testing import Reply
from support.mischief import PAGED, on_page_holding, reads
from support.verdicts import assert_failed, assert_steady_rows_arrived_once, assert_whole


@reads(*PAGED)
def test_resume_continues_a_failed_read(project, api, paginator, key):
    on_page_holding(api, 650, lambda request: Reply(status=503))
    project.define(api.source(paginator, size=10), key=key)
    failed = project.run_to_failure()
    assert_failed(project, failed, "source_unavailable")
    api.clear_hooks()
    asked_before = len(api.requests)

    resumed = project.command("resume", failed["job_run_id"], "--json")

    assert (resumed.returncode, resumed.receipt["job_run_id"]) == (0, failed["job_run_id"])
    assert_whole(project, resumed.receipt, api.rows)
    *reading, last = map(api.start_of, api.requests[asked_before:])
    assert min(reading) > 0
    assert last > 0 or key, "only a look at the head may go back"


def test_resume_notices_rows_that_shifted_while_the_run_was_stopped(project, api):
    on_page_holding(api, 650, lambda request: Reply(status=503))
    project.define(api.source("offset", size=10), key=["id"])
    failed = project.run_to_failure()
    api.clear_hooks()
    before, api.rows = api.rows, api.rows[3:]
    receipt = project.command("resume", failed["job_run_id"], "--json").receipt
    assert_steady_rows_arrived_once(project, receipt, api.rows, before)


def test_resume_does_not_turn_a_short_read_into_a_success(project, api):
    project.define(api.source("offset", size=10) | {"result_cap": 95})
    failed = project.run_to_failure()
    resumed = project.command("resume", failed["job_run_id"], "--json")
    assert resumed.returncode == 1
    assert_failed(project, resumed.receipt, "count_mismatch")


@pytest.mark.parametrize("mode", ["append", "upsert", "replace"])
def test_a_failed_read_leaves_an_earlier_table_as_it_was(project, api, mode):
    project.define(api.source("offset", size=10), mode=mode, key=["id"])
    project.run()
    earlier = api.rows
    api.rows = [row | {"name": "renamed"} for row in earlier]
    on_page_holding(api, 650, lambda request: Reply(status=503))
    assert project.run_to_failure()["counts"]["delivered"] == 0
    assert project.rows() == earlier
