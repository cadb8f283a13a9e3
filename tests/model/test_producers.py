"""Many producers at once, producers that are not ours, and policies that change under them."""

import base64
import json
import subprocess
import sys
from collections import defaultdict

import msgspec
import pytest
from confluent_kafka import Producer

from pipeline import (
    CustomEntriesTooMany,
    InvalidRequest,
    JobFailed,
    Payload,
    PayloadTooLarge,
    UnknownQueue,
    current_job,
)
from pipeline.settings import load_settings
from pipeline.wire.topics import Topics
from tests.support import wait_until
from tests.support.processes import environment_for
from tests.support.running import running_worker

RIVALS = """
import os, signal, sys
import pipeline.client.kafka_link
from pipeline import App

app, options = App(), {"queue": sys.argv[1], "unique_key": "the one"}

def jobs(count, dies_at):
    for number in range(count):
        if number == dies_at:
            os.kill(os.getpid(), signal.SIGKILL)
        yield app.prepare("work", **options)

for rival in range(8):
    if os.fork() == 0:
        handles = [job.enqueue() for job in jobs(5, None)]
        handles += app.enqueue_many(jobs(700, 600) if rival == 0 else jobs(20, None))
        answers = [handle.accepted(60) for handle in handles]
        with open(f"answers-{rival}", "w") as file:
            file.writelines(f"{answer.id}\\n" for answer in answers)
        os._exit(0)
for _ in range(8):
    os.wait()
"""


@pytest.fixture
def runs():
    return []


@pytest.fixture
def work(app, queue, runs):
    @app.job("work", queue=queue)
    def work(name: str, failures: int = 0, ids: list[int] | None = None) -> list:
        runs.append(name)
        if current_job().attempts < failures:
            raise ValueError(name)
        return [name, ids, dict(current_job().custom)]

    return work


@pytest.fixture
def send(kafka, app, queue):
    """Writes the JSON form with a plain producer, and returns the job's handle."""
    producer = Producer({"bootstrap.servers": kafka, "linger.ms": 0})

    def send(id, **fields):
        record = json.dumps({"id": id, "type": "work", "queue": queue, **fields}).encode()
        producer.produce(Topics(app.settings.namespace).enqueue, record, queue)
        assert producer.flush(30) == 0
        return app.handle(queue, id)

    return send


def test_rival_processes_make_one_job_of_a_unique_key_though_one_is_killed(app, queue, spawn, tmp_path):
    assert spawn.python("-c", RIVALS, queue).wait(90) == 0
    answers = [line for path in tmp_path.glob("answers-*") for line in path.read_text().split()]
    [job] = app.admin.jobs(queue=queue)
    assert answers == [job.id] * 7 * 25


def test_keys_keep_their_order_through_failures_while_other_keys_go_on(app, work, runs):
    failures = {"A": 2, "B": 0, "C": 0}
    with running_worker(app, concurrency=4), running_worker(app, concurrency=4):
        handles = app.enqueue_many(
            work.using(key=str(key)).prepare(f"{key} {name}", count)
            for key in range(20)
            for name, count in failures.items()
        )
        for handle in handles:
            handle.result(30)
    by_key = defaultdict(str)
    for key, name in map(str.split, runs):
        by_key[key] += name
    assert list(by_key.values()) == ["AAABC"] * 20
    assert len({run.split()[0] for run in runs[:5]}) > 1


def test_the_json_form_has_keys_duplicates_batches_and_rollback(app, work, send, runs):
    work.rollback(lambda name, failures=0, ids=None: runs.append(f"undo {name}"))
    quick = {"kind": "fixed", "delay_ms": 1}
    send("a", payload={"name": "a", "failures": 9}, key="k", max_attempts=2, backoff=quick)
    last = send("b", payload={"name": "b"}, key="k", priority=0)
    twins = [
        send(f"{field}-{copy}", payload={"name": field}, **{field: "same"})
        for field in ("unique_key", "idempotency_key")
        for copy in (1, 2)
    ]
    batch = {"path": ".ids", "limit": 3}
    parts = [send(f"part-{n}", payload={"name": "batch", "ids": [n]}, batch=batch) for n in range(4)]
    assert [twin.accepted().id for twin in twins] == ["unique_key-1"] * 2 + ["idempotency_key-1"] * 2
    with running_worker(app):
        assert [part.result(30)[1] for part in parts] == [[0, 1, 2]] * 3 + [[3]]
        last.result(30)
    assert [run for run in runs if run in ("a", "undo a", "b")] == ["a", "a", "undo a", "b"]


