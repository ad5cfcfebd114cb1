import json

from rowcall.connectors.testing import DestinationContract, SourceContract


class TestFileSource(SourceContract):
    def source(self, rows):
        (self.directory / "rows.json").write_text(json.dumps(rows))
        return {"type": "file", "path": "rows.json"}


class TestFileDestination(DestinationContract):
    modes = ("append", "replace")

    def destination(self):
        return {"type": "file", "path": "out.jsonl"}

    def rows(self):
        return map(json.loads, (self.directory / "out.jsonl").read_bytes().splitlines())
