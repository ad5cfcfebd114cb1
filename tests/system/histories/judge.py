"""What a run may do to a destination, given all that has happened before it. It knows nothing of Rowcall's state.

A row's `name` holds its account, its id and its version, so a row that is stale, doubled or another account's shows.
"""

from dataclasses import dataclass, field

from system.histories.definition import ACCOUNTS, COLUMNS, Definition

GREEN = ("completed", "completed_with_failures")
FAULT_CODES = {
    "source down": {"source_unavailable", "source_refused", "bad_configuration"},
    "rows refused": {"too_many_failed"},
    "publishing fails": {"destination_unavailable", "destination_refused"},
}
CANNOT_BE_KEYED = {"bad_configuration", "destination_refused"}
# After these a mirror to an API may not know which records are its own, so it need not delete them.
_LOSES_KEYS = {"reset", "store lost", "key", "mode"}
_LOSES_KEYS |= {"source account", "source token", "destination account", "destination token"}


@dataclass
class Run:
    kind: str  # run, full refresh or retry. One that is resumed keeps its kind.
    definition: Definition
    views: list  # The source's rows by id, as it began and at each resume.
    fault: str | None = None
    met_refusals: bool = False
    has_old_token: bool = False
    receipt: dict | None = None
    owed_ids: frozenset = frozenset()  # As `rowcall failures --sync` lists them afterwards.

    @property
    def is_green(self):
        return self.receipt["status"] in GREEN

    @property
    def code(self):
        return None if self.is_green else self.receipt["error"]["code"]


@dataclass
class Past:
    """What has happened to one account of the destination."""

    rows: list = field(default_factory=list)
    # These two hold since its last green read of the source, whose definition comes first.
    events: set = field(default_factory=set)
    definitions: list = field(default_factory=list)
    passed: set = field(default_factory=set)  # Versions that an `append` need not send: it sent or filtered them.
    in_doubt: set = field(default_factory=set)  # Versions that an API took in a run that failed.
    owed: list = field(default_factory=list)  # Pairs of a source's row and the definition under which it failed.
    # The ids that a mirror to an API may delete, by the source's account, and those that it must once they leave.
    may_delete: dict = field(default_factory=lambda: {account: set() for account in ACCOUNTS})
    must_delete: set = field(default_factory=set)
    newest: dict | None = None  # The source's row with the latest time, at that read.
    is_keyed: bool = False  # The table may have a unique index.
    is_foreign: bool = False  # Rowcall did not make the table for this sync.


