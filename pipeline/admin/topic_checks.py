"""Compares topics, which an administrator may have made by hand, with what the namespace needs."""

from collections.abc import Iterator, Mapping, Sequence

from confluent_kafka.admin import TopicMetadata

from pipeline.admin.results import Finding, Severity
from pipeline.kafka.layout import FOR_EVER, TopicSpec
from pipeline.kafka.topic_admin import TopicAdmin

_SAFE_REPLICAS = 3


def check_topics(admin: TopicAdmin, specs: Sequence[TopicSpec], timeout_seconds: float) -> list[Finding]:
    """One finding for each problem, with all the topics that have it."""
    cluster = admin.client.list_topics(timeout=timeout_seconds)
    configs = admin.configs(spec.name for spec in specs if spec.name in cluster.topics)
    topics: dict[tuple[Severity, str, str], list[str]] = {}
    for spec in specs:
        for problem in _problems(spec, cluster.topics.get(spec.name), configs, len(cluster.brokers)):
            topics.setdefault(problem, []).append(spec.name)
    return [
        Finding("topics", severity, f"{', '.join(names)}: {message}", cure)
        for (severity, message, cure), names in topics.items()
    ]


def _problems(
    spec: TopicSpec, topic: TopicMetadata | None, configs: Mapping[str, Mapping[str, str]], brokers: int
) -> Iterator[tuple[Severity, str, str]]:
    if topic is None:
        cure = "Start a processor, which creates topics, or create those of `pipeline setup --print`."
        yield "error", "missing.", cure
        return
    config, partitions = configs[spec.name], topic.partitions.values()
    if len(partitions) < spec.partitions:
        yield "error", "too few partitions.", f"Add partitions, up to {spec.partitions}."
    if any(partition.leader < 0 for partition in partitions):
        yield "error", "a partition has no leader.", "Bring its brokers back."
    elif any(len(partition.isrs) < len(partition.replicas) for partition in partitions):
        yield "warning", "a replica is out of sync.", "Check that all brokers are up."
    replicas = min((len(partition.replicas) for partition in partitions), default=0)
    if brokers >= _SAFE_REPLICAS > replicas:
        yield "warning", f"too few replicas ({replicas}) to lose a broker safely.", "Reassign to 3 replicas."
    elif replicas >= _SAFE_REPLICAS and int(config.get("min.insync.replicas", 2)) < 2:
        yield "error", "one replica alone can acknowledge, and lose, a job.", "Set min.insync.replicas=2."
    for name, wanted in spec.config.items():
        if (actual := config.get(name, wanted)) != wanted and (harm := _harm(name, actual, wanted)):
            yield harm[0], f"{name} is {actual}, so {harm[1]}.", f"Set {name}={wanted}."


def _harm(name: str, actual: str, wanted: str) -> tuple[Severity, str] | None:
    match name:
        case "cleanup.policy":
            return "error", "Kafka will drop records that are still needed"
        case "message.timestamp.type":
            return "error", "clients' clocks decide when jobs are due"
        case "unclean.leader.election.enable":
            return "error", "a failover can lose acknowledged records"
        case "max.message.bytes" if int(actual) < int(wanted):
            return "error", "the largest jobs do not fit"
        case "delete.retention.ms" if int(actual) < int(wanted):
            return "error", "a processor that was away can bring deleted jobs back"
        case "retention.ms" if int(wanted) == FOR_EVER:
            return "error", "records can expire unread during an outage"
        case "retention.ms" if FOR_EVER != int(actual) < int(wanted):
            return "warning", "records go sooner than they should"
        case "retention.bytes":
            return "error", "a burst can push out records that are unread"
    return None
