"""An API whose rows are filtered by time, and which gives only the first `cap` rows of any query."""

import random
import threading
from bisect import bisect_left, bisect_right
from datetime import UTC, datetime, timedelta

from rowcall.connectors.testing import LoopbackServer, Reply

from .processes import wait_until
from .verdicts import assert_whole

START = datetime(2026, 1, 1, tzinfo=UTC)


def stamp(seconds):
    return f"{START + timedelta(seconds=seconds):%FT%TZ}"


def bursty_rows(count, *, seconds, burst):
    """Rows over so many seconds. Half come in bursts, with `burst` rows in each of three seconds running."""
    chance, times = random.Random(1), []
    for start in chance.sample(range(0, seconds, 10), count // 2 // (3 * burst) or 1):
        times += [start + offset for offset in (1, 2, 3) for _ in range(burst)]
    times += [chance.randrange(0, seconds, 10) for _ in range(count - len(times))]
    return [{"id": number, "at": stamp(time)} for number, time in enumerate(sorted(times), 1)]


class TimedApi(LoopbackServer):
    """`rows` are in the order of `at`. `edges` says which ends of a range it includes, as in `[)`."""

    def __init__(self, rows, *, cap, edges="[)", gives_total=False):
        super().__init__(self._page)
        self.rows, self.cap, self.edges, self.gives_total = rows, cap, edges, gives_total
        self.intercept = lambda request: None

    def source(self, *, size, page=10):
        source = {"type": "http", "url": self.url, "records": "data", "result_cap": self.cap}
        source |= {"paginate": {"type": "offset", "size": page}} | ({"total": "total"} if self.gives_total else {})
        return source | {"windows": {"from_param": "from", "to_param": "to", "size": size}}

    def _page(self, request):
        if reply := self.intercept(request):
            return reply
        query, at = request.query, lambda row: row["at"]
        first = (bisect_left if self.edges[0] == "[" else bisect_right)(self.rows, query.get("from", ""), key=at)
        last = (bisect_right if self.edges[1] == "]" else bisect_left)(self.rows, query.get("to", "9"), key=at)
        start = first + int(query["offset"])
        rows = self.rows[start : min(start + int(query["limit"]), last, first + self.cap)]
        return Reply({"data": rows} | ({"total": last - first} if self.gives_total else {}))


def read_through_a_kill(private_cluster, project_on, *, rows, cap, gives_total):
    """Kill the only worker while it waits for a page, once as many have been asked for as would hold half the rows."""
    cluster, page, killed = private_cluster(variables={"ROWCALL_LEASE": "2s"}), cap // 4, threading.Event()
    project, fatal = project_on(cluster), rows // page // 2
    with TimedApi(bursty_rows(rows, seconds=rows * 100, burst=cap * 3 // 5), cap=cap, gives_total=gives_total) as api:
        api.intercept = lambda request: Reply(status=503, held_until=killed) if request.number == fatal else None
        project.define(api.source(size="100d", page=page), incremental={"field": "at", "start": stamp(0)})
        project.command("run", project.sync, "--detach", "--job-run-id", "killed")
        wait_until(lambda: len(api.requests) >= fatal, "the fatal request")
        cluster.workers[0].stop()
        killed.set()
        cluster.start_workers()
        assert_whole(project, project.run(job_run_id="killed"), api.rows)
