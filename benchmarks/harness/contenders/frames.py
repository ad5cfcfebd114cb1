"""The program by which any contender loads a data frame."""

from pathlib import Path

from support.apart import with_frame_libraries

from ..measuring import Command
from ..paths import PROGRAMS
from ..shapes import TABLE
from .base import Job


def loading_frame(
    job: Job, python: Path | str, tool: str, url: str, variables: dict[str, str], service_pids: tuple[int, ...] = ()
) -> Command:
    """Each contender is given the same pandas."""
    clock_file = job.directory / "seconds"
    words = [python, PROGRAMS / "load_frame.py", tool, job.source_url, url, TABLE, clock_file]
    return Command(list(map(str, words)), variables | with_frame_libraries(), service_pids, clock_file=clock_file)
