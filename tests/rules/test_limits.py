import pytest
from msgspec.structs import asdict, replace

from pipeline_state.commands.namespace import LatestPolicies
from pipeline_state.policies.resolved import ResolvedPolicies
from pipeline_state.records.commands import Enqueue
from pipeline_state.records.options import BatchPolicy, BlobReference, RetentionPolicy
from pipeline_state.records.policies import Policies
from pipeline_state.rules.limits import check
from tests.rules.driver import DAY, START, Shard, job

BATCH = BatchPolicy(".ids", 10)


def fields_of(rejection):
    return {
        name: value for name, value in asdict(rejection).items() if value is not None and name != "message"
    }


def entries(count):
    return {"custom": {f"k{number}": True for number in range(count)}}


def name(field):
    return lambda size: {field: "x" * size}


# reason, the limit, options of a given size, other fields of the rejection
SIZES = [
    ("QueueNameTooLong", 512, name("queue"), {}),
    ("JobTypeNameTooLong", 256, name("type"), {}),
    *(
        ("KeyTooLong", 256, name(key), {"field": key})
        for key in ("id", "key", "unique_key", "idempotency_key", "parent_id")
    ),
    (
        "KeyTooLong",
        256,
        lambda size: {"payload": {"ids": [1]}, "batch": replace(BATCH, key="x" * size)},
        {"field": "batch.key"},
    ),
    ("PayloadTooLarge", 1_048_576, lambda size: {"payload": bytes(size)}, {}),
    ("CustomEntriesTooMany", 64, entries, {}),
    ("CustomKeyTooLong", 256, lambda size: {"custom": {"x" * size: 1}}, {"key": "x" * 257}),
    ("CustomMapTooLarge", 16_384, lambda size: {"custom": {"k": "x" * (size - 1)}}, {}),
    (
        "CustomMapTooLarge",
        16_384,
        lambda size: {"custom": {"i": 1, "f": 0.5, "b": True, "é": "x" * (size - 22)}},
        {},
    ),
    ("ScheduledTooFar", 30 * DAY, lambda size: {"delay_ms": size}, {}),
    ("ScheduledTooFar", 30 * DAY, lambda size: {"ready_at": START + size}, {}),
]


@pytest.mark.parametrize(("reason", "limit", "options_of", "fields"), SIZES)
def test_a_limit_admits_its_own_size_and_refuses_one_more(shard, reason, limit, options_of, fields):
    assert shard.enqueue(**{"id": "fits"} | options_of(limit)).rejection is None
    too_much = job(**{"id": "over"} | options_of(limit + 1))
    rejection = shard.step(too_much).replies[0][1].rejection
    assert fields_of(rejection) == {"reason": reason, "limit": limit, "actual": limit + 1} | fields
    assert (
        check(too_much, ResolvedPolicies(Policies()).for_queue(too_much.queue or "default"), START)
        == rejection
    )


def test_keys_are_measured_in_bytes(shard):
    assert shard.enqueue("a", key="é" * 128).rejection is None
    assert shard.enqueue("b", key="é" * 129).rejection.actual == 258


def test_a_queue_may_raise_its_own_payload_cap(shard):
    shard.configure(queues=[{"name": "big", "max_payload_bytes": 8_388_608}])
    assert shard.enqueue("a", bytes(8_388_608), queue="big").rejection is None
    assert shard.enqueue("b", bytes(8_388_609), queue="big").rejection.limit == 8_388_608
    assert shard.enqueue("c", bytes(8_388_608)).rejection.limit == 1_048_576


def test_a_retry_does_not_write_a_large_payload_again(shard, worker):
    shard.enqueue("a", bytes(1_048_576))
    shard.fail_over()
    shard.state_topic.clear()
    worker.run("a", "failed", delay_ms=0)
    worker.take()
    assert worker.offered("a").payload == bytes(1_048_576)
    assert sum(len(value or b"") for value in shard.state_topic.values()) < 1_000


