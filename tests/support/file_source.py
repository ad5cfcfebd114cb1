"""The source without the engine."""

from dataclasses import dataclass, field
from datetime import timedelta

from rowcall.config.secrets import Secrets
from rowcall.config.sync import Endpoint, Sync
from rowcall.connectors.context import Context
from rowcall.connectors.files.settings import FileSourceSettings
from rowcall.connectors.files.source.reader import FileSource


@dataclass
class Result:
    rows: list = field(default_factory=list)
    poison: list = field(default_factory=list)
    types: dict = field(default_factory=dict)
    notices: dict = field(default_factory=dict)

    def add(self, chunk):
        self.rows += chunk.rows
        self.poison += chunk.poison
        self.types |= chunk.types
        self.notices |= chunk.notices

    @property
    def parked(self):
        return [(letter.position["line"], letter.reason, letter.body) for letter in self.poison]

    def column(self, name):
        return [row[name] for row in self.rows]


class Folder:
    def __init__(self, directory):
        self.directory = directory

    def write(self, name, content):
        path = self.directory / name
        path.parent.mkdir(parents=True, exist_ok=True)
        path.write_bytes(content.encode() if isinstance(content, str) else content)
        return path

    def source(self, path, *, types=None, keeps_order=False, takes_columns=True, **settings):
        end = Endpoint(id="files", type="file", settings={"path": path, **settings})
        sync = Sync(
            name="sync", workspace="default", mode="append", source=end, destination=end, directory=str(self.directory)
        )
        context = Context(
            requests=None,
            vault=None,
            sync=sync,
            parameters={},
            secrets=Secrets(sync, {}),
            staging_id="sync",
            generation=1,
            lease=timedelta(minutes=1),
            keeps_order=keeps_order,
            takes_columns=takes_columns,
            column_types=lambda fields: {name: kind for name, kind in (types or {}).items() if name in fields},
        )
        return FileSource(FileSourceSettings(**end.settings), context)

    def read(self, path, *, lanes=1, chunk_rows=5000, crashing=False, **options):
        """With `crashing`, each chunk is read by a new source, from the checkpoint of the one before."""
        result = Result()
        for checkpoint in self.source(path, **options).plan(lanes):
            done = False
            while not done:
                for chunk in self.source(path, **options).read(checkpoint, chunk_rows):
                    assert len(chunk.rows) + len(chunk.poison) <= chunk_rows
                    result.add(chunk)
                    checkpoint, done = chunk.checkpoint, chunk.done
                    if crashing:
                        break
        return result

    def load(self, content, name="data.csv", **options):
        self.write(name, content)
        return self.read(name, **options)
