"""reladiff's comparison across two databases, of every column, with its default bisection."""

import json

from .. import peers
from ..cases import Case
from ..lab import Lab
from ..measuring import Command
from ..paths import PROGRAMS
from ..shapes import TABLE
from .base import Contender, Job


class Reladiff(Contender):
    name = "reladiff"
    is_peer = True

    def takes(self, case: Case) -> bool:
        return False  # It runs only the cases that name it.

    def version(self) -> str:
        return f"reladiff {peers.version('reladiff')}"

    def command(self, lab: Lab, job: Job) -> Command:
        assert job.case.comparison
        ends, columns = (job.source_url, job.destination_url), json.dumps(job.case.columns)
        words = [peers.PYTHON, PROGRAMS / "run_reladiff.py", *ends, TABLE, columns, job.case.differing_rows]
        return Command(list(map(str, words)), {})
