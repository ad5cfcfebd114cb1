"""`rowcall`, with each process's memory capped, and with short turns and a low count of empty pages to save time."""

import resource

from rowcall.cli.main import main
from rowcall.engine.read.paging import reader
from rowcall.engine.worker import turn

CAP_BYTES = 768 * 2**20

if __name__ == "__main__":
    resource.setrlimit(resource.RLIMIT_DATA, (CAP_BYTES, CAP_BYTES))
    turn.TURN_SECONDS = 0.1
    reader.MAX_EMPTY_PAGES = 100
    main()
