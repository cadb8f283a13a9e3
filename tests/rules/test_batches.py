import json

import msgspec
import pytest
from msgspec.structs import replace

from pipeline_state.records.commands import EnqueueMany
from pipeline_state.records.options import MESSAGEPACK, BatchPolicy
from tests.rules.driver import DAY, SECOND, Shard, job

BATCH = BatchPolicy(".ids", 100)


def contribute(shard, id, items, batch=BATCH, **rest):
    return shard.enqueue(id, {"ids": list(items), **rest}, batch=batch)


def offered_lists(shard):
    worker = shard.worker(slots=100)
    return [json.loads(worker.offered(job_id).payload)["ids"] for job_id in worker.take()]


@pytest.mark.parametrize(
    ("sizes", "expected"),
    [([99, 1], [100]), ([100, 1], [100, 1]), ([60, 50], [60, 50]), ([1] * 250, [100, 100, 50])],
)
def test_contributions_fold_up_to_the_limit_and_are_never_split(shard, sizes, expected):
    items = iter(range(10_000, 20_000))
    for number, size in enumerate(sizes):
        contribute(shard, str(number), [next(items) * 10**9 for _ in range(size)])
    lists = offered_lists(shard)
    assert list(map(len, lists)) == expected
    assert [item // 10**9 for one in lists for item in one] == list(range(10_000, 10_000 + sum(sizes)))


def test_a_batch_keeps_its_id_and_place_and_a_folded_handle_follows_it(shard, worker):
    contribute(shard, "first", [1])
    shard.enqueue("other")
    reply = contribute(shard, "second", [2])
    assert (reply.job_id, reply.folded, reply.duplicate) == ("first", True, False)
    assert not shard.ask("cancel", "second").cancelled
    assert worker.drain() == ["first", "other"]
    reply = shard.ask("result", "second")
    assert (reply.folded, reply.job.id, reply.job.state) == (True, "first", "completed")


@pytest.mark.parametrize(
    ("options", "expected"),
    [
        ({}, [3, 1, 3, "a", 1, True]),
        ({"dedup": True}, [3, 1, "a", True]),
        ({"sort": True}, [1, 1, 3, 3, "a", True]),
        ({"dedup": True, "sort": True}, [1, 3, "a", True]),
    ],
)
def test_lists_may_be_joined_without_duplicates_or_sorted(shard, options, expected):
    contribute(shard, "a", [3, 1, 3], replace(BATCH, **options))
    contribute(shard, "b", ["a", 1, True], replace(BATCH, **options))
    assert repr(offered_lists(shard)) == repr([expected])


def test_a_resent_contribution_is_folded_once(shard):
    contribute(shard, "a", [1])
    contribute(shard, "b", [2])
    assert contribute(shard, "b", [2]).duplicate
    for name in "cd":
        shard.enqueue(name, {"ids": [3]}, batch=BATCH, idempotency_key="i")
    assert offered_lists(shard) == [[1, 2, 3]]


def test_a_batch_is_sealed_when_it_is_offered_and_stays_so_through_a_retry(shard, worker):
    contribute(shard, "a", [1])
    worker.take()
    worker.end("a", "failed")
    assert not contribute(shard, "b", [2]).folded
    worker.take()
    assert not contribute(shard, "c", [3]).folded


def test_a_batch_is_sealed_before_it_would_pass_the_payload_cap():
    shard = Shard(max_payload_bytes=len('{"ids":[1,2]}'))
    for item in (1, 2, 3):
        contribute(shard, str(item), [item])
    assert offered_lists(shard) == [[1, 2], [3]]


def test_linger_holds_a_new_batch_back_and_is_not_renewed(shard, worker):
    lingering = replace(BATCH, linger_ms=2 * SECOND)
    contribute(shard, "a", [1], lingering)
    shard.advance(2 * SECOND - 1)
    assert worker.take() == []
    assert contribute(shard, "b", [2], lingering).folded
    shard.advance(1)
    assert worker.take() == ["a"]


def test_the_default_key_is_the_type_and_the_payload_outside_the_path(shard):
    contribute(shard, "a", [1], index="x", tenant=1)
    assert contribute(shard, "b", [2], tenant=1, index="x").folded
    assert not contribute(shard, "c", [3], index="y", tenant=1).folded
    assert not shard.enqueue("d", {"ids": [4], "index": "x", "tenant": 1}, batch=BATCH, type="play").folded


def test_with_a_key_of_its_own_a_batch_keeps_the_first_payloads_other_fields(shard):
    contribute(shard, "a", [1], replace(BATCH, key="k"), note="first")
    contribute(shard, "b", [2], replace(BATCH, key="k"), note="second")
    assert json.loads(shard.job("a").payload) == {"ids": [1, 2], "note": "first"}


def test_messagepack_payloads_fold_too(shard):
    for name in "ab":
        payload = msgspec.msgpack.encode({"ids": [name.encode()]})
        shard.enqueue(name, payload, encoding=MESSAGEPACK, batch=BATCH)
    assert msgspec.msgpack.decode(shard.job("a").payload) == {"ids": [b"a", b"b"]}


@pytest.mark.parametrize(
    "options",
    [
        {"payload": None},
        {"payload": {"other": [1]}},
        {"payload": {"ids": 1}},
        {"payload": b"{"},
        {"payload": b"[" * 5_000},
        {"payload": {"ids": [1]}, "encoding": "image/png"},
        {"payload": {"ids": [1] * 101}},
        {"payload": {"ids": [1]}, "batch": BatchPolicy("ids", 5)},
    ],
)
def test_a_payload_that_cannot_join_a_batch_is_rejected(shard, options):
    assert shard.enqueue("a", **{"batch": BATCH} | options).rejection.reason == "InvalidRequest"


def test_a_contribution_folds_on_a_full_queue():
    shard = Shard(max_queue_depth=1)
    contribute(shard, "a", [1])
    assert contribute(shard, "b", [2]).folded


def answers(shard, *jobs, atomic):
    replies = [reply for _, reply in shard.step(EnqueueMany(list(jobs), atomic)).replies]
    return [reply.rejection.reason if reply.rejection else reply.job_id for reply in replies]


def test_a_bulk_is_answered_job_by_job_in_order(shard):
    jobs = job("a", unique_key="u"), job("b", priority=-1), job("c", unique_key="u"), job("d", queue="other")
    assert answers(shard, *jobs, atomic=False) == ["a", "InvalidRequest", "a", "d"]


@pytest.mark.parametrize(
    ("last", "reason"),
    [
        (job("c", delay_ms=31 * DAY), "ScheduledTooFar"),
        (job("c", queue="other"), "InvalidRequest"),
        (job("c"), "QueueFull"),
    ],
)
def test_an_atomic_bulk_stores_nothing_unless_all_pass(last, reason):
    shard = Shard(max_queue_depth=2)
    assert answers(shard, job("a"), job("b"), last, atomic=True) == [reason] * 3
    assert shard.worker().take() == []
    assert shard.ask("answer", "a").rejection.reason == reason


def test_duplicates_take_no_room_in_an_atomic_bulk():
    shard = Shard(max_queue_depth=2)
    jobs = job("a", unique_key="u"), job("b"), job("c", unique_key="u"), job("b")
    assert answers(shard, *jobs, atomic=True) == list("abab")
    assert answers(shard, *jobs, atomic=True) == list("abab")
