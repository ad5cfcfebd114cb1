"""Reading a sheet of an xls or ods workbook with python-calamine.

It holds whole sheets in memory, and aborts when it runs out. So it runs in a process of its own, with a limit.
"""

import pickle
import subprocess
import sys
from collections.abc import Iterator
from contextlib import contextmanager, suppress
from pathlib import Path
from typing import Any

from ....records.errors import SyncError, Unproven, bad_file
from ....records.limits import MB
from ...shared.tabular.header import SheetRow
from ..settings import CellRange
from .scan import Scan
from .sheets import Sheet, cell_value, chosen

MAX_FILE_BYTES = 128 * MB
MAX_MEMORY_BYTES = 512 * MB
_PROGRAM = Path(__file__).with_name("calamine_process.py")
_UNREADABLE = 1  # How Python exits on an exception.


@contextmanager
def opened(scan: Scan, cells: CellRange) -> Iterator[Sheet]:
    command = [sys.executable, "-P", str(_PROGRAM), str(MAX_MEMORY_BYTES)]
    with subprocess.Popen(command, stdin=subprocess.PIPE, stdout=subprocess.PIPE, stderr=subprocess.DEVNULL) as process:

        def send(message: Any) -> None:
            assert process.stdin
            with suppress(BrokenPipeError):  # Receiving will find out why.
                pickle.dump(message, process.stdin)
                process.stdin.flush()

        def receive() -> Any:
            assert process.stdout
            try:
                return pickle.load(process.stdout)
            except (EOFError, pickle.UnpicklingError):
                raise (_damaged(scan) if process.wait() == _UNREADABLE else _too_large(scan)) from None

        def rows() -> Iterator[SheetRow]:
            for line, values in iter(receive, None):
                if cells.top <= line <= (cells.bottom or line):
                    yield line, list(map(cell_value, values[cells.left - 1 : cells.right]))

        try:
            send(_contents(scan))
            visible, filled = receive()
            send(chosen(scan, visible, filled.__contains__))
            yield Sheet(rows(), [CellRange(*corners) for corners in receive()])
        finally:
            process.kill()


def _contents(scan: Scan) -> bytes:
    with scan.open() as stream:
        data = stream.read(MAX_FILE_BYTES + 1)
    if len(data) > MAX_FILE_BYTES:
        raise _too_large(scan)
    return data


def _damaged(scan: Scan) -> SyncError:
    return bad_file(
        scan.name,
        f"is cut short, damaged, locked with a password or not {scan.format}. Save it again, or check `format`.",
    )


def _too_large(scan: Scan) -> SyncError:
    return Unproven(
        "limit_exceeded",
        f"The file {scan.name} is over {MAX_FILE_BYTES // MB} MB, or needs over {MAX_MEMORY_BYTES // MB} MB of memory, "
        f"which are the limits for {scan.format}. Save it as xlsx or CSV.",
    )
