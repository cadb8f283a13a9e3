"""Children and groups: each is launched once, settles once, and ends before its flow."""

import pytest
from msgspec import msgpack

from pipeline_state.records import journals as stored
from pipeline_state.records.flows import MAX_DEPTH
from pipeline_state.records.options import JSON, BatchPolicy, BlobReference, RetentionPolicy
from tests.rules.driver import DAY, HOUR, MINUTE, SECOND, Shard
from tests.rules.flow_driver import KIDS, FlowWorker, assert_nothing_is_left, child, complete_all, entry

BLOB = BlobReference("a" * 32, "b" * 64, 10)


@pytest.fixture
def flows(shard):
    return FlowWorker(shard)


@pytest.fixture
def kids(shard):
    return shard.worker(queue=KIDS, slots=1000)


def states(entry):
    return [ending.state for ending in entry.endings]


def retry(shard, id="f"):
    assert shard.admin("retry_jobs", filter={"ids": [id]}).jobs[0].effect == "changed"


@pytest.mark.parametrize("size", [0, 1, 2, 7_000])
def test_a_group_wakes_its_flow_once_with_every_result_in_order(shard, flows, kids, size):
    ids = [f"c{number}" for number in range(size)]
    flows.wait_for([child(one) for one in ids])
    assert complete_all(shard, kids) == ids
    assert [ending.result for ending in flows.resume()["all"].endings] == [
        b'"%s"' % one.encode() for one in ids
    ]
    assert shard.facts("f").count("due") == 1
    flows.end("f")
    assert_nothing_is_left(shard)


def test_the_fast_path_does_for_children_what_the_rules_do(monkeypatch):
    def run(shard):
        FlowWorker(shard).wait_for([child(f"c{number}", parent_id="f") for number in range(30)])
        launched = dict(shard.disk.values)
        complete_all(shard, shard.worker(queue=KIDS, slots=7))
        return launched, shard.disk.values, shard.history

    fast = run(Shard())
    monkeypatch.setattr("pipeline_state.commands.delivery.fast_path._is_plain", lambda *_: False)
    assert fast == run(Shard())


def test_only_so_many_members_are_launched_at_once(shard, flows, kids):
    flows.wait_for([child(f"c{number}") for number in range(stored.MAX_LAUNCHED + 600)])
    assert shard.state.queues[KIDS].depth == stored.MAX_LAUNCHED
    shard.admin("cancel_jobs", filter={"ids": ["f"]})
    shard.settle()
    assert (shard.state_of("f"), entry(shard, "all").failed) == ("cancelled", stored.MAX_LAUNCHED + 600)
    assert shard.state.queues[KIDS].counts["cancelled"] == stored.MAX_LAUNCHED


def test_nothing_is_launched_from_half_a_group_and_the_next_run_stages_it_anew(shard, flows, kids):
    flows.begin()
    half = [child("old", blob=BLOB, encoding=JSON)]
    flows.write("f", "all", "group", jobs=msgpack.encode(half), has_more=True)
    flows.end("f", "handed_back")
    assert flows.resume() == {}
    for _ in range(2):  # a report may be sent twice
        flows.launch("f", "all", [child("a"), child("b"), child("c")], part=2)
    shard.settle()
    assert (complete_all(shard, kids), shard.unused_blobs) == (["a", "b", "c"], [BLOB.name])


@pytest.mark.parametrize(
    ("end", "state"),
    [
        (lambda shard, kids: kids.run("a", "failed_permanently"), "dead"),
        (lambda shard, kids: shard.advance(HOUR), "dead"),
        (lambda shard, kids: shard.admin("cancel_jobs", filter={"ids": ["a"]}), "cancelled"),
        (lambda shard, kids: shard.admin("delete_jobs", filter={"ids": ["a"]}), "cancelled"),
        (lambda shard, kids: shard.admin("purge_queue", queue=KIDS), "cancelled"),
        (lambda shard, kids: shard.admin("delete_queue", queue=KIDS), "cancelled"),
    ],
)
def test_each_way_for_a_child_to_end_wakes_its_flow(shard, flows, kids, end, state):
    flows.wait_for([child("a", expires_in_ms=HOUR)])
    shard.fail_over()
    end(shard, kids)
    shard.settle()
    assert states(flows.resume()["all"]) == [state]


