"""A stand-in for Elasticsearch: its points in time, slices and bulk API, and a hook to spoil any reply."""

import json

from rowcall.connectors.testing import LoopbackServer, Reply

SHARDS = {"total": 3, "successful": 3, "skipped": 1, "failed": 0}
FIRST_SORT_VALUE = 2**60 + 1  # Too large for a float to hold.


def error(status, kind, reason="private words", **more):
    cause = {"type": kind, "reason": reason}
    return Reply({"error": {"root_cause": [cause], **cause, **more}, "status": status}, status)


def read_whole(source, lanes=1):
    """The rows of each chain, each checked against its total, as the engine would."""
    chains = []
    for position in source.parts(lanes):
        pages = []
        while position:
            pages.append(source.fetch(last := position))
            position = pages[-1].next
        chains.append([row for page in pages for row in page.rows])
        assert len(chains[-1]) == pages[0].total
    source.release(last)
    return chains


class FakeElasticsearch(LoopbackServer):
    """It has the one index, `orders`, and takes every query for `match_all`."""

    def __init__(self, documents):
        super().__init__(self._spoiled)
        self.documents = documents
        self.version = (8, 17)
        self.vectors = set()  # The fields that are mapped as vectors.
        self.snapshots = {}
        self.opened = 0
        self.spoil = lambda request, reply: None  # May change the reply, or return another.
        self.refuse = lambda verb, name, document: None  # May return a bulk item, in place of doing the action.
        self.actions = []

    def block(self, **keys):
        return {"type": "elasticsearch", "url": self.url, "index": "orders"} | keys

    @property
    def pages(self):
        return [request.json for request in self.requests if request.path == "/_search" and request.json["size"]]

    def _spoiled(self, request):
        reply = self._reply(request)
        reply = self.spoil(request, reply) or reply
        if self.version >= (7, 14):
            reply.headers.append(("X-Elastic-Product", "Elasticsearch"))
        return reply

    def _reply(self, request):
        match request.method, request.path.split("/")[1:]:
            case "GET", [""]:
                return Reply({"version": {"number": "{}.{}.0".format(*self.version)}})
            case "POST", ["orders", "_pit"]:
                self.opened += 1
                self.snapshots[f"pit{self.opened}"] = list(self.documents.items())
                shards = {"_shards": dict(SHARDS)} if self.version >= (8, 16) else {}
                return Reply({"id": f"pit{self.opened}"} | shards)
            case "DELETE", ["_pit"]:
                self.snapshots.pop(request.json["id"].partition("@")[0], None)
                return Reply({"succeeded": True, "num_freed": 3})
            case "POST", ["_search"]:
                return self._search(request.json, request.number)
            case "POST", ["orders", "_bulk"]:
                return self._bulk(request)
        return error(404, "index_not_found_exception")

    def _search(self, search, number):
        name = search["pit"]["id"].partition("@")[0]
        if name not in self.snapshots:
            return error(
                404, "search_phase_execution_exception", caused_by={"type": "search_context_missing_exception"}
            )
        part = search.get("slice", {"id": 0, "max": 1})
        if search["size"] > 10_000 or ("slice" in search and (self.version < (7, 15) or part["max"] < 2)):
            return error(400, "illegal_argument_exception")
        if "exclude_vectors" in search.get("_source", {}) and self.version < (8, 19):
            return error(400, "parsing_exception")
        hidden = self.vectors if search.get("_source", {}).get("exclude_vectors", self.version >= (9, 2)) else ()
        matches = [
            {
                "_index": "orders",
                "_id": key,
                "_source": {field: value for field, value in document.items() if field not in hidden},
                "sort": [FIRST_SORT_VALUE + place],
            }
            for place, (key, document) in enumerate(self.snapshots[name])
            if place % part["max"] == part["id"]
        ]
        hits = {"hits": [hit for hit in matches if hit["sort"] > search.get("search_after", [0])][: search["size"]]}
        if search["track_total_hits"]:
            hits["total"] = {"value": len(matches), "relation": "eq"}
        return Reply({"pit_id": f"{name}@{number}", "timed_out": False, "_shards": dict(SHARDS), "hits": hits})

    def _bulk(self, request):
        if request.headers["Content-Type"] != "application/x-ndjson" or not request.body.endswith(b"\n"):
            return error(406, "media_type_header_exception")
        lines, items = map(json.loads, request.body.splitlines()), []
        for line in lines:
            [(verb, target)] = line.items()
            name, document = target["_id"], None if verb == "delete" else next(lines)
            self.actions.append((verb, name))
            items.append({verb: self.refuse(verb, name, document) or self._apply(verb, name, document)})
        return Reply({"items": items})

    def _apply(self, verb, name, document):
        if verb == "delete":
            found = self.documents.pop(name, None) is not None
            return {"status": 200, "result": "deleted"} if found else {"status": 404, "result": "not_found"}
        if verb == "update":
            if name not in self.documents:
                return {"status": 404, "error": {"type": "document_missing_exception"}}
            before, self.documents[name] = self.documents[name], self.documents[name] | document["doc"]
            is_noop = before == self.documents[name] and document.get("detect_noop", True)
            return {"status": 200, "result": "noop" if is_noop else "updated"}
        if verb == "create" and name in self.documents:
            return {"status": 409, "error": {"type": "version_conflict_engine_exception"}}
        self.documents[name] = document
        return {"status": 201, "result": "created"}
