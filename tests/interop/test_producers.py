import pytest

from pipeline.wire.topics import home_shard
from tests.interop.installation import SHARDS
from tests.support import wait_until

pytestmark = pytest.mark.timeout(900)  # the first to need a language waits for its downloads and its build

HOME = home_shard("emails", SHARDS)


def test_a_job_from_kcat_lands_on_another_shard_and_still_runs(plain):
    plain.produce("kcat", 1)
    assert plain.result("emails", plain.welcome(1).job_id) == "sent to 1"
    assert any(b"welcome-1" in value for value in plain.values(plain.topics.enqueue, 1 - HOME))


def test_java_writes_single_object_avro_to_the_home_shard(plain):
    job_id = plain.produce("java", 2)
    assert plain.result("emails", job_id) == "sent to 2"
    [value] = [value for value in plain.values(plain.topics.enqueue, HOME) if b"welcome-2" in value]
    assert value.startswith(b"\xc3\x01")


def test_go_is_told_that_its_job_was_accepted(plain):
    answer, job_id = plain.produce("go", 3).split()
    assert answer == "accepted"
    assert plain.result("emails", job_id) == "sent to 3"
    assert any(b"welcome-3" in value for value in plain.values(plain.topics.enqueue, HOME))


def test_producers_that_partition_differently_share_an_idempotency_key(plain):
    plain.produce("kcat", 4)
    first = plain.welcome(4).job_id
    assert plain.produce("go", 4) == f"duplicate of {first}"
    plain.produce("java", 4)
    wait_until(lambda: plain.story(first).count("duplicate") == 2, "both are dropped")
    assert plain.result("emails", first) == "sent to 4"


def test_go_is_told_why_its_job_was_rejected(plain, tmp_path):
    def apply(entry):
        (tmp_path / "pipeline.toml").write_text(f'[[queues]]\nname = "emails"\n{entry}')
        version = plain.app.admin.apply(tmp_path / "pipeline.toml").version
        wanted = f'"version":{version},'
        wait_until(
            lambda: sum(wanted in (fact.detail or "") for fact in plain.facts()) >= SHARDS,
            "every shard has the policy",
        )

    apply("max_payload_bytes = 4")
    try:
        assert plain.produce("go", 5, status=1).startswith("rejected: PayloadTooLarge: ")
    finally:
        apply("")