@pytest.mark.parametrize(
    ("options", "named"),
    [
        *(({field: ""}, field) for field in ("type", "queue", "id", "key", "unique_key", "idempotency_key")),
        ({"payload": b"1", "encoding": ""}, "encoding"),
        ({"payload": b"1", "encoding": None}, "encoding"),
        ({"payload": b"1", "encoding": "x" * 257}, "encoding"),
        ({"type": "a\nb"}, "control character"),
        ({"queue": "a\x1b[0m"}, "control character"),
        ({"id": "a\x85"}, "control character"),
        ({"priority": -1}, "priority"),
        ({"priority": 65_536}, "priority"),
        ({"max_attempts": 0}, "max_attempts"),
        ({"timeout_ms": 0}, "timeout_ms"),
        ({"expires_in_ms": -1}, "expires_in_ms"),
        ({"retention": RetentionPolicy(dead_ms=-1)}, "retention"),
        ({"custom": {"k": float("nan")}}, "finite"),
        ({"delay_ms": 1, "ready_at": 1}, "exclude each other"),
        ({"expires_in_ms": 1, "expires_at": 1}, "exclude each other"),
        ({"batch": BATCH, "unique_key": "u"}, "exclude each other"),
        ({"hold_key": True}, "without key"),
        ({"unique_while": "active"}, "without unique_key"),
        ({"batch": replace(BATCH, limit=0)}, "limit"),
        ({"blob": BlobReference("../x", "0" * 64, 1), "encoding": "a/b"}, "blob"),
    ],
)
def test_an_invalid_request_says_what_is_wrong(shard, options, named):
    rejection = shard.enqueue(**{"id": "a"} | options).rejection
    assert fields_of(rejection) == {"reason": "InvalidRequest"}
    assert named in rejection.message
    assert rejection.message.isprintable()
    assert shard.state.queues.get("default") is None or shard.state.queues["default"].depth == 0


def test_strict_queues_refuse_jobs_and_workers_of_undeclared_queues(shard):
    shard.configure(server={"strict_queues": True}, queues=[{"name": "mail"}])
    assert shard.enqueue("a", queue="mail").rejection is None
    assert fields_of(shard.enqueue("b").rejection) == {"reason": "UnknownQueue", "queue": "default"}
    worker = shard.worker(queue="mial")
    worker.report()
    assert worker.notices[0].refusal.reason == "UnknownQueue"
    assert list(shard.state.queues) == ["mail"]


def test_a_namespace_has_at_most_256_queues(shard):
    shard.step(*(job("a", queue=f"queue-{number}") for number in range(256)))
    assert fields_of(shard.enqueue("a", queue="one more").rejection) == {
        "reason": "TooManyQueues",
        "limit": 256,
    }
    assert shard.enqueue("b", queue="queue-255").rejection is None


def test_a_queue_may_list_its_types(shard):
    shard.configure(queues=[{"name": "default", "allowed_job_types": ["work"]}])
    assert shard.enqueue("a").rejection is None
    expected = {"reason": "JobTypeNotAllowed", "job_type": "play", "allowed": ["work"]}
    assert fields_of(shard.enqueue("b", type="play").rejection) == expected


def test_a_queues_encodings_replace_the_namespaces_and_none_admits_only_empty_jobs(shard):
    queues = [{"name": "png", "allowed_encodings": ["image/png"]}, {"name": "bare", "allowed_encodings": []}]
    shard.configure(limits={"allowed_encodings": ["application/json"]}, queues=queues)
    expected = {"reason": "EncodingNotAllowed", "encoding": "application/json", "allowed": ["image/png"]}
    assert shard.enqueue("a", 1).rejection is None
    assert fields_of(shard.enqueue("b", 1, queue="png").rejection) == expected
    assert shard.enqueue("c", b"\x89", encoding="image/png", queue="png").rejection is None
    assert shard.enqueue("d", 1, queue="bare").rejection.allowed == []
    assert shard.enqueue("e", queue="bare").rejection is None


