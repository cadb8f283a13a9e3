"""Steps, sleeps and signals, in sync and in async handlers."""

import asyncio
import time
from contextlib import suppress
from dataclasses import dataclass
from datetime import UTC, datetime, timedelta
from decimal import Decimal
from uuid import uuid4

import pytest

from pipeline import App, Event, JobCancelled, JobNotFound, Snooze, TooManySignals, current_flow, current_job
from pipeline.flows.values import read_value, write_value
from tests.flows import kinds
from tests.flows.kinds import anote, dead, go, note, opened, suspended, trails

POLICIES, SHARDS = kinds.POLICIES, kinds.SHARDS

app = App()
echo, gated, broken, flaky = kinds.declare(app)
NOON = datetime(2030, 1, 7, 12, tzinfo=UTC)


@pytest.fixture(autouse=True)
def endless_patience(monkeypatch):
    """A flow that cannot tell what its tasks wait for then times out."""
    monkeypatch.setattr("pipeline.flows.branches.PATIENCE_SECONDS", 3600)


@dataclass
class Visit:
    at: datetime
    rooms: tuple[int, ...]


visit = Event("visit", Visit)


def plan() -> Visit:
    return Visit(NOON, (1, 2))


async def aplan() -> list[Visit]:
    return [plan()]


planner = app.job("planner")(plan)


@app.flow("rebuilds")
def rebuilds(key: str) -> None:
    flow = current_flow()
    values = [
        flow.step("annotated", plan),
        flow.step("awaited", aplan),
        flow.step("class", Visit, NOON, rooms=(1, 2)),
        flow.step("bare", lambda: (1, NOON)),
        flow.step("nothing", time.sleep, 0),
    ]
    trails[key].append(values)
    members = flow.map("group", iter([planner.prepare()])).results()
    assert [flow.start("child", planner.prepare()).result(), *members, flow.receive("visit", visit)] == [
        plan()
    ] * 3


def test_values_are_rebuilt_by_annotation_on_the_first_run_too(world, key):
    (handle := rebuilds.using(max_attempts=1).enqueue(key)).signal(visit, plan())
    world.result(handle)
    assert len(trails[key]) > 1
    assert all(each == [plan(), [plan()], plan(), [1, "2030-01-07T12:00:00Z"], None] for each in trails[key])


def test_functions_that_share_their_code_keep_their_own_annotations():
    def returning(annotation):
        def function() -> annotation: ...

        return function

    class Planner:
        again = plan

    data = write_value("step", plan, plan())
    assert read_value(Planner().again, data, None, None) == plan()
    assert read_value(returning(Visit), data, None, None) == plan()
    assert read_value(returning(dict), data, None, None)["rooms"] == [1, 2]


@pytest.mark.parametrize("listed", [["handle", [["default", "id", None]]], ["json", 1], []])
def test_a_value_that_looks_like_a_stored_handle_stays_a_value(listed):
    value = {"$pipeline": listed}
    assert read_value(dict, write_value("step", dict, value), None, None) == value


@pytest.mark.parametrize(
    "value",
    [NOON, NOON.date(), timedelta(days=1), uuid4(), Decimal("1.10")],
    ids=lambda value: type(value).__name__,
)
def test_a_lone_time_or_id_keeps_its_type_unless_the_function_declares_another(value):
    def text() -> str: ...

    assert read_value(max, write_value("step", max, value), None, None) == value
    assert isinstance(read_value(text, write_value("step", text, value), None, None), str)


@app.flow("sends off")
def sends_off(count: int) -> list[str]:
    flow = current_flow()
    handles = flow.step("send", app.enqueue_many, [app.prepare("later", delay="1d")] * count)
    flow.sleep("nap", "1ms")
    return [handle.queue for handle in handles]


@pytest.mark.parametrize("count", [0, 2])
def test_a_step_keeps_the_handles_of_a_bulk(world, count):
    assert world.result(sends_off.enqueue(count)) == ["default"] * count


def fail_twice(key: str, name: str) -> None:
    job = current_job()
    note(key, f"{name} {job.attempts} {job.is_last_attempt}")
    if sum(each.startswith(name) for each in trails[key]) <= 2:
        raise ConnectionError(name)


@app.flow("stumbles", max_attempts=3)
def stumbles(key: str) -> None:
    for name in "ab":
        current_flow().step(name, fail_twice, key, name)


def test_a_steps_errors_use_attempts_which_reset_when_the_journal_grows(world, key):
    world.result(stumbles.enqueue(key))
    assert trails[key] == [f"{name} {attempts} {attempts == 2}" for name in "ab" for attempts in range(3)]


@app.flow("half_done", max_attempts=1)
def half_done(key: str) -> None:
    current_flow().step("charge", fail_twice, key, "charge")
    current_flow().step("ship", note, key, "shipped")


