"""Judging from outside: the destination against what the source served, and the receipt against both."""

from collections import Counter

from support.verdicts import OUTCOMES

from .destinations import REFUSED_NAMES
from .modes import mirrored, upserted


class Objection(AssertionError):
    """Its text begins with the verdict."""


def require(holds, verdict, detail):
    if not holds:
        raise Objection(f"{verdict}: {detail}")


class Judge:
    def __init__(self, mode, destination, served, poison):
        self._mode, self._destination, self._served, self._poison = mode, destination, served, poison
        self._before = destination.rows()
        self._refused = [row for row in served if row[1] in REFUSED_NAMES]
        self._taken = [row for row in served if row[1] not in REFUSED_NAMES]
        leaves = upserted if poison and mode.leaves is mirrored else mode.leaves  # Poison may be any key's row.
        self._whole = leaves(self._before, self._taken, self._refused)
        if not destination.is_staged:
            self._whole = list(set(self._whole))

    def failure(self, receipt, allowed_codes):
        """A run may stop for a fault, if it says so and has changed nothing that was to be published in one step."""
        error, rows = receipt["error"], Counter(self._destination.rows())
        require(error["code"] in allowed_codes, "needless failure", error)
        if self._destination.is_staged:
            may_have_published = "while publishing" in error["message"] and rows == Counter(self._whole)
            unchanged = rows == Counter(self._before) and not receipt["counts"]["delivered"]
            require(unchanged or may_have_published, "false receipt", f"the destination changed, yet {receipt}")
        else:
            arrived = len(rows.keys() & set(self._taken))
            require(receipt["counts"]["delivered"] <= arrived, "false receipt", f"{arrived} arrived, yet {receipt}")

    def success(self, receipt, failed_keys, *, began_again):
        self._check_destination()
        counts, refused, before = receipt["counts"], len(self._refused), set(self._before)
        delivered = len(set(self._taken) - before) if self._mode.skips_unchanged else len(self._taken)
        if began_again and self._mode.skips_unchanged and not self._destination.is_staged:
            delivered = min(delivered, counts["delivered"])  # What the earlier read delivered is now unchanged.
        expected = {
            "status": "completed_with_failures" if refused or self._poison else "completed",
            "read": len(self._served) + self._poison,
            "delivered": delivered,
            "unchanged": len(self._taken) - delivered,
            "failed": refused,
            "dead_lettered": self._poison,
            "owed": refused + self._poison,
            "failed_keys": [row[0] for row in self._refused],
            "deleted": len({row[0] for row in before} - {row[0] for row in self._whole}),
        }
        if self._mode.keys["mode"] == "replace":
            del expected["deleted"]
        if "incremental" in self._mode.keys:  # The source leaves out rows below the mark.
            del expected["unchanged"]
            expected["read"] = sum(counts[outcome] for outcome in OUTCOMES)
        self._check_receipt(receipt | {"failed_keys": sorted(failed_keys)}, expected)

    def encore(self, receipt):
        """The next run, over the same rows, shows whether what the sync remembers is true."""
        require(not receipt["error"], "needless failure", receipt["error"])
        self._check_destination()
        refused = len(self._refused)
        self._check_receipt(receipt, {"deleted": 0, "failed": refused, "owed": refused + self._poison})
        require(not receipt["counts"]["delivered"], "rows sent again", receipt)

    def second_opinion(self, receipt):
        """Rowcall's own verify must find what this judge knows: which rows differ, and that all of those are owed."""
        require(not receipt["error"], "needless failure", receipt["error"])
        unmatched = Counter(self._whole) - Counter(self._served)
        unmatched -= Counter({row[0]: row for row in unmatched if row[0] in {it[0] for it in self._refused}}.values())
        expected = {"status": "equal", "compared": len(self._served), "missing": 0, "changed": 0, "behind": 0}
        expected |= {"owed": len(self._refused), "extra": unmatched.total()}
        found = {name: receipt["verification"][name] for name in expected}
        require(found == expected, "judges disagree", f"verify found {found}, not {expected}")

    def _check_destination(self):
        held, whole = Counter(self._destination.rows()), Counter(self._whole)
        for verdict, rows in (("rows lost", whole - held), ("rows doubled or made up", held - whole)):
            require(not rows, verdict, f"{rows.total()}, such as {sorted(rows)[:3]}")
        require(not (left := self._destination.staging()), "staging left", left)

    def _check_receipt(self, receipt, expected):
        claimed = receipt | receipt["counts"]
        wrong = {name: f"{claimed[name]}, not {value}" for name, value in expected.items() if claimed[name] != value}
        require(not wrong, "false receipt", wrong)
        require(receipt["proof"], "false receipt", "it has no proof")
