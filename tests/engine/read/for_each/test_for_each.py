"""One read for each value, or for each row of another sync's source."""

import threading

import pytest

from rowcall.connectors.testing import LoopbackServer, Reply
from rowcall.records.errors import UsageError
from support.project import QUICK_RETRY
from support.shop import at, counts


class Tree(LoopbackServer):
    """Serves the list at each path, two rows a page."""

    def __init__(self):
        super().__init__(self._page)
        self.lists = {}
        self.intercept = lambda request: None

    def source(self, path, **for_each):
        block = {"type": "http", "url": self.url, "path": path, "paginate": {"type": "page"}}
        return block | ({"for_each": for_each} if for_each else {})

    def _page(self, request):
        if request.path not in self.lists:
            return Reply(status=404)
        start = (int(request.query["page"]) - 1) * 2
        return self.intercept(request) or Reply(self.lists[request.path][start : start + 2])


@pytest.fixture
def tree():
    with Tree() as server:
        yield server


def define_family(project, tree, for_each=None, **keys):
    issues = tree.source("/{repo}/issues", values=["a", "b"], **{"as": "repo"})
    comments = tree.source("/{repo}/issues/{issue.number}", **{"sync": "issues", "as": "issue"} | (for_each or {}))
    destination = {"type": "postgres", "url": project.warehouse.url, "table": project.table}
    defaults = {"mode": "append", "destination": destination, "retry": QUICK_RETRY}
    columns = {"id": "id", "repo": "repo", "title": "issue.title"}
    child = {"source": comments, "columns": columns, "key": ["id"]} | keys
    project.write({"defaults": defaults, "syncs": {"issues": {"source": issues}, project.sync: child}})


def plant(tree, issues):
    """Returns the rows that the family's child should deliver."""
    expected = []
    for repo in "ab":
        tree.lists[f"/{repo}/issues"] = [{"number": n, "title": f"{repo}{n}", "body": "long"} for n in range(issues)]
        for n in range(issues):
            ids = range(len(expected), len(expected) + n % 4)
            tree.lists[f"/{repo}/issues/{n}"] = [{"id": id} for id in ids]
            expected += [{"id": id, "repo": repo, "title": f"{repo}{n}"} for id in ids]
    return expected


def test_children_of_children_arrive_once_with_their_parents_in_scope(project, tree):
    expected = plant(tree, 21)
    define_family(project, tree)
    assert counts(project.run()) == {"read": len(expected), "delivered": len(expected)}
    assert project.rows() == expected


def test_parents_may_have_the_very_same_pages(project, tree):
    tree.lists = {f"/{name}": [{"id": 1}, {"id": 2}, {"id": 3}] for name in ("a", "b%20c%2F")}
    project.define(tree.source("/{name}", values=["a", "b c/"], **{"as": "name"}), key=["id"])
    assert project.run()["counts"]["delivered"] == 6


def test_a_vanished_parent_fails_the_run_unless_its_status_is_named(project, tree):
    expected = [row for row in plant(tree, 4) if row["title"] != "b3"]
    del tree.lists["/b/issues/3"]
    define_family(project, tree)
    message = project.run_to_failure()["error"]["message"]
    assert "issue.number=3, repo=b" in message and "gone_status: [404]" in message
    define_family(project, tree, {"gone_status": 404})
    project.run()
    assert project.rows() == expected


def test_a_wrong_path_is_not_taken_for_vanished_parents(project, tree):
    tree.lists = {f"/{repo}/issues": [{"number": 1}, {"number": 2}] for repo in "ab"}
    define_family(project, tree, {"gone_status": 404})
    assert "All 4 parents" in project.run_to_failure()["error"]["message"]


@pytest.mark.parametrize("path", ["/b/issues", "/b/issues/3"])
def test_a_failed_read_of_a_parent_or_a_child_is_resumed(project, tree, path):
    expected = plant(tree, 6)
    define_family(project, tree)
    tree.intercept = lambda request: Reply(status=503) if (request.path, request.query["page"]) == (path, "2") else None
    receipt = project.run_to_failure()
    tree.intercept = lambda request: None
    assert project.command("resume", receipt["job_run_id"]).returncode == 0
    assert project.rows() == expected


def test_a_child_whose_rows_shift_is_read_again(project, tree):
    tree.lists["/a"] = [{"id": 1}, {"id": 2}, {"id": 2}, {"id": 4}]
    project.define(tree.source("/{name}", values=["a"], **{"as": "name"}), key=["id"])
    project.run()
    assert project.rows() == [{"id": 1}, {"id": 2}, {"id": 4}]


