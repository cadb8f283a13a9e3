"""The Go worker, on a stock consumer group."""

import json

import pytest

from pipeline import JobFailed
from tests.interop.installation import PATIENCE_SECONDS
from tests.support import wait_until

pytestmark = pytest.mark.timeout(900)  # the first waits for the build

QUEUE = "thumbnails"


def resize(installation, payload, **options):
    return installation.app.enqueue("resize", payload, queue=QUEUE, **options)


@pytest.fixture
def worker(plain):
    with plain.go_worker() as running:
        yield running


def test_more_jobs_than_the_window_complete_once_each_from_every_bucket(plain, worker):
    priorities = ["high", "normal", "low"] * 10
    handles = [resize(plain, {"image": f"{n}.png"}, priority=each) for n, each in enumerate(priorities)]
    results = [handle.result(PATIENCE_SECONDS) for handle in handles]
    assert results == [{"thumbnail": f"small-{n}.png"} for n in range(30)]
    facts = plain.facts()
    for handle in handles:
        assert [fact.fact for fact in facts if fact.job_id == handle.id] == [
            "enqueued",
            "started",
            "completed",
        ]


def test_a_snooze_uses_no_attempt_and_a_failure_is_retried(plain, worker):
    handle = resize(plain, {"image": "cat.png", "snoozes": 1, "failures": 1}, max_attempts=2)
    assert handle.result(PATIENCE_SECONDS) == {"thumbnail": "small-cat.png"}
    endings = [name for name in plain.story(handle.id) if name not in ("enqueued", "due", "started")]
    assert endings == ["snoozed", "failed", "completed"]


@pytest.mark.parametrize(
    ("payload", "cause", "errors"),
    [
        ({"failures": 3}, "attempts_exhausted", ["StorageBusy"] * 3),
        ({"image": 7}, "failed_permanently", ["BadPayload"]),
    ],
)
def test_a_job_that_cannot_succeed_becomes_a_dead_letter(plain, worker, payload, cause, errors):
    handle = resize(plain, payload)
    with pytest.raises(JobFailed):
        handle.result(PATIENCE_SECONDS)
    [letter] = [each for each in plain.records(plain.topics.dead(QUEUE)) if each["id"] == handle.id]
    assert (letter["cause"], json.loads(letter["payload"])) == (cause, payload)
    assert [error["type"] for error in letter["errors"]] == errors


def test_a_killed_workers_job_runs_again_on_a_worker_that_renews_its_lease(plain, worker):
    handle = resize(plain, {"image": "big.png", "work_ms": 6_000})  # half as long again as the lease
    wait_until(lambda: handle.status().state == "running", "it starts", timeout_seconds=PATIENCE_SECONDS)
    worker.kill()
    with plain.go_worker():
        assert handle.result(PATIENCE_SECONDS) == {"thumbnail": "small-big.png"}

    facts = [fact for fact in plain.facts() if fact.job_id == handle.id]
    assert [fact.fact for fact in facts] == ["enqueued", "started", "lost", "started", "completed"]
    assert facts[1].worker.split("#")[0] != facts[-1].worker.split("#")[0]
    assert facts[-1].attempts == 1
