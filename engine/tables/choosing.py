"""Which tables a run takes, and the sync that each of them gets."""

from collections.abc import Callable, Iterable, Mapping, Sequence
from contextlib import closing
from functools import cached_property

import msgspec

from ...config.modes import Mode
from ...config.sync import EndpointSettings, Sync
from ...config.tables import sync_of_table
from ...connectors.capabilities import Destination, Source
from ...connectors.registry import filled_settings, settings_of
from ...connectors.shared.database_settings import DatabaseSettings
from ...connectors.shared.http.templates import as_text
from ...records.errors import PermanentError, Side, bad_configuration
from ...records.tables import Table, matcher
from ...records.wording import listing
from ..worker.execution import Execution

MOST_TABLES = 20_000

_CHILDREN = (
    "Tables that inherit from {} have columns of their own, which are not copied. To copy those, give each such table "
    "a sync of its own."
)


class Choice:
    """The tables of one run, from the source's catalog. Raises `bad_configuration` where the sync cannot take them."""

    def __init__(self, execution: Execution, known: Iterable[Table]) -> None:
        """`known` are the tables that the sync has had before."""
        self._execution, self._sync, self._known = execution, execution.sync, list(known)
        self._parameters = {name: as_text(value) for name, value in execution.parameters.items()}
        self._source, self._destination = (self._filled(side, self._sync) for side in ("source", "destination"))
        self._all: list[Table] = []  # The source's, once it has been asked.
        self._held: dict[tuple[str | None, str], Table] | None = None  # The destination's, likewise.
        self.notices: dict[str, str] = {}

    @property
    def go_singly(self) -> bool:
        return self._destination.takes_one_table()

    def of_the_source(self) -> list[Sync]:
        """The sync of each table that the source has now, and that the patterns pick."""
        with closing(Source(self._execution.context)) as source:
            assert source.catalog
            self._all = source.catalog.list_tables()
        picked = list(filter(self._is_picked, self._all))
        self._check_patterns(picked)
        syncs = self._without_own_output([self.sync_of(table) for table in picked])
        self._check_destinations(syncs)
        syncs = self._leaving_out(self._asked_for(syncs))
        replaced = [sync for sync in syncs if sync.mode.replaces and self._mode_asked_of(sync).upserts]
        self._notice("replaced", replaced, "With no primary key to go by, these tables are replaced whole: {}.")
        self._notice("children", [sync for sync in syncs if sync.table and sync.table.has_wider_children], _CHILDREN)
        return syncs

    def of_those_known(self) -> list[Sync]:
        """The sync of each table that the sync has had, under today's definition. It asks nothing of the source."""
        return self._asked_for([self.sync_of(table) for table in self._known])

    def without_change_logs(self, syncs: list[Sync]) -> list[Sync]:
        """Those that a verify can compare under `cdc`."""
        logs = [sync for sync in syncs if sync.mode.appends]
        self._notice("logs", logs, "Left out, as logs of changes that do not hold the source's rows: {}.")
        return [sync for sync in syncs if not sync.mode.appends]

    def sync_of(self, table: Table) -> Sync:
        whole = self._sync
        table = msgspec.structs.replace(table, has_schema=table.has_schema and self._destination.keeps_schemas())
        ends = settings_of("source", whole.source), settings_of("destination", whole.destination)
        try:
            return sync_of_table(whole, table, *ends, self._parameters)
        except ValueError as error:
            raise bad_configuration(f"For the table {table.label}, the sync {error}.") from None

    def source_links(self, syncs: Sequence[Sync]) -> list[tuple[str, str]]:
        """The pairs of syncs whose tables a foreign key links in the source."""
        described = {(table.schema, table.name): table for table in self._all}
        places = ((sync, (sync.table.schema, sync.table.name)) for sync in syncs if sync.table)
        return _links({sync.name: described[place] for sync, place in places if place in described})

    def destination_links(self, syncs: Sequence[Sync]) -> list[tuple[str, str]]:
        """The pairs of syncs whose tables a foreign key links in the destination."""
        return _links({sync.name: table for sync in syncs if (table := self._in_the_destination(sync))})

    def _mode_asked_of(self, sync: Sync) -> Mode:
        """The mode that the project file gives a table, whether or not it has the key for it."""
        assert sync.table
        own = (keys for pattern, keys in self._sync.per_table.items() if self._anywhere(pattern)(sync.table))
        return Mode([self._sync.mode, *(keys["mode"] for keys in own if "mode" in keys)][-1])

    def _is_picked(self, table: Table) -> bool:
        return any(test(table) for test in self._picks) and not any(test(table) for test in self._excludes)

    @cached_property
    def _picks(self) -> list[Callable[[Table], bool]]:
        return [matcher(pattern, self._parameters, in_any_schema=False) for pattern in self._source.table_patterns()[0]]

    @cached_property
    def _excludes(self) -> list[Callable[[Table], bool]]:
        return list(map(self._anywhere, self._source.table_patterns()[1]))

    def _anywhere(self, pattern: str) -> Callable[[Table], bool]:
        return matcher(pattern, self._parameters, in_any_schema=True)

    def _check_patterns(self, picked: list[Table]) -> None:
        """Refuse a pattern that matches nothing, unless it is for a table that has gone since an earlier run."""
        labels = {table.label for table in self._all}
        gone = [table for table in self._known if table.label not in labels and self._is_picked(table)]
        tables, excluded = settings_of("source", self._sync.source).table_patterns()  # As written, for messages.
        for pattern, test in zip(tables, self._picks, strict=True):
            if not any(map(test, self._all + gone if picked else self._all)):
                raise _no_match(f"`{pattern}` in `tables`", "The source has", self._all)
        if not picked:
            raise bad_configuration("`exclude` leaves out every table that `tables` matches.")
        if len(picked) > MOST_TABLES:
            raise bad_configuration(f"`tables` matches {len(picked):,} tables, and a sync takes {MOST_TABLES:,}.")
        # A table that is renamed must not lose what `per_table` drops or hashes, so a new one ends the allowance.
        has_new = not {table.label for table in picked} <= {table.label for table in self._known}
        for pattern in self._sync.per_table:
            if not any(map(self._anywhere(pattern), self._all if has_new else self._all + gone)):
                raise _no_match(f"`{pattern}` in `per_table`", "Mend or remove it. The sync has", picked)
        idle = [f"`{it}`" for it, test in zip(excluded, self._excludes, strict=True) if not any(map(test, self._all))]
        if idle and not self._known:
            self.notices["exclude"] = f"No table matches {listing(idle)} in `exclude`. Check the spelling."
        if gone:
            self.notices["gone"] = (
                f"The source no longer has {listing([table.label for table in gone])}. What the destination has is "
                "left as it is. To end this notice, add that to `exclude`."
            )

    def _without_own_output(self, syncs: list[Sync]) -> list[Sync]:
        """Leave out the tables that this very sync writes, where both ends are one database."""
        reads, writes = ({sync.name: self._place(side, sync) for sync in syncs} for side in ("source", "destination"))
        for sync in syncs:
            if reads[sync.name] == writes[sync.name]:
                raise bad_configuration(
                    f"The table {_label(sync)} would be its own destination. Give the destination another `schema`."
                )
        written = set(writes.values())
        return [sync for sync in syncs if reads[sync.name] not in written]

    def _check_destinations(self, syncs: list[Sync]) -> None:
        taken: dict[str, Sync] = {}
        for sync in syncs:
            place = self._place("destination", sync)
            # Only Postgres is sure to tell names apart by their case.
            other = taken.setdefault(place if sync.destination.type == "postgres" else place.casefold(), sync)
            if other is not sync:
                raise bad_configuration(
                    f"The tables {_label(other)} and {_label(sync)} would share one destination. Use `{{schema}}` and "
                    "`{table}` in the destination's `table` or `path`, or put one of them in `exclude`."
                )

    def _asked_for(self, syncs: list[Sync]) -> list[Sync]:
        """Those that `--table` picks."""
        tables = [sync.table for sync in syncs if sync.table]
        tests = {pattern: self._anywhere(pattern) for pattern in self._sync.only_tables}
        for pattern, test in tests.items():
            if not any(map(test, tables)):
                raise _no_match(f"`--table {pattern}`", "The sync has", tables)
        return [sync for sync in syncs if sync.table and (not tests or any(it(sync.table) for it in tests.values()))]

    def _leaving_out(self, syncs: list[Sync]) -> list[Sync]:
        """Without the views that there is no sense in reading."""
        unfilled = [sync for sync in syncs if sync.table and sync.table.is_unfilled]
        self._notice("unfilled", unfilled, "Left out, as materialised views that were never refreshed: {}.")
        views = (sync for sync in syncs if sync.table and sync.table.is_view and sync not in unfilled)
        defined = [sync for sync in views if (there := self._in_the_destination(sync)) and there.is_view]
        self._notice("views", defined, "Left out, as views that the destination has too: {}.")
        left_out = {sync.name for sync in unfilled + defined}
        return [sync for sync in syncs if sync.name not in left_out]

    def _notice(self, topic: str, syncs: list[Sync], sentence: str) -> None:
        if syncs:
            self.notices[topic] = sentence.format(listing(list(map(_label, syncs))))

    def _in_the_destination(self, sync: Sync) -> Table | None:
        settings = self._filled("destination", sync)
        if not isinstance(settings, DatabaseSettings):
            return None
        if self._held is None:
            with closing(Destination(self._execution.for_table(sync).context)) as destination:
                tables = destination.catalog.list_tables() if destination.catalog else []
            self._held = {(it.schema, it.name): it for it in tables}
            self._held |= {(None, table.name): table for table in tables if table.is_default}
            if sync.destination.type != "postgres":  # The others may take a name in any letter case.
                self._held = {_folded(*place): table for place, table in self._held.items()} | self._held
        schema, name = settings.table_parts()
        is_exact = (schema, name) in self._held or sync.destination.type == "postgres"
        return self._held.get((schema, name) if is_exact else _folded(schema, name))

    def _place(self, side: Side, sync: Sync) -> str:
        location = self._filled(side, sync).location(sync.directory)
        return repr(sorted(item for item in location.items() if item[1] is not None))

    def _filled(self, side: Side, sync: Sync) -> EndpointSettings:
        return filled_settings(side, getattr(sync, side), self._execution.secrets, self._execution.parameters)


def _links(tables: Mapping[str, Table]) -> list[tuple[str, str]]:
    """The pairs of these names whose tables refer to each other."""
    names = {(table.schema, table.name): name for name, table in tables.items()}
    return [(name, names[other]) for name, table in tables.items() for other in table.refers_to if other in names]


def _folded(schema: str | None, name: str) -> tuple[str | None, str]:
    return schema and schema.lower(), name.lower()


def _label(sync: Sync) -> str:
    assert sync.table
    return sync.table.label


def _no_match(what: str, lead: str, tables: Sequence[Table]) -> PermanentError:
    there = listing([table.label for table in tables], most=30) if tables else "no tables"
    return bad_configuration(f"No table matches {what}. {lead} {there}.")
