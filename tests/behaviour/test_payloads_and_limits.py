"""What reaches a handler, and what is refused on the way."""

from dataclasses import dataclass
from datetime import UTC, datetime
from decimal import Decimal
from enum import Enum
from uuid import UUID

import msgspec
import pytest
from pydantic import BaseModel

import pipeline
from pipeline import App, Batch, BulkEnqueueFailed, InvalidArguments, JobFailed, Payload, current_job

POLICIES = """
max_queues = 4
[[queues]]
name = "guarded"
allowed_job_types = ["echo", "raw"]
allowed_encodings = ["application/json"]
max_payload_bytes = 100
default_priority = 5
default_max_attempts = 3
max_attempts_ceiling = 7
[[queues]]
name = "shallow"
max_queue_depth = 1
[[queues]]
name = "atomic"
max_queue_depth = 2
"""
QUEUES = ["default", "guarded", "shallow", "atomic"]

app = App()
received = {}


class Size(Enum):
    LARGE = "large"


@dataclass
class Line:
    price: Decimal
    size: Size


class Order(BaseModel):
    id: UUID
    placed_at: datetime


@app.job("order")
def order(head: Order, lines: list[Line], signature: bytes, note: str = "none") -> Line:
    received[current_job().id] = (head, lines, signature, note)
    return lines[0]


@app.job("echo", aliases=["repeat"])
def echo(text: str, times: int = 1) -> str:
    return text * times


@app.job("raw")
async def raw(payload: Payload | None) -> None:
    received[current_job().id] = payload


@app.job("look")
def look() -> None:
    received[current_job().id] = current_job()


def seen_by(world, handle):
    world.result(handle)
    return received[handle.id]


@pytest.mark.parametrize("encoding", ["application/json", "application/msgpack"])
def test_rich_arguments_and_results_arrive_as_they_were_sent(world, encoding):
    head = Order(id=UUID(int=7), placed_at=datetime(2030, 1, 2, 3, 4, 5, tzinfo=UTC))
    lines = [Line(Decimal("0.10"), Size.LARGE)]
    handle = order.using(encoding=encoding).enqueue(head, lines, b"\x00\xff")
    assert world.result(handle) == lines[0]
    assert received[handle.id] == (head, lines, b"\x00\xff", "none")


def test_a_producer_needs_no_kind_and_unknown_fields_are_ignored(world):
    assert world.result(app.enqueue("echo", {"text": "a", "times": 2, "later": True})) == "aa"


def test_foreign_messagepack_reaches_a_typed_handler(world):
    payload = Payload(msgspec.msgpack.encode({"text": "é"}), "application/msgpack")
    assert world.result(app.enqueue("echo", payload)) == "é"


def test_an_alias_reaches_the_renamed_kind(world):
    assert world.result(app.enqueue("repeat", {"text": "a"})) == "a"


def test_arguments_that_do_not_fit_are_refused_at_the_call_or_fail_in_the_worker(world):
    with pytest.raises(InvalidArguments, match="times"):
        echo.enqueue("a", "2")
    with pytest.raises(JobFailed, match=r"attempts_exhausted.*times"):
        world.result(app.enqueue("echo", {"text": "a", "times": "2"}, max_attempts=1))


def test_an_opaque_payload_arrives_untouched_and_may_be_absent(world):
    payload = Payload(bytes(range(256)), "image/png")
    assert seen_by(world, raw.enqueue(payload)) == payload
    assert seen_by(world, raw.enqueue(Payload(b"", "text/plain"))) == Payload(b"", "text/plain")
    assert seen_by(world, app.enqueue("raw")) is None


def test_an_opaque_payload_kills_a_typed_handlers_job_at_once(world):
    with pytest.raises(JobFailed, match=r"failed_permanently.*image/png"):
        world.result(app.enqueue("echo", Payload(b"\x89PNG", "image/png")))


def test_an_unknown_type_is_snoozed_by_name_and_uses_no_attempt(world):
    job = world.reach(app.enqueue("from_the_next_release"), "scheduled")
    assert job.attempts == 0
    assert "from_the_next_release" in job.reason


def test_the_custom_map_keeps_its_types(world):
    custom = {"big": 2**53 + 1, "one": 1.0, "yes": True, "text": "1", "low": -(2**63)}
    handle = look.using(custom=custom).enqueue()
    assert repr(dict(seen_by(world, handle).custom)) == repr(custom)


def test_a_handler_knows_its_job_and_tokens_rise(world, key):
    first, second = (seen_by(world, look.using(key=key, priority="low").enqueue()) for _ in range(2))
    assert (first.type, first.queue, first.priority, first.key) == ("look", "default", 49152, key)
    assert first.enqueued_at <= first.scheduled_for <= second.enqueued_at
    assert first.token < second.token


