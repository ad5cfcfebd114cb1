from datetime import datetime, timedelta

from airflow.sdk import dag, task


@dag(schedule="@daily", start_date=datetime(2026, 1, 1), max_active_runs=1)
def orders():
    @task.external_python(
        python="/opt/rowcall/bin/python", expect_airflow=False, retries=3, retry_delay=timedelta(minutes=5)
    )
    def load(job_run_id: str, attempt: str):
        import rowcall

        file = "/opt/pipelines/rowcall.yaml"
        try:
            receipt = rowcall.run("airflow_orders", file=file, job_run_id=job_run_id)
        except rowcall.RunFailed:
            if attempt == "1":
                raise
            receipt = rowcall.resume(job_run_id, file=file)
        return receipt["counts"]

    load("orders-{{ run_id }}", "{{ ti.try_number }}")


orders()
