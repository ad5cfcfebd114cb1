"""The tests that every source and destination must pass. Each runs a project of one sync through the real engine."""

import json
import os
import pkgutil
import subprocess
import sys
import uuid
from collections.abc import Iterable, Sequence
from pathlib import Path
from typing import Any

import pytest
import yaml

from ...records.errors import RunFailed
from ...records.receipt import Receipt
from ...records.rows import parse_json, to_json
from .paged_api import Row, numbered_rows

AWKWARD_NAMES = (
    "Zoë 東京 🙂",
    'say "hi"',
    "O'Brien; -- \\ %s {x} :y",
    "=1+1",
    "+1 555",
    "007",
    None,
    "a,b\tc\nsecond line",
    "null",
)


class Contract:
    """Runs go to the cluster that the environment names, or else to a local stack in a temporary folder."""

    secret = "contract-secret-4f9a1c"  # Use it as the token or password. No receipt may hold it.
    awkward_names: Sequence[str | None] = AWKWARD_NAMES
    sync_keys: dict[str, Any] = {}
    directory: Path  # The project's, which relative paths start from.

    def as_given(self, row: Row) -> Row:
        """The `id` and `name` of a row that has been through the connector. Override it if they take another shape."""
        return {"id": int(row["id"]), "name": row.get("name")}

    @pytest.fixture(autouse=True)
    def _project(
        self, tmp_path: Path, tmp_path_factory: pytest.TempPathFactory, monkeypatch: pytest.MonkeyPatch
    ) -> None:
        self.directory = tmp_path
        self._file = tmp_path / "rowcall.yaml"
        self._sync = f"contract_{uuid.uuid4().hex[:12]}"
        if "ROWCALL_HOME" not in os.environ:
            monkeypatch.setenv("ROWCALL_HOME", str(tmp_path_factory.getbasetemp() / "rowcall"))

    def _run(self, **sync: Any) -> Receipt:
        sync = {"retry": {"attempts": 4, "max_wait": "20ms"}} | sync | self.sync_keys
        self._file.write_text(yaml.safe_dump({"syncs": {self._sync: sync}}))
        receipt: Receipt
        try:
            # Found by name, as a user's test finds it: imports from here may not run upward.
            receipt = pkgutil.resolve_name("rowcall:run")(self._sync, file=self._file)
        except RunFailed as failure:
            receipt = failure.receipt
        assert self.secret not in json.dumps(receipt), "The receipt holds the secret."
        return receipt

    def _retry(self) -> Receipt:
        command = [sys.executable, "-m", "rowcall", "retry", "--sync", self._sync, "--json", "-f", str(self._file)]
        ended = subprocess.run(command, capture_output=True, text=True, check=False)
        assert ended.stdout, ended.stderr
        receipt: Receipt = json.loads(ended.stdout)
        return receipt

    def _in_order(self, rows: Iterable[Row]) -> list[Row]:
        return sorted(map(self.as_given, rows), key=lambda row: row["id"])

    def _awkward_rows(self, *, after: int = 0) -> list[Row]:
        return [{"id": number, "name": name} for number, name in enumerate(self.awkward_names, after + 1)]


def _outcome(receipt: Receipt) -> dict[str, Any]:
    """The status, any error, and each count that is not zero, to be compared whole."""
    facts = {"status": receipt["status"], "error": receipt["error"], "owed": receipt["owed"], **receipt["counts"]}
    return {name: value for name, value in facts.items() if value}


def _succeeded(*, delivered: int, failed: int = 0, deleted: int = 0) -> dict[str, Any]:
    counts = {"read": delivered + failed, "delivered": delivered, "failed": failed, "owed": failed, "deleted": deleted}
    status = "completed_with_failures" if failed else "completed"
    return {"status": status} | {name: count for name, count in counts.items() if count}


def _keep_tests(suite: type, contract: type, applies: dict[str, bool]) -> None:
    """Leave out the tests that do not apply, so that a skip still means that something was not checked."""
    for name, wanted in applies.items():
        if not wanted:
            setattr(suite, name, None)
        elif getattr(suite, name) is None:  # A class between the two left it out.
            setattr(suite, name, getattr(contract, name))


