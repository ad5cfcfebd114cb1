"""`run_dlt_replication.py start|apply SOURCE_URL DATABASE_URL` follows `items` with dlt's `pg_replication`."""

import sys

import dlt
from pg_replication import replication_resource
from pg_replication.helpers import init_replication


def main(step: str, source_url: str, database_url: str) -> None:
    destination = dlt.destinations.postgres(database_url, create_indexes=False)
    pipeline = dlt.pipeline("replication", destination=destination, dataset_name="public")
    if step == "start":
        copy = init_replication("dlt", "dlt", "public", "items", credentials=source_url, persist_snapshots=True)
        pipeline.run(copy, loader_file_format="csv")
    else:
        pipeline.run(replication_resource("dlt", "dlt", credentials=source_url), loader_file_format="csv")


if __name__ == "__main__":
    main(*sys.argv[1:])
