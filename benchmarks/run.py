"""Time Rowcall beside its peers, and print a Markdown table."""

import argparse
import shlex
import signal
import sys
from collections.abc import Sequence
from pathlib import Path

from harness import peers, report, results, scaling, service
from harness.cases import CASES, GROUPS, Case
from harness.contenders import CONTENDERS, Contender, WarmRowcall
from harness.lab import Lab, running_lab
from harness.measuring import Measurement
from harness.paths import RESULTS
from harness.scripts import BenchmarkError, run_as_script
from harness.trials import prepared_job, trial

SETS = {name: [case.name for case in cases] for name, cases in GROUPS.items()}
SETS["extras"] += ["ingest", "failed-pages"]
NAMES = [*CASES, *service.BENCHMARKS, scaling.NAME]
SETS |= {"goals": [name for name in NAMES if name not in SETS["extras"]], "all": NAMES}


def repeat_rule(text: str) -> tuple[str, int]:
    start, _, count = text.rpartition("=")
    if int(count) < 1:
        raise ValueError(text)
    return start, int(count)


def parse_arguments() -> argparse.Namespace:
    choices = ", ".join([*SETS, *NAMES])
    parser = argparse.ArgumentParser(description=__doc__)
    parser.add_argument("cases", nargs="*", metavar="CASE", help=f"any of {choices}; default: goals")
    parser.add_argument(
        "--repeat",
        type=repeat_rule,
        action="append",
        default=[("", 3)],
        metavar="[NAME=]N",
        help="runs of each contender, or of those whose name starts so; repeatable; default: 3",
    )
    parser.add_argument("--scale", type=float, default=1, metavar="F", help="multiplies every case's rows")
    parser.add_argument("--only", action="append", metavar="NAME", help="contenders whose name starts so; repeatable")
    parser.add_argument("--results", type=Path, default=RESULTS, metavar="FILE", help="default: build/results.json")
    parser.add_argument("--hold", action="store_true", help="time nothing: set one case up for profiling, and wait")
    arguments = parser.parse_args()
    arguments.cases = list(
        dict.fromkeys(name for word in arguments.cases or ["goals"] for name in SETS.get(word, [word]))
    )
    arguments.repeat = dict(arguments.repeat)
    if unknown := [name for name in arguments.cases if name not in NAMES]:
        parser.error(f"there is no case {unknown[0]!r}; choose from {choices}")
    names = [contender.name for contender in CONTENDERS]
    starts = [*arguments.repeat, *(arguments.only or [])]
    if unknown := [start for start in starts if not any(name.startswith(start) for name in names)]:
        parser.error(f"there is no contender {unknown[0]!r}; choose from {', '.join(names)}")
    if arguments.scale <= 0:
        parser.error("--scale must be above zero")
    if arguments.hold and (len(arguments.cases) != 1 or arguments.cases[0] not in CASES):
        parser.error(f"--hold takes exactly one of {', '.join(CASES)}")
    return arguments


class Comparer:
    def __init__(self, lab: Lab, contenders: Sequence[Contender], repeats: dict[str, int]) -> None:
        self.failures: list[str] = []
        self._lab, self._contenders, self._repeats = lab, contenders, repeats
        self._warmed: set[tuple[Contender, Case]] = set()

    def compare(self, case: Case) -> dict[Contender, list[Measurement]]:
        """Contenders take turns, so that a machine that drifts treats them alike. One that fails has no time."""
        found: dict[Contender, list[Measurement]] = {each: [] for each in self._contenders if each.enters(case)}
        while waiting := [contender for contender in found if len(found[contender]) < self._runs(case, contender)]:
            for contender in waiting:
                try:
                    found[contender].append(self._trial(case, contender))
                except BenchmarkError as error:
                    print(error, file=sys.stderr)
                    self.failures.append(f"{case.name}: {contender.name}")
                    del found[contender]
        return found

    def _runs(self, case: Case, contender: Contender) -> int:
        closest = max(filter(contender.name.startswith, self._repeats), key=len)
        return 1 if case.is_run_once else self._repeats[closest]

    def _trial(self, case: Case, contender: Contender) -> Measurement:
        if (contender, case.warm_up) not in self._warmed:
            trial(self._lab, case.warm_up, contender)
            self._warmed.add((contender, case.warm_up))
        measurement = trial(self._lab, case, contender)
        print(f"{case.name}: {contender.name}: {measurement.wall_seconds:.2f} s", file=sys.stderr)
        return measurement


def hold(lab: Lab, case: Case) -> None:
    contender = WarmRowcall()
    with prepared_job(lab, case, contender) as job:
        command = contender.command(lab, job)
        print(f"# Worker: process {lab.worker.pid} and its children. Logs: {lab.directory}")
        print(f"# Destination: {job.destination_url}")
        for name, value in command.variables.items():
            print(f"export {name}={shlex.quote(value)}")
        print(shlex.join(command.words))
        print(f"\n{contender.project_file(job).read_text()}\n# Ctrl-C stops everything.", flush=True)
        signal.pause()


def main() -> None:
    arguments = parse_arguments()
    cases = [CASES[name].scaled(arguments.scale) for name in arguments.cases if name in CASES]
    contenders = [contender for contender in CONTENDERS if contender.name.startswith(tuple(arguments.only or [""]))]
    has_rowcall = any(isinstance(contender, WarmRowcall) for contender in contenders)
    of_service = [name for name in arguments.cases if name in service.BENCHMARKS and has_rowcall]
    contenders = [contender for contender in contenders if any(map(contender.enters, cases))]
    if not arguments.hold and any(contender.is_peer for contender in contenders):
        peers.install()
    with running_lab() as lab:
        if arguments.hold:
            hold(lab, cases[0])
            return
        comparer, found = Comparer(lab, contenders, arguments.repeat), {}
        for case in cases:
            found[case] = comparer.compare(case)
            results.save(arguments.results, {case: found[case]})
        if found:
            print(report.table(found), report.ratios(found), sep="\n\n", end="\n\n", flush=True)
        if of_service:
            print(service.table(lab, of_service, repeat=arguments.repeat[""], scale=arguments.scale), end="\n\n")
        if scaling.NAME in arguments.cases and has_rowcall:
            print(scaling.table(lab, arguments.scale), end="\n\n")
        print(report.setting(lab, contenders or [WarmRowcall()]))
    if comparer.failures:
        raise BenchmarkError(f"These failed, and have no time: {'; '.join(comparer.failures)}.")


if __name__ == "__main__":
    run_as_script(main)
