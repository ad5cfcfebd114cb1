"""What a run's beginning and end mean for `after`.

A scheduled or API run that succeeds leaves a cue for each sync that follows it, in the transaction that ends it.
A run of that sync takes the cue in the transaction that begins it. So a cue leads to one run, whoever dies.
"""

from psycopg import Connection

from ...config.sync import Sync
from ...records.rows import Scalar
from ...store import definitions, following, runs
from ...store.following import Cue
from ...store.runs import Run


def note_end(conn: Connection, run: Run) -> Run:
    """Cue the syncs that follow an ended run, or say in its receipt that they were not started."""
    if run.passes_on is None:
        return run
    followers = following.followers(conn, run)
    if followers and run.error_code:
        notice = f"Not started, since this run did not succeed: {', '.join(followers)}."
        runs.add_notice(conn, run.id, "after", notice)
        return runs.get(conn, run.id)
    if followers:
        following.add_cues(conn, run, followers)
    if "after" in run.notices:
        runs.remove_notice(conn, run.id, "after")
        return runs.get(conn, run.id)
    return run


def note_beginning(conn: Connection, sync: Sync, parameters: dict[str, Scalar]) -> None:
    """Take the cues that a run with these parameters answers. The caller has locked the sync's definition."""
    following.note_begun(conn, sync.name)
    if sync.after:
        drop_cues(conn, sync, parameters)


def drop_cues(conn: Connection, sync: Sync, parameters: dict[str, Scalar]) -> None:
    asked = {cue.id: _parameters_of(conn, sync, cue) for cue in following.cues(conn, sync.name)}
    answered = [id_ for id_, given in asked.items() if given is None or sync.parameters | given == parameters]
    following.remove_cues(conn, answered)


def next_parameters(conn: Connection, sync: Sync) -> dict[str, Scalar] | None:
    """The parameters to give the sync's next run, or None if no cue is due. Each set gets a run, the oldest first."""
    following.make_due(conn, sync.name)
    asked = [_parameters_of(conn, sync, cue) for cue in following.cues(conn, sync.name, only_due=True)]
    return next((given for given in asked if given is not None), {}) if asked else None


def _parameters_of(conn: Connection, sync: Sync, cue: Cue) -> dict[str, Scalar] | None:
    """What a cue gives the sync. None if the two syncs have no parameter in common, so that any run answers it."""
    upstream = definitions.find(conn, cue.upstream) if sync.parameters else None
    if upstream is None or sync.parameters.keys().isdisjoint(upstream.parameters):
        return None
    return {name: value for name, value in cue.parameters.items() if name in sync.parameters}
