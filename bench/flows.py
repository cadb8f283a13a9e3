"""Flows: groups, steps and chains beside Celery and DBOS, and what suspended flows cost."""

import statistics
import time
from collections import Counter
from collections.abc import Iterator
from concurrent.futures import ThreadPoolExecutor
from contextlib import closing, contextmanager
from functools import partial
from threading import Event

from bench.ours import Ours
from bench.peers import Celery, Dbos
from bench.rig import Rig
from bench.tally import FLOW_MARKS
from bench.trials import RATE, Figures, Rows, run_through

FLOW_RATE = "flows/s"
_SAMPLE_SECONDS = 0.1


class OurFlows(Ours):
    app_module = "bench.apps.flows"


class CeleryFlows(Celery):
    app_module = "bench.apps.with_celery_flows"


def benchmarks(scale: float) -> dict[str, Rows]:
    """Each of the peers gets enough for some seconds of work."""

    def scaled(count: int) -> int:
        return max(2, round(count * scale))

    large, small, waiting = scaled(100_000), scaled(10_000), scaled(1_000_000)
    return {
        "flow-group": {
            f"a group of {large:,}": partial(at_once, OurFlows, large, "group"),
            f"{large:,} plain jobs": partial(at_once, OurFlows, large, "plain"),
            f"a group of {small:,}": partial(at_once, OurFlows, small, "group"),
            "Celery": partial(at_once, CeleryFlows, scaled(3000), "group"),
            "DBOS": partial(at_once, Dbos, scaled(1000), "group"),
        },
        "flow-steps": {
            queue.name: partial(many, queue, scaled(flows), "steps")
            for queue, flows in {OurFlows: 10_000, CeleryFlows: 1500, Dbos: 1000}.items()
        },
        "flow-chains": {
            queue.name: partial(many, queue, scaled(flows), "chain")
            for queue, flows in {OurFlows: 5000, CeleryFlows: 1500, Dbos: 300}.items()
        },
        "flow-hop": {queue.name: partial(hop, queue, scaled(50)) for queue in (OurFlows, CeleryFlows, Dbos)},
        "flow-suspended": {
            f"{waiting:,} flows": partial(at_rest, waiting, "asleep", "flows"),
            f"{waiting:,} scheduled jobs": partial(at_rest, waiting, "tomorrow", "default"),
        },
    }


def at_once(queue: type[Rig], jobs: int, shape: str) -> Figures:
    """One group, until its flow has every result, or one bulk of plain jobs."""
    marks = jobs + (shape == "group")  # the last is the flow's own
    with queue(marks) as rig:
        rig.start_workers()
        rig.warm_up(shape)
        with _peak_megabytes(rig) as peaks:
            figures = run_through(rig, marks, shape)
        sizes = {f"{role} MB": peaks[role] for role in ("processor", "worker") if role in peaks}
        return figures | {"s": marks / figures[RATE]} | sizes


def many(queue: type[Rig], flows: int, shape: str) -> Figures:
    """From the first enqueue to the end of the last flow."""
    with queue(flows * FLOW_MARKS) as rig:
        rig.start_workers()
        rig.warm_up(shape)
        figures = run_through(rig, flows * FLOW_MARKS, shape)
        return {FLOW_RATE: figures.pop(RATE) / FLOW_MARKS} | {
            name.replace("/job", "/flow"): cost * FLOW_MARKS for name, cost in figures.items()
        }


def hop(queue: type[Rig], chains: int) -> Figures:
    """From the start of one child to that of the next, with one chain running at a time."""
    with queue(chains * FLOW_MARKS) as rig:
        rig.start_workers(for_latency=True)
        rig.warm_up("chain")
        started_ns, hops_ms = rig.tally.started_ns, []
        for _ in range(chains):
            first, second, third, end = rig.enqueue(FLOW_MARKS, "chain")
            rig.wait(partial(rig.tally.runs.__getitem__, end), "a chain to end")
            hops_ms += [(started_ns[child] - started_ns[child - 1]) / 1e6 for child in (second, third)]
        rig.await_runs(range(first - (chains - 1) * FLOW_MARKS, end + 1))
        return {"p50 ms": statistics.median(hops_ms), "worst ms": max(hops_ms)}


def at_rest(count: int, shape: str, queue: str) -> Figures:
    """What is held once all of them wait for tomorrow, and the processor has settled."""
    with OurFlows(count) as rig, closing(rig.client()) as app:
        rig.start_workers()
        rig.warm_up("chain")
        admin, began = app.admin.using(timeout=600), time.monotonic()
        rig.enqueue(count, shape)
        for least in (count // 4, count // 2, count * 3 // 4, count):  # each with the rig's whole patience
            rig.wait(lambda least=least: admin.queue(queue).scheduled >= least, f"{least:,} to wait")
        seconds = time.monotonic() - began
        rig.await_shrinking()
        counts, sizes = (
            admin.queue(queue),
            {role: _own_megabytes(rig, role) for role in ("processor", "worker")},
        )
        rig.stop_processor()
        rig.start_processor()
        rig.await_shrinking()
        return {
            "slots": counts.running + counts.offered,
            "processor MB": sizes["processor"],
            "MB after a restart": _own_megabytes(rig, "processor"),
            "worker MB": sizes["worker"],
            "s until all wait": seconds,
        }


def _own_megabytes(rig: Rig, role: str) -> float:
    """Leaves out the pages of mapped files, which the system may drop in a long trial, and so flatter it."""
    memory = rig.roles[role][-1].memory_info()
    return (memory.rss - getattr(memory, "shared", 0)) / 1e6  # only Linux tells


@contextmanager
def _peak_megabytes(rig: Rig) -> Iterator[Counter[str]]:
    peaks, done = Counter(rig.megabytes()), Event()

    def sample() -> None:
        nonlocal peaks
        while not done.wait(_SAMPLE_SECONDS):
            peaks |= Counter(rig.megabytes())  # in place, and it keeps the larger

    with ThreadPoolExecutor(1) as pool:
        sampling = pool.submit(sample)
        try:
            yield peaks
        finally:
            done.set()
        sampling.result()
