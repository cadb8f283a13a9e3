"""The broker's `server.properties`."""

import base64
import uuid
from collections.abc import Mapping
from pathlib import Path

from pipeline.embedded.listeners import LOOPBACK

SINGLE_NODE = {
    "process.roles": "broker,controller",
    "node.id": "1",
    "controller.listener.names": "CONTROLLER",
    "listener.security.protocol.map": (
        "CONTROLLER:PLAINTEXT,PLAINTEXT:PLAINTEXT,SSL:SSL,SASL_PLAINTEXT:SASL_PLAINTEXT,SASL_SSL:SASL_SSL"
    ),
    "offsets.topic.num.partitions": "1",
    "offsets.topic.replication.factor": "1",
    "transaction.state.log.num.partitions": "1",
    "transaction.state.log.replication.factor": "1",
    "transaction.state.log.min.isr": "1",
    "share.coordinator.state.topic.num.partitions": "1",
    "share.coordinator.state.topic.replication.factor": "1",
    "share.coordinator.state.topic.min.isr": "1",
    "group.initial.rebalance.delay.ms": "0",
    "group.min.session.timeout.ms": "1000",
    "auto.create.topics.enable": "false",
    # The default would take a quarter of the heap.
    "log.cleaner.dedupe.buffer.size": str(16 * 2**20),
}


def server_properties(
    log_dir: Path, port: int, controller_port: int, overrides: Mapping[str, str]
) -> dict[str, str]:
    node_id = overrides.get("node.id", SINGLE_NODE["node.id"])
    return {
        **SINGLE_NODE,
        "log.dirs": str(log_dir),
        "listeners": f"PLAINTEXT://{LOOPBACK}:{port},CONTROLLER://{LOOPBACK}:{controller_port}",
        "controller.quorum.voters": f"{node_id}@{LOOPBACK}:{controller_port}",
        **overrides,
    }


def render_properties(properties: Mapping[str, str]) -> str:
    return "".join(f"{name}={_escape(value)}\n" for name, value in properties.items())


def new_cluster_id() -> str:
    return base64.urlsafe_b64encode(uuid.uuid4().bytes).decode().rstrip("=")


def _escape(value: str) -> str:
    """Java reads the file as Latin-1, and everything else as escaped UTF-16 code units."""
    units = (int(unit, 16) for unit in value.encode("utf-16-be").hex(" ", 2).split())
    return "".join(
        chr(unit) if 32 <= unit < 127 and chr(unit) != "\\" else f"\\u{unit:04x}" for unit in units
    )
