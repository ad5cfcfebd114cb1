import json

NO_CLUSTER = {"ROWCALL_DATABASE_URL": "", "ROWCALL_BROKER_URL": ""}


def test_init_writes_a_valid_project_and_never_overwrites_one(project):
    assert project.command("init").returncode == 0
    assert project.command("check", variables=NO_CLUSTER).returncode == 0
    project.write("mine")
    assert (project.command("init").returncode, project.file.read_text()) == (2, "mine")


def test_check_names_a_variable_that_the_local_worker_would_lack(project, api):
    project.define(api.source("link"), destination={"url": "${UNSET_URL}"})
    check = project.command("check", variables=NO_CLUSTER)
    assert (check.returncode, "UNSET_URL" in check.err) == (2, True)


def test_the_file_may_be_named_before_or_after_the_command(project, api):
    project.define(api.source("link"))
    project.file.rename(project.file.with_name("other.yaml"))
    assert "rowcall init" in project.command("check").err
    assert project.command("check", "-f", "other.yaml").returncode == 0
    assert project.command("-f", "other.yaml", "check").returncode == 0


def test_apply_stores_the_definition_and_starts_no_run(project, api):
    project.define(api.source("link"))
    assert json.loads(project.command("apply", "--json").out) == {"sync": project.sync}
    assert project.command("runs", "--json", "--sync", project.sync).out == ""
    assert {"name": project.sync} in project.cluster.store.query("SELECT name FROM sync_definitions")


def test_migrate_sets_up_an_empty_store_once(project, postgres):
    empty = {"ROWCALL_DATABASE_URL": postgres.create_database("store").url}
    applied = [json.loads(project.command("migrate", "--json", variables=empty).out)["applied"] for _ in range(2)]
    assert applied[0] > 0 == applied[1]


def test_a_worker_without_a_cluster_says_what_to_set(project):
    worker = project.command("worker", variables=NO_CLUSTER)
    assert (worker.returncode, "ROWCALL_BROKER_URL" in worker.err) == (2, True)
