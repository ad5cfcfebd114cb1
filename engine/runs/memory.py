"""What a sync remembers between runs (marks, seen rows, bookmarks and its key set), and when each part changes.

Whether it still holds is decided in `recall`.
"""

import msgspec
from psycopg import Connection

from ...connectors.registry import settings_of
from ...records.destinations import Stamped
from ...records.errors import StartOver
from ...records.identity import digest, key_row
from ...records.outcome import Outcome, Progress
from ...records.wording import counted
from ...store import carried, database, families, journal, keys, marks, owed, provenance, runs, seen_rows, taken_rows
from ...store.carried import Carried
from ...store.memory import Memory, add_known_fields, state_by_hand
from ...store.owed_ends import note_overtaken
from ...store.provenance import Publication, Recall
from ...store.runs import Run
from ..worker.turn import Turn
from .recall.decision import decide
from .recall.review import Change, Review, discard

MOST_KEYS_ALWAYS_SOUGHT = 100_000  # Past this, a table with one row for each delivered key is taken to have them.
_KEYS_A_PAGE = 20_000


def recall(turn: Turn) -> None:
    """Settle which memory the run uses, and forget what no longer holds. The source needs it to open."""
    sync, names = turn.sync, turn.memory
    if not (sync.has_memory or turn.run.is_resumed):
        return

    def commit(change: Change) -> None:
        with turn.fenced() as (conn, _):
            change(conn)

    review = Review(turn, is_retry=not turn.run.kind.reads_source, commit=commit) if sync.has_memory else None
    recalled = decide(review) if review else None
    with turn.fenced() as (conn, run):
        if review and taken_rows.outlast_the_read(run):
            _settle_taken_rows(conn, run, review)
        noted = runs.note_recall(conn, run, recalled)
        if review and recalled:
            for change in review.changes:
                change(conn)
            for topic, notice in recalled.provenance.notices.items():
                runs.add_notice(conn, run.id, f"memory.{topic}", notice)
            if not recalled.replaces:
                provenance.save(conn, sync.name, names.parameters, names.generation, recalled.provenance)
    turn.run = noted
    turn.remember(Memory.of(noted))


def note_planned(conn: Connection, run: Run) -> None:
    """Stop trusting whatever part of the memory the run will write past without keeping it up to date."""
    sync = run.snapshot
    if not (sync.changes_only or sync.full_refresh):
        keys.give_up_hashes(conn, sync.name)
    if not (sync.incremental or sync.tracks_keys):
        provenance.note_overtaken(conn, sync.name)
    if sync.backfill:
        ends = (f" {word} {end}" for word, end in (("from", sync.backfill.start), ("to", sync.backfill.end)) if end)
        runs.add_notice(conn, run.id, "backfill", f"This is a backfill{''.join(ends)}. It does not move the mark.")


def _settle_taken_rows(conn: Connection, run: Run, review: Review) -> None:
    """Keep the rows that stopped reads appended, unless the destination is another or is to get everything again."""
    state = review.memory.state
    if run.state != state:
        taken_rows.remove_all(conn, run.id)
    if run.kind.reads_source:
        taken_rows.inherit(conn, run, state)
    if review.is_refilled or review.answer == "reset":
        taken_rows.remove_all(conn, run.id)


def check_no_key_is_lost(turn: Turn, *, rows_kept: int) -> None:
    """Begin a mirror again if its table kept fewer rows than were delivered. The new plan finds out which are lost."""
    if turn.run.unchanged and not turn.restarts and turn.sync.mirrors and _restores_keys(turn):
        with database.connection() as conn:
            census = keys.census(conn, turn.memory, turn.run.id)
        if rows_kept < census.now - census.doomed:
            raise StartOver("state_mismatch", "The destination's table has lost rows that were delivered.")


def _restores_keys(turn: Turn) -> bool:
    sync = turn.sync
    meets_every_row = turn.run.kind.reads_source and not sync.incremental
    return sync.mode.upserts and sync.changes_only and turn.delivery.is_stamped and meets_every_row