class Judge:
    def __init__(self, source, destination):
        self._source, self._destination = source, destination
        self.pasts = {account: Past() for account in ACCOUNTS}

    def table_was(self, event, account):
        """It was `dropped`, `emptied` or `swapped`, which includes being replaced by another sync."""
        past = self.pasts[account]
        past.rows = self._destination.rows(account)
        past.events.add(event)
        if event == "dropped":
            past.is_keyed = past.is_foreign = False
        past.is_foreign |= event == "swapped"
        if event != "emptied":
            past.events.discard("adopted")
        if past.events & {"dropped", "swapped"} and not past.rows:
            past.events = past.events - {"swapped", "emptied"} | {"dropped"}
            past.passed.clear()

    def store_was_lost(self):
        for past in self.pasts.values():
            past.events = past.events - {"adopted"} | {"store lost"}

    def answered(self, command, account):
        """A `state_mismatch` was met with `state adopt` or `state reset`."""
        past = self.pasts[account]
        past.events.add("adopted")
        if command == "reset":
            past.passed.clear()
            for each in self.pasts.values():
                each.events.add("reset")
        if "store lost" in past.events:
            past.passed |= {row["name"] for row, _ in past.owed}

    def changes(self, definition):
        """All that is not as it was at the last green read into this account, or at any run since."""
        past = self.pasts[definition.destination.account]
        return past.events.union(*(self._differences(definition, earlier) for earlier in past.definitions))

    def _differences(self, one, other):
        aspects = {
            "mode": lambda d: (d.mode, d.incremental, d.changes_only),
            "shaping": lambda d: d.shaping,
            "key": lambda d: d.key,
            "spelling": lambda d: (d.source.spelling, d.destination.spelling, d.page_size),
            "source account": lambda d: d.source.account,
            "destination account": lambda d: d.destination.account,
            # A database, or an account that the file names, is known whatever its credential.
            "source token": lambda d: self._source.is_api and not d.names_accounts and d.source.token,
            "destination token": lambda d: self._destination.is_api and not d.names_accounts and d.destination.token,
        }
        return {name for name, aspect in aspects.items() if aspect(one) != aspect(other)}

    def judge(self, run):
        """Raise AssertionError unless the run's end, and what each account now holds, are allowed."""
        account = run.definition.destination.account
        past, changes = self.pasts[account], self.changes(run.definition)
        held = {name: self._destination.rows(name) for name in ACCOUNTS}
        for other in set(ACCOUNTS) - {account}:
            assert _same(held[other], self.pasts[other].rows), f"The run changed the other account, {other}."
        after = held[account]
        if not run.is_green:
            assert run.code in self._excuses(run, past, changes), f"Needless failure: {run.receipt['error']}"
        if not run.is_green and (run.code == "state_mismatch" or not self._destination.is_api):
            assert _same(after, past.rows), "A failed run changed the destination."
        else:
            # A retry may deliver a row that has since left the source.
            resent = {row["id"] for row in after if run.kind == "retry" and row not in past.rows}
            past.may_delete[run.definition.source.account] |= _delivered(run, after) | resent
            ids = {row["id"] for row in past.rows + after}.union(*run.views)
            for id in sorted(ids):
                self._judge_id(run, past, changes, id, _of(id, after))
        if run.is_green and run.kind == "run" and len(run.views) == 1 and run.definition.remembers:
            self._judge_receipt(run, past, changes)
        self._remember(run, past, changes, after)

    def _excuses(self, run, past, changes):
        """The codes with which this run may fail."""
        definition = run.definition
        codes = set(FAULT_CODES.get(run.fault, ()))
        if definition.max_failed == 0:
            codes.add("too_many_failed")
        if run.has_old_token:
            codes.add("auth_failed")
        if self.cannot_be_keyed(run) or (run.kind == "full refresh" and past.is_foreign):
            codes |= CANNOT_BE_KEYED
        if definition.mode == "append" and run.kind != "full refresh":
            doubts = {"swapped", "store lost", "spelling", "mode", "source account", "destination account", "reset"}
            if run.kind == "retry":  # The next run sends every row, so it would double those of a retry.
                doubts.add("dropped")
            if past.newest not in run.views[-1].values():
                doubts.add("source token")
            if "adopted" in changes:  # It answers for the two ends, not for what the sync remembers.
                doubts = {"mode"}
            elif self._destination.is_api:  # Its rows cannot be sent again harmlessly, as in the other modes.
                doubts.add("destination token")
            if changes & doubts and (definition.remembers or run.kind == "retry"):
                codes.add("state_mismatch")
        return codes

    def cannot_be_keyed(self, run):
        """Whether the mode needs a unique index that the table's rows, or its owner, do not allow."""
        past = self.pasts[run.definition.destination.account]
        has_twins = len({row["id"] for row in past.rows}) < len(past.rows)
        needs_key = run.definition.mode in ("upsert", "mirror") and not self._destination.is_api
        return needs_key and (past.is_foreign or (has_twins and run.kind != "full refresh"))

    def _judge_id(self, run, past, changes, id, after):
        definition, before = run.definition, _of(id, past.rows)
        rebuilds = run.kind == "full refresh" and not self._destination.is_api
        if run.kind == "retry":
            allowed = self._after_retry(run, past, changes, id, before)
        elif definition.mode == "append" and not rebuilds:
            allowed = self._after_append(run, past, changes, id, before)
        else:
            kept = [] if rebuilds or definition.mode == "replace" else before
            allowed = self._after_keyed(run, past, changes, id, kept)
        if not run.is_green:
            allowed.append(before)
        if past.is_foreign and definition.mode in (
            "upsert",
            "mirror",
        ):  # An update leaves alone the columns that are not the sync's.
            others = [{name: old[name] for name in old.keys() - COLUMNS[definition.columns]} for old in before]
            allowed += [[other | row for other in others for row in rows] for rows in allowed if before]
        # An update of a key that `append` had doubled may leave both copies, and an API may get a row twice.
        may_repeat = len(before) > 1 if definition.mode != "append" else self._destination.is_api and not run.is_green
        may_repeat |= definition.mode == "append" and self._destination.is_api and len(run.views) > 1
        assert any(_same(after, rows, may_repeat) for rows in allowed), (
            f"Wrong rows for id {id}.\n  before:  {before}\n  after:   {after}\n  allowed: {allowed}\n"
            f"  changes: {sorted(changes)}"
        )

    def _after_keyed(self, run, past, changes, id, before):
        """The lists of rows that `upsert`, `mirror` or `replace` may leave for one id."""
        definition, allowed = run.definition, []
        for view in run.views:
            if row := definition.shape(view.get(id)):
                allowed += [[row], before] if self._was_refused(run, past, row) else [[row]]
            elif definition.mode == "upsert":
                allowed += [before, *([row] for row in self._sendable(run, past, id))]
            elif not self._destination.is_api:
                allowed.append([])
            else:
                # Another database is an edit of the address, which a mirror follows. A token gives no such sign.
                accounts = [definition.source.account] if self._source.is_api else ACCOUNTS
                if any(id in past.may_delete[account] for account in accounts):
                    allowed.append([])
                if id not in past.must_delete or changes & _LOSES_KEYS or run.kind == "full refresh":
                    allowed.append(before)
        return allowed

    def _after_append(self, run, past, changes, id, before):
        definition = run.definition
        if definition.remembers and run.kind == "run" and past.newest:
            assert "swapped" not in changes or "adopted" in changes, "It appended to a table that was swapped."
        allowed, sent = [], []
        for view in run.views:
            row = definition.shape(view.get(id))
            if not row or not self._must_append(run, past, row):
                allowed.append(before)
            if row and self._may_append(run, past, changes, row) and row not in sent:
                sent.append(row)
        allowed += [[*before, row] for row in sent]
        if len(sent) > 1:
            allowed.append(before + sent)
        if definition.incremental:  # It sends an owed row unless it reads a newer one.
            owed = [[*before, row] for row in self._sendable(run, past, id)]
            allowed += owed if before in allowed else []
        return allowed

    def _must_append(self, run, past, row):
        if self._was_refused(run, past, row):
            return False
        if not run.definition.remembers or run.kind == "full refresh":
            return len(run.views) == 1 or row["name"] not in past.in_doubt
        # To adopt a table is to say that it holds what was delivered, to whichever account that went.
        is_adopted = "adopted" in past.events and "reset" not in past.events
        if is_adopted and any(row["name"] in each.passed for each in self.pasts.values() if each is not past):
            return False
        # One that is owed under another definition may stay owed, if it is behind the mark.
        owed = [entry for each in self.pasts.values() for entry in each.owed]
        waits = any(old["name"] == row["name"] and self._differences(d, run.definition) for old, d in owed)
        return row["name"] not in past.passed and not (waits and row["id"] in run.owed_ids)

    def _may_append(self, run, past, changes, row):
        definition, name = run.definition, row["name"]
        if not definition.remembers or run.kind == "full refresh":
            return True
        if name in past.in_doubt or any(old["name"] == name for old, _ in past.owed):
            return True
        if name not in {old["name"] for old in past.rows}:
            return not (definition.incremental and changes == {"emptied"} and name in past.passed)
        if ("adopted" in changes or not past.newest) and name not in past.passed:  # Another sync put it there.
            return True
        forgets = {"mode", "source account", "reset"}
        if self._destination.is_api:
            forgets |= {"store lost", "destination account", "destination token"}
        if definition.changes_only and row not in past.rows:
            forgets.add("shaping")
        return bool(changes & forgets)

    def _after_retry(self, run, past, changes, id, before):
        sendable = self._sendable(run, past, id)
        appends = run.definition.mode in ("append", "replace")
        allowed = [[*before, row] if appends else [row] for row in sendable]
        edits = changes.union(*(self._differences(under, run.definition) for _, under in past.owed))
        is_due = sendable and edits <= {"emptied"}
        if not is_due or self._was_refused(run, past, sendable[-1]):
            allowed.append(before)
        return allowed

    def _sendable(self, run, past, id):
        """What may go out for an owed id: the row that failed, or today's if the source must be asked again."""
        definition, rows = run.definition, []
        for row, failed_under in past.owed:
            edits = self._differences(failed_under, definition) if row["id"] == id else None
            if edits is not None and not edits & {"source account", "destination token"}:
                rows.append(row)
            if edits and edits & {"shaping", "source token", "destination token"}:
                rows += [view.get(id) for view in run.views]
        return [shaped for shaped in map(definition.shape, rows) if shaped]

    def _was_refused(self, run, past, row):
        """Whether the destination had cause to refuse the row, and Rowcall says that it is owed."""
        is_twin = past.is_keyed and run.definition.mode in ("append", "replace") and _of(row["id"], past.rows)
        if run.definition.mode == "replace" and run.kind != "retry":
            is_twin = False
        return bool(is_twin or (run.met_refusals and "amount" not in row)) and row["id"] in run.owed_ids

    def _judge_receipt(self, run, past, changes):
        """A sync that remembers sends no more than it must, and says why when its memory no longer holds."""
        if len(past.definitions) != 1:
            return
        definition = run.definition
        if not changes:
            new = [row for row in map(definition.shape, run.views[0].values()) if row and row not in past.rows]
            assert run.receipt["counts"]["delivered"] <= len(new) + len(past.owed), "It sent unchanged rows again."
        noticed = {"dropped", "swapped", "shaping"} | ({"emptied"} if definition.mode != "append" else set())
        if changes & noticed and changes <= noticed:
            assert run.receipt["notices"], f"No notice tells of {sorted(changes)}."

    def _remember(self, run, past, changes, after):
        definition = run.definition
        for each in self.pasts.values():
            each.definitions.append(definition)
        new = [row for row in after if after.count(row) > past.rows.count(row)]
        past.rows = after
        past.passed |= {row["name"] for row in new}
        past.is_keyed |= definition.mode in ("upsert", "mirror") and not self._destination.is_api
        rows = [row for view in run.views for row in view.values()]
        past.must_delete &= {row["id"] for row in after}
        if not run.is_green:
            past.events.add("failed")
            past.in_doubt |= {row["name"] for row in new}
        elif run.kind == "retry":
            past.events.add("retried")
        self._remember_owed(run, past, rows, new)
        if self._destination.is_api and not definition.names_accounts:
            # A new token may be a rotated one, which keeps its owed rows. So they are read again for it.
            for each in self.pasts.values():
                each.owed = past.owed
        if not run.is_green or run.kind == "retry":
            return
        if definition.mode != "mirror" or changes & _LOSES_KEYS or run.kind == "full refresh":
            past.must_delete.clear()
        if definition.mode == "mirror":
            past.must_delete |= _delivered(run, after)
        past.passed |= {row["name"] for row in rows if not definition.shape(row)}
        past.newest = max(run.views[0].values(), key=lambda row: row["changed"])
        past.events, past.definitions, past.in_doubt = set(), [definition], set()

    def _remember_owed(self, run, past, rows, new):
        definition = run.definition
        settled = {row["id"] for row in new}
        if run.is_green:
            settled |= {row["id"] for row, _ in past.owed} - run.owed_ids
        past.owed = [(row, under) for row, under in past.owed if row["id"] not in settled]
        if not run.is_green:  # Under a new token an owed row is read again, and a failed run keeps that version.
            doubted = {row["id"] for row, d in past.owed if "destination token" in self._differences(d, definition)}
            past.owed += [(row, definition) for row in rows if row["id"] in doubted]
        if run.kind != "retry":
            failed = [row for row in rows if (shaped := definition.shape(row)) and self._was_refused(run, past, shaped)]
            past.owed += [(row, definition) for row in failed if definition.shape(row) not in new]


def _delivered(run, held):
    return {id for view in run.views for id, row in view.items() if run.definition.shape(row) in held}


def _of(id, rows):
    return [row for row in rows if row["id"] == id]


def _same(rows, others, ignoring_repeats=False):
    one, other = ([repr(sorted(row.items())) for row in each] for each in (rows, others))
    return set(one) == set(other) if ignoring_repeats else sorted(one) == sorted(other)
