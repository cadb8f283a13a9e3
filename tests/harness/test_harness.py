import subprocess
import sys
import threading
from dataclasses import dataclass
from datetime import UTC, datetime, timedelta

import pytest

from pipeline import (
    App,
    Backoff,
    InvalidArguments,
    InvalidOption,
    JobFailed,
    PipelineError,
    SetupError,
    Snooze,
    UnknownQueue,
    current_job,
)
from pipeline.testing import Harness, runner

app = App()
sent = []


@dataclass
class Address:
    city: str


@app.job("send_email", queue="emails", aliases=["email"])
def send_email(user_id: int, template: str = "welcome") -> str:
    sent.append(user_id)
    return "sent"


@app.job("ship")
def ship(to: Address) -> int:
    return threading.get_ident()


@app.job("charge", max_attempts=2, backoff=Backoff.fixed("1h"))
def charge() -> None:
    raise ConnectionError("the bank is away")


@app.job("checkout")
def checkout(user_id: int) -> str:
    return send_email.enqueue(user_id).result()


@app.job("poll")
def poll(pause: str) -> None:
    raise Snooze(pause)


@pytest.fixture
def jobs():
    sent.clear()
    with Harness(app) as harness:
        yield harness


def test_nothing_runs_until_a_drain(jobs):
    send_email.enqueue(42)
    assert sent == []
    assert jobs.drain() == 1
    assert sent == [42]
    assert jobs.enqueued() == []


def test_keywords_match_typed_arguments_and_defaults(jobs):
    send_email.using(priority="high").enqueue(42)
    ship.enqueue(Address("Oslo"))
    assert jobs.assert_enqueued(send_email, user_id=42, template="welcome").priority == 16384
    jobs.assert_enqueued(ship, to=Address("Oslo"))
    jobs.assert_not_enqueued(ship, to=Address("Bergen"))
    jobs.assert_not_enqueued(charge)


def test_jobs_are_listed_oldest_first_by_kind_alias_or_bare_type(jobs):
    send_email.enqueue(1)
    app.enqueue("email", {"user_id": 2})
    app.enqueue("elsewhere", {"n": 3})
    assert [job.payload["user_id"] for job in jobs.enqueued(send_email)] == [1, 2]
    assert [job.type for job in jobs.enqueued("elsewhere", n=3)] == ["elsewhere"]


def test_a_failed_assertion_lists_what_was_found(jobs):
    ship.enqueue(Address("Oslo"))
    send_email.enqueue(41)
    with pytest.raises(AssertionError) as missing:
        jobs.assert_enqueued(send_email, user_id=42)
    assert str(missing.value).splitlines() == [
        "Expected send_email(user_id=42) to be enqueued. Found:",
        "  send_email(user_id=41, template='welcome'), ready in queue 'emails'",
        "  ship(to=Address(city='Oslo')), ready in queue 'default'",
    ]
    with pytest.raises(AssertionError, match=r"not to be enqueued. Found:\n  send_email\(user_id=41"):
        jobs.assert_not_enqueued(send_email)


def test_a_failed_assertion_tells_of_jobs_that_ran_or_were_dropped(jobs):
    for _ in range(2):
        send_email.using(id="one").enqueue(42)
    jobs.drain()
    with pytest.raises(AssertionError, match=r"(?s)No job is waiting.*duplicate of one.*one is completed"):
        jobs.assert_enqueued(send_email)


def test_a_misspelt_keyword_cannot_pass_for_an_absent_job(jobs):
    with pytest.raises(InvalidArguments, match="Did you mean 'user_id'"):
        jobs.assert_not_enqueued(send_email, userid=42)
    with pytest.raises(InvalidOption, match=r"declared with @app\.job"):
        jobs.assert_not_enqueued(print)


def test_a_drain_raises_the_handlers_error_and_the_next_goes_on(jobs):
    handle = charge.enqueue()
    send_email.enqueue(42)
    with pytest.raises(ConnectionError, match="the bank is away") as raised:
        jobs.drain()
    assert raised.traceback[-1].name == "charge"
    assert (handle.status().state, sent) == ("retrying", [])
    jobs.drain()
    assert sent == [42]


def test_a_result_never_blocks_and_says_how_far_to_advance(jobs):
    handle = charge.enqueue()
    with pytest.raises(TimeoutError, match=r"retrying after ConnectionError.*advance\('1h'\)"):
        handle.result()
    jobs.advance("1h")
    with pytest.raises(JobFailed, match="attempts_exhausted"):
        handle.result()


