"""A router that records its decisions. Run it, and then `traces-client why`."""

from contextlib import suppress

from traces_client.recorder import Dispatch, build_routing_snapshot

WORKERS = {"quick": lambda task: task.upper(), "careful": lambda task: 1 / 0, "remote": None}


def run_task(task):
    pick = "careful" if "billing" in task else "quick"
    reason = f"{pick} suits a task {'about' if pick == 'careful' else 'with no'} billing"
    pool = [name for name, worker in WORKERS.items() if worker]
    routing = build_routing_snapshot([pick], pool, [reason], skipped=["remote has no credential"])
    with suppress(ZeroDivisionError), Dispatch(pick, task=task, reason=reason, routing=routing):
        WORKERS[pick](task)


run_task("Tidy the docs")
run_task("Fix the billing export")
