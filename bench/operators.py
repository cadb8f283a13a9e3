"""What operators' pages and bulk changes cost with a million jobs, and what they cost a running queue."""

import statistics
import time
from collections.abc import Callable
from concurrent.futures import ThreadPoolExecutor
from contextlib import closing

import httpx

from bench.ours import Ours
from bench.trials import Figures
from pipeline import App
from pipeline.embedded import free_port

_PER_SECOND = 50


def operators(jobs: int, dead: int) -> Figures:
    """The stored jobs are in another queue of the running one's shard."""
    with Ours(jobs + 200_000) as rig:
        rig.enqueue(jobs - dead, "stored")
        rig.enqueue(dead, "expired")
        rig.start("web", [rig.programs / "pipeline", "web", "--port", port := free_port()])
        rig.start_workers()
        address = rig.environment["PIPELINE_BOOTSTRAP_SERVERS"]
        with closing(App(bootstrap_servers=address, namespace=rig.namespace)) as app:
            admin = app.admin.using(timeout="1m")
            rig.wait(lambda: sum(queue.dead for queue in admin.queues()) == dead, "deaths")
            rig.warm_up()
            return {
                "overview ms": _page_ms(port, "/"),
                "first page ms": _page_ms(port, "/jobs"),
                "worst wait ms, quiet": _worst_wait_ms(rig, lambda: time.sleep(5)),
                "in a scan": _worst_wait_ms(rig, lambda: admin.jobs(payload={".absent": 1}, scan_for="10s")),
                "in a retry": _worst_wait_ms(rig, lambda: admin.retry(state="dead")),
            }


def _page_ms(port: int, path: str) -> float:
    with httpx.Client(base_url=f"http://127.0.0.1:{port}", trust_env=False, timeout=60) as client:
        answers = [client.get(path).raise_for_status() for _ in range(6)]
    return statistics.median(answer.elapsed.total_seconds() for answer in answers[1:]) * 1000


def _worst_wait_ms(rig: Ours, disturb: Callable[[], object]) -> float:
    """From enqueue to start, among jobs that keep coming for as long as the disturbance lasts."""
    waits_ms: list[float] = []
    with ThreadPoolExecutor(1) as thread:
        disturbance = thread.submit(disturb)
        while not disturbance.done():
            rig.await_runs(numbers := rig.enqueue(2 * _PER_SECOND, per_second=_PER_SECOND))
            waits_ms += [
                (rig.tally.started_ns[number] - rig.tally.sent_ns[number]) / 1e6 for number in numbers
            ]
        disturbance.result()
    return max(waits_ms)