def test_each_value_has_its_own_mark(project, tree):
    tree.lists = {"/a": [{"id": 1, "changed": at()}], "/b": [{"id": 2, "changed": at(days=-9)}]}
    project.define(tree.source("/{name}", values=["a", "b"], **{"as": "name"}), incremental={"field": "changed"})
    project.run()
    tree.lists["/b"].append({"id": 3, "changed": at(days=-5)})
    assert counts(project.run()) == {"read": 3, "delivered": 1, "unchanged": 2}


def test_values_are_bound_in_a_query(project):
    source = {"type": "postgres", "url": project.warehouse.url, "query": "SELECT :word::text AS id"}
    project.define(source | {"for_each": {"values": ["it's", "two"], "as": "word"}})
    project.run()
    assert project.rows() == [{"id": "it's"}, {"id": "two"}]


def test_a_misspelt_field_of_the_parent_is_named(project, tree):
    plant(tree, 2)
    define_family(project, tree)
    project.write(project.file.read_text().replace("issue.number", "issue.numbr"))
    assert "Did you mean `number`?" in project.run_to_failure()["error"]["message"]


@pytest.mark.parametrize(
    ("for_each", "advice"),
    [
        ({"sync": "isues"}, "Did you mean `issues`?"),
        ({"as": "repo"}, "already the name"),
        ({"values": [1]}, "not both"),
    ],
)
def test_a_wrong_loop_is_refused_by_line(project, tree, for_each, advice):
    define_family(project, tree, for_each)
    with pytest.raises(UsageError, match=rf"rowcall.yaml:\d+: .*{advice}"):
        project.run()


def test_parents_are_spread_over_workers(project_on, two_workers, tree):
    project, names = project_on(two_workers), [str(n) for n in range(8)]
    tree.lists = {f"/{name}": [] for name in names}

    def workers():
        return {request.headers["X-Worker"] for request in tree.requests}

    def hold_until_both_ask(request):
        if len(workers()) == 2:
            both_ask.set()
        return Reply([], held_until=both_ask)

    both_ask, tree.intercept = threading.Event(), hold_until_both_ask
    source = tree.source("/{name}", values=names, **{"as": "name"}) | {"headers": {"X-Worker": "${WORKER_NAME}"}}
    project.define(source)
    assert project.run()["status"] == "completed"
    assert len(workers()) == 2


@pytest.mark.parametrize("is_interrupted", [False, True])
def test_a_parent_that_is_listed_twice_is_read_once(project, tree, is_interrupted):
    expected = plant(tree, 4)
    tree.lists["/a/issues"] += [{"number": 1, "title": "a1", "body": "edited"}] * 2
    define_family(project, tree)
    if is_interrupted:
        tree.intercept = lambda r: Reply(status=503) if (r.path, r.query["page"]) == ("/a/issues", "3") else None
    receipt = project.run_to_any_end()
    tree.intercept = lambda request: None
    if is_interrupted:
        assert project.command("resume", receipt["job_run_id"]).returncode == 0
    assert project.rows() == expected


@pytest.mark.parametrize("status", [404, 409])
def test_a_refused_later_page_does_not_mean_that_its_parent_is_gone(project, shop, status):
    shop.page_size, shop.rows = 1, [{"id": 1}, {"id": 2}]
    shop.intercept = lambda request: Reply(status=status) if "cursor" in request.query else None
    project.define(shop.source(path="/{name}", for_each={"values": ["a"], "as": "name", "gone_status": status}))
    assert "That was for name=a" in project.run_to_failure()["error"]["message"]


def test_a_json_null_stays_one_beside_its_parent(project):
    source = {"type": "postgres", "url": project.warehouse.url, "query": "SELECT :n::int AS id, 'null'::jsonb AS j"}
    project.define(source | {"for_each": {"values": [1], "as": "n"}}, columns={"id": "n", "j": "j"})
    project.run()
    assert project.warehouse.query(f"SELECT j::text FROM {project.table}") == [{"j": "null"}]


def test_a_corrected_dead_letter_still_has_its_parent(project):
    project.file.with_name("north.jsonl").write_text('{"id": 1}\n{"id": 2\n')
    source = {"type": "file", "path": "{region}.jsonl", "for_each": {"values": ["north"], "as": "region"}}
    project.define(source, columns={"id": "id", "region": "region"})
    project.run()
    correct = "UPDATE sync_dead_letters SET correction = %s WHERE sync = %s"
    project.cluster.store.query(correct, [b'{"id": 2}', project.sync])
    assert project.command("retry", "--sync", project.sync).returncode == 0
    assert project.rows() == [{"id": 1, "region": "north"}, {"id": 2, "region": "north"}]