def forget_lost_keys(turn: Turn, table: Stamped) -> None:
    """Take the keys that the table lacks out of the key set, so that their rows are sent again.

    A mirror does so only once it has begun again, since its publishing shows at no cost whether any is lost.
    """
    recalled, lost = turn.run.recalled, 0
    if not (recalled and recalled.relies and _restores_keys(turn)) or (turn.sync.mirrors and not turn.restarts):
        return
    with database.connection() as conn:
        delivered = keys.census(conn, turn.memory, turn.run.id).now
        if delivered > MOST_KEYS_ALWAYS_SOUGHT and not turn.restarts and table.count(delivered + 1) == delivered:
            return
        for page in keys.pages(conn, turn.memory, size=_KEYS_A_PAGE):
            held = table.holds([key_row(key.record, turn.sync.key) for key in page])
            if gone := [key.identity for index, key in enumerate(page) if index not in held]:
                lost += len(gone)
                notice = f"The destination's table had lost {counted(lost, 'row')}. The run restores any that it reads."
                with turn.fenced() as (fenced, run):
                    keys.remove(fenced, turn.memory, gone)
                    runs.add_notice(fenced, run.id, "memory.lost", notice)


def note_waiting_deletes(turn: Turn) -> None:
    """Say how many keys a mirror cannot delete, since they were read or delivered under other credentials."""
    recalled, name = turn.run.recalled, turn.sync.name
    if not (recalled and turn.sync.mirrors and turn.run.kind.reads_source):
        return
    with turn.fenced() as (conn, run):
        waiting = keys.confirm_kept(conn, turn.memory, run.id)
        if recalled.rivals:
            waiting += keys.count_waiting(conn, turn.memory, recalled.rivals)
        if waiting:
            notice = (
                f"Not deleted: {counted(waiting, 'key')} that the sync knows only from runs under other credentials. "
                f"If it is the same account, use `rowcall state adopt {name}`, and the next run deletes those that "
                f"have left the source. `rowcall state reset {name}` forgets them."
            )
            runs.add_notice(conn, run.id, "memory.deletes", notice)


def note_stamp(turn: Turn, table_id: str, home: str) -> str | None:
    """Save which stamp the destination is about to commit, and return the copy of the memory that goes with it."""
    recalled, sync = turn.run.recalled, turn.sync
    if recalled is None:
        return None
    shaping = digest(sync.shaping.of_rows.text)
    stamped = Publication(table_id=table_id, home=home, store=turn.staging_id, generation=turn.run.generation)
    with turn.fenced() as (conn, run):
        runs.note_recall(conn, run, msgspec.structs.replace(recalled, stamped=stamped))
        if not (sync.mode.appends and sync.remembers) or (sync.changes_only and run.read > carried.MOST_ENTRIES):
            return None
        if not run.kind.reads_source and recalled.provenance.read_under != shaping:
            return None  # The copy would know its rows only as they were shaped before.
        with conn.transaction(force_rollback=True):  # To see the memory as it will be.
            owed.settle_published(conn, run)
            _advance(conn, run, turn)
            contents, owes = carried.contents_of(conn, turn.memory), owed.count_with_letters(conn, [sync.name])
    is_program = not settings_of("source", sync.source).can_be_read_twice  # Its state may hold a secret.
    if contents is None or (contents.bookmarks and is_program):
        return None
    memory = recalled.provenance
    copy = Carried(
        contents=contents,
        source=msgspec.structs.replace(memory.source, credentials="unknown" if memory.source.credentials else ""),
        shaping=shaping,
        cursor=memory.cursor,
        salt=memory.hashings[0].salt if sync.changes_only else None,
        owed=owes[sync.name],
        cell_kinds={name: memory.cell_kinds[name] for name in turn.shaper.new_names(list(memory.cell_kinds))},
    )
    return msgspec.json.encode(copy).decode()


def before_sending(turn: Turn, progress: Progress) -> None:
    """Forget what was last delivered for these keys, since their rows may arrive and never be committed.

    A crash can then cause a row to be sent twice, but never to be skipped.
    """
    sync, identities = turn.sync, progress.identities
    if progress.findings and progress.findings.fields:  # Other slices may lack them, and need to know at once.
        with database.connection() as conn:
            add_known_fields(conn, sync.name, progress.findings.fields)
    while turn.told_kinds:
        _note_cell_kinds(turn, turn.told_kinds.popleft())
    forgets_versions = sync.incremental and sync.mode.upserts and not (turn.delivery.is_staged or turn.run.reads_owed)
    if identities and (sync.changes_only or forgets_versions):
        with turn.fenced() as (conn, _):
            if sync.changes_only:
                keys.doubt(conn, turn.memory, identities)
            if forgets_versions:
                seen_rows.forget_versions(conn, turn.memory, identities)