@half_done.rollback
def undo_half(key: str) -> None:
    note(key, str([current_flow().begun(name) for name in ("charge", "ship")]))


def test_a_step_that_failed_has_begun(world, key):
    dead(world, half_done.enqueue(key))
    assert trails[key] == ["charge 0 True", "[True, False]"]


@app.flow("swallows")
def swallows(key: str, then: str) -> str:
    flow = current_flow()
    try:
        flow.receive("go", go)
    except BaseException:
        if then == "raises":
            raise ValueError("swallowed") from None
        if then == "snoozes":
            raise Snooze("1h") from None
        if then == "returns":
            return "too early"
    with suppress(BaseException):
        flow.step("after", note, key, "after")
    return "done"


@pytest.mark.parametrize("then", ["goes on", "returns", "raises", "snoozes"])
def test_swallowing_a_suspension_changes_nothing(world, key, then):
    job = suspended(world, handle := swallows.enqueue(key, then), "go")
    assert (job.state, job.attempts, job.snoozes, trails[key]) == ("scheduled", 0, 0, [])
    handle.signal(go)
    assert (world.result(handle), trails[key]) == ("done", ["after"])


@app.flow("naps")
async def naps(until: datetime) -> None:
    await current_flow().asleep("short", "100ms")
    current_flow().sleep("long", until)


def test_a_sleep_lasts_its_duration_or_until_its_instant(world):
    until = world.now + timedelta(milliseconds=400)
    world.result(handle := naps.enqueue(until))
    assert handle.status().finished_at >= until - timedelta(milliseconds=1)


async def branch(key: str, name: str) -> str:
    flow = current_flow()
    await asyncio.sleep(0.01)  # a wait outside any step must not get the branch cut off
    await flow.astep(f"{name}-step", anote, key, f"{name} stepped")
    child = await flow.astart(f"{name}-child", echo.prepare(key, f"{name} child"))
    group = await flow.amap(f"{name}-group", [echo.prepare(key, f"{name} member")])
    return await flow.astep(
        f"{name}-last", note, key, f"{await child.aresult()}, {(await group.aresults())[0]}"
    )


async def by_gather(*coroutines):
    return await asyncio.gather(*coroutines)


async def by_gather_of_errors(*coroutines):
    return await asyncio.gather(*coroutines, return_exceptions=True)


async def by_task_group(*coroutines):
    async with asyncio.TaskGroup() as group:
        tasks = [group.create_task(each) for each in coroutines]
    return [task.result() for task in tasks]


async def by_wait(*coroutines):
    await asyncio.wait(tasks := [asyncio.create_task(each) for each in coroutines])
    return [task.result() for task in tasks]


async def by_wait_for(*coroutines):
    return await asyncio.wait_for(by_gather(*coroutines), 60)


JOINS = {
    each.__name__: each for each in (by_gather, by_gather_of_errors, by_task_group, by_wait, by_wait_for)
}


@app.flow("branches", max_attempts=1, timeout="60s")
async def branches(key: str, join: str) -> list[str | None]:
    return await JOINS[join](current_flow().areceive("go", go), branch(key, "a"), branch(key, "b"))


@pytest.mark.parametrize("join", JOINS)
def test_a_branch_that_waits_holds_up_no_other(world, key, join):
    suspended(world, handle := branches.enqueue(key, join), "go")
    assert len(set(trails[key])) == len(trails[key]) == 8
    handle.signal(go)
    assert (world.result(handle), len(trails[key])) == ([None, "a child, a member", "b child, b member"], 8)


@app.flow("takes_turns", max_attempts=1, timeout="60s")
async def takes_turns(key: str) -> list[str]:
    limit = asyncio.Semaphore(1)

    async def turn(name: str) -> str:
        async with limit:
            return await (await current_flow().astart(name, echo.prepare(key, name))).aresult()

    return await asyncio.gather(*map(turn, "abc"))


def test_branches_may_wait_for_one_another(world, key):
    assert world.result(takes_turns.enqueue(key)) == trails[key] == ["a", "b", "c"]


@app.flow("leaves_a_task", max_attempts=1, timeout="60s")
async def leaves_a_task(key: str) -> None:
    flow = current_flow()

    async def ask() -> None:
        await flow.asleep("first", "1ms")
        await asyncio.sleep(0.05)
        await flow.astep("ask", note, key, "asked")

    task = asyncio.create_task(ask())
    await flow.areceive("go", go)
    await task


def test_a_task_whose_calls_the_journal_answered_is_still_waited_for(world, key):
    suspended(world, handle := leaves_a_task.enqueue(key), "go")
    assert trails[key] == ["asked"]
    handle.signal(go)
    world.result(handle)


