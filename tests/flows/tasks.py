"""Flows for workers in processes of their own."""

import asyncio
import os
import sys
import time
from pathlib import Path

from pipeline import App, Event, current_flow, current_job
from tests.model.tasks import note

app = App()
number = Event("number", int)


def mark(name: str) -> str:
    note("step", name)
    return name


@app.job("double")
def double(value: int) -> int:
    return 2 * value


def here(kind):
    return kind.using(queue=current_job().queue)


@app.flow("whole")
def whole() -> list[int]:
    flow = current_flow()
    current_job().progress(1)
    texts = [flow.step(f"text-{n}", lambda n=n: mark(f"sync-{n}").ljust(60_000)) for n in range(4)]
    total = sum(flow.map("all", map(here(double).prepare, range(1_200))).results())
    flow.sleep("nap", "10ms")
    return [
        len("".join(texts)),
        total,
        flow.start("last", here(double).prepare(flow.receive("n", number))).result(),
    ]


@app.flow("awhole")
async def awhole() -> list[int]:
    flow = current_flow()
    texts = await asyncio.gather(*(flow.astep(f"text-{n}", mark, f"async-{n}") for n in range(4)))
    group = await flow.amap("all", map(here(double).prepare, range(1_200)))
    results, value, _ = await asyncio.gather(
        group.aresults(), flow.areceive("n", number), flow.asleep("nap", "10ms")
    )
    return [
        len("".join(texts)),
        sum(results),
        await (await flow.astart("last", here(double).prepare(value))).aresult(),
    ]


@app.flow("crashes")
def crashes() -> None:
    current_flow().step("kept", mark, "kept")
    current_flow().step("fatal", os._exit, 3)


@crashes.rollback
def undo_crash() -> None:
    note("rollback", current_flow().step("kept", mark, "again"), current_flow().begun("fatal"))


@app.flow("loses_a_thread")
def loses_a_thread() -> None:
    sys.modules["__main__"].Update = None  # so the thread that passes on the next entry raises
    current_flow().sleep("nap", "1s")


def wait_for_file(name: str) -> int:
    note("waiting", os.getpid())
    while not Path(name).exists():
        time.sleep(0.01)
    return os.getpid()


held = app.job("held")(wait_for_file)


@app.flow("freezes")
def freezes(child_queue: str) -> list[int]:
    flow = current_flow()
    results = flow.map("all", [held.using(queue=child_queue).prepare("go")]).results()
    flow.step("callback", mark, "callback")
    flow.receive("n", number)
    return results


@app.flow("interrupted")
def interrupted() -> None:
    flow = current_flow()
    flow.step("before", mark, "before")
    flow.step("long", wait_for_file, "go")
    flow.step("after", mark, "after")


@app.flow("chain")
def chain() -> None:
    for hop in range(5):
        current_flow().start(f"hop-{hop}", here(double).prepare(hop)).result()
