import json
import subprocess
from pathlib import Path

import dagster as dg

PROJECT = Path(__file__).with_name("rowcall.yaml")


@dg.asset(check_specs=[dg.AssetCheckSpec("every_row_arrived", asset="orders")])
def orders(context: dg.AssetExecutionContext) -> dg.MaterializeResult:
    job_run_id = f"orders-{context.run.run_id}-{context.retry_number}"
    command = ["rowcall", "run", "dagster_orders", "-f", PROJECT, "--job-run-id", job_run_id, "--json"]
    ended = subprocess.run(command, capture_output=True, text=True)
    if ended.returncode not in (0, 3):  # 3 says that the run succeeded, but some rows did not arrive.
        raise dg.Failure(ended.stdout or ended.stderr)
    receipt = json.loads(ended.stdout)
    return dg.MaterializeResult(
        metadata={"job_run_id": job_run_id, **receipt["counts"]},
        check_results=[dg.AssetCheckResult(passed=receipt["owed"] == 0, metadata={"owed": receipt["owed"]})],
    )


defs = dg.Definitions(assets=[orders])