@pytest.mark.parametrize(
    ("options", "reason", "cure"),
    [
        ({"priority": 2**63 + 1}, "InvalidRequest", "priority must be"),
        ({"batch": BatchPolicy(".", 2**63 + 1)}, "InvalidRequest", "64 bits"),
        ({"delay_ms": 400 * DAY}, "ScheduledTooFar", "max_schedule_horizon_ms"),
        ({"queue": "default", "key": "k"}, "InvalidRequest", "another key"),
        ({"queue": "default", "type": "flow", "unique_key": "u"}, "InvalidRequest", "waits for it"),
    ],
)
def test_a_child_that_is_refused_fails_with_the_rejection(flows, options, reason, cure):
    flows.wait_for([child("a", **options)], key="k", unique_key="u", unique_while="active")
    [ending] = flows.resume()["all"].endings
    assert (ending.state, ending.rejection.reason) == ("rejected", reason)
    assert cure in ending.rejection.message


def test_a_child_is_refused_if_its_type_gives_it_the_key_of_its_flow(shard, flows):
    shard.configure(types=[{"name": "work", "key": ".a"}])
    flows.wait_for([child("a", queue="default", payload=b'{"a": "k"}', encoding=JSON)], key="k")
    assert "another key" in flows.resume()["all"].endings[0].rejection.message
    assert shard.facts("a") == []


def test_a_child_is_refused_if_it_would_join_a_job_that_stands_behind_its_flow(shard, flows):
    flows.begin(key="k")
    shard.enqueue("behind", key="k", unique_key="u")
    flows.launch("f", "all", [child("a", queue="default", unique_key="u")])
    flows.suspend("f", "all")
    assert "another key" in flows.resume()["all"].endings[0].rejection.message


@pytest.mark.parametrize(("outcome", "runs"), [(None, ["batch"]), ("completed", []), ("cancelled", ["a"])])
def test_a_retry_adds_a_member_to_a_batch_again_only_if_that_batch_failed(shard, flows, kids, outcome, runs):
    batched = {"batch": BatchPolicy(".", 10), "encoding": JSON, "queue": KIDS}
    shard.enqueue("batch", [0], **batched)
    flows.wait_for([child("a", payload=b"[1]", **batched)])
    shard.admin("cancel_jobs", filter={"ids": ["f"]})
    shard.settle()
    shard.advance(MINUTE)
    if outcome:
        kids.run("batch", outcome)
    retry(shard)
    flows.resume()
    flows.suspend("f", "all")
    shard.advance(SECOND)
    assert complete_all(shard, kids) == runs
    assert shard.facts("batch").count("folded") == 1
    assert states(flows.resume()["all"]) == ["completed"]


def test_a_cancel_frees_a_flow_whose_link_was_lost(shard, flows, kids):
    flows.wait_for([child("a")])
    kids.run("a", "failed_permanently")
    shard.links.clear()
    shard.admin("cancel_jobs", filter={"ids": ["f"]})
    shard.settle()
    assert shard.state_of("f") == "cancelled"


def test_flows_nest_only_so_deep(shard, flows):
    flows.begin("f0")
    for depth in range(MAX_DEPTH + 1):
        flows.launch(f"f{depth}", "next", [child(f"f{depth + 1}", type="flow", queue="default")], "child")
        flows.suspend(f"f{depth}", "next")
        journal = flows.resume(f"f{min(depth + 1, MAX_DEPTH)}")
    assert journal["next"].endings[0].rejection.reason == "FlowLimit"


def test_members_that_find_their_queue_full_are_launched_again(shard, flows, kids):
    shard.configure(queues=[{"name": KIDS, "max_queue_depth": 3}])
    shard.enqueue_all("xyz", queue=KIDS)
    ids = [f"c{number}" for number in range(20)]
    flows.wait_for([child(one) for one in ids])
    done = []
    for _ in range(20):
        done += complete_all(shard, kids)
        shard.advance(MINUTE)
        shard.settle()
    assert sorted(done) == sorted([*ids, *"xyz"])
    assert states(flows.resume()["all"]) == ["completed"] * 20
    assert "rejected" not in {fact.fact for fact in shard.history}


