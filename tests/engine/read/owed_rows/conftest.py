import pytest


class HttpEnd:
    """Refuses rows whose `v` is negative, until it is mended."""

    def __init__(self, receiver):
        self.to = {}
        self._receiver = receiver
        receiver.refuse = lambda row: 422 if row["v"] < 0 else None

    def mend(self):
        self._receiver.refuse = lambda row: None

    def values(self):
        return {number: row["v"] for number, row in self._receiver.latest.items()}


class PostgresEnd:
    def __init__(self, project):
        self.to = {"type": "postgres", "url": project.warehouse.url, "table": project.table}
        self._project = project
        project.warehouse.query(
            f"CREATE TABLE {project.table} (id bigint UNIQUE, n bigint UNIQUE, note text, v bigint,"
            " CONSTRAINT positive CHECK (v >= 0))"
        )

    def mend(self):
        self._project.warehouse.query(f"ALTER TABLE {self._project.table} DROP CONSTRAINT positive")

    def values(self):
        return {row["id"]: row["v"] for row in self._project.rows()}


@pytest.fixture
def table(project):
    return PostgresEnd(project)


@pytest.fixture(params=["http", "postgres"])
def end(request, project, receiver):
    return HttpEnd(receiver) if request.param == "http" else PostgresEnd(project)
