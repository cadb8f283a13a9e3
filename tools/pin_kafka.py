"""Rewrites the embedded Kafka's list of jars and sums: `python tools/pin_kafka.py 4.4.0`."""

import hashlib
import sys
from pathlib import Path

import jgo

MANIFEST = Path(__file__).resolve().parents[1] / "pipeline" / "embedded" / "jars.txt"
LOGGER = "org.slf4j:slf4j-simple:1.7.36"


def pin(kafka_version: str) -> None:
    lines = []
    for artifact in jgo.resolve(f"org.apache.kafka:kafka_2.13:{kafka_version}+{LOGGER}"):
        sha256 = hashlib.sha256(artifact.resolve().read_bytes()).hexdigest()
        lines.append(f"{artifact.groupId}:{artifact.artifactId}:{artifact.version} {sha256}\n")
    MANIFEST.write_text("".join(sorted(lines)))


if __name__ == "__main__":
    pin(sys.argv[1])
