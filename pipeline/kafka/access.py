"""The least ACLs that each role needs in a namespace."""

from collections.abc import Iterable
from typing import Literal, NamedTuple

from pipeline.wire.topics import Topics

ResourceType = Literal["topic", "group", "transactional-id"]

# Kafka grants Describe with any of Read, Write, Delete and Alter, and DescribeConfigs with AlterConfigs.
READ, WRITE = ("Read",), ("Write",)


class Grant(NamedTuple):
    resource: ResourceType
    name: str
    prefixed: bool
    operations: tuple[str, ...]


def role_grants(topics: Topics) -> dict[str, list[Grant]]:
    """A worker is a producer too, since handlers enqueue, and so is an operator."""
    everything = topics.group("")
    # Even a consumer that joins no group has its coordinator looked up.
    reader = [*_topics(READ, topics.config), Grant("group", topics.group("readers"), False, ("Describe",))]
    producer = [*reader, *_topics(WRITE, topics.enqueue), *_topics(READ, topics.replies)]
    asker = [*_topics(WRITE, topics.control), *_topics(READ, topics.answers)]
    return {
        "processor": [
            Grant("topic", everything, True, ("Create", "Read", "Write", "Delete", "Alter", "AlterConfigs")),
            Grant("group", everything, True, READ),
            Grant("transactional-id", f"{everything}shard.", True, WRITE),
        ],
        "worker": [
            *producer,
            *_topics(WRITE, topics.outcomes),
            *_topics(READ, topics.notices),
            *(Grant("topic", f"{everything}{part}.", True, READ) for part in ("ready", "dead")),
            *(Grant("group", f"{everything}{part}.", True, READ) for part in ("workers", "on-dead")),
        ],
        "producer": producer,
        "operator": [
            *producer,
            *asker,
            *_topics(READ, topics.history, topics.rejected, topics.state),
            *_topics(WRITE, topics.config),
            Grant("transactional-id", topics.config, False, WRITE),
            Grant("topic", everything, True, ("Describe", "AlterConfigs")),
            Grant("group", topics.processor_group, False, ("Describe",)),
        ],
        "auditor": [*reader, *_topics(READ, topics.history, topics.rejected, topics.state)],
    }


def _topics(operations: tuple[str, ...], *names: str) -> Iterable[Grant]:
    return (Grant("topic", name, False, operations) for name in names)
