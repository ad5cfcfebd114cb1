import pytest

from rowcall.connectors.testing import SourceContract
from support.ingest import Ingest


class TestIngestSource(SourceContract):
    """A push starts the run, so there is none without rows."""

    @pytest.fixture(autouse=True)
    def open_inbox(self, project):
        self.ingest = Ingest(project)

    def source(self, rows):
        self.pushed = rows
        return {"type": "ingest"}

    def _read(self, source):
        destination = {"type": "file", "path": str(self.directory / "arrived.jsonl")}
        project = self.ingest.project
        project.write({"syncs": {project.sync: {"source": source, "destination": destination, "mode": "append"}}})
        self.ingest.apply_file()
        self.ingest.push(self.pushed)
        [receipt] = self.ingest.drained()
        return receipt

    @pytest.mark.parametrize("count", [1, 43])
    def test_every_row_is_read_once(self, count):
        super().test_every_row_is_read_once(0, count)
