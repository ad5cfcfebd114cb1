"""A seeded API whose rows change between requests, and which knows which of them stood and which lived."""

import random
from dataclasses import dataclass
from datetime import UTC, datetime, timedelta
from urllib.parse import urlencode

from rowcall.connectors.testing import LoopbackServer, Reply

ORDERS = ("id", "-id", "updated_at", "-updated_at", "name")
PAGINATORS = ("offset", "page", "page_link", "offset_link", "cursor", "keyset")


@dataclass(frozen=True)
class Schedule:
    seed: int
    order: str
    paginator: str
    has_total: bool
    sizing: str  # The API honours the page size that it is asked for, caps it, or has a fixed one.
    has_key: bool
    purpose: str  # append, replace, incremental or mirror
    rows: int
    size: int
    concurrency: int
    changes_a_request: float

    @classmethod
    def draw(cls, seed):
        draw = random.Random(seed)
        has_key = draw.random() < 0.7
        return cls(
            seed=seed,
            order=draw.choice(ORDERS),
            paginator=draw.choice(PAGINATORS),
            has_total=draw.random() < 0.5,
            sizing=draw.choice(["honours", "caps", "fixed"]),
            has_key=has_key,
            purpose=draw.choice(["append", "replace", "incremental", "mirror"][: 4 if has_key else 3]),
            rows=draw.randint(60, 300),
            size=draw.randint(10, 30),
            concurrency=draw.choice([1, 8]),
            changes_a_request=draw.choice([0.05, 0.2, 0.5, 0.5]),
        )

    @property
    def is_numbered(self):
        return self.paginator not in ("cursor", "keyset")

    @property
    def can_overlap(self):
        return not (self.paginator.startswith("page") and self.sizing == "fixed")


class BusyList:
    """`rows` are those that pass the API's filter, and `hidden` the others."""

    def __init__(self, schedule):
        self.schedule = schedule
        self._random = random.Random(-schedule.seed)
        self._field, self._descends = schedule.order.lstrip("-"), schedule.order.startswith("-")
        self._clock = datetime.now(UTC) - timedelta(days=30)
        ids = list(range(1, schedule.rows + 21))
        self._random.shuffle(ids)
        everything = [self._version(row_id) for row_id in ids]
        self.rows, self.hidden, self._last_id = self._sorted(everything[20:]), everything[:20], len(ids)
        self._clock = datetime.now(UTC)
        self.before_request = {}  # Changes of a test's own, by the request's number.
        self.begin(busy=False)

    def begin(self, *, busy):
        """A read begins."""
        self._is_busy, self.requests = busy, 0
        self.stood = {row["id"]: row for row in self.rows}
        self.lived = set(self.stood)
        self.ever = list(self.rows)
        self.moved_up, self.moved_down = set(), set()

    def page(self, query):
        """The rows asked for, the query for the next page if there is one, and the total."""
        if self._is_busy and self.requests and self._random.random() < self.schedule.changes_a_request:
            self._change()
        self.requests += 1
        self.before_request.get(self.requests, lambda: None)()
        schedule = self.schedule
        asked = int(query.get("limit", schedule.size))
        size = {"honours": asked, "caps": min(asked, schedule.size), "fixed": schedule.size}[schedule.sizing]
        rows = [row for row in self.rows if row["updated_at"] >= query.get("since", "")]
        start = int(query.get("offset", 0)) + (int(query.get("page", 1)) - 1) * size
        if "after" in query:
            last = type(rows[0][self._field])(str(query["after"]).removeprefix("c:")) if rows else None
            start = sum((row[self._field] >= last) if self._descends else (row[self._field] <= last) for row in rows)
        served = rows[start : start + size]
        following = {
            "page_link": {"page": int(query.get("page", 1)) + 1},
            "offset_link": {"offset": start + size},
            "cursor": {"after": served and f"c:{served[-1][self._field]}"},
        }.get(schedule.paginator)
        return served, following if start + size < len(rows) else None, len(rows)

    def _version(self, row_id):
        self._clock += timedelta(milliseconds=1)
        updated_at = self._clock.isoformat(timespec="microseconds").replace("+00:00", "Z")
        return {"id": row_id, "name": f"n{self._random.getrandbits(60):020}", "updated_at": updated_at}

    def _sorted(self, rows):
        return sorted(rows, key=lambda row: row[self._field], reverse=self._descends)

    def insert(self):
        self._last_id += 1
        self._put(None, self._version(self._last_id))

    def edit(self, index):
        self._put(index, self._version(self.rows[index]["id"]))

    def delete(self, index):
        self.lived.discard(self.rows[index]["id"])
        self._put(index, None)

    def _change(self):
        kind = self._random.choice(["insert", "delete", "edit", "edit", "hide", "show"])
        index = self._random.randrange(len(self.rows))
        if kind == "insert":
            self.insert()
        elif kind == "edit":
            self.edit(index)
        elif kind != "show":
            self.hidden += [self.rows[index]] * (kind == "hide")
            self.delete(index)
        elif self.hidden:
            self._put(None, self.hidden.pop(index % len(self.hidden)))

    def _put(self, index, arrival):
        """Take out the row at `index`, if any, and add `arrival`, if any."""
        before, rows = {row["id"]: place for place, row in enumerate(self.rows)}, list(self.rows)
        if index is not None:
            self.stood.pop(rows.pop(index)["id"], None)
        self.rows = self._sorted([*rows, arrival] if arrival else rows)
        self.ever += [arrival] if arrival else []
        for place, row in enumerate(self.rows):
            if shift := place - before.get(row["id"], place):
                (self.moved_down if shift > 0 else self.moved_up).add(row["id"])


class BusyApi(LoopbackServer):
    def __init__(self, schedule):
        self.list = BusyList(schedule)
        super().__init__(self._answer)

    def source(self):
        schedule = self.list.schedule
        size = schedule.size * (2 if schedule.sizing == "caps" else 1)
        paginate = {
            "offset": {"type": "offset", "size": size},
            "page": {"type": "page", "size": size, "size_param": "limit"},
            "cursor": {"type": "cursor", "next": "next", "param": "after"},
            "keyset": {"type": "keyset", "field": schedule.order.lstrip("-"), "param": "after"},
        }.get(schedule.paginator, {"type": "link"})
        source = {"type": "http", "url": self.url, "records": "data", "paginate": paginate}
        source |= {} if "size" in paginate else {"params": {"limit": size}}
        return source | ({"total": "total"} if schedule.has_total else {})

    def _answer(self, request):
        rows, following, total = self.list.page(request.query)
        reply = Reply({"data": rows} | ({"total": total} if self.list.schedule.has_total else {}))
        if self.list.schedule.paginator == "cursor":
            reply.body["next"] = following and following["after"]
        elif following:
            reply.headers.append(("Link", f'<{self.url}/?{urlencode(request.query | following)}>; rel="next"'))
        return reply
