"""The `singer` source: runs a tap, and reads one of its streams."""

from collections.abc import Generator, Iterator
from contextlib import closing
from dataclasses import replace

from ...records.errors import PermanentError, bad_configuration
from ...records.poison import Unreadable
from ...records.rows import Row, parse_json, to_json
from ...records.sources import Chunk
from ..context import Context
from ..shared.programs import Group, Item, ProgramSource, chunks_of
from . import catalog as catalogs
from .messages import Stream, parse_message
from .settings import SingerSourceSettings
from .tap import Tap, TapFailed


class SingerSource(ProgramSource[SingerSourceSettings]):
    def read(self, checkpoint: bytes, chunk_rows: int) -> Generator[Chunk, None, None]:
        with closing(Group(self._context.sync.directory)) as group, self._interrupter.armed(group.close):
            run = _TapRun(Tap(self._settings, self._context, group), self._settings, self._context)
            with closing(run.items()) as items:
                for chunk in chunks_of(items, chunk_rows):
                    yield replace(chunk, types=run.stream.types, bookmarks=run.bookmarks() if chunk.done else {})

    def reread(self, body: bytes, reading: bytes) -> Row:
        kind, message = parse_message(body)
        if kind != "RECORD":
            raise Unreadable("malformed", "It is not a RECORD message.")
        record: Row = message["record"]
        return record


class _TapRun:
    def __init__(self, tap: Tap, settings: SingerSourceSettings, context: Context) -> None:
        self._tap = tap
        self._secrets = context.secrets
        self._is_incremental = context.sync.incremental is not None
        self._catalog: catalogs.Catalog | None = None
        self._discovery_error: TapFailed | None = None
        if settings.catalog:
            self._catalog = catalogs.from_file(settings.catalog, context.sync.directory)
        elif not settings.brings_its_catalog:
            try:
                self._catalog = catalogs.discover(tap)
            except TapFailed as error:  # Which is also how a tap says that it has no such option.
                self._discovery_error = error
        if self._catalog:
            self.stream = Stream(catalogs.select(self._catalog, settings, is_incremental=self._is_incremental))
        elif settings.replication_key:
            raise self._discovery_error or bad_configuration(
                f"{tap.name} has no catalog in which to set `replication_key`."
            )
        else:
            self.stream = Stream({settings.stream} if settings.stream else set())
        # A tap's state may run ahead for streams that were not kept, so another stream starts afresh.
        self._bookmark = settings.stream or min(self.stream.names, default="state")
        self._saved = context.bookmarks().get(self._bookmark) if self._is_incremental else None

    def items(self) -> Generator[Item, None, None]:
        tap = self._tap
        state = tap.option("--state", parse_json(self._secrets.reveal(self._saved))) if self._saved else []
        if self._catalog is None:
            yield from self._run(state)
        else:
            yield from self._run(state + tap.option("--catalog", self._catalog))
            if not self.stream.was_seen:
                yield from self._run_with_properties(state)
        failed = self._discovery_error
        if failed and not failed.refused_its_arguments and not self.stream.has_records:
            raise failed  # With no catalog, a tap may describe its streams and read none.
        has_nothing_new = self._saved and self.stream.state is not None and not failed
        if not (self.stream.was_seen or has_nothing_new):
            raise failed or self._nothing_read()

    def bookmarks(self) -> dict[str, str]:
        if not self._is_incremental or self.stream.state is None:
            return {}
        return {self._bookmark: self._secrets.conceal(to_json(self.stream.state))}

    def _run(self, options: list[str]) -> Iterator[Item]:
        with closing(self._tap.lines(*options)) as lines:
            for number, line in enumerate(lines, 1):
                try:
                    if not line.isspace() and (row := self.stream.take(line)) is not None:
                        yield row, len(line)
                except Unreadable as fault:
                    body = self._tap.mask(line.decode(errors="surrogateescape")).encode(errors="surrogateescape")
                    yield fault.at({"line": number}, body), len(line)

    def _run_with_properties(self, state: list[str]) -> Iterator[Item]:
        """Run again with --properties, since older taps accept --catalog and ignore it. Newer ones refuse this."""
        try:
            yield from self._run(state + self._tap.option("--properties", self._catalog))
        except TapFailed as error:
            if self.stream.was_seen or not error.refused_its_arguments:
                raise

    def _nothing_read(self) -> PermanentError:
        """The error for a tap that sent nothing of the stream. It exits with 0 even if it was not told what to read."""
        wanted = f" of `{min(self.stream.names)}`" if self.stream.names else ""
        others = ", ".join(sorted(self.stream.others)[: catalogs.STREAMS_LISTED])
        return PermanentError(
            "unproven_end",
            f"{self._tap.name} sent no SCHEMA and no RECORD{wanted}{others and f', only of {others}'}, so nothing "
            f"shows that it was read. Check `stream` and `catalog`. {self._tap.advice}",
        )
