from pipeline.admin import diagnosis
from pipeline.kafka.setup import create_namespace
from pipeline.kafka.topic_admin import TopicAdmin
from tests.support import wait_until
from tests.support.topics import create_topic, lose_topics


def problems(admin):
    found = [finding for finding in admin.diagnose() if finding.severity != "ok"]
    assert all(finding.cure for finding in found)
    return [f"{finding.severity} {finding.check} {finding.message} {finding.cure}" for finding in found]


def test_hand_made_topics_that_would_lose_data_are_errors_even_with_no_processor(app, settings, monkeypatch):
    name, address = settings.namespace, settings.bootstrap_servers
    create_topic(address, f"{name}.config")  # with the broker's defaults
    create_namespace(settings)
    TopicAdmin(settings).alter(f"{name}.enqueue", {"retention.ms": "60000", "retention.bytes": "1000000"})
    lose_topics(address, [f"{name}.notices"])
    app.enqueue("note")
    monkeypatch.setattr(diagnosis, "_LAG_MS", -60_000)

    found = problems(app.admin.using(timeout="200ms"))

    for start, cure in [
        ("error shards No processor", "`pipeline processor`"),
        (f"error topics {name}.config: cleanup.policy is delete", "Set cleanup.policy=compact."),
        (f"error topics {name}.config: message.timestamp.type", "=LogAppendTime."),
        (f"error topics {name}.enqueue: retention.ms is 60000", "Set retention.ms=-1."),
        (f"error topics {name}.enqueue: retention.bytes", "Set retention.bytes=-1."),
        (f"error topics {name}.notices: missing", "pipeline setup"),
        ("warning lag", "for a processor: 1."),
    ]:
        assert any(line.startswith(start) and cure in line for line in found), (start, found)


def test_each_reason_why_a_queue_stands_still_is_found_until_it_is_cured(admin, app, store, start_worker):
    @app.job("note")
    def note() -> None: ...

    def finds_only(text):
        wait_until(lambda: [text in line for line in problems(admin)] == [True], f"it finds only {text!r}")

    store(1)
    finds_only("pipeline worker APP --queues default")
    start_worker(buckets=["high"])
    finds_only("with normal among its --buckets")
    admin.pause_queue("default")
    finds_only("pipeline queues resume default")
    admin.resume_queue("default")
    admin.edit(all=True, priority="high")
    wait_until(lambda: not problems(admin), "all is well")
