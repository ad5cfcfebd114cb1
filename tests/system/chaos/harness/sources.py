"""Sources. Each serves the rows that it is given, and gives its block of the project file."""

import copy
import csv

import psycopg

from rowcall.connectors.testing import PagedApi, Reply

from .modes import MODES

FIELDS = ("id", "name", "version")
_PARENTS = 5
# A later mirror's read misses these, so that its look must find them. The run before it delivered both.
_DODGING_IDS = (19, 28)
_LOOKS = "SELECT looks FROM sync_runs WHERE sync = %s ORDER BY id DESC LIMIT 1"


class Api:
    """Its pages are large enough to be decoded as columns, where a sync allows that."""

    def __init__(self, scene, paginator=None):
        self._api = scene.stack.enter_context(PagedApi())
        self._api.on_request(self._page)
        self.block = self._api.source(paginator or scene.schedule.source, size=1000)
        self.ends_early = False
        self._scene, self._dodges = scene, False
        if incremental := MODES[scene.schedule.mode].keys.get("incremental"):
            scene.sync["incremental"] = incremental | {"param": "since"}

    def serve(self, rows):
        self._dodges = bool(self._api.rows) and "mirror" in self._scene.schedule.mode
        self._api.rows = [dict(zip(FIELDS, row, strict=True)) for row in rows]

    def _rows_for(self, request):
        since = int(request.query.get("since", 0))
        return [row for row in self._api.rows if row["version"] > since]

    def _page(self, request):
        view = copy.copy(self._api)
        view.rows = self._rows_for(request)
        try:
            if self._dodges and not self._scene.rig.store.query(_LOOKS, [self._scene.name])[0]["looks"]:
                view.rows = [row for row in view.rows if row["id"] not in _DODGING_IDS]
        except psycopg.OperationalError:
            return Reply(status=503)
        page = view.page(request)
        if self.ends_early and view.start_of(request) >= len(view.rows) // 2:
            page.body = {"data": [], "meta": {"total": len(view.rows), "next": None}}
        return page


class ApiOfParents(Api):
    """Each row belongs to one parent, and another sync's source lists those."""

    def __init__(self, scene):
        super().__init__(scene, "cursor")
        parents = scene.stack.enter_context(PagedApi({"id": number} for number in range(_PARENTS)))
        name, unused = f"{scene.name}_parents", {"type": "file", "path": "unused.jsonl"}
        scene.syncs[name] = {"source": parents.source("cursor", size=2), "destination": unused, "mode": "replace"}
        self.block |= {"path": "/{parent.id}/cursor", "for_each": {"sync": name, "as": "parent"}}

    def _rows_for(self, request):
        parent = int(request.path.split("/")[1])
        return [row for row in super()._rows_for(request) if row["id"] // 7 % _PARENTS == parent]


class Table:
    """It is on the store's server, and goes down with it."""

    def __init__(self, scene):
        self._database = scene.rig.source
        self._table = scene.name
        self.block = {"type": "postgres", "url": self._database.url, "table": self._table}
        self._database.query(f"CREATE TABLE {self._table} (id bigint PRIMARY KEY, name text, version bigint)")
        scene.stack.callback(self._database.query, f"DROP TABLE {self._table}")

    def serve(self, rows):
        with self._database.connect() as conn:
            conn.execute(f"TRUNCATE {self._table}")
            with conn.cursor().copy(f"COPY {self._table} FROM STDIN") as copy:
                for row in rows:
                    copy.write_row(row)


class Csv:
    def __init__(self, scene):
        self._file = scene.directory / "source.csv"
        self._poison, self._random = scene.schedule.poison, scene.random
        self.block = {"type": "file", "path": str(self._file)}

    def serve(self, rows, *, with_poison=False):
        lines = list(rows)
        for number in range(self._poison if with_poison else 0):
            lines.insert(self._random.randrange(1, len(lines)), (-number, "one", "cell", "too many"))
        with self._file.open("w", newline="") as file:
            csv.writer(file).writerows([FIELDS, *lines])


SOURCES = {"offset": Api, "cursor": Api, "for_each": ApiOfParents, "table": Table, "csv": Csv}
