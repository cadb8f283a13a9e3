"""A namespace with jobs in every state, kept as the records on its topics.

`python -m tests.cluster.recorded` records the current format. A released format's file never changes.
"""

import base64
import json
import tempfile
import threading
from contextlib import ExitStack, closing
from itertools import groupby
from pathlib import Path

from confluent_kafka import Producer

from pipeline import App, Backoff, Batch, Budget, Fail
from pipeline.kafka.config_records import FORMAT_VERSION
from pipeline.kafka.layout import namespace_topics
from pipeline.kafka.topic_admin import TopicAdmin
from pipeline.settings import load_settings
from pipeline.wire.topics import Topics
from pipeline_state.records.policies import Policies
from tests.cluster.support import eventually
from tests.spine.wire import Wire
from tests.support.running import running_processor, running_worker
from tests.support.shared_broker import shared_broker

FOLDER = Path(__file__).with_name("recordings")
NAMESPACE, SHARDS = "recorded", 2  # a checkpoint names its topics, so these are part of a recording
DECADES = "18000d"
RARE = 'limit = 1, period = "365d"'
POLICIES = f"""
[limits]
max_schedule_horizon = "{DECADES}"
dedup_window = "{DECADES}"
retention = {{ completed = "{DECADES}", dead = "{DECADES}" }}

[server]
history_retention_ms = -1

[[queues]]
name = "default"
budgets = [{{ name = "rare", {RARE}, named = true }}]

[[types]]
name = "routed"
queue = "billing.eu"

[[schedules]]
name = "leap-day"
cron = "0 0 29 2 *"
job = {{ type = "work", payload = {{ name = "tick" }} }}
"""


def record(settings, folder):
    app, stuck = App(bootstrap_servers=settings.bootstrap_servers, namespace=NAMESPACE), threading.Event()

    @app.job("work", backoff=Backoff.fixed(DECADES))
    def work(name: str, items: list[int] | None = None, filler: str = "") -> str:
        if name == "running":
            stuck.wait()
        if name in ("dead", "retrying"):
            raise Fail(name) if name == "dead" else ValueError(name)
        return name

    # Traces are recorded too, and must not name the folder of whoever recorded them.
    work._handler.__code__ = work._handler.__code__.replace(co_filename="tasks.py")

    def put(name, state, **options):
        handle = work.using(id=name, **options).enqueue(name)
        eventually(lambda: handle.status().state == state, f"{name} is {state}")
        return handle

    (folder / "pipeline.toml").write_text(POLICIES)
    with ExitStack() as processor, ExitStack() as worker, closing(app):
        processor.enter_context(running_processor(settings))
        app.admin.apply(folder / "pipeline.toml")
        worker.enter_context(running_worker(app, concurrency=2, lease_ms=5000))
        put(
            "completed",
            "completed",
            idempotency_key="once",
            custom={"n": 2**53 + 1},
            budgets=[Budget("rare")],
        )
        put("throttled", "ready", budgets=[Budget("rare")])
        put("dead", "dead", key="ledger", hold_key=True)
        put("behind-dead", "ready", key="ledger")
        put("retrying", "retrying")
        put("cancelled", "scheduled", delay="1d").cancel()
        put("scheduled", "scheduled", delay=DECADES, unique_key="only")
        put("running", "running")
        work.using(id="large", queue="billing.eu").enqueue("large", filler="x" * 2000).accepted()
        for item in (1, 2):
            batch = Batch(path=".items", limit=10)
            work.using(id=f"batch-{item}", queue="billing.eu", batch=batch).enqueue(
                "batch", [item]
            ).accepted()
        processor.close()
        work.using(id="unread").enqueue("unread")
        wire = Wire(settings)
        # What is said to workers and clients, unlike what is stored, is stale by the time of a restart.
        fleeting = (wire.topics.replies, wire.topics.notices, wire.topics.answers)
        topics = [spec.name for spec in _topics() if spec.name not in fleeting]
        return [_row(message) for topic in topics for message in wire.messages(topic)]


def load(settings, recording):
    """Creates the topics, and gives every record its old offset: each gap was a transaction's marker."""
    TopicAdmin(settings).ensure(_topics())
    producer = Producer({"bootstrap.servers": settings.bootstrap_servers, "transactional.id": "loader"})
    producer.init_transactions(60)
    rows = sorted(map(json.loads, recording.read_text().splitlines()), key=lambda row: row[:3])
    for _, run in groupby(enumerate(rows), key=lambda entry: (*entry[1][:2], entry[1][2] - entry[0])):
        producer.begin_transaction()
        for _, (topic, partition, _, key, value, texts) in run:
            headers = [(name, _bytes(text)) for name, text in texts]
            producer.produce(topic, _bytes(value), _bytes(key), partition, headers=headers)
        producer.commit_transaction(60)


def _topics():
    return namespace_topics(Topics(NAMESPACE), SHARDS, Policies())


def _row(message):
    headers = [(name, _text(value)) for name, value in message.headers() or ()]
    return [
        message.topic(),
        message.partition(),
        message.offset(),
        _text(message.key()),
        _text(message.value()),
        headers,
    ]


def _text(data):
    return None if data is None else base64.b64encode(data).decode()


def _bytes(text):
    return None if text is None else base64.b64decode(text)


if __name__ == "__main__":
    with shared_broker() as address, tempfile.TemporaryDirectory() as scratch:
        made = load_settings(bootstrap_servers=address, namespace=NAMESPACE, shards=SHARDS, state_dir=scratch)
        lines = [json.dumps(row) + "\n" for row in record(made, Path(scratch))]
    FOLDER.mkdir(exist_ok=True)
    (FOLDER / f"format-{FORMAT_VERSION}.jsonl").write_text("".join(lines))
