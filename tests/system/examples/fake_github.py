"""GitHub's lists of issues, comments and reactions, with the defaults and paging that its REST API documents."""

from datetime import UTC, datetime, timedelta
from itertools import count
from urllib.parse import urlencode

from rowcall.connectors.testing import LoopbackServer, Reply

TOKEN = "github_pat_sesame"


class FakeGithub(LoopbackServer):
    def __init__(self, *repositories):
        super().__init__(self._answer_list)
        self.issues = {name: [] for name in repositories}
        self.comments = {name: [] for name in repositories}
        self.reactions = {}  # By an issue's id: its reactions, or the status that says it has gone.
        self.comments_cap = 30_000  # Where a repository's list of comments ends, with no sign.
        self.before_reply = lambda request: None
        self._ids = count(3_000_000_000)
        self._minutes = count()

    def open_issue(self, repository, **fields):
        number = len(self.issues[repository]) + 1
        url = f"{self.url}/repos/{repository}/issues/{number}"
        usual = {"number": number, "url": url, "title": f"Issue {number}", "state": "open", "labels": []}
        self.issues[repository].append(self._new(usual | fields))
        return self.issues[repository][-1]

    def comment(self, repository, issue, body):
        self.comments[repository].append(self._new({"issue_url": issue["url"], "body": body}))
        return self.comments[repository][-1]

    def react(self, issue, content):
        self.reactions.setdefault(issue["id"], []).append(self._new({"content": content}))

    def edit(self, item, **fields):
        item.update(fields, updated_at=self._stamp())

    def _new(self, fields):
        stamp = self._stamp()
        return {"id": next(self._ids), "user": {"login": "octocat"}, "created_at": stamp, "updated_at": stamp} | fields

    def _stamp(self):
        return f"{datetime(2024, 1, 1, tzinfo=UTC) + timedelta(minutes=next(self._minutes)):%Y-%m-%dT%H:%M:%SZ}"

    def _answer_list(self, request):
        self.before_reply(request)
        if not request.headers["User-Agent"]:
            return Reply(b"Request forbidden by administrative rules.", 403)
        if request.headers["Authorization"] != f"Bearer {TOKEN}":
            return Reply({"message": "Bad credentials"}, 401)
        names, query = list(self.issues), request.query
        match request.path.split("/")[1:]:
            case ["repos", owner, name, *rest] if f"{owner}/{name}" in names:
                repository = f"{owner}/{name}"
            case ["repositories", number, *rest]:
                repository = names[int(number)]
            case _:
                return Reply({"message": "Not Found"}, 404)
        match rest:
            case ["issues"]:
                wanted = [row for row in self.issues[repository] if query.get("state", "open") in ("all", row["state"])]
                rows = _listed(wanted, {"direction": "desc"} | query)
            case ["issues", "comments"]:
                rows = _listed(self.comments[repository], query)[: self.comments_cap]
            case ["issues", number, "comments"]:
                rows = [row for row in self.comments[repository] if row["issue_url"].endswith(f"/{number}")]
            case ["issues", number, "reactions"]:
                rows = self.reactions.get(self.issues[repository][int(number) - 1]["id"], [])
            case _:
                rows = 404
        if isinstance(rows, int):
            return Reply({"message": "It is not here."}, rows)
        # GitHub's links name a repository by its number.
        return _page(rows, query, f"{self.url}/repositories/{names.index(repository)}/{'/'.join(rest)}")


def _listed(rows, query):
    since = datetime.fromisoformat(query.get("since", "2000-01-01T00:00:00Z"))
    rows = [row for row in rows if datetime.fromisoformat(row["updated_at"]) > since]
    field = f"{query.get('sort', 'created')}_at"
    return sorted(rows, key=lambda row: row[field], reverse=query.get("direction") == "desc")


def _page(rows, query, address):
    size, page = min(int(query.get("per_page", 30)), 100), int(query.get("page", 1))
    links = ({"prev": page - 1} if page > 1 else {}) | ({"next": page + 1} if page * size < len(rows) else {})
    header = ", ".join(f'<{address}?{urlencode(query | {"page": to})}>; rel="{rel}"' for rel, to in links.items())
    return Reply(rows[(page - 1) * size : page * size], headers=[("Link", header)] if header else [])
