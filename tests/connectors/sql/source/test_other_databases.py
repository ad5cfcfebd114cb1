from support.verdicts import assert_failed, assert_whole


def through_sqlalchemy(shop, query):
    return {"type": "sql", "url": shop.url.replace("postgresql:", "postgresql+psycopg:"), "query": query}


def test_any_other_database_is_read_with_its_values_deciding_the_types(project, shop):
    query = "SELECT n % 7 AS id, :text AS t, date '2026-03-04' AS d, '{1}'::int[] AS a FROM generate_series(8, 8) n"
    project.define(through_sqlalchemy(shop, query), parameters={"text": "5%"})

    assert_whole(project, project.run(), [{"id": 1, "t": "5%", "d": "2026-03-04", "a": [1]}])


def test_an_unknown_drivers_error_is_named_but_not_quoted(project, shop):
    project.define(through_sqlalchemy(shop, "SELECT ('private' || n)::int FROM generate_series(1, 2) n"))

    receipt = project.run_to_failure()

    assert_failed(project, receipt, "source_refused")
    assert "InvalidTextRepresentation" in receipt["error"]["message"]
    assert "private" not in receipt["error"]["message"]


def test_a_worker_without_sqlalchemy_names_the_extra(project_on, private_cluster, tmp_path):
    (tmp_path / "sitecustomize.py").write_text("import sys; sys.modules['sqlalchemy'] = None")
    project = project_on(private_cluster(processes=1, variables={"PYTHONPATH": str(tmp_path)}))
    project.define({"type": "sql", "url": "sqlite:///shop.db", "table": "t"})

    receipt = project.run_to_failure()

    assert_failed(project, receipt, "bad_configuration")
    assert "rowcall[sql]" in receipt["error"]["message"]
