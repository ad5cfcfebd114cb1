"""Stripe's lists: newest first, at most 100 at a time, and continued with `starting_after`."""

from collections import defaultdict
from itertools import count

from rowcall.connectors.testing import LoopbackServer, Reply

KEY = "rk_test_sesame"


class FakeStripe(LoopbackServer):
    def __init__(self):
        super().__init__(self._answer_list)
        self.objects = defaultdict(list)  # By path, oldest first.
        self._numbers = count(1)

    def add(self, path, **fields):
        number = next(self._numbers)
        # Ids are in no order, and several objects share a second.
        usual = {"id": f"obj_{number * 7919 % 10007}", "created": 1_700_000_000 + number // 3, "metadata": {}}
        if path.endswith("/lines"):
            del usual["created"]
        self.objects[path].append(usual | fields)
        return self.objects[path][-1]

    def _answer_list(self, request):
        query = request.query
        if request.headers["Authorization"] != f"Bearer {KEY}":
            return _refusal(401)
        known = {"limit", "starting_after", "created[gte]"}
        is_subscriptions = request.path == "/v1/subscriptions"
        limit, since = int(query.get("limit", 10)), query.get("created[gte]", "0")
        if query.keys() - known - ({"status"} if is_subscriptions else set()) or limit > 100 or not since.isdigit():
            return _refusal(400)
        rows = [row for row in reversed(self.objects[request.path]) if row.get("created", 0) >= int(since)]
        if is_subscriptions and query.get("status") != "all":
            rows = [row for row in rows if row.get("status") != "canceled"]
        if "starting_after" in query:
            rows = rows[[row["id"] for row in rows].index(query["starting_after"]) + 1 :]
        shown = [self._with_lines(request.path, row) for row in rows[:limit]]
        return Reply({"object": "list", "url": request.path, "has_more": len(rows) > limit, "data": shown})

    def _with_lines(self, path, row):
        lines = self.objects.get(f"{path}/{row['id']}/lines")
        return row | {"lines": {"object": "list", "has_more": len(lines) > 10, "data": lines[:10]}} if lines else row


def _refusal(status):
    return Reply({"error": {"type": "invalid_request_error", "message": "Not like this."}}, status)