def test_a_call_wins_over_the_queues_defaults_but_not_over_its_ceiling(world):
    waiting = echo.using(queue="guarded", delay="1h")
    plain, own = (
        waiting.enqueue("a").status(),
        waiting.using(priority=9, max_attempts=50).enqueue("a").status(),
    )
    assert [(job.priority, job.max_attempts) for job in (plain, own)] == [(5, 3), (9, 7)]
    assert app.policy("guarded").max_payload_bytes == 100


REFUSED_AT_THE_CALL = {
    "QueueNameTooLong": ({"queue": "q" * 513}, {"limit": 512, "actual": 513}),
    "JobTypeNameTooLong": ({"type": "t" * 257}, {"limit": 256, "actual": 257}),
    "JobTypeNotAllowed": (
        {"queue": "guarded", "type": "look"},
        {"job_type": "look", "allowed": ["echo", "raw"]},
    ),
    "KeyTooLong": ({"key": "é" * 129}, {"field": "key", "limit": 256, "actual": 258}),
    "PayloadTooLarge": ({"queue": "guarded", "payload": "x" * 99}, {"limit": 100, "actual": 101}),
    "EncodingNotAllowed": (
        {"queue": "guarded", "payload": Payload(b"x", "image/png")},
        {"encoding": "image/png", "allowed": ["application/json"]},
    ),
    "CustomEntriesTooMany": ({"custom": {f"k{n}": n for n in range(65)}}, {"limit": 64, "actual": 65}),
    "CustomKeyTooLong": ({"custom": {"k" * 257: 1}}, {"limit": 256, "actual": 257}),
    "CustomMapTooLarge": ({"custom": {"k": "x" * 16_384}}, {"limit": 16_384, "actual": 16_385}),
    "ScheduledTooFar": ({"delay": "31d"}, {"limit": 30 * 86_400_000, "actual": 31 * 86_400_000}),
    "InvalidRequest": ({"priority": 65_536}, {}),
}


@pytest.mark.parametrize("name", REFUSED_AT_THE_CALL)
def test_what_the_client_can_know_is_rejected_at_the_call_with_its_fields(world, name):
    options, fields = REFUSED_AT_THE_CALL[name]
    with pytest.raises(getattr(pipeline, name)) as rejected:
        app.enqueue(**{"payload": None, "type": "raw", **options})
    assert {field: getattr(rejected.value, field) for field in fields} == fields


def test_a_job_at_every_limit_runs(world):
    job = raw.using(key="é" * 128, custom={"k": "x" * 16_383}, queue="guarded")
    payload = Payload(b'"' + b"x" * 98 + b'"', "application/json")
    assert seen_by(world, job.enqueue(payload)) == payload


def test_a_full_queue_rejects_through_the_handle_admits_a_duplicate_and_judges_the_id_afresh(world):
    waiting = echo.using(queue="shallow", delay="1h", unique_key="first")
    first, second = waiting.enqueue("a"), echo.using(queue="shallow").prepare("b")
    handle = second.enqueue()
    for ask in (handle.accepted, handle.status, handle.result):
        with pytest.raises(pipeline.QueueFull) as rejected:
            ask()
        assert (rejected.value.queue, rejected.value.limit) == ("shallow", 1)
    assert waiting.enqueue("a").accepted().id == first.id
    first.cancel()
    assert world.result(second.enqueue()) == "b"


def test_one_queue_too_many_is_rejected_through_the_handle(world):
    for queue in QUEUES:
        assert world.result(echo.using(queue=queue).enqueue("a")) == "a"
    with pytest.raises(pipeline.TooManyQueues) as rejected:
        echo.using(queue="fifth").enqueue("a").accepted()
    assert rejected.value.limit == 4


def test_a_batch_with_no_list_at_its_path_is_rejected(world):
    with pytest.raises(pipeline.InvalidRequest, match="ids"):
        app.enqueue("raw", {"ids": 1}, batch=Batch(".ids", 10)).accepted()


def test_a_bulk_keeps_the_jobs_that_pass(world):
    with pytest.raises(BulkEnqueueFailed) as failed:
        app.enqueue_many(echo.using(queue="guarded").prepare(text) for text in ("a", "x" * 100, "c"))
    assert [world.result(handle) for handle in failed.value.stored] == ["a", "c"]
    assert [type(error) for _, error in failed.value.rejected] == [pipeline.PayloadTooLarge]


def test_an_atomic_bulk_that_the_client_refuses_stores_nothing(world):
    jobs = [echo.using(queue="guarded").prepare(text) for text in ("a", "x" * 100)]
    with pytest.raises(BulkEnqueueFailed):
        app.enqueue_many(jobs, atomic=True)
    with pytest.raises(pipeline.JobNotFound):
        app.handle("guarded", jobs[0].id).status()


def test_an_atomic_bulk_that_the_processor_refuses_stores_nothing(world):
    jobs = [echo.using(queue="atomic").prepare(text) for text in "abc"]
    for handle in app.enqueue_many(jobs, atomic=True):
        with pytest.raises(pipeline.QueueFull):
            handle.accepted()
    assert [world.result(handle) for handle in app.enqueue_many(jobs[:2], atomic=True)] == ["a", "b"]