def test_a_flow_watches_the_job_that_a_member_joined_and_never_cancels_it(shard, flows, kids):
    shard.enqueue("first", queue=KIDS, unique_key="u")
    flows.wait_for([child(f"a{number}", unique_key="u") for number in range(30)], "patient")
    flows.wait_for([child("b", unique_key="u")], "cancelled")
    shard.admin("cancel_jobs", filter={"ids": ["cancelled"]})
    shard.settle()
    assert shard.state_of("cancelled") == "cancelled"
    shard.step_bytes = 8_000  # so that they are told in slices
    assert complete_all(shard, kids) == ["first"]
    assert {(one.job_id, one.result) for one in flows.resume("patient")["all"].endings} == {
        ("first", b'"first"')
    }
    flows.end("patient")
    assert_nothing_is_left(shard)


def test_a_duplicate_of_a_finished_job_has_its_result_or_says_that_it_is_gone(shard, flows, kids):
    shard.enqueue("first", queue=KIDS, idempotency_key="i")
    complete_all(shard, kids)
    flows.wait_for([child("a", idempotency_key="i")], "soon")
    assert flows.resume("soon")["all"].endings[0].result == b'"first"'
    flows.end("soon")
    shard.advance(HOUR)
    flows.wait_for([child("b", idempotency_key="i")], "late")
    assert flows.resume("late")["all"].endings[0].rejection.reason == "ResultGone"


@pytest.mark.parametrize("outcome", [{"result": b"1" * 70_000}, {"reason": "its result is not JSON"}])
def test_a_result_that_is_not_kept_fails_the_childs_attempt(shard, flows, kids, outcome):
    flows.wait_for([child("a", max_attempts=1)])
    kids.run("a", **outcome)
    shard.settle()
    assert flows.resume()["all"].endings[0].error.type == "UnstorableResult"


def test_a_flow_that_returns_waits_for_its_children(shard, flows, kids):
    flows.begin()
    flows.launch("f", "a", [child("a")], "child")
    flows.end("f")
    shard.settle()
    assert (shard.state_of("f"), flows.take()) == ("scheduled", [])
    complete_all(shard, kids)
    assert flows.resume()["a"].state == "completed"


def test_an_ending_cancels_children_waits_for_them_and_then_rolls_back(shard, kids):
    flows = FlowWorker(shard, rollback=True)
    flows.begin()
    flows.launch("f", "slow", [child("a")])
    shard.settle()
    kids.take()
    flows.end("f", "failed_permanently")
    shard.settle()
    shard.fail_over()
    assert (flows.take(), shard.job("a", KIDS).cancel_requested) == ([], True)
    assert "cancelling its children" in shard.admin("run_jobs_now", filter={"ids": ["f"]}).jobs[0].problem
    kids.end("a", "handed_back")
    shard.settle()

    assert states(flows.resume()["slow"]) == ["cancelled"]
    assert flows.offered("f").rollback
    flows.launch("f", "refund", [child("refund")], "child")
    flows.suspend("f", "refund")
    assert complete_all(shard, kids) == ["refund"]
    flows.resume()
    flows.launch("f", "letter", [child("letter")], "child")
    flows.end("f", "failed")
    shard.settle()
    assert (shard.state_of("letter", KIDS), shard.job("f").cause) == ("cancelled", "failed_permanently")
    assert (shard.state_of("f"), len(shard.dead_letters)) == ("dead", 1)

    shard.fail_over()
    assert "its rollback failed" in shard.admin("retry_jobs", filter={"ids": ["f"]}).jobs[0].problem
    assert_nothing_is_left(shard)


def test_a_retry_after_a_rollback_that_succeeded_has_an_empty_journal(shard, kids):
    flows = FlowWorker(shard, rollback=True)
    flows.begin()
    flows.launch("f", "slow", [child("a")])
    flows.end("f", "failed_permanently")
    shard.settle()
    assert list(flows.resume()) == ["slow"]
    flows.end("f")
    retry(shard)
    assert flows.resume() == {}
    flows.end("f")
    assert_nothing_is_left(shard)


