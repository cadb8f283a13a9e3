import io
import json
import logging
import time
from concurrent.futures import ThreadPoolExecutor
from itertools import pairwise

import pytest

from pipeline import Backoff, Cancel, Fail, JobCancelled, JobFailed, Retention, Retry, Snooze, current_job
from pipeline.logs import JsonFormatter, TextFormatter
from pipeline_state.records.commands import WakeUp
from pipeline_state.records.messages import JobView
from tests.spine.wire import PATIENCE_SECONDS, names
from tests.support import wait_until

AT_ONCE = Backoff.fixed("1ms")


@pytest.fixture
def log_lines():
    """What pipeline logs, in each format."""
    logger, streams = logging.getLogger("pipeline"), {"text": io.StringIO(), "json": io.StringIO()}
    handlers = [logging.StreamHandler(stream) for stream in streams.values()]
    for handler, formatter in zip(handlers, (TextFormatter(), JsonFormatter()), strict=True):
        handler.setFormatter(formatter)
        logger.addHandler(handler)
    logger.setLevel(logging.INFO)
    yield lambda log_format: streams[log_format].getvalue().split("\n")[:-1]
    logger.setLevel(logging.NOTSET)
    for handler in handlers:
        logger.removeHandler(handler)


def ending_of(handle):
    try:
        return handle.result(PATIENCE_SECONDS)
    except JobFailed as failed:
        return failed.job.cause
    except JobCancelled as cancelled:
        return cancelled.job.reason


def test_each_way_that_a_handler_can_end_decides_its_job(app, queue, start_worker, wire):
    # What the first run raises or returns: the job's ending, and its attempts and snoozes by then.
    endings = [
        (ConnectionError("retried"), "second run", 2, 0),
        (ValueError("not in retry_on"), "failed_permanently", 1, 0),
        (Retry(after="1ms"), "second run", 2, 0),
        (Snooze("1ms"), "second run", 1, 1),
        (Fail("hopeless"), "failed_permanently", 1, 0),
        (Cancel("not wanted"), "not wanted", 0, 0),
    ]

    @app.job("end", queue=queue, retry_on=(ConnectionError,), backoff=AT_ONCE)
    def end(number: int, is_raised: bool):
        if current_job().attempts or current_job().snoozes:
            return "second run"
        if is_raised:
            raise endings[number][0]
        return endings[number][0]

    start_worker()
    kept = end.using(retention=Retention(completed="1h"))
    handles = [kept.enqueue(number, is_raised=True) for number in range(6)]
    handles += [kept.enqueue(number, is_raised=False) for number in range(2, 6)]
    found = [(ending_of(each), each.status().attempts, each.status().snoozes) for each in handles]
    assert found == [ending[1:] for ending in endings + endings[2:]]
    letters = wire.records(wire.topics.dead(queue), JobView, at_least=3)
    assert {letter.id for letter in letters} == {handles[number].id for number in (1, 4, 8)}


def test_an_unstorable_result_completes_unfit_arguments_fail_and_an_unknown_type_waits(
    app, queue, start_worker, wire
):
    @app.job("pad", queue=queue, retention=Retention(completed="1h"))
    def pad(width: int) -> str:
        return " " * width

    start_worker()
    too_long, unknown = pad.enqueue(70_000), app.enqueue("from-the-next-deploy", queue=queue)
    with pytest.raises(JobFailed, match="width"):
        app.enqueue("pad", {"width": "wide"}, queue=queue, max_attempts=1).result(PATIENCE_SECONDS)

    completed = wire.story(too_long, ending="completed")[-1]
    assert (completed.result, completed.attempts) == (None, 1)
    assert "result" in completed.reason
    snoozed = wire.story(unknown, ending="snoozed")[1]
    assert (snoozed.ready_at - snoozed.at, unknown.status().attempts) == (10_000, 0)
    assert "from-the-next-deploy" in snoozed.reason


def test_retries_wait_in_the_largest_delay_topic_that_fits(app, queue, start_worker, wire):
    starts = []

    @app.job("flaky", queue=queue)
    def flaky(is_timed: bool = False) -> None:
        if is_timed:
            starts.append(time.time())
        if not current_job().attempts:
            raise ConnectionError

    start_worker()
    waits = {"500ms": None, "1200ms": 1_000, "14m": 30_000, "1h": 900_000}
    handles = {wait: flaky.using(backoff=Backoff.fixed(wait)).enqueue(wait == "1200ms") for wait in waits}
    handles["1200ms"].result(PATIENCE_SECONDS)

    for tier_ms, topic in wire.topics.delays.items():
        wake_ups = wire.records(topic, WakeUp, lambda wake_up: wake_up.queue == queue, at_least=1)
        assert [each.job_id for each in wake_ups] == [handles[w].id for w in waits if waits[w] == tier_ms]
    assert starts[1] - starts[0] >= 1.199
    # The timer that stands in for a lost wake-up would have fired 5 s late.
    _, failed, due, *_ = wire.story(handles["1200ms"], ending="completed")
    assert 0 <= due.at - failed.ready_at < 5_000