def test_the_clock_is_exact_to_the_millisecond(jobs):
    opened_at = jobs.now
    handle = send_email.using(delay="20d").enqueue(42)
    jobs.advance(timedelta(days=20, milliseconds=-1))
    assert jobs.drain() == 0
    jobs.advance("1ms")
    assert jobs.drain() == 1
    assert handle.status().finished_at == jobs.now == opened_at + timedelta(days=20)


def test_an_instant_from_the_real_clock_is_due_after_as_long_an_advance(jobs):
    while datetime.now(UTC) < jobs.now + timedelta(milliseconds=3):
        jobs.drain()
    send_email.using(at=datetime.now(UTC) + timedelta(hours=1)).enqueue(42)
    assert jobs.drain() == 0
    jobs.advance("1h")
    assert jobs.drain() == 1


def test_a_chosen_start_time_holds_for_the_schedule_horizon_too():
    start = datetime(2100, 1, 1, tzinfo=UTC)
    with Harness(app, now=start):
        status = send_email.using(at=start + timedelta(days=1)).enqueue(42).status()
    assert (status.enqueued_at, status.state) == (start, "scheduled")


def test_the_most_urgent_job_of_any_queue_runs_first_and_then_the_oldest(jobs):
    for user_id, queue, priority in [(1, "a", 5), (2, "b", 5), (3, "a", 5), (4, "c", 1), (5, "b", 9)]:
        send_email.using(queue=queue, priority=priority).enqueue(user_id)
    jobs.drain()
    assert sent == [4, 1, 2, 3, 5]


def test_a_sync_handler_runs_on_the_calling_thread(jobs):
    assert ship.enqueue(Address("Oslo")).result() == threading.get_ident()
    with pytest.raises(PipelineError, match="No job is running"):
        current_job()


def test_a_handler_can_wait_for_another_jobs_result(jobs):
    assert checkout.enqueue(42).result() == "sent"


def test_a_job_that_is_due_for_ever_ends_the_drain_with_an_error(jobs, monkeypatch):
    monkeypatch.setattr(runner, "MOST_FURTHER_RUNS", 20)
    app.enqueue_many(send_email.prepare(user_id) for user_id in range(30))
    assert jobs.drain() == 30
    poll.enqueue("0s")
    with pytest.raises(PipelineError, match="still due after 21 runs"):
        jobs.drain()


def test_policies_come_from_the_config_file(tmp_path):
    config = tmp_path / "pipeline.toml"
    config.write_text('[server]\nstrict_queues = true\n[[queues]]\nname = "emails"\ndefault_priority = 7\n')
    with Harness(app, config=config):
        assert send_email.enqueue(42).status().priority == 7
        with pytest.raises(UnknownQueue):
            charge.enqueue()


def test_a_missing_config_file_is_an_error_and_leaves_the_app_as_it_was(tmp_path):
    with pytest.raises(InvalidOption, match="cannot read it"), Harness(app, config=tmp_path / "absent.toml"):
        send_email.enqueue(42)
    assert app._connection.substitute is None


def test_an_inner_harness_starts_afresh_and_gives_the_app_back(jobs):
    send_email.enqueue(1)
    with Harness(app) as inner:
        inner.assert_not_enqueued(send_email)
    send_email.enqueue(2)
    assert len(jobs.enqueued(send_email)) == 2
    with pytest.raises(SetupError, match="not open"):
        inner.drain()


def test_admin_works_on_the_harnesss_jobs(jobs):
    handle = charge.using(max_attempts=1).enqueue()
    jobs.drain(raise_errors=False)
    assert [job.id for job in app.admin.jobs(state="dead")] == [handle.id]
    app.admin.retry(id=handle.id)
    assert len(jobs.assert_enqueued(charge).errors) == 1


def test_enqueues_from_many_threads_all_arrive(jobs):
    threads = [threading.Thread(target=send_email.enqueue, args=(user_id,)) for user_id in range(20)]
    for thread in threads:
        thread.start()
    for thread in threads:
        thread.join()
    jobs.drain()
    assert sorted(sent) == list(range(20))


def test_a_large_payload_is_claim_checked_but_never_in_the_real_store(tmp_path):
    own = App(blob_store=str(tmp_path / "blobs"))

    @own.job("measure")
    def measure(text: str) -> int:
        return len(text)

    with Harness(own) as jobs:
        handle = measure.enqueue("x" * 2_000_000)
        jobs.assert_enqueued(measure, text="x" * 2_000_000)
        assert handle.result() == 2_000_000
    assert not (tmp_path / "blobs").exists()


def test_the_harness_opens_no_database():
    script = "import sys, pipeline.testing; sys.exit('rocksdict' in sys.modules)"
    assert subprocess.run([sys.executable, "-c", script], check=False).returncode == 0
