"""A throwaway installation: the embedded Kafka, and `pipeline` commands as real processes."""

import os
import subprocess
import sys
from collections.abc import Iterator
from contextlib import ExitStack, chdir, closing, contextmanager
from pathlib import Path
from tempfile import TemporaryDirectory

from confluent_kafka import OFFSET_BEGINNING, Consumer, TopicPartition

from pipeline.embedded import Broker, free_port

PIPELINE = (sys.executable, "-m", "pipeline")


class DemoFailed(Exception):
    pass


class Installation:
    def __init__(self, folder: Path, broker: Broker) -> None:
        self.folder, self.broker = folder, broker
        self.state_dir = folder / "state"
        self._processes: dict[str, subprocess.Popen[bytes]] = {}

    def start(self, name: str, *arguments: str) -> None:
        with self._log_file(name).open("ab") as log:
            self._processes[name] = subprocess.Popen(
                [*PIPELINE, *arguments], stdin=subprocess.DEVNULL, stdout=log, stderr=log
            )

    def kill(self, name: str) -> int:
        """Returns the process id."""
        process = self._processes[name]
        process.kill()
        process.wait()
        return self._processes.pop(name).pid

    def kill_all(self) -> None:
        for name in list(self._processes):
            self.kill(name)

    def check(self) -> None:
        for name, process in self._processes.items():
            if process.poll() is not None:
                raise DemoFailed(f"The {name} ended by itself. Its log:\n{self._log_file(name).read_text()}")

    def output_of(self, *arguments: str) -> str:
        done = subprocess.run([*PIPELINE, *arguments], capture_output=True, text=True, check=False)
        if done.returncode:
            raise DemoFailed(f"`pipeline {' '.join(arguments)}` failed:\n{done.stderr}")
        return done.stdout

    def count_records(self, topic: str, key: str) -> int:
        """Reads the topic as any Kafka client can."""
        properties = {"bootstrap.servers": self.broker.address, "group.id": "demo", "log_level": 0}
        reading = {"enable.partition.eof": True, "enable.auto.commit": False, "fetch.wait.max.ms": 10}
        with closing(Consumer(properties | reading)) as consumer:
            unread = set(consumer.list_topics(topic, timeout=10).topics[topic].partitions)
            consumer.assign([TopicPartition(topic, number, OFFSET_BEGINNING) for number in unread])
            count = 0
            while unread and (record := consumer.poll(10)) is not None:
                if record.error():
                    unread.discard(record.partition())
                else:
                    count += record.key() == key.encode()
        return count

    def _log_file(self, name: str) -> Path:
        return self.folder / f"{name}.log"


@contextmanager
def temporary_installation() -> Iterator[Installation]:
    """Kafka is still starting when this yields. On leaving, no process and no file remains."""
    with ExitStack() as cleanup:
        folder = Path(cleanup.enter_context(TemporaryDirectory(prefix="pipeline-demo-")))
        broker = Broker(folder / "kafka", free_port())
        cleanup.callback(broker.stop)
        broker.launch()
        installation = Installation(folder, broker)
        cleanup.callback(installation.kill_all)

        # Neither your variables nor your `.env` may point the demo at a cluster of yours.
        cleanup.enter_context(chdir(folder))
        for name in [name for name in os.environ if name.upper().startswith("PIPELINE_")]:
            del os.environ[name]
        os.environ.update(
            PIPELINE_BOOTSTRAP_SERVERS=broker.address,
            PIPELINE_SHARDS="2",
            PIPELINE_STATE_DIR=str(installation.state_dir),
            PYTHONPATH=str(Path(__file__).parent),
        )
        yield installation
