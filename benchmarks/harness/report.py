"""Results, and what they were measured on, as Markdown."""

import os
import platform
import re
import subprocess
from collections.abc import Iterator, Mapping, Sequence
from pathlib import Path
from statistics import median

import psutil

from .cases import Case
from .contenders import Contender
from .lab import WORKER_PROCESSES, Lab
from .measuring import Measurement

Results = Mapping[Contender, Sequence[Measurement]]

_HEADINGS = (
    "Case",
    "Contender",
    "Runs",
    "Wall",
    "Range",
    "Speed against best peer",
    "CPU",
    "Postgres CPU",
    "Peak memory",
)


def markdown(headings: Sequence[str], rows: Sequence[Sequence[str]], *, text_columns: int) -> str:
    rule = ["---" if column < text_columns else "--:" for column in range(len(headings))]
    return "\n".join(f"| {' | '.join(cells)} |" for cells in (headings, rule, *rows))


def table(results: Mapping[Case, Results]) -> str:
    return markdown(_HEADINGS, [row for case in results for row in _rows(case, results[case])], text_columns=2)


def ratios(results: Mapping[Case, Results]) -> str:
    """Those that are not against a peer."""
    walls = {
        (case.name, contender.name): median(run.wall_seconds for run in runs)
        for case in results
        for contender, runs in results[case].items()
    }
    warm, pairs = "rowcall-warm", {}
    for case in results:
        pairs[f"{case.name}: speed against the floor"] = ((case.name, "floor"), (case.name, warm))
        pairs[f"{case.name}: time against {case.beside}"] = ((case.name, warm), (case.beside, warm))
    rows = [[name, f"{walls[a] / walls[b]:.2f}x"] for name, (a, b) in pairs.items() if a in walls and b in walls]
    return markdown(("Rowcall, warm", "Ratio"), rows, text_columns=1) if rows else ""


def machine() -> str:
    description = subprocess.check_output(["lscpu"], env=os.environ | {"LC_ALL": "C"}, text=True)
    model = re.search(r"Model name:\s*(.+)", description)
    return (
        f"{len(os.sched_getaffinity(0))} cores ({model[1] if model else 'unknown model'}, {platform.machine()}), "
        f"{psutil.virtual_memory().total / 2**30:.1f} GiB, Linux {platform.release()}, "
        f"Python {platform.python_version()}."
    )


def setting(lab: Lab, contenders: Sequence[Contender]) -> str:
    versions = ", ".join(dict.fromkeys(contender.version() for contender in contenders))
    file_system = _file_system(Path(lab.postgres_setting("data_directory")))
    return (
        "Times are medians; memory is the largest single process of any run. "
        f"Every run's rows were checked by count and checksum.\n"
        f"{machine()}\n"
        f"{versions}; a warm worker has {WORKER_PROCESSES} processes. "
        f"Postgres {lab.postgres_setting('server_version').split()[0]} with fsync {lab.postgres_setting('fsync')}, "
        f"on {file_system}. Redis {lab.cluster.broker.client().info()['redis_version']}."
    )


def _rows(case: Case, results: Results) -> Iterator[list[str]]:
    walls = {contender: [run.wall_seconds for run in runs] for contender, runs in results.items()}
    best_peer = min((median(walls[contender]) for contender in results if contender.is_peer), default=None)
    for contender, runs in results.items():
        wall = walls[contender]
        yield [
            f"{case.name}, {case.all_rows:,} rows",
            contender.name,
            str(len(runs)),
            f"{median(wall):.2f} s",
            f"{min(wall):.2f} to {max(wall):.2f}",
            f"{best_peer / median(wall):.2f}x" if best_peer else "",
            f"{median(run.cpu_seconds for run in runs):.2f} s",
            f"{median(run.postgres_cpu_seconds for run in runs):.2f} s",
            f"{max(run.peak_bytes for run in runs) / 1e6:.0f} MB",
        ]


def _file_system(path: Path) -> str:
    """Worth stating, as fsync costs nothing on tmpfs."""
    mounts = [mount for mount in psutil.disk_partitions(all=True) if path.is_relative_to(mount.mountpoint)]
    return max(reversed(mounts), key=lambda mount: len(mount.mountpoint)).fstype