@app.flow("finds_nothing", max_attempts=1, timeout="60s")
async def finds_nothing() -> None:
    await current_flow().astep("first", next, iter(()))


def test_a_step_in_a_thread_that_raises_stop_iteration_fails(world):
    assert "StopIteration" in dead(world, finds_nothing.enqueue()).errors[0].message


@app.flow("overlaps")
async def overlaps(key: str) -> None:
    flow, has_failed = current_flow(), asyncio.Event()

    async def slow() -> None:
        await has_failed.wait()
        await asyncio.sleep(0.01)
        note(key, "slow")

    async def quick() -> None:
        has_failed.set()
        fail_twice(key, "quick")

    await asyncio.gather(flow.astep("slow", slow), flow.astep("quick", quick))


def test_steps_overlap_and_one_that_is_under_way_when_another_fails_is_kept(world, key):
    world.result(overlaps.enqueue(key))
    assert [each.split()[0] for each in trails[key]] == ["quick", "slow", "quick", "quick"]


@app.flow("grouped_failure")
async def grouped_failure(key: str) -> list[str]:
    flow = current_flow()
    children = [
        await flow.astart(name, kind.prepare(key, name)) for name, kind in (("a", broken), ("b", gated))
    ]
    return await by_task_group(*(child.aresult() for child in children))


def test_a_childs_failure_in_a_task_group_kills_the_flow_at_once_and_a_retry_revives_both(world, key):
    job = dead(world, handle := grouped_failure.enqueue(key))
    assert (job.attempts, job.errors[0].type) == (1, "JobFailed")
    opened.update({(key, "a"), (key, "b")})
    app.admin.retry(id=handle.id)
    assert world.result(handle) == ["a", "b"]


@app.flow("expects")
def expects(timeout: str | None = None) -> Visit:
    return current_flow().receive("visit", visit, timeout=timeout)


def test_an_uncaught_timeout_kills_the_flow_at_once_and_a_retry_waits_again(world):
    job = dead(world, handle := expects.enqueue("1s"))
    assert (job.attempts, job.errors[0].type) == (1, "TimeoutError")
    app.admin.retry(id=handle.id)
    asyncio.run(handle.asignal(visit, plan()))
    assert world.result(handle) == plan()


def test_an_operators_signal_of_the_wrong_type_kills_the_flow_and_a_retry_takes_another(world):
    handle = expects.enqueue()
    app.admin.signal(handle.accepted().id, "visit", "tomorrow", reason="by hand")
    [error] = dead(world, handle).errors
    assert "wrong type" in error.message
    assert "Retry the flow" in error.message
    app.admin.retry(id=handle.id)
    app.admin.signal(handle.id, "visit", {"at": "2030-01-07T12:00:00Z", "rooms": [1, 2]}, queue="default")
    assert world.result(handle) == plan()


def test_a_signal_to_an_unknown_job_or_past_the_limit_is_refused(world):
    with pytest.raises(JobNotFound, match="has no job 'nobody'"):
        app.handle("default", "nobody").signal(go)
    handle = expects.enqueue()

    async def send(count):
        await asyncio.gather(*(handle.asignal(go) for _ in range(count)))

    asyncio.run(send(100))
    with pytest.raises(TooManySignals, match="check the event's name") as refused:
        asyncio.run(send(1))
    assert refused.value.limit == 100


@app.flow("long_memory")
def long_memory(key: str) -> int:
    flow = current_flow()
    texts = [flow.step(f"text-{number}", str, str(number % 10) * 60_000) for number in range(14)]
    texts += flow.map("more", (repeat.prepare(number) for number in range(14))).results()
    flow.sleep("again", "1ms")
    return sum(text == str(number % 14 % 10) * 60_000 for number, text in enumerate(texts))


@app.job("repeat")
def repeat(number: int) -> str:
    return str(number % 10) * 60_000


def test_a_journal_of_many_pages_is_read_in_full(world, key):
    assert world.result(long_memory.enqueue(key)) == 28


@app.flow("stalls", max_attempts=1)
def stalls(key: str) -> None:
    def stall() -> str:
        app.handle("default", current_job().id).cancel()
        while not current_job().cancelled:
            time.sleep(0.005)
        return "cut short"

    with suppress(BaseException):
        current_flow().step("stall", stall)
    current_flow().step("next", note, key, "next")


@stalls.rollback
def undo_stall(key: str) -> None:
    note(key, f"{current_flow().begun('stall')} {current_flow().step('stall', str, 'run again')}")


def test_a_step_that_was_told_to_stop_is_not_kept_and_no_other_starts(world, key):
    with pytest.raises(JobCancelled):
        world.result(stalls.enqueue(key))
    assert trails[key] == ["True run again"]
