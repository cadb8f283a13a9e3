"""Which job runs when, and which enqueues become one job."""

from contextlib import contextmanager
from datetime import timedelta

import pytest

from pipeline import App, Backoff, Batch, Fail, FromPayload, JobCancelled, JobFailed, Retention, current_job

POLICIES = """
backoff = { kind = "fixed", delay_ms = 50 }
[[queues]]
name = "forgetful"
dedup_window_ms = 300
"""
QUEUES = ["default", "forgetful"]
CONCURRENCY = 1

app = App()
runs = []


@app.job("step")
def step(name: str, failures: int = 0) -> str:
    runs.append(name)
    if current_job().attempts < failures:
        raise ValueError(name)
    return name


@app.job("transfer", key=FromPayload(only=[".account"]))
async def transfer(account: str, undo: str = "works") -> None:
    runs.append("transfer")
    raise ConnectionError(f"attempt {current_job().attempts}")


@transfer.rollback
def undo_transfer(account: str, undo: str = "works") -> None:
    runs.append((account, [error.message for error in current_job().errors]))
    if undo == "fails":
        raise OSError("the undo failed")


@app.job("post")
def post() -> None:
    runs.append("post")
    if not current_job().errors:
        raise Fail


@app.job("welcome", unique_key=FromPayload(only=[".user"]))
def welcome(user: str, template: str) -> str:
    return template


@app.job("again")
def again(scope: str, is_first: bool = True) -> bool:
    """Says whether its own unique key is taken while it runs."""
    same = again.using(unique_key=current_job().custom["key"], unique_while=scope)
    return is_first and same.using(custom=current_job().custom).enqueue(scope, False).accepted().duplicate


@app.job("index", batch=Batch(".ids", limit=100))
def index(shelf: str, ids: list[int]) -> list[int]:
    return ids


@pytest.fixture(autouse=True)
def _forget_runs():
    runs.clear()


@contextmanager
def backlog(world):
    """No job starts until the block is over."""
    world.result(step.enqueue("creates the queue"))
    runs.clear()
    app.admin.pause_queue("default")
    try:
        yield
    finally:
        app.admin.resume_queue("default")


def results(world, handles):
    return [world.result(handle) for handle in handles]


def test_lower_priorities_run_first_and_equal_ones_oldest_first(world):
    priorities = {"e": "low", "c": None, "b": "high", "d": "normal", "a": 0}
    with backlog(world):
        handles = [step.using(priority=priority).enqueue(name) for name, priority in priorities.items()]
        handles[-1].accepted()
    results(world, handles)
    assert runs == list("abcde")


def test_a_scheduled_job_never_starts_early_and_a_time_in_the_past_means_now(world):
    delayed = step.using(delay="300ms").enqueue("delayed")
    at = world.now + timedelta(milliseconds=200)
    timed, overdue = (step.using(at=instant).enqueue("timed") for instant in (at, at - timedelta(days=1)))
    results(world, [delayed, timed, overdue])
    assert delayed.status().started_at - delayed.status().enqueued_at >= timedelta(milliseconds=300)
    assert timed.status().started_at >= at - timedelta(milliseconds=1)


def test_a_key_keeps_its_order_through_retries_and_against_priority(world, key):
    first = step.using(key=key).enqueue("A", failures=2)
    later = [step.using(key=key, priority="high").enqueue(name) for name in "BC"]
    results(world, [first, *later])
    assert runs == list("AAABC")


def test_a_blocked_key_holds_up_no_other(world, key):
    blocker = step.using(key=key, backoff=Backoff.fixed("1h")).enqueue("A", failures=1)
    behind = step.using(key=key).enqueue("B")
    world.reach(blocker, "retrying")
    world.result(step.using(key=f"other {key}").enqueue("other"))
    assert runs == ["A", "other"]
    blocker.cancel()
    assert world.result(behind) == "B"


def test_a_rollback_runs_with_the_arguments_and_errors_before_the_keys_next_job(world, key):
    doomed = transfer.using(max_attempts=2).enqueue(key)
    world.result(step.using(key=key).enqueue("next"))
    assert runs == ["transfer", "transfer", (key, ["attempt 0", "attempt 1"]), "next"]
    assert (doomed.status().state, doomed.status().cause) == ("dead", "attempts_exhausted")


def test_a_rollbacks_own_failure_is_recorded_and_not_retried(world, key):
    with pytest.raises(JobFailed) as failed:
        world.result(app.enqueue("transfer", {"account": key, "undo": "fails"}, max_attempts=1))
    assert [error.type for error in failed.value.job.errors] == ["ConnectionError", "OSError"]
    assert len(runs) == 2