def _note_cell_kinds(turn: Turn, kinds: dict[str, str]) -> None:
    """Add to the provenance what the source reads its cells as. Begin again if the plan judged by other kinds."""
    planned = turn.run.recalled
    if not (planned and turn.sync.remembers) or kinds.items() <= planned.provenance.cell_kinds.items():
        return
    with turn.fenced() as (conn, run):
        recalled = run.recalled or planned
        known = recalled.provenance.cell_kinds
        if recalled.relies and turn.sync.mode.appends and any(known.get(name, it) != it for name, it in kinds.items()):
            raise StartOver("state_mismatch", "A column of the destination changed its type during the run.")
        memory = msgspec.structs.replace(recalled.provenance, cell_kinds=known | kinds)
        runs.note_recall(conn, run, msgspec.structs.replace(recalled, provenance=memory))
        if not recalled.replaces:
            provenance.save(conn, run.sync, turn.memory.parameters, run.generation, memory)


def note_batch(conn: Connection, run: Run, outcome: Outcome, *, has_arrived: bool) -> None:
    """Store what the pipeline learnt from a batch. Call this after its journal entry and failed records are stored."""
    memory, findings = Memory.of(run), outcome.progress.findings
    if findings is None:
        return
    if findings.ceilings:
        marks.fix_ceilings(conn, memory, findings.ceilings)
    if findings.reaches:
        marks.reach(conn, memory, findings.reaches)
        seen_rows.add(conn, memory, findings.seen)
    if findings.bookmarks:
        marks.add_bookmarks(conn, memory, findings.bookmarks)
    if findings.families:
        families.add(conn, run, outcome.position, findings.families)
    if findings.rehashed:
        keys.rehash(conn, memory, findings.rehashed)
    if has_arrived and findings.records:
        keys.note_delivered(
            conn, memory, run.id, rows=range(outcome.position, outcome.position + outcome.progress.read)
        )


def note_published(conn: Connection, run: Run, turn: Turn) -> None:
    """Make the run's marks and keys the sync's own. Call this as the run is published, after settling owed rows."""
    _advance(conn, run, turn)
    if run.recalled:
        _note_provenance(conn, run, run.recalled)
    if not run.snapshot.key:  # Its journal is about to go.
        note_overtaken(conn, run)
    journal.keep_for_tracing(conn, run)


def _advance(conn: Connection, run: Run, turn: Turn) -> None:
    sync, memory, was_staged = run.snapshot, Memory.of(run), turn.delivery.is_staged
    if sync.tracks_keys and was_staged:
        if sync.mirrors and run.kind.reads_source and not (sync.changes_only or sync.full_refresh):
            keys.add_delivered(conn, memory, run.id, turn.key_difference(conn))
        else:
            keys.note_delivered(conn, memory, run.id)
    if sync.incremental and run.kind.reads_source and not sync.backfill:
        if sync.mode.appends and run.filtered and sync.where:  # Another `where` would meet those rows again.
            seen_rows.keep_unmet(conn, memory, only_published=was_staged)
        marks.advance(conn, memory, sync.incremental.lookback, may_lower_floor=sync.mode.upserts)
        seen_rows.prune(conn, memory, run.scope)
        marks.make_bookmarks_final(conn, memory)


def _note_provenance(conn: Connection, run: Run, recalled: Recall) -> None:
    parameters = Memory.of(run).parameters
    memory = msgspec.structs.replace(recalled.provenance, has_published=True, table=recalled.stamped)
    if recalled.replaces:
        discard(conn, run.sync, recalled.replaces)
    if run.snapshot.full_refresh:
        marks.forget_state(conn, state_by_hand(run.sync, parameters))
    if run.kind.reads_source and not run.snapshot.backfill:
        memory.notices, memory.read_under = {}, digest(run.snapshot.shaping.of_rows.text)
        if run.snapshot.mode.appends:  # Each row that the source has is now known by its values.
            memory.hashings = [msgspec.structs.replace(hashing, has_lines=False) for hashing in memory.hashings]
        provenance.set_answer(conn, run.sync, parameters, None)
    provenance.save(conn, run.sync, parameters, run.generation, memory)