def test_depth_counts_unfinished_jobs_and_a_duplicate_succeeds_on_a_full_queue():
    shard = Shard(max_queue_depth=3)
    worker = shard.worker()
    shard.step(job("retrying"), job("running"), job("scheduled", delay_ms=DAY, unique_key="u"))
    worker.run("retrying", "failed")
    worker.take()
    worker.start("running")
    assert fields_of(shard.enqueue("a").rejection) == {"reason": "QueueFull", "queue": "default", "limit": 3}
    assert shard.enqueue("b", unique_key="u").duplicate
    worker.end("running", "failed_permanently")
    assert shard.enqueue("a").rejection is None


def test_checks_run_in_their_documented_order(shard):
    long = "x" * 600
    limits = {"max_queues": 1, "allowed_encodings": ["a/b"], "max_queue_depth": 0, "max_payload_bytes": 1}
    queues = [{"name": "q", "allowed_job_types": ["work"]}, {"name": long}, {"name": "extra"}]
    shard.configure(server={"strict_queues": True}, limits=limits, queues=queues)
    shard.enqueue("opens the queue", queue="q")
    big = {long: "x" * 20_000}
    enqueue = job("a", b"12", priority=-1, queue="?" * 600, type=long, key=long, delay_ms=31 * DAY)
    enqueue = replace(enqueue, custom=entries(65)["custom"] | big)
    for reason, cure in [
        ("InvalidRequest", {"priority": 1}),
        ("UnknownQueue", {"queue": long}),
        ("QueueNameTooLong", {"queue": "extra"}),
        ("TooManyQueues", {"queue": "q"}),
        ("JobTypeNameTooLong", {"type": "play"}),
        ("JobTypeNotAllowed", {"type": "work"}),
        ("KeyTooLong", {"key": None}),
        ("PayloadTooLarge", {"payload": b"1"}),
        ("EncodingNotAllowed", {"encoding": "a/b"}),
        ("CustomEntriesTooMany", {"custom": big}),
        ("CustomKeyTooLong", {"custom": {"k": big[long]}}),
        ("CustomMapTooLarge", {"custom": None}),
        ("ScheduledTooFar", {"delay_ms": None}),
        ("QueueFull", {}),
    ]:
        assert shard.step(enqueue).replies[0][1].rejection.reason == reason
        enqueue = replace(enqueue, **cure)


def test_a_rejection_is_a_fact_and_a_record_with_its_origin(shard):
    effects = shard.step(job("bad", priority=-1), job("good"))
    ((fact, origin, _),) = effects.refused
    assert (fact.job_id, fact.queue, fact.type, origin.offset) == ("bad", "default", "work", 0)
    assert [fact.fact for fact in effects.facts] == ["rejected", "queue_created", "enqueued"]


def test_nothing_is_refused_under_a_policy_that_was_already_replaced(shard):
    shard.configure(limits={"max_payload_bytes": 1})
    shard.publish(limits={"max_payload_bytes": 2})
    assert shard.enqueue("a", b"12").rejection is None
    assert [fact.fact for fact in shard.history].count("policies_adopted") == 2


def test_a_flood_of_rejections_reads_the_policies_once_a_step(monkeypatch):
    shard, looks = Shard(max_queue_depth=0), []
    answer = shard.namespace.answer
    monkeypatch.setattr(
        shard.namespace, "answer", lambda question: looks.append(question) or answer(question)
    )
    shard.enqueue_all(map(str, range(100)))
    assert looks.count(LatestPolicies()) == 1


def test_payloads_stay_opaque_and_custom_values_keep_their_types(shard, worker):
    custom = {"big": 2**53 + 1, "float": 1.0, "true": True, "one": 1, "text": "1"}
    shard.step(Enqueue(id="a", type="work", payload=b"{not", encoding="application/json", custom=custom))
    shard.fail_over()
    worker.take()
    assert worker.offered("a").payload == b"{not"
    assert repr(worker.offered("a").custom) == repr(custom)
