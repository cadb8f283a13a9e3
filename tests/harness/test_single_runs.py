import asyncio

import pytest

from pipeline import App, Cancel, Fail, InvalidOption, PayloadTooLarge, Retry, Snooze, current_job
from pipeline.testing import Harness

app = App()
SIGNALS = {"snooze": Snooze("5m"), "retry": Retry(after="2s"), "fail": Fail("no"), "cancel": Cancel("late")}


@app.job("count", delay="1h", key="one")
def count(text: str = "") -> tuple[int, str]:
    return current_job().attempts, text


@app.job("fan_out")
def fan_out() -> None:
    count.enqueue()


@app.job("end")
def end(signal: str, raises: bool):
    if raises:
        raise SIGNALS[signal]
    return SIGNALS[signal]


@app.job("hang", timeout="20ms")
async def hang() -> None:
    await asyncio.Event().wait()


@pytest.fixture
def jobs():
    with Harness(app) as harness:
        yield harness


def test_a_run_sees_the_attempts_that_it_is_given_and_returns_a_typed_result(jobs):
    assert jobs.run(count.prepare("a")) == (0, "a")
    assert jobs.run(count.prepare("b"), attempts=3) == (3, "b")


def test_a_run_leaves_other_jobs_alone_and_what_it_enqueues_waits(jobs):
    job = fan_out.prepare()
    jobs.run(job)
    jobs.run(count.prepare())
    assert [(each.type, each.parent_id) for each in jobs.enqueued()] == [("count", job.id)]


@pytest.mark.parametrize("raises", [True, False])
@pytest.mark.parametrize("name", SIGNALS)
def test_a_run_raises_a_signal_however_the_handler_gave_it(jobs, name, raises):
    with pytest.raises(type(SIGNALS[name])) as raised:
        jobs.run(end.prepare(name, raises))
    assert str(raised.value) == str(SIGNALS[name])


@pytest.mark.parametrize("name", SIGNALS)
def test_a_signal_is_no_error_to_a_drain(jobs, name):
    end.enqueue(name, raises=True)
    assert jobs.drain() == 1


def test_a_timeout_is_raised_by_a_run_and_by_a_drain(jobs):
    with pytest.raises(TimeoutError, match="timeout of 20ms"):
        jobs.run(hang.prepare())
    hang.enqueue()
    with pytest.raises(TimeoutError, match="timeout of 20ms"):
        jobs.drain()


def test_a_run_is_subject_to_policies(jobs):
    with pytest.raises(PayloadTooLarge):
        jobs.run(count.prepare("x" * 2**20))


def test_what_cannot_be_run_is_refused_with_the_cure(jobs):
    with pytest.raises(InvalidOption, match=r"kind\.prepare"):
        jobs.run(count)
    with pytest.raises(InvalidOption, match="attempts"):
        jobs.run(count.prepare(), attempts=-1)
    with pytest.raises(InvalidOption, match="Did you mean 'count'"):
        jobs.run(app.prepare("cuont"))
