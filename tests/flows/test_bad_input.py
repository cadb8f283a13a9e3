"""Each mistake in a flow gets an error that names its cure."""

import asyncio
import socket

import pytest

from pipeline import (
    App,
    Event,
    InvalidArguments,
    InvalidFlow,
    InvalidOption,
    PayloadTooLarge,
    PipelineError,
    current_flow,
)
from pipeline.flows import journal, parts
from pipeline.testing import Harness
from pipeline.worker.execution.executor import Executor
from pipeline.worker.protocol.run import Run
from pipeline_state.records.messages import OfferedJob

go, approved = Event("go"), Event("approved", bool)


@pytest.fixture
def app():
    made = App()
    made.job("one", aliases=["first"])(lambda: 1)
    made.job("two")(lambda: 2)
    return made


@pytest.fixture
def jobs(app):
    with Harness(app) as harness:
        yield harness


def declared_none() -> None:
    return 5


def twice(flow, app):
    flow.step("load", int)
    flow.start("load", app.prepare("one"))


def many(flow, _app):
    for number in range(1_001):
        flow.step(f"step-{number}", int)


MISTAKES = {
    "a repeated name": (twice, InvalidFlow, "the name 'load' twice in one run. Give each entry its own"),
    "too many entries": (many, InvalidFlow, "1,000 entries, and 'step-1000' would be one more. Use flow.map"),
    "an empty name": (lambda flow, _: flow.step("", int), InvalidOption, "a string that is not empty"),
    "a long name": (lambda flow, _: flow.sleep("é" * 101, "1s"), InvalidOption, "200 bytes.*Shorten it"),
    "a step that was called": (
        lambda flow, _: flow.step("a", 5),
        InvalidOption,
        "Pass the function and then",
    ),
    "a value with no JSON form": (
        lambda flow, _: flow.step("a", object),
        InvalidFlow,
        "cannot be stored.*an id",
    ),
    "a large value": (lambda flow, _: flow.step("a", str, "x" * 65_536), InvalidFlow, "65536 bytes.*an id"),
    "a value from -> None": (
        lambda flow, _: flow.step("a", declared_none),
        InvalidFlow,
        "declared `-> None`",
    ),
    "a flow call in a step": (
        lambda flow, _: flow.step("a", flow.sleep, "b", "1s"),
        InvalidFlow,
        "The step 'a' uses its flow.*Move that call out",
    ),
    "a bare number": (lambda flow, _: flow.sleep("a", 5), InvalidOption, "write it as in '30s'"),
    "an event as text": (lambda flow, _: flow.receive("a", "ok"), InvalidOption, r"Event\('ok', bool\)"),
    "an unprepared child": (lambda flow, _: flow.start("a", 5), InvalidOption, r"Use kind\.prepare"),
    "an unprepared member": (lambda flow, _: flow.map("a", [5]), InvalidOption, r"map: .*Use kind\.prepare"),
    "one job to map": (
        lambda flow, app: flow.map("a", app.prepare("one")),
        InvalidOption,
        r"use flow\.start",
    ),
}


@pytest.mark.parametrize(("mistake", "error", "message"), MISTAKES.values(), ids=MISTAKES)
def test_a_mistake_raises_at_its_call_and_uses_one_attempt(app, jobs, mistake, error, message):
    handle = app.flow("flow")(lambda: mistake(current_flow(), app)).enqueue()
    with pytest.raises(error, match=message):
        jobs.drain()
    assert (handle.status().state, handle.status().attempts) == ("retrying", 1)


@pytest.mark.parametrize(
    ("module", "limit", "message"),
    [
        (parts, "MAX_MEMBERS", "A group may have 1,200 members, and 'all' has more. Split them"),
        (journal, "MAX_JOURNAL_BYTES", "journal may have 1,200 bytes, and 'all' would pass that. Pass ids"),
    ],
)
def test_an_endless_group_is_refused_and_starts_no_child(app, jobs, monkeypatch, module, limit, message):
    monkeypatch.setattr(module, limit, 1_200)
    app.flow("flow")(lambda: current_flow().map("all", iter(lambda: app.prepare("one"), None))).enqueue()
    with pytest.raises(InvalidFlow, match=message):
        jobs.drain()
    jobs.assert_not_enqueued("one")


CHANGES = {
    "sort": (lambda flow, _: flow.step("a", int), lambda flow, _: flow.sleep("a", "1s"), "a step.*a sleep"),
    "child": (
        lambda flow, app: flow.start("a", app.prepare("one")),
        lambda flow, app: flow.start("a", app.prepare("two")),
        "a child of type 'one'.*one of type 'two'",
    ),
    "group": (
        lambda flow, app: flow.map("a", [app.prepare("one")]),
        lambda flow, app: flow.map("a", [app.prepare("two")]),
        "a group of type 'one'.*one of type 'two'",
    ),
    "event": (
        lambda flow, _: flow.receive("a", go),
        lambda flow, _: flow.receive("a", approved),
        "the event 'go'.*one for 'approved'",
    ),
}


