"""The `python` source: the rows that a user's function yields."""

from collections.abc import Generator, Iterator
from contextlib import closing

from ...records.poison import Unreadable, row_from_json
from ...records.rows import Row
from ...records.sources import Chunk
from ..functions.calling import Host
from ..shared.programs import Item, ProgramSource, chunks_of, masker
from .settings import PythonSourceSettings


class PythonSource(ProgramSource[PythonSourceSettings]):
    def read(self, checkpoint: bytes, chunk_rows: int) -> Generator[Chunk, None, None]:
        mask = masker(self._settings.config, self._context.secrets)
        with (
            closing(Host("source", self._context.sync.directory, mask)) as host,
            self._interrupter.armed(host.interrupt),
        ):
            yield from chunks_of(self._items(host), chunk_rows)

    def reread(self, body: bytes, reading: bytes) -> Row:
        return row_from_json(body)

    def _items(self, host: Host) -> Iterator[Item]:
        settings, context = self._settings, self._context
        config = settings.config_with(context.parameters)
        answers = host.call(settings.function, config=config, parameters=context.parameters, since=context.since)
        for number, (tag, body, size) in enumerate(answers, 1):
            if tag == "poison":
                reason, description, shown = body
                shown = context.secrets.redact(shown).encode(errors="backslashreplace")
                body = Unreadable(reason, description).at({"item": number}, shown)
            yield body, size
        host.finish()