def test_the_json_form_has_encodings_typed_custom_values_expiry_and_rejections(app, work, send):
    app.job("raw", queue=work.queue)(measure)
    packed = base64.b64encode(msgspec.msgpack.encode({"name": "packed"})).decode()
    custom = {"big": 2**53 + 1, "one": 1.0, "yes": True}
    with running_worker(app):
        handle = send("packed", payload_base64=packed, encoding="application/msgpack", custom=custom)
        assert repr(handle.result(30)) == repr(["packed", None, custom])
        assert send("raw", type="raw", payload_base64="AP8=", encoding="a/b").result(30) == ["a/b", [0, 255]]
        with pytest.raises(JobFailed, match="expired"):
            send("late", payload={"name": "late"}, expires_at="2001-01-01T00:00:00Z").result(30)
    with pytest.raises(InvalidRequest, match="max_retries"):
        send("misspelt", max_retries=3).accepted()
    with pytest.raises(CustomEntriesTooMany):
        send("crowded", custom={f"k{n}": n for n in range(65)}).accepted()
    assert [each.job_id for each in app.admin.rejected(queue=work.queue)] == ["crowded", "misspelt"]


def measure(payload: Payload) -> list:
    return [payload.encoding, list(payload.data)]


def test_a_new_policy_reaches_stored_jobs_and_running_producers_with_no_restart(
    cluster, app, queue, work, send
):
    stored = work.using(delay="1h").enqueue("x" * 50, failures=9)
    with running_worker(app):
        cluster.apply(
            f"[[queues]]\nname = '{queue}'\ndefault_max_attempts = 2\nmax_payload_bytes = 20\n"
            "retention = { dead_ms = 0 }"
        )
        with pytest.raises(PayloadTooLarge):
            work.enqueue("x" * 50).accepted()
        with pytest.raises(PayloadTooLarge):
            send("foreign", payload={"name": "x" * 50}).accepted()
        app.admin.run_now(id=stored.id)
        with pytest.raises(JobFailed) as failed:
            stored.result(30)
        assert (failed.value.job.attempts, app.admin.count(queue=queue)) == (2, 0)
        cluster.apply(f"[[queues]]\nname = '{queue}'")
        assert work.enqueue("x" * 50).result(30)[0] == "x" * 50


def test_strict_mode_refuses_producers_and_workers_of_an_undeclared_queue(cluster, app, work, send):
    cluster.apply("[server]\nstrict_queues = true")
    try:
        wait_until(lambda: app.policy(work.queue).strict_queues, "the policy is in force")
        with pytest.raises(UnknownQueue):
            work.enqueue("a")
        with pytest.raises(UnknownQueue):
            send("foreign").accepted()
        with pytest.raises(UnknownQueue), running_worker(app):
            pass
    finally:
        cluster.apply("[server]")


def test_a_nested_setting_from_another_source_leaves_its_siblings(cluster, app, queue, tmp_path, monkeypatch):
    (tmp_path / ".env").write_text("PIPELINE_KAFKA__LINGER_MS=1\nPIPELINE_KAFKA__CLIENT_ID=file\n")
    monkeypatch.chdir(tmp_path)
    monkeypatch.setenv("PIPELINE_KAFKA__CLIENT_ID", "environment")
    assert load_settings(kafka={"acks": "all"}).kafka == {
        "linger.ms": "1",
        "client.id": "environment",
        "acks": "all",
    }
    cluster.apply(f"[[queues]]\nname = '{queue}'\nretention = {{ completed_ms = 5 }}")
    policy = app.policy(queue)
    assert (policy.completed_retention_ms, policy.dead_retention_ms, policy.partitions) == (5, 604_800_000, 1)


def test_a_missing_policy_file_is_an_error_and_the_policies_stay(cluster, app, tmp_path):
    before = app.admin.policies()
    command = [sys.executable, "-m", "pipeline", "config", "apply", "absent.toml", "--prune"]
    environment = environment_for(cluster.settings)
    done = subprocess.run(command, cwd=tmp_path, env=environment, capture_output=True, text=True, check=False)
    assert done.returncode != 0
    assert "absent.toml" in done.stderr
    assert app.admin.policies() == before