def test_a_job_that_is_cancelled_between_attempts_is_rolled_back(world, key):
    handle = transfer.using(backoff=Backoff.fixed("1h")).enqueue(key)
    world.reach(handle, "retrying")
    assert handle.cancel()
    with pytest.raises(JobCancelled):
        world.result(handle)
    assert runs == ["transfer", (key, ["attempt 0"])]


@pytest.mark.parametrize(("cure", "order"), [("retry", ["post", "next"]), ("cancel", ["next"])])
def test_a_dead_job_holds_its_key_until_an_operator_acts(world, key, cure, order):
    dead = post.using(key=key, hold_key=True).enqueue()
    behind = step.using(key=key).enqueue("next")
    world.reach(dead, "dead")
    world.result(step.enqueue("other"))
    assert runs == ["post", "other"]
    getattr(app.admin, cure)(id=dead.id)
    world.result(behind)
    assert runs[2:] == order


def test_an_id_that_is_sent_again_gives_one_job_even_after_it_has_finished(world):
    job = step.prepare("once")
    first, second = job.enqueue(), job.enqueue()
    world.result(first)
    third = job.enqueue()
    assert [handle.accepted().duplicate for handle in (first, second, third)] == [False, True, True]
    assert results(world, [third]) == runs == ["once"]


def test_an_idempotency_key_outlives_its_job_and_is_per_type(world, key):
    first = step.using(idempotency_key=key).enqueue("first")
    world.result(first)
    second = step.using(idempotency_key=key).enqueue("second")
    assert (second.accepted().id, second.accepted().duplicate) == (first.id, True)
    assert world.result(second) == "first"
    assert not welcome.using(idempotency_key=key).enqueue(key, "a").accepted().duplicate


def test_an_idempotency_key_is_new_after_its_window_however_often_it_is_hit(world, key):
    job = welcome.using(queue="forgetful", idempotency_key=key, unique_key=None)
    first = job.enqueue("ada", "a")
    world.until(lambda: not job.enqueue("ada", "a").accepted().duplicate, "the window ends")
    # The shard judges an enqueue when it reads it, which is after its own `enqueued_at` and before the next.
    following = welcome.using(delay="1h").enqueue(key, "following")
    assert following.status().enqueued_at - first.status().enqueued_at >= timedelta(milliseconds=300)


def test_a_duplicates_handle_follows_the_job_but_cannot_cancel_it(world, key):
    first = welcome.using(delay="1h").enqueue(key, "first")
    second = welcome.enqueue(key, "second")
    assert second.accepted().id == first.id
    assert not second.cancel()
    app.admin.run_now(id=first.id)
    assert world.result(second) == "first"


@pytest.mark.parametrize(
    ("scope", "while_running", "afterwards"),
    [("queued", False, False), ("active", True, False), ("exists", True, True)],
)
def test_a_unique_key_holds_by_its_scope_and_not_by_retention(world, key, scope, while_running, afterwards):
    job = again.using(unique_key=key, unique_while=scope, custom={"key": key}, retention=Retention("1h"))
    assert world.result(job.enqueue(scope)) is while_running
    world.until(lambda: not app.admin.count(type="again", state=["ready", "running"]), "all have run")
    assert job.enqueue(scope, False).accepted().duplicate is afterwards


def test_a_bulk_answers_for_each_job_in_order(world, key):
    users = [f"{key}{name}" for name in "abab"]
    handles = app.enqueue_many(welcome.using(delay="1h").prepare(user, "t") for user in users)
    assert [handle.accepted().id for handle in handles] == [handles[0].id, handles[1].id] * 2


def test_contributions_fold_up_to_the_limit_and_are_never_split(world, key):
    with backlog(world):
        singles = app.enqueue_many(index.prepare(key, [number]) for number in range(250))
        halves = [index.enqueue(f"other {key}", list(range(size))) for size in (60, 50)]
        assert (singles[99].accepted().id, singles[99].accepted().folded) == (singles[0].id, True)
        halves[-1].accepted()
    assert [len(ids) for ids in results(world, halves)] == [60, 50]
    assert results(world, [singles[number] for number in (99, 100, 249)]) == [
        list(range(first, last)) for first, last in ((0, 100), (100, 200), (200, 250))
    ]


def test_linger_forms_a_batch_with_no_backlog(world, key):
    lingering = index.using(batch=Batch(".ids", limit=10, linger="300ms", dedup=True, sort=True))
    handles = app.enqueue_many([lingering.prepare(key, [3, 1]), lingering.prepare(key, [2, 3])], atomic=True)
    assert results(world, handles) == [[1, 2, 3]] * 2
    assert handles[0].status().started_at - handles[0].status().enqueued_at >= timedelta(milliseconds=300)
