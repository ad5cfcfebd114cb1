"""`load_frame.py TOOL PARQUET_FILE URL TABLE CLOCK_FILE` loads a pandas frame into Postgres.

TOOL is `rowcall`, `floor`, or for dlt the format of its load files. The clock starts once the frame is in memory, so it
counts the tool's import but not that of pandas.
"""

import sys
import time
from pathlib import Path

import pandas as pd


def with_rowcall(frame: pd.DataFrame, url: str, table: str) -> None:
    import rowcall

    rowcall.sync(frame, {"type": "postgres", "url": url, "table": table}, mode="append", key="id")


def with_dlt(frame: pd.DataFrame, url: str, table: str, file_format: str) -> None:
    import dlt
    from run_dlt_arrow import ROWS_A_CHUNK

    # In pieces, since dlt loads in parallel only across files.
    pieces = (frame[start : start + ROWS_A_CHUNK] for start in range(0, len(frame), ROWS_A_CHUNK))
    target = dlt.destinations.postgres(url, create_indexes=False)
    pipeline = dlt.pipeline("benchmark", destination=target, dataset_name="public")
    pipeline.run(dlt.resource(pieces, name=table), loader_file_format=file_format)


def main(tool: str, file: str, url: str, table: str, clock_file: str) -> None:
    frame = pd.read_parquet(file)
    started = time.perf_counter()
    if tool == "rowcall":
        with_rowcall(frame, url, table)
    elif tool == "floor":
        import floor_frame

        floor_frame.load(frame, url, table)
    else:
        with_dlt(frame, url, table, tool)
    Path(clock_file).write_text(str(time.perf_counter() - started))


if __name__ == "__main__":
    main(*sys.argv[1:])
