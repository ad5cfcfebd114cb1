"""The destination without the engine."""

from datetime import timedelta

from rowcall.config.secrets import Secrets
from rowcall.config.sync import Endpoint, Sync
from rowcall.connectors.context import Context
from rowcall.connectors.postgres.destination import PostgresDestination
from rowcall.connectors.postgres.settings import PostgresDestinationSettings
from rowcall.records.outcome import Batch

from .loader import Schema


class Judge:
    def __init__(self):
        self.calls = 0
        self.refusals = []

    def begin(self):
        self.calls += 1

    def check_table(self, sighting):
        self.sighting = sighting

    def stamping(self, table_id):
        return None

    def changing(self, changes):
        self.changes = changes

    def families(self):
        return None

    def keys_to_delete(self):
        return None

    def refused(self, refusals):
        self.refusals += refusals

    def approve(self, *, rows_before, rows_after, deleted=0):
        self.calls += 1


class Direct(Schema):
    def __init__(self, database, schema, **sync_keys):
        super().__init__(database, schema)
        self._sync_keys = {"mode": "append"} | sync_keys
        self._opened = []
        self._position = 0

    def open(self, *, generation=1, sync="sync"):
        settings = {"url": self.database.url, "table": f"{self.schema}.t"}
        end = Endpoint(id=sync, type="postgres", settings=settings)
        definition = Sync(name=sync, workspace="default", source=end, destination=end, **self._sync_keys)
        context = Context(
            requests=None,
            vault=None,
            keeps_order=False,
            column_types=dict.fromkeys,
            sync=definition,
            parameters={},
            secrets=Secrets(definition, {}),
            staging_id=sync,
            generation=generation,
            lease=timedelta(minutes=1),
        )
        self._opened.append(PostgresDestination(PostgresDestinationSettings(**settings), context))
        return self._opened[-1]

    def holder(self, *, slice_number=0, token=1, **options):
        destination = self.open(**options)
        destination.prepare()
        destination.take_over(slice_number, token)
        return destination

    def write(self, destination, rows, saved=b"saved"):
        """Returns the refusals."""
        refused = []
        destination.write(Batch(rows=rows, position=self._position), lambda refusals: refused.extend(refusals) or saved)
        self._position += len(rows)
        return refused

    def run(self, *batches, **options):
        """A whole run. Returns the refusals."""
        destination, judge = self.holder(**options), Judge()
        refused = [refusal for rows in batches for refusal in self.write(destination, rows)]
        destination.publish(1, sum(map(len, batches)) - len(refused), judge)
        destination.clean_up()
        destination.close()
        return refused + judge.refusals

    def close(self):
        for destination in self._opened:
            destination.close()
