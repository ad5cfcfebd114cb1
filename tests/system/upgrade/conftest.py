from contextlib import closing
from types import SimpleNamespace

import pytest

pytest.register_assert_rewrite("system.upgrade.scenes", "system.upgrade.stage")

from support.api import Client, running_api  # noqa: E402
from support.cluster import running_cluster  # noqa: E402
from support.project import Project  # noqa: E402
from system.upgrade import scenes  # noqa: E402
from system.upgrade.releases import RELEASES  # noqa: E402
from system.upgrade.stage import Stage, printed  # noqa: E402


@pytest.fixture(scope="session", params=RELEASES, ids=lambda release: release.version)
def release(request, tmp_path_factory):
    """An unpacked release: its `folder`, and the `variables` that make a command run it."""
    folder = tmp_path_factory.mktemp("release")
    return SimpleNamespace(folder=folder, variables=request.param.unpack(folder))


@pytest.fixture(scope="module")
def stage(release, postgres, tmp_path_factory):
    with running_cluster(postgres, tmp_path_factory.mktemp("cluster"), workers=0) as cluster:
        project = Project(tmp_path_factory.mktemp("project"), cluster, postgres.create_database("warehouse"))
        with closing(project), closing(Stage(project, release.variables)) as shared:
            yield shared


@pytest.fixture(scope="module")
def left(stage):
    """What each scene left, once the release has stopped, the store is migrated and today's worker has started."""
    project = stage.project
    [worker] = project.cluster.start_workers(variables=stage.release_variables)
    results = stage.play({name: scene(stage, name) for name, scene in scenes.SCENES.items()})
    stage.mend_store()
    results |= scenes.stop_with_work_pending(stage, worker)

    early = project.command("runs")
    applied = project.command("migrate", "--json").receipt["applied"]
    receipts = {each["job_run_id"]: each for each in printed(project.command("runs", "--limit", 1000, "--json"))}
    results["migration"] = SimpleNamespace(early=early, applied=applied, receipts=receipts, dump=stage.store.dump())
    project.cluster.start_workers()
    return results


@pytest.fixture(scope="module")
def client(stage, left, tmp_path_factory):
    """For today's API, with a token that the release made."""
    with (
        running_api(stage.project.cluster, tmp_path_factory.mktemp("api")) as api,
        Client(api.url, left["tokens"].admin) as session,
    ):
        yield session