class SourceContract(Contract):
    """Subclass it under a name that starts with `Test`, and write `source`."""

    page_size = 10  # The rows in one of the source's pages.

    def source(self, rows: list[Row]) -> dict[str, Any]:
        """Make the source hold just these rows, each an `id` and a `name`, and return its block of the project file."""
        raise NotImplementedError

    def disturb(self, *, lasting: bool) -> None:
        """Optional. Make the coming read meet a fault after its first page: for a moment, or from then on."""
        raise NotImplementedError

    def __init_subclass__(cls) -> None:
        tests = ("test_a_passing_fault_costs_no_row", "test_a_lasting_fault_fails_the_run")
        _keep_tests(cls, SourceContract, dict.fromkeys(tests, cls.disturb is not SourceContract.disturb))

    @pytest.mark.parametrize(("pages", "more"), [(0, 0), (0, 1), (1, 0), (4, 3)], ids=["none", "one", "page", "many"])
    def test_every_row_is_read_once(self, pages: int, more: int) -> None:
        rows = numbered_rows(pages * self.page_size + more)
        self._check_whole(self._read(self.source(rows)), rows)

    def test_awkward_values_arrive_unchanged(self) -> None:
        rows = self._awkward_rows()
        self._check_whole(self._read(self.source(rows)), rows)

    def test_a_passing_fault_costs_no_row(self) -> None:
        rows = numbered_rows(4 * self.page_size + 3)
        source = self.source(rows)
        self.disturb(lasting=False)
        self._check_whole(self._read(source), rows)

    def test_a_lasting_fault_fails_the_run(self) -> None:
        source = self.source(numbered_rows(4 * self.page_size + 3))
        self.disturb(lasting=True)
        receipt = self._read(source)
        assert (receipt["status"], receipt["proof"]) == ("failed", None)
        assert receipt["error"] and receipt["error"]["code"] != "internal_error"
        assert not (self.directory / "arrived.jsonl").exists()

    def _read(self, source: dict[str, Any]) -> Receipt:
        return self._run(source=source, destination={"type": "file", "path": "arrived.jsonl"}, mode="append")

    def _check_whole(self, receipt: Receipt, rows: list[Row]) -> None:
        assert _outcome(receipt) == _succeeded(delivered=len(rows))
        assert receipt["proof"] and receipt["proof"]["source_total"] in (None, len(rows))
        assert self._in_order(map(parse_json, (self.directory / "arrived.jsonl").read_bytes().splitlines())) == rows


class DestinationContract(Contract):
    """Subclass it under a name that starts with `Test`, and write `destination` and `rows`."""

    modes: Sequence[str] = ("append", "upsert")
    batch_size = 10  # The rows in one of the destination's batches.

    def destination(self) -> dict[str, Any]:
        """The block of the project file. Each test needs a place of its own, at first empty, for `id` and `name`."""
        raise NotImplementedError

    def rows(self) -> Iterable[Row]:
        """What that place holds now, in any order."""
        raise NotImplementedError

    def refuse(self, row_id: int | None) -> None:
        """Optional. Make the destination refuse the row with this `id`, or with None stop refusing."""
        raise NotImplementedError

    def __init_subclass__(cls) -> None:
        applies = {
            "test_append_delivers_several_batches_unchanged": "append" in cls.modes,
            "test_upsert_keeps_the_last_version_of_each_key": "upsert" in cls.modes,
            "test_replace_leaves_only_the_new_rows": "replace" in cls.modes,
            "test_mirror_deletes_what_the_source_has_lost": "mirror" in cls.modes,
            "test_a_refused_row_fails_alone_and_arrives_on_retry": cls.refuse is not DestinationContract.refuse,
        }
        _keep_tests(cls, DestinationContract, applies)

    def test_append_delivers_several_batches_unchanged(self) -> None:
        self._fill("append")

    def test_upsert_keeps_the_last_version_of_each_key(self) -> None:
        """Within a run and across runs. Null clears a field, and a null key fails its row."""
        rows = self._fill("upsert")
        last: list[Row] = [{"id": 1, "name": "last"}, {"id": 2, "name": None}, {"id": len(rows) + 1, "name": "last"}]
        earlier = [row | {"name": "earlier"} for row in last]
        receipt = self._send([*earlier, {"id": None, "name": "no key"}, *last], "upsert")
        assert _outcome(receipt) == _succeeded(delivered=6, failed=1)
        assert self._in_order(self.rows()) == [*last[:2], *rows[2:], last[2]]

    def test_replace_leaves_only_the_new_rows(self) -> None:
        kept = self._fill("replace")[2:]
        assert _outcome(self._send(kept, "replace")) == _succeeded(delivered=len(kept))
        assert self._in_order(self.rows()) == kept

    def test_mirror_deletes_what_the_source_has_lost(self) -> None:
        kept = self._fill("mirror")[2:]
        assert _outcome(self._send(kept, "mirror")) == _succeeded(delivered=len(kept), deleted=2)
        assert self._in_order(self.rows()) == kept

    def test_a_refused_row_fails_alone_and_arrives_on_retry(self) -> None:
        rows = numbered_rows(self.batch_size + 3)
        self.refuse(2)
        receipt = self._send(rows, "upsert" if "upsert" in self.modes else "append")
        assert _outcome(receipt) == _succeeded(delivered=len(rows) - 1, failed=1)
        assert self._in_order(self.rows()) == [rows[0], *rows[2:]]
        self.refuse(None)
        assert _outcome(self._retry()) == _succeeded(delivered=1)
        assert self._in_order(self.rows()) == rows

    def _fill(self, mode: str) -> list[Row]:
        rows = numbered_rows(2 * self.batch_size + 1)
        rows += self._awkward_rows(after=len(rows))
        assert _outcome(self._send(rows, mode)) == _succeeded(delivered=len(rows))
        assert self._in_order(self.rows()) == rows
        return rows

    def _send(self, rows: list[Row], mode: str) -> Receipt:
        (self.directory / "given.jsonl").write_text("".join(f"{to_json(row)}\n" for row in rows), encoding="utf-8")
        source = {"type": "file", "path": "given.jsonl"}
        return self._run(source=source, destination=self.destination(), mode=mode, key=["id"])