@pytest.mark.parametrize(("old", "new", "message"), CHANGES.values(), ids=CHANGES)
def test_a_name_whose_meaning_changed_fails_the_attempt_until_a_deploy_cures_it(app, jobs, old, new, message):
    code = [old]

    @app.flow("flow", retry_on=())
    def flow() -> str:
        code[-1](current_flow(), app)
        current_flow().sleep("wait", "1m")
        return "done"

    (handle := flow.enqueue()).signal(go)
    jobs.drain()
    code.append(new)
    jobs.advance("1m")
    with pytest.raises(InvalidFlow, match=f"{message}.*Give the new one another name"):
        jobs.drain()
    code.pop()
    jobs.advance("1h")
    assert handle.result() == "done"


def test_a_child_whose_type_was_renamed_is_the_same_child(app, jobs):
    prepared = [app.prepare("first")]

    @app.flow("flow")
    def flow() -> int:
        child = current_flow().start("a", prepared[-1])
        prepared.append(app._catalog.kinds["one"].prepare())
        return child.result()

    assert flow.enqueue().result() == 1


def test_a_flow_call_outside_a_flow_says_how_to_get_one(app, jobs):
    flow = app.flow("flow")(current_flow)
    with pytest.raises(InvalidFlow, match=r"not in a plain call.*Enqueue the flow"):
        flow()
    with pytest.raises(InvalidFlow, match=r"in a job of type 'plain'\. Declare it with @app\.flow"):
        jobs.run(app.job("plain")(current_flow).prepare())
    with pytest.raises(InvalidOption, match=r'Write @app\.flow\("twice"\)'):
        app.flow(twice)


def test_a_flow_that_has_outlived_its_handler_is_refused(app, jobs):
    leaked = []
    jobs.run(app.flow("flow")(lambda: leaked.append(current_flow())).prepare())
    with pytest.raises(InvalidFlow, match="only while its handler runs"):
        leaked[0].step("late", int)


def test_a_bad_signal_is_refused_before_it_is_sent(app, jobs):
    handle = app.flow("flow")(lambda: current_flow().receive("a", approved)).enqueue()
    with pytest.raises(InvalidArguments, match=r"valid boolean, but received 'yes'.*of the event's type"):
        handle.signal(approved, "yes")
    with pytest.raises(InvalidArguments, match="received None"):
        asyncio.run(handle.asignal(approved))
    with pytest.raises(PayloadTooLarge, match=r"65,536 bytes.*send its name"):
        handle.signal(Event("approved", str), "x" * 65_536)
    with pytest.raises(InvalidOption, match=r"Event\('approved', bool\)"):
        handle.signal("approved", True)
    with pytest.raises(InvalidArguments, match="invalid signal"):
        app.admin.signal(handle.id, "approved", object())
    with pytest.raises(InvalidFlow, match=r"Declare 'two' with @app\.flow"):
        app._catalog.kinds["two"].enqueue().signal(go)
    with pytest.raises(TimeoutError, match=r"it waits for 'a'.*send the signal"):
        handle.result()


def test_an_event_needs_a_name_and_a_type_with_a_json_form():
    with pytest.raises(InvalidOption, match="not empty"):
        Event("", bool)
    with pytest.raises(InvalidOption, match="a dataclass or a Pydantic model"):
        Event("a", socket.socket)


def test_a_single_run_of_a_flow_ends_unless_it_suspends(app, jobs):
    assert jobs.run(app.flow("steps")(lambda: current_flow().step("a", int, "7")).prepare()) == 7
    with pytest.raises(PipelineError, match=r"'sleeps' suspended.*Enqueue it"):
        jobs.run(app.flow("sleeps")(lambda: current_flow().sleep("a", "1s")).prepare())


def test_a_flow_that_is_offered_with_no_journal_is_put_off_at_no_cost(app):
    ran = []
    app.flow("flow")(lambda: ran.append(True))
    outcome = Executor(app._catalog, None).execute(Run(OfferedJob(1, "id", "flow", 0, 0, 0), "default", 0))
    assert (outcome.outcome, "Upgrade the processors" in outcome.reason, ran) == ("snoozed", True, [])


def test_a_child_that_outgrows_a_lowered_limit_while_it_waits_for_room_fails_its_flow(app, tmp_path):
    def policies(most_bytes):
        limits = f"[limits]\nmax_message_bytes = {most_bytes}\nmax_payload_bytes = {most_bytes}\n"
        (file := tmp_path / "pipeline.toml").write_text(
            f'{limits}[[queues]]\nname = "full"\nmax_queue_depth = 1\n'
        )
        return file

    child = app.prepare("one", "x" * 2_000_000, queue="full")
    flow = app.flow("flow")(lambda: current_flow().start("large", child).result())
    with Harness(app, policies(4 * 2**20)) as jobs:
        app.enqueue("one", queue="full", delay="1h")
        handle = flow.enqueue()
        jobs.drain()
        jobs.apply(policies(2**20))
        jobs.advance("1m")
        jobs.drain(raise_errors=False)
        assert [error.type for error in handle.status().errors] == ["PayloadTooLarge"]
