"""A sync's name belongs to one workspace."""

import pytest

from rowcall import UsageError
from support.receiver import Receiver


@pytest.fixture
def write(project, shop):
    """Call it with a workspace to write the project there. Each has a destination of its own."""
    with Receiver() as receiver:
        receiver.refuse_ids(1)
        shop.rows = [{"id": 1}, {"id": 2}]

        def write(workspace, name=project.sync):
            sync = {"source": shop.source(), "mode": "upsert", "key": ["id"], "schedule": "0 0 1 1 *"}
            sync["destination"] = {"type": "http", "url": f"{receiver.url}/{workspace}"}
            project.write({"workspace": f"{workspace}_{project.sync}", "syncs": {name: sync}})

        write("a")
        assert project.run()["owed"] == 1
        yield write


def holder(project):
    query = "SELECT left(workspace, 1) AS workspace, schedule FROM sync_definitions WHERE name = %s"
    return tuple(project.cluster.store.query(query, [project.sync])[0].values())


def test_another_workspace_is_refused_and_changes_nothing(project, write):
    write("b")
    with pytest.raises(UsageError, match=f"belongs to the workspace a_{project.sync}"):
        project.run()
    owing = ["--sync", project.sync]
    for words in (["apply"], ["retry", *owing], ["discard", *owing], ["state", "reset", project.sync]):
        command = project.command(*words)
        assert (command.returncode, "--from-workspace" in command.err) == (2, True), words
    assert holder(project) == ("a", "0 0 1 1 *")
    assert len(project.cluster.store.query("SELECT 1 FROM sync_runs WHERE sync = %s", [project.sync])) == 1


def test_a_workspace_is_renamed_on_purpose(project, write):
    write("b")
    assert project.command("apply", "--from-workspace", "other").returncode == 2
    assert project.command("apply", "--from-workspace", f"a_{project.sync}").returncode == 0
    assert holder(project)[0] == "b"


def test_a_pruned_name_is_free_once_it_owes_nothing(project, write):
    write("a", f"{project.sync}_next")
    assert project.command("apply", "--prune").returncode == 0
    write("b")
    assert project.command("apply").returncode == 2
    write("a", f"{project.sync}_next")
    project.command("discard", "--sync", project.sync)
    write("b")
    assert (project.command("apply").returncode, holder(project)[0]) == (0, "b")
