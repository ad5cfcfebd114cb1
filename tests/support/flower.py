"""Reading Flower as its own pages do."""

from .processes import wait_until


def live_workers(flower):
    return [worker["hostname"] for worker in flower.get("/workers?json=1").json()["data"] if worker["status"]]


def wait_for_workers(flower, count):
    """Once it has heard from them, Flower is sure to see their tasks."""
    wait_until(lambda: len(live_workers(flower)) == count, "Flower to show the workers")


def succeeded_tasks(flower):
    query = {"draw": 1, "start": 0, "length": 1000, "search[value]": "", "order[0][column]": 0, "order[0][dir]": "asc"}
    tasks = flower.get("/tasks/datatable", params=query | {"columns[0][data]": "uuid"}).json()["data"]
    return {task["name"] for task in tasks if task["state"] == "SUCCESS"}


def wait_for_a_run(flower):
    wait_until(lambda: "rowcall.plan" in succeeded_tasks(flower), "Flower to show a run's task")