@pytest.mark.parametrize("dead_ms", [DAY, 0])
def test_a_retry_runs_again_only_what_failed_unseen_or_was_cancelled(shard, flows, kids, dead_ms):
    options = {"retention": RetentionPolicy(dead_ms=dead_ms)}
    flows.begin()
    flows.launch("f", "caught", [child("caught", **options)], "child")
    bad = child("bad", blob=BLOB, encoding=JSON, idempotency_key="i", **options)
    flows.launch("f", "all", [child("good"), bad])
    flows.launch("f", "sibling", [child("sibling", delay_ms=SECOND, **options)], "child")
    flows.suspend("f", "all")
    kids.take()
    for one, outcome in {
        "caught": "failed_permanently",
        "good": "completed",
        "bad": "failed_permanently",
    }.items():
        kids.end(one, outcome)
    shard.settle()
    flows.resume()
    flows.end("f", "failed_permanently", entries=("all",))
    shard.settle()
    assert (shard.state_of("f"), shard.unused_blobs) == ("dead", [])

    retry(shard)
    assert [one.state for one in flows.resume().values()] == ["failed", "open", "open"]
    flows.suspend("f")
    shard.advance(SECOND)
    assert sorted(complete_all(shard, kids)) == ["bad", "sibling"]
    assert [states(one) for one in flows.resume().values()] == [["dead"], ["completed"] * 2, ["completed"]]
    flows.end("f")
    assert_nothing_is_left(shard)
    assert shard.unused_blobs == [BLOB.name]


def test_a_retry_revives_a_child_flow_with_its_own_journal(shard, flows):
    flows.wait_for([child("inner", type="flow", queue="default")])
    flows.resume("inner")
    flows.step("inner", "done")
    flows.end("inner", "failed_permanently")
    shard.settle()
    flows.resume()
    flows.end("f", "failed_permanently", entries=("all",))
    retry(shard)
    flows.resume()
    flows.suspend("f", "all")
    assert list(flows.resume("inner")) == ["done"]


def test_deleting_a_flow_cancels_its_children_and_its_id_starts_afresh(shard, flows, kids):
    shard.configure(server={"receipt_retention_ms": 1000})
    flows.wait_for([child("a")])
    kids.take()
    shard.admin("delete_jobs", filter={"ids": ["f"]})
    shard.settle()
    assert (shard.job("f"), shard.job("a", KIDS).cancel_requested) == (None, True)
    shard.advance(SECOND)
    flows.wait_for([child("b")])
    kids.end("a", "handed_back")
    shard.settle()
    assert entry(shard, "all").state == "open"


def test_a_private_childs_result_reaches_its_flow_and_not_the_history(shard, flows, kids):
    shard.configure(queues=[{"name": KIDS, "history_payloads": False}])
    flows.wait_for([child("a"), child("b")])
    kids.take()
    kids.end("a", result=b'"secret"')
    kids.end("b", "failed_permanently")
    shard.settle()
    assert flows.resume()["all"].endings[0].result == b'"secret"'
    assert "secret" not in repr(shard.history)
    assert "boom" not in repr(shard.history)


def test_results_that_would_overfill_the_journal_fail_their_members(shard, flows, kids, monkeypatch):
    monkeypatch.setattr("pipeline_state.commands.flows.members.MAX_JOURNAL_BYTES", 100_000)
    flows.wait_for([child("a"), child("b")])
    for one in kids.take():
        kids.end(one, result=b"1" * 60_000)
    shard.settle()
    assert states(flows.resume()["all"]) == ["completed", "rejected"]


@pytest.mark.parametrize("order", [[["f", "a"]], [["a"], ["f"]], [["f"], ["a"]]])
@pytest.mark.parametrize("ends_between", [False, True])
def test_a_dead_flow_and_its_dead_child_may_be_retried_in_any_order(shard, flows, kids, order, ends_between):
    flows.wait_for([child("a", parent_id="f")])
    kids.run("a", "failed_permanently")
    shard.settle()
    flows.resume()
    flows.end("f", "failed_permanently", entries=["all"])
    assert [(letter.id, letter.parent_id) for letter in shard.dead_letters] == [("a", "f"), ("f", None)]

    runs = []
    for ids in order:
        shard.admin("retry_jobs", filter={"ids": ids})
        runs += complete_all(shard, kids) if ends_between else []
    flows.resume()
    flows.suspend("f", "all")
    runs += complete_all(shard, kids)

    assert runs == ["a"]
    assert [ending.result for ending in flows.resume()["all"].endings] == [b'"a"']
