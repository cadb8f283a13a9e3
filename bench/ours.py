"""pipeline with default settings: one processor and one worker, on a broker that all trials share."""

import atexit
import os
import sys
import tempfile
import time
from contextlib import closing
from functools import cache
from pathlib import Path
from secrets import token_hex

import psutil
from confluent_kafka.admin import AdminClient

from bench.rig import ROOT, Rig, kill
from pipeline import App
from pipeline.embedded import Broker, free_port

SHARDS = 8
_SHRINKING_SECONDS = 10


@cache
def shared_broker() -> Broker:
    """One for the whole run, with the JVM's optimising compiler on, as a production broker is warm."""
    folder = tempfile.TemporaryDirectory(prefix="bench-kafka-")
    atexit.register(folder.cleanup)
    housekeeping = {"log.segment.delete.delay.ms": "0", "log.retention.check.interval.ms": "15000"}
    jvm_options = (f"-XX:+Use{os.environ.get('BENCH_COLLECTOR', 'Serial')}GC", "-Xmx1g")
    broker = Broker(Path(folder.name), free_port(), properties=housekeeping, jvm_options=jvm_options)
    broker.start()
    atexit.register(broker.stop)
    return broker


class Ours(Rig):
    name, app_module, programs = "pipeline", "bench.apps.ours", Path(sys.executable).parent

    def start_servers(self) -> None:
        broker, self.namespace = shared_broker(), f"bench-{token_hex(4)}"
        self.roles["broker"].append(psutil.Process(broker.pid))
        self.state_dir = self.folder / "state"
        self.environment |= {
            "PIPELINE_BOOTSTRAP_SERVERS": broker.address,
            "PIPELINE_NAMESPACE": self.namespace,
            "PIPELINE_STATE_DIR": str(self.state_dir),
        }
        self._cleanup.callback(self._delete_topics, broker.address)
        self.start_processor()

    def start_processor(self) -> float:
        """Returns the seconds until all its shards were open."""
        began = time.monotonic()
        (self.folder / "processor.log").write_text("")
        self.processor = self.start("processor", [self.programs / "pipeline", "processor"])
        self.wait(lambda: self.log("processor").count(" is open") >= SHARDS, "its shards to open")
        return time.monotonic() - began

    def start_second_processor(self) -> None:
        command = [self.programs / "pipeline", "processor", "--state-dir", self.folder / "second"]
        self.second_processor = self.start("second", command)
        self.wait(lambda: self.log("second").count(" is open") >= SHARDS // 2, "it to take half the shards")

    def stop_processor(self) -> None:
        self.processor.terminate()
        self.processor.wait()
        kill(self.processor)

    def start_workers(self, *flags: str, for_latency: bool = False) -> None:
        self.start("worker", [self.programs / "pipeline", "worker", f"{self.app_module}:app", *flags])

    def command(self, *words: object) -> None:
        if self.start("command", [self.programs / "pipeline", *words]).wait():
            raise RuntimeError(self.log("command"))

    def settle(self, queue: str = "default") -> None:
        self.order(settle=queue)()

    def client(self) -> App:
        return App(bootstrap_servers=shared_broker().address, namespace=self.namespace, enqueue_timeout="10m")

    def apply(self, policies: str) -> None:
        """Puts the text of a `pipeline.toml` in force."""
        (file := self.folder / "pipeline.toml").write_text(policies)
        with closing(self.client()) as app:
            app.admin.apply(file)

    def await_shrinking(self) -> None:
        """Waits until the processes are at rest, and the shards have had time to free their caches."""
        self.await_rest()
        time.sleep(_SHRINKING_SECONDS)

    def processor_megabytes(self) -> float:
        return self.roles["processor"][-1].memory_info().rss / 1e6

    def _delete_topics(self, address: str) -> None:
        admin = AdminClient({"bootstrap.servers": address})
        names = [name for name in admin.list_topics(timeout=30).topics if name.startswith(self.namespace)]
        for deletion in admin.delete_topics(names).values() if names else ():
            deletion.result()


def from_checkout(checkout: Path) -> type[Ours]:
    """The same rig, with the client, processor and worker that `make install` left in another checkout."""

    class Theirs(Ours):
        programs = checkout.resolve() / ".venv" / "bin"

        def start_servers(self) -> None:
            # With this checkout on their path, they would import its `pipeline` too.
            (self.folder / "bench").symlink_to(ROOT.resolve() / "bench")
            self.environment["PYTHONPATH"] = str(self.folder)
            super().start_servers()

    return Theirs
