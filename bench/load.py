"""The process that enqueues. It takes one order per line, as JSON, and prints a line when each is done."""

import asyncio
import importlib
import json
import sys
import time
from collections.abc import Callable
from concurrent.futures import ThreadPoolExecutor
from types import ModuleType

from bench.tally import shared_tally

Send = Callable[[range, str], object]


def blocking_send(app: ModuleType) -> Send:
    if not asyncio.iscoroutinefunction(app.send):
        return app.send
    import uvloop

    runner = asyncio.Runner(loop_factory=uvloop.new_event_loop)
    runner.run(app.start())
    return lambda numbers, shape: runner.run(app.send(numbers, shape))


def carry_out(send: Send, numbers: range, shape: str, per_second: float = 0, threads: int = 0) -> None:
    """In bulk, unless it is to be paced or spread over threads: then one call for each job."""
    sent_ns = shared_tally().sent_ns

    def send_one(number: int) -> None:
        sent_ns[number] = time.monotonic_ns()
        send(range(number, number + 1), shape)

    if per_second:
        began = time.monotonic()
        for turn, number in enumerate(numbers):
            time.sleep(max(0, began + turn / per_second - time.monotonic()))
            send_one(number)
    elif threads:
        with ThreadPoolExecutor(threads) as pool:
            list(
                pool.map(
                    lambda first: [send_one(number) for number in numbers[first::threads]], range(threads)
                )
            )
    else:
        sent_ns[numbers[0]] = time.monotonic_ns()
        send(numbers, shape)


def main(module: str) -> None:
    app = importlib.import_module(module)
    send = blocking_send(app)
    for order in map(json.loads, sys.stdin):
        began = time.monotonic()
        if "settle" in order:
            app.settle(order["settle"])
        else:
            carry_out(send, range(*order.pop("numbers")), **order)
        print(time.monotonic() - began, flush=True)


if __name__ == "__main__":
    main(sys.argv[1])
