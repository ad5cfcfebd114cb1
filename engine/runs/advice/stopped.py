"""The ways to get the work of a failed or cancelled run done."""

from collections.abc import Iterator
from typing import Any

from ....config.masking import masked
from ....records.advice import Action, Problem
from ....records.wording import counted
from ....store import failed_records, runs, table_runs
from ....store.runs import Run
from .. import health, lifecycle
from .offers import Offers

# A resumed run keeps its definition and its progress. So it comes first where the cause lies outside the project file,
# and where it may lie on either side and there is progress to keep. Any other cause is most often a setting.
_MENDED_OUTSIDE = {
    *("auth_failed", "cancelled", "destination_unavailable", "internal_error", "missing_variable", "rate_limited"),
    *("source_unavailable", "staging_lost", "step_failed", "store_unavailable", "worker_lost"),
}
_MENDED_ON_EITHER_SIDE = {"bad_file", "bad_reply", "destination_refused", "new_columns", "source_refused"}
_IF_EDITED = "If you have edited the sync, start afresh"


def for_stopped(offers: Offers, run: Run) -> Problem:
    if later := runs.successor(offers.conn, run):
        actions = [offers.action("show", "It can no longer be resumed. See the later run", later)]
    else:
        actions = offers.watching() or list(filter(None, _ways_on(offers, run)))
    tables = [table.run_id for table in table_runs.standings(offers.conn, run.sync, run.id) if table.run_id]
    if run.error_code == "step_failed":
        actions.append(offers.action("failures", "See what the step said", run))
    elif failed_records.exist(offers.conn, [run.id, *tables]):
        actions.append(offers.action("failures", "See which rows failed, and why", run))
    if run.error_code == "too_many_failed" and run.dead_lettered:
        actions.append(offers.action("dead-letters", "See what could not be read", run))
    message = health.how_it_stopped(run)
    if offers.sync.is_unfiled and not (later or offers.live):
        message += f" To start afresh, repeat `{'rowcall copy' if offers.sync.is_copy else 'rowcall.sync'}`."
    return Problem(kind="stopped", message=message, job_run_id=run.job_run_id, actions=actions)


def _ways_on(offers: Offers, run: Run) -> list[Action | None]:
    def resume(purpose: str, **options: bool) -> Action | None:
        last = offers.last or run  # A later retry may have to be resumed first.
        is_barred = last.id != run.id and lifecycle.must_be_resumed(offers.conn, last, run.snapshot)
        return None if is_barred else offers.action("resume", purpose, run, **options)

    def again(purpose: str) -> Action | None:
        return _asked_again(offers, run, purpose)

    code = run.error_code
    if lifecycle.may_have_published(offers.conn, run):
        return [resume("Once the cause is mended, learn whether its rows arrived, and go on"), again("Or start afresh")]
    if code == "upstream_failed":
        return [*_for_upstream(offers, run), again("Or verify afresh" if run.kind.compares else "Run this sync alone")]
    if code == "state_mismatch":
        return [again("Once that is settled, start a new run")]
    if offers.is_edited_since(run):
        old = resume("Or go on under the old definition") if code in _MENDED_OUTSIDE else None
        return [again("The sync has been edited, so start afresh under today's definition"), old]
    if code == "mass_delete":
        reread = again("If rows were missing by mistake, mend the source, then read it again")
        allow = resume("If those rows are meant to go, let the run delete them", allow_mass_delete=True)
        earlier = [line for line in offers.summary.deciding if line.id < run.id and line.kind == run.kind]
        # Deleting comes first only once two reads in a row have called for it.
        return [allow, reread] if earlier and earlier[0].error_code == code else [reread, allow]
    if run.snapshot.has_tables and run.delivered and run.phase != "published":
        return [resume("Once the cause is mended, redo only the tables that are not done"), again(_IF_EDITED)]
    if code == "too_many_failed":
        return [again("Once the rows are mended or `max_failed` is raised, start afresh")]
    if code == "cancelled":
        return [resume("Go on from where it stopped"), again("Or start afresh")]
    if _is_best_resumed(run):
        deed = "repeat the step" if code == "step_failed" else "go on from where it stopped"
        return [resume(f"Once the cause is mended, {deed}"), again(_IF_EDITED)]
    if afresh := again("Once the cause is mended, start afresh"):
        return [afresh, resume("Or go on with this run, if the sync is unedited")]
    return [resume("Once the cause is mended, go on from where it stopped")]


def _is_best_resumed(run: Run) -> bool:
    if run.error_code == "auth_failed" and not run.read and (run.snapshot.masked or masked(run.snapshot)[1]):
        return False  # A secret that is written in the file is mended there.
    return run.error_code in _MENDED_OUTSIDE or (run.error_code in _MENDED_ON_EITHER_SIDE and run.read > 0)


def _asked_again(offers: Offers, run: Run, purpose: str) -> Action | None:
    """A new run that is asked for as this one was. A retry that the sync's memory stopped needs a read instead."""
    was = run.snapshot
    asked: dict[str, Any] = {"parameters": offers.unusual(run.bound_parameters), "tables": list(was.only_tables)}
    if run.kind.sends_owed and run.error_code != "state_mismatch":
        retry = offers.action("retry", purpose, **asked, to_new_destination=run.to_new_destination)
        return retry if offers.may_retry and offers.summary.owed else None
    if not offers.may_run:
        return None
    if run.kind.compares:
        return offers.action("verify", purpose, **asked, repair=run.kind.repairs)
    if was.backfill:
        asked |= {"from": was.backfill.start, "to": was.backfill.end}
    if run.delivered and run.kind.reads_source and not (was.remembers or was.is_pushed_to or was.cdc):
        purpose += f", which sends {counted(run.delivered, 'delivered row')} again"
    return offers.action("run", purpose, **asked, full_refresh=was.full_refresh)


def _for_upstream(offers: Offers, run: Run) -> Iterator[Action]:
    """The best way on for each sync that the run was held for, and that is still unfinished."""
    for name in run.held_for:
        upstream = Offers(offers.conn, health.summary(offers.conn, name))
        if (last := upstream.summary.last) and last.error_code and last.error_code != "upstream_failed":
            for way in list(filter(None, _ways_on(upstream, runs.get(offers.conn, last.id))))[:1]:
                follows = ". This run then follows" * (way["action"] == "resume")
                yield way | {"purpose": f"For {name}: {way['purpose'][0].lower()}{way['purpose'][1:]}{follows}"}
