"""Running one schedule against a busy API, and judging the result by what only the API knows."""

from collections import Counter
from dataclasses import dataclass

from .busy_api import BusyApi


@dataclass(frozen=True)
class Verdict:
    succeeded: bool
    requests: int
    still_requests: int
    unseen_losses: int  # Standing rows that were lost where nothing could show it.


def read_busy_api(project, schedule):
    """Read the list while it is still, and again while it changes. Raises where a success breaks a promise."""
    with BusyApi(schedule) as api:
        rows = api.list
        _define(project, api, schedule)
        receipt = project.run()
        assert sorted(project.rows(), key=_id) == sorted(rows.rows, key=_id), schedule
        assert ("seams" in receipt["proof"]["checks"]) == (schedule.is_numbered and schedule.can_overlap), schedule
        still_requests = rows.requests

        if schedule.purpose != "mirror":  # Which needs rows that it could delete.
            _define(project, api, schedule)
        rows.begin(busy=True)
        receipt = project.run_to_any_end()
        if receipt["status"] == "failed":
            assert receipt["error"]["code"] in ("source_shifted", "count_mismatch"), (schedule, receipt)
            return Verdict(False, rows.requests, still_requests, 0)
        verdict = Verdict(True, rows.requests, still_requests, len(_judge(project, rows, receipt)))
        if schedule.purpose == "incremental" and not verdict.unseen_losses:
            lived = rows.lived
            rows.begin(busy=False)
            project.run()
            table = project.rows()
            assert [row for row in rows.rows if row["id"] in lived and row not in table] == [], schedule
        return verdict


def _define(project, api, schedule):
    project.rename()
    project.define(
        api.source(),
        mode=schedule.purpose.replace("incremental", "append"),
        key=["id"] if schedule.has_key else None,
        incremental={"field": "updated_at", "param": "since"} if schedule.purpose == "incremental" else None,
        concurrency=schedule.concurrency,
    )


def _judge(project, rows, receipt):
    """Returns the standing rows that are missing and could not have been missed by a better reader."""
    schedule, table = rows.schedule, project.rows()
    copies = Counter(map(_id, table))
    assert [row for row in table if row not in rows.ever] == [], schedule
    assert [row_id for row_id in rows.stood if copies[row_id] > 1] == [], schedule
    missing = [row_id for row_id in rows.stood if not copies[row_id]]
    # Pages of a fixed size hide a row that moves up just before one request, and back down before the next.
    could_hide = rows.moved_up & rows.moved_down if not schedule.can_overlap else set()
    assert set(missing) <= could_hide, schedule
    assert not (missing and "seams" in receipt["proof"]["checks"]), schedule

    if schedule.purpose == "mirror":
        assert [row_id for row_id in rows.lived if not copies[row_id]] == [], schedule
    elif schedule.purpose == "replace" and not missing:
        # With no key, a row that was read twice makes up in the count for one that dodged a chain.
        is_counted = schedule.has_total and (schedule.has_key or schedule.is_numbered)
        if is_counted or schedule.order != "name":
            assert [row_id for row_id in rows.lived if not copies[row_id]] == [], schedule
    if schedule.purpose != "mirror":
        assert receipt["counts"]["delivered"] == len(table), schedule
    return missing


def _id(row):
    return row["id"]
