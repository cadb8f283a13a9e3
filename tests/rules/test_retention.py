import pytest

from pipeline_state.records.options import BlobReference, RetentionPolicy
from tests.rules.driver import DAY, HOUR, MINUTE, SECOND, START

BLOB = {"blob": BlobReference("b" * 32, "0" * 64, 5), "encoding": "image/png"}


@pytest.mark.parametrize(
    ("outcome", "namespace", "queue", "own", "kept_ms"),
    [
        ("failed_permanently", {}, {}, {}, 7 * DAY),
        ("cancelled", {}, {}, {}, 7 * DAY),
        ("completed", {"completed_ms": 5}, {}, {}, 5),
        ("completed", {"completed_ms": 5}, {"completed_ms": 6}, {}, 6),
        ("completed", {"completed_ms": 5}, {"completed_ms": 6}, {"completed_ms": 7}, 7),
        ("cancelled", {"dead_ms": 5}, {"completed_ms": 6}, {"completed_ms": 7}, 5),
        ("failed_permanently", {"dead_ms": 5}, {}, {"dead_ms": HOUR}, HOUR),
    ],
)
def test_a_finished_job_is_kept_for_its_retention(shard, worker, outcome, namespace, queue, own, kept_ms):
    shard.configure(limits={"retention": namespace}, queues=[{"name": "default", "retention": queue}])
    shard.enqueue("a", retention=RetentionPolicy(**own))
    worker.run("a", outcome)
    shard.advance(kept_ms - 1)
    assert shard.job("a") is not None
    shard.advance(1)
    assert shard.job("a") is None
    assert shard.facts("a")[-1] == "removed"


@pytest.mark.parametrize("kept_ms", [None, MINUTE])
def test_a_receipt_answers_for_10_minutes_from_the_end(shard, worker, kept_ms):
    shard.enqueue("a", retention=RetentionPolicy(completed_ms=kept_ms))
    worker.run("a", result=b"42")
    assert (shard.job("a") is None) == (kept_ms is None)
    shard.advance(10 * MINUTE - 1)
    view = shard.ask("result", "a").job
    assert (view.state, view.result) == ("completed", b"42")
    shard.advance(1)
    assert shard.ask("result", "a").job_id is None


def test_a_rejected_id_leaves_a_receipt_for_10_minutes(shard):
    rejection = shard.enqueue("a", priority=-1).rejection
    shard.advance(10 * MINUTE - 1)
    assert shard.ask("answer", "a").rejection == rejection
    shard.advance(1)
    assert shard.ask("answer", "a").rejection is None


def test_an_id_that_points_to_a_job_answers_as_long_as_the_job_does(shard, worker):
    shard.enqueue("a", unique_key="u")
    shard.enqueue("b", unique_key="u")
    shard.advance(HOUR + SECOND)
    worker.run("a", result=b"1")
    shard.advance(10 * MINUTE - 1)
    assert shard.ask("result", "b").job.result == b"1"
    shard.advance(1)
    assert shard.ask("result", "b").job_id is None


def test_all_that_a_job_stored_ends_as_tombstones_also_after_a_rebuild(shard, worker):
    outcomes = ["completed", "failed_permanently", "cancelled"]
    for outcome in outcomes:
        shard.enqueue(outcome, b"1" * 5000, key="k", unique_key=outcome, idempotency_key=outcome)
        worker.run(outcome, outcome)
    shard.enqueue("expired", expires_in_ms=SECOND)
    shard.enqueue("waiting", queue="other")
    shard.fail_over()
    shard.advance(8 * DAY)
    left = {key for key, value in shard.state_topic.items() if value is not None}
    assert {key[:1] for key in left} == {b"c", b"q", b"j"}
    assert [key[-7:] for key in left if key[:1] == b"j"] == [b"waiting"]


def test_a_blob_outlives_retries_and_the_dead_letter_and_goes_with_its_job(shard, worker):
    shard.enqueue("a", max_attempts=2, **BLOB)
    shard.enqueue("a", max_attempts=2, **BLOB)
    worker.run("a", "failed", delay_ms=0)
    worker.run("a", "failed")
    assert shard.dead_letters[0].blob == BLOB["blob"]
    assert shard.unused_blobs == []
    shard.advance(7 * DAY)
    assert shard.unused_blobs == ["b" * 32]


def test_the_blob_of_a_duplicate_is_collected_at_once(shard):
    shard.enqueue("a", unique_key="u")
    shard.enqueue("b", unique_key="u", **BLOB)
    assert shard.unused_blobs == ["b" * 32]


@pytest.mark.parametrize(
    ("options", "expires_ms"),
    [
        ({"expires_in_ms": MINUTE}, MINUTE),
        ({"expires_in_ms": MINUTE, "delay_ms": HOUR}, HOUR + MINUTE),
        ({"expires_at": START + MINUTE, "delay_ms": HOUR}, MINUTE),
    ],
)
def test_a_job_that_still_waits_at_its_expiry_is_dead(shard, options, expires_ms):
    shard.enqueue("a", **options)
    shard.advance(expires_ms - 1)
    assert shard.dead_letters == []
    shard.advance(1)
    assert [letter.cause for letter in shard.dead_letters] == ["expired"]


def test_a_job_that_arrives_expired_is_never_offered(shard, worker):
    worker.report()
    shard.enqueue("a", expires_at=START)
    assert worker.take() == []
    assert shard.job("a").cause == "expired"


def test_no_retry_starts_after_the_expiry(shard, worker):
    shard.enqueue("a", expires_in_ms=MINUTE)
    worker.run("a", "failed", delay_ms=HOUR)
    shard.advance(MINUTE)
    assert shard.job("a").cause == "expired"


@pytest.mark.parametrize(
    ("outcome", "state"), [("completed", "completed"), ("failed", "dead"), ("handed_back", "dead")]
)
def test_the_expiry_of_a_job_that_a_worker_has_waits_for_its_outcome(shard, worker, outcome, state):
    shard.enqueue("a", expires_in_ms=5 * SECOND)
    worker.take()
    assert worker.offered("a").start_within_ms == 5 * SECOND
    shard.advance(6 * SECOND)
    assert shard.state_of("a") == "ready"
    worker.end("a", outcome)
    assert worker.take() == []
    assert shard.state_of("a") == state


def test_retrying_an_expired_job_lifts_its_expiry(shard, worker):
    shard.enqueue("a", expires_in_ms=1)
    shard.advance(1)
    shard.admin("retry_jobs", filter={"ids": ["a"]})
    assert worker.drain() == ["a"]
