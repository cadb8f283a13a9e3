"""A namespace as the examples' README sets it up: their policies, a processor, and their Python worker."""

import io
import json
import shutil
import subprocess
import uuid
from contextlib import ExitStack, contextmanager

import fastavro

from pipeline import App
from pipeline.audit import History
from pipeline.settings import load_settings
from pipeline.wire.topics import Topics
from tests.interop.builds import EXAMPLES
from tests.support import wait_until
from tests.support.processes import Process, Processes, environment_for
from tests.support.running import running_processor
from tests.support.topics import delete_topics, read_values, topic_names

SHARDS = 2  # `emails` lives on shard 1, and CRC32 sends it to 0
PATIENCE_SECONDS = 60


class Installation:
    def __init__(self, settings, app, builds, folder):
        self.settings, self.app, self.topics = settings, app, Topics(settings.namespace)
        self.environment = environment_for(settings)
        self._builds, self._folder = builds, folder

    def produce(self, language, user_id, status=0):
        done = subprocess.run(
            [*self._builds.producer(language), str(user_id)],
            env=self.environment,
            capture_output=True,
            text=True,
            timeout=PATIENCE_SECONDS,
            check=False,
        )
        assert done.returncode == status, done.stdout + done.stderr
        return (done.stderr if status else done.stdout).strip()

    @contextmanager
    def go_worker(self):
        worker = Process(self._builds.worker(), self._folder / f"{uuid.uuid4()}.log", env=self.environment)
        try:
            yield worker
        finally:
            worker.terminate()
            worker.wait()
            print(worker.output)

    def facts(self):
        with History.open(self.settings) as history:
            return [entry.fact for entry in history.facts()]

    def story(self, job_id):
        return [fact.fact for fact in self.facts() if fact.job_id == job_id]

    def welcome(self, user_id):
        """The `enqueued` fact of the user's email, once there is one."""

        def found():
            enqueued = [fact for fact in self.facts() if fact.fact == "enqueued" and fact.options]
            return [fact for fact in enqueued if fact.options.idempotency_key == f"welcome-{user_id}"]

        [fact] = wait_until(found, f"user {user_id} has a job", timeout_seconds=PATIENCE_SECONDS)
        return fact

    def result(self, queue, job_id):
        return self.app.handle(queue, job_id).result(PATIENCE_SECONDS)

    def values(self, topic, partition=0):
        return read_values(self.settings.bootstrap_servers, topic, partition)

    def records(self, topic, partition=0):
        """Decodes as the protocol page says, with none of our own code."""
        return [self._decode(value) for value in self.values(topic, partition)]

    def _decode(self, value):
        assert value[:2] == b"\xc3\x01"
        command = ["kcat", "-C", "-e", "-q", "-J", "-b", self.settings.bootstrap_servers]
        lines = subprocess.check_output([*command, "-t", self.topics.config]).splitlines()
        config = {record["key"]: record["payload"] for record in map(json.loads, lines)}
        schema = json.loads(config[f"schema/{value[2:10].hex()}"])
        return fastavro.schemaless_reader(io.BytesIO(value[10:]), schema)


@contextmanager
def installed(kafka, builds, folder, **options):
    namespace = f"t{uuid.uuid4().hex[:10]}"
    options |= {"bootstrap_servers": kafka, "namespace": namespace}
    settings = load_settings(shards=SHARDS, state_dir=folder / "state", **options)
    app = App(**options)
    with ExitStack() as running:
        running.callback(_delete_namespace, kafka, namespace)
        running.callback(app.close)
        running.enter_context(running_processor(settings))
        app.admin.apply(EXAMPLES / "pipeline.toml")
        installation = Installation(settings, app, builds, folder)
        spawn = running.enter_context(Processes(installation.environment, folder))
        shutil.copy(EXAMPLES / "tasks.py", folder)
        spawn("worker", "tasks:app")
        yield installation


def _delete_namespace(kafka, namespace):
    delete_topics(kafka, [name for name in topic_names(kafka) if name.startswith(f"{namespace}.")])