def test_each_backoff_policy_sets_its_waits(app, queue, start_worker, wire):
    @app.job("fail", queue=queue, max_attempts=4)
    def fail() -> None:
        raise ConnectionError

    start_worker()
    policies = [
        (Backoff.fixed("20ms"), [20, 20, 20]),
        (Backoff.linear("20ms", cap="50ms"), [20, 40, 50]),
        (Backoff.exponential("10ms", cap="1s"), [10, 20, 40]),
        (Backoff.polynomial(base="10ms", exponent=1, jitter="0s"), [1_010, 2_010]),
    ]
    handles = [fail.using(backoff=backoff).enqueue() for backoff, _ in policies]
    for handle, (_, waits_ms) in zip(handles, policies, strict=True):
        failures = wire.facts(
            lambda fact, handle=handle: (fact.job_id, fact.fact) == (handle.id, "failed"),
            at_least=len(waits_ms),
        )
        assert [fact.ready_at - fact.at for fact in failures][: len(waits_ms)] == waits_ms


def test_a_dead_job_is_a_dead_letter_and_two_retries_at_once_revive_it_once(app, queue, start_worker, wire):
    runs = []

    @app.job("charge", queue=queue, max_attempts=2, backoff=AT_ONCE)
    def charge(cents: int) -> list[str]:
        runs.append(cents)
        if len(runs) <= 3:
            raise ConnectionError(f"run {len(runs)}")
        return [error.message for error in current_job().errors]

    start_worker()
    handle = charge.enqueue(42)
    with pytest.raises(JobFailed, match=r"attempts_exhausted.*ConnectionError: run 2"):
        handle.result(PATIENCE_SECONDS)
    [letter] = wire.records(wire.topics.dead(queue), JobView, at_least=1)
    assert (letter.id, letter.cause, json.loads(letter.payload)) == (
        handle.id,
        "attempts_exhausted",
        {"cents": 42},
    )
    assert [error.message for error in letter.errors] == ["run 1", "run 2"]
    assert all("in charge" in error.trace and error.worker for error in letter.errors)

    with ThreadPoolExecutor(2) as operators:
        retries = list(operators.map(lambda _: app.admin.retry(queue=queue, id=handle.id), range(2)))
    assert sum(retry.changed for retry in retries) == 1
    assert handle.result(PATIENCE_SECONDS) == ["run 1", "run 2", "run 3"]


def test_history_has_a_fact_for_every_change_with_no_gap(app, queue, start_worker, wire, gate):
    @app.job("eventful", queue=queue, backoff=AT_ONCE, retention=Retention(completed="1ms"))
    def eventful() -> int:
        job = current_job()
        if not job.snoozes:
            raise Snooze("1ms")
        if not job.attempts:
            raise ConnectionError
        gate.wait()
        return 7

    start_worker()
    handle = eventful.using(delay="500ms").enqueue()
    wait_until(lambda: (job := handle.status()).attempts and job.state == "running", "its last run starts")
    gate.set()

    story = wire.story(handle, ending="removed")
    assert names(story) == ["enqueued", "due", "snoozed", "due", "failed", "due", "completed", "removed"]
    facts = wire.facts(lambda fact: fact.job_id == handle.id)
    assert [fact.sequence for fact in facts] == list(range(1, len(facts) + 1))
    assert [fact.state for fact in facts[-4:]] == ["ready", "running", "completed", "completed"]
    assert {(fact.queue, fact.type) for fact in facts} == {(queue, "eventful")}
    assert all(earlier.at <= later.at for earlier, later in pairwise(facts))


def test_failed_retrying_and_dead_are_logged_as_text_and_as_json(app, queue, start_worker, log_lines):
    @app.job("doomed", queue=queue, max_attempts=2, backoff=Backoff.fixed("20ms"))
    def doomed() -> None:
        raise ConnectionError("no route\nFAKE LINE")

    start_worker()
    job_id = doomed.enqueue().id

    def events():
        return [event for event in map(json.loads, log_lines("json")) if event.get("job_id") == job_id]

    wait_until(lambda: len(events()) >= 4, "its death is logged", timeout_seconds=PATIENCE_SECONDS)
    dead, failed, _, retrying = sorted(events(), key=lambda event: event["event"])
    assert (failed["event"], retrying["event"], retrying["delay_ms"]) == ("failed", "retrying", 20)
    assert (dead["event"], dead["cause"]) == ("dead", "attempts_exhausted")
    for event in (failed, dead):
        assert (event["queue"], event["error"]) == (queue, "no route\nFAKE LINE")
        assert event["started_at"]
        assert "in doomed" in event["trace"]

    text = "\n".join(log_lines("text"))
    assert f"Job {job_id} (doomed) in queue {queue} failed: ConnectionError: no route\\nFAKE" in text
    assert f"Job {job_id} (doomed) retries in 20ms." in text
    assert f"Job {job_id} (doomed) in queue {queue} is dead (attempts_exhausted)" in text
    assert "in doomed" in text
    assert "\nFAKE" not in text
