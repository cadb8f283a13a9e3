"""Traffic of several shapes, each beside taskiq's plain jobs, and the bytes that a job costs Kafka."""

from collections import Counter, deque
from functools import partial
from math import ceil

from bench.ours import Ours, shared_broker
from bench.peers import Taskiq
from bench.trials import RATE, Figures, Rows, end_to_end, rate, run_through

_RECEIPTS_LAST_SECONDS = 15
_ROUND_JOBS = 25_000
_ROUNDS_AT_ONCE = 3
_BUDGET_OF_ONE = '[[queues]]\nname = "default"\nbudgets = [{ name = "one", limit = 1, named = true }]'
_NO_PAYLOADS_IN_HISTORY = '[[queues]]\nname = "default"\nhistory_payloads = false'


def benchmarks(share: float = 1) -> dict[str, Rows]:
    def burst(jobs: int, shape: str) -> partial[Figures]:
        return partial(end_to_end, Ours, ceil(jobs * share), shape)

    return {
        "traffic": {
            "burst": burst(100_000, "plain"),
            "taskiq": partial(end_to_end, Taskiq, ceil(20_000 * share)),
            "sustained": partial(sustained, ceil(2_000_000 * share)),
            "mixed": partial(mixed, ceil(50_000 * share)),
            "json": burst(100_000, "json"),
            "keyed": burst(50_000, "keyed"),
            "unique": burst(50_000, "unique"),
            "failing": burst(30_000, "failing"),
            "hot key": burst(3_000, "behind a key"),
            "budget of one": partial(budget_of_one, ceil(3_000 * share)),
        },
        "kafka-bytes": {
            "100 B": partial(kafka_bytes, 20_000, "plain"),
            "100 KB": partial(kafka_bytes, 2_000, "100 KB"),
            "100 KB, not in history": partial(kafka_bytes, 2_000, "100 KB", _NO_PAYLOADS_IN_HISTORY),
        },
    }


def sustained(jobs: int) -> Figures:
    """A producer stays a few rounds ahead of the worker. Only the time in which receipts expire counts."""
    with Ours(jobs) as rig:
        rig.apply(f'[server]\nreceipt_retention = "{_RECEIPTS_LAST_SECONDS}s"')
        rig.start_workers()
        rig.warm_up()
        tally, rounds, counted, before = rig.tally, deque[range](), range(0), rig.cpu_seconds()
        first = (whole := rig.numbers(jobs)).start
        for start in range(0, jobs, _ROUND_JOBS):
            rounds.append(numbers := whole[start : start + _ROUND_JOBS])
            rig.order(numbers=[numbers.start, numbers.stop], shape="plain")()
            if len(rounds) < _ROUNDS_AT_ONCE:
                continue
            rig.wait(partial(tally.runs.__getitem__, last := rounds.popleft()[-1]), "a round to run")
            if (
                not counted
                and tally.started_ns[last] - tally.started_ns[first] > _RECEIPTS_LAST_SECONDS * 1e9
            ):
                counted, before = range(last, whole.stop), rig.cpu_seconds()
        if not counted:
            raise RuntimeError("The jobs were over before a receipt expired. Raise --scale.")
        rig.await_runs(whole)
        used = {role: seconds - before[role] for role, seconds in rig.cpu_seconds().items()}
        costs = {f"{role} µs/job": seconds * 1e6 / len(counted) for role, seconds in used.items()}
        return {RATE: rate(rig, counted), **costs}


def mixed(jobs: int) -> Figures:
    with Mixed(jobs) as rig:
        rig.start_workers()
        rig.warm_up("mixed")
        return run_through(rig, jobs, "mixed")


class Mixed(Ours):
    app_module = "bench.apps.mixed"


def budget_of_one(jobs: int) -> Figures:
    with Ours(jobs) as rig:
        rig.apply(_BUDGET_OF_ONE)
        rig.start_workers()
        rig.warm_up()
        return run_through(rig, jobs, "under a budget")


def kafka_bytes(jobs: int, shape: str, policies: str = "") -> Figures:
    """What the broker's logs gain for each job, by topic, before any of it is compacted or expires."""
    with Ours(jobs) as rig:
        if policies:
            rig.apply(policies)
        rig.start_workers()
        rig.warm_up()
        before = _log_bytes(rig.namespace)
        rig.await_runs(rig.enqueue(jobs, shape))
        rig.settle()
        gained = _log_bytes(rig.namespace) - before
        figures = {topic: size / jobs for topic, size in gained.most_common() if size >= jobs}
        return figures | {"in all": gained.total() / jobs}


def _log_bytes(namespace: str) -> Counter[str]:
    sizes: Counter[str] = Counter()
    for segment in shared_broker().log_file.parent.glob(f"**/{namespace}.*/*.log"):
        sizes[segment.parent.name.rpartition("-")[0].split(".")[1]] += segment.stat().st_size
    return sizes
