"""Many run-time schedules: what they cost while they wait, and when all of them fall due at once."""

import json
import signal
import statistics
import time
from contextlib import closing
from datetime import UTC, datetime

from confluent_kafka import Producer

from bench.ours import SHARDS, Ours, shared_broker
from bench.tally import argument
from bench.trials import Figures
from pipeline import App
from pipeline.wire.topics import home_shard

_NEW_YEAR = "0 9 1 1 *"
_TIMED_PUTS = 300
_PUTS_AT_ONCE = 2000
_SLOWEST_PUTS_PER_SECOND = 1000  # of a load, which must end before the tick


def waiting(count: int) -> Figures:
    """The median put and the processor's memory with none, with a quarter of `count`, and with all.

    It measures with none twice: when new, and once a quarter have come and gone, as any work takes memory.
    """
    figures: Figures = {}
    quarter, rest = range(count // 4), range(count // 4, count)
    with Ours(0) as rig, closing(rig.client()) as app:

        def measure(when: str) -> None:
            figures[f"put ms {when}"] = _put_ms(app)
            rig.await_shrinking()
            figures[f"MB {when}"] = rig.processor_megabytes()

        _put_ms(app)  # it warms up both sides
        measure("when new")
        _load(rig, app, quarter, _NEW_YEAR)
        _load(rig, app, quarter, None)
        measure("with none")
        for numbers in (quarter, rest):
            _load(rig, app, numbers, _NEW_YEAR)
            measure(f"with {numbers.stop:,}")
        rig.stop_processor()
        rig.start_processor()
        rig.await_shrinking()
        return figures | {"MB after a restart": rig.processor_megabytes()}


def due_at_once(count: int) -> Figures:
    """All share a queue, whose processor is killed among the ticks. It raises unless each job ran once."""
    with Ours(count) as rig, closing(rig.client()) as app:
        rig.start_workers()
        rig.warm_up()
        rig.start_second_processor()
        numbers, due = rig.numbers(count), int(time.time()) + 10 + count // _SLOWEST_PUTS_PER_SECOND
        _load(rig, app, numbers, f"{datetime.fromtimestamp(due, UTC):%S %M %H} * * *")
        if time.time() >= due:
            raise RuntimeError("The schedules were not all stored by their tick.")
        is_seconds = f"Shard {home_shard('default', SHARDS)} is open" in rig.log("second")
        time.sleep(due - time.time())
        rig.wait(lambda: _jobs_made(app) - numbers.start >= count // 4, "a quarter of the ticks")
        made = _jobs_made(app) - numbers.start
        (rig.second_processor if is_seconds else rig.processor).send_signal(signal.SIGKILL)
        rig.await_runs(numbers)
        return {
            "jobs before the kill": made,
            "jobs": _jobs_made(app) - numbers.start,
            "s until all had run": time.time() - due,
        }


def _jobs_made(app: App) -> int:
    queue = app.admin.using(timeout=60).queue("default")
    return queue.ready + queue.running + queue.completed


def _put_ms(app: App) -> float:
    names, seconds = [f"timed-{number}" for number in range(_TIMED_PUTS)], []
    for name in names:
        began = time.perf_counter()
        app.schedules.put(name, app.prepare("noop"), cron=_NEW_YEAR)
        seconds.append(time.perf_counter() - began)
    for name in names:
        app.schedules.delete(name)
    return statistics.median(seconds) * 1000


def _load(rig: Ours, app: App, numbers: range, cron: str | None) -> None:
    """Puts a schedule for each number, as JSON records, or with no `cron` deletes it.

    It waits for each lot, so no input piles up.
    """
    producer = Producer({"bootstrap.servers": shared_broker().address})
    for start in range(0, len(numbers), _PUTS_AT_ONCE):
        last_names = {}
        for number in numbers[start : start + _PUTS_AT_ONCE]:
            name, job = f"user-{number}", {"type": "noop", "payload": {"job": argument(number)}}
            change = {"action": "put", "cron": cron, "job": job} if cron else {"action": "delete"}
            last_names[shard := home_shard(name, SHARDS)] = name
            producer.produce(
                f"{rig.namespace}.enqueue", json.dumps({"schedule": name} | change), partition=shard
            )
        producer.flush()
        if any(bool(app.schedules.get(name)) != bool(cron) for name in last_names.values()):
            raise RuntimeError("A change of a schedule was rejected.")
