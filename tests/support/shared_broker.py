"""The one broker that a whole test run shares."""

import os
from collections.abc import Iterator
from contextlib import contextmanager
from pathlib import Path
from tempfile import TemporaryDirectory

import pytest

from pipeline.embedded import DEFAULT_JVM_OPTIONS, Broker, free_port

# Compaction, retention and the removal of deleted topics happen soon enough for a test to see them.
PROMPT_HOUSEKEEPING = {
    "log.cleaner.backoff.ms": "500",
    "log.initial.task.delay.ms": "500",
    "log.retention.check.interval.ms": "1000",
    "log.segment.delete.delay.ms": "500",
}


@contextmanager
def shared_broker() -> Iterator[str]:
    """Yields the address in TEST_KAFKA, or else that of a new broker, which is removed afterwards."""
    if address := os.environ.get("TEST_KAFKA"):
        yield require_loopback(address)
        return
    with (
        TemporaryDirectory(prefix="pipeline-tests-") as folder,
        Broker(
            Path(folder),
            free_port(),
            properties=PROMPT_HOUSEKEEPING,
            jvm_options=(*DEFAULT_JVM_OPTIONS, "-Xmx1g"),
        ) as broker,
    ):
        yield broker.address


def require_loopback(address: str) -> str:
    """Tests create and delete topics, so they must never reach a cluster that matters."""
    host, _, port = address.rpartition(":")
    if host not in ("127.0.0.1", "localhost") or not port.isdecimal():
        raise pytest.UsageError(
            f"TEST_KAFKA must be one loopback address, such as 127.0.0.1:19092, but is {address!r}. "
            "Unset it, and the tests start a broker of their own."
        )
    return address
