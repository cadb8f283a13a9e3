"""Creates topics, and keeps them large enough for the policies."""

import time
from collections.abc import Iterable, Mapping, Sequence

from confluent_kafka import KafkaError, KafkaException
from confluent_kafka.admin import (
    AlterConfigOpType,
    ConfigEntry,
    ConfigResource,
    NewPartitions,
    NewTopic,
    ResourceType,
)

from pipeline.errors import SetupError, Unavailable
from pipeline.kafka.clients import REQUEST_TIMEOUT_SECONDS, Troubles, error_of, new_admin
from pipeline.kafka.layout import TopicSpec
from pipeline.kafka.reading import partition_count
from pipeline.settings import Settings
from pipeline.wire.topics import Topics

_SAFE_REPLICAS = 3
_CREATION_SECONDS = 60
_LOOK_AGAIN_SECONDS = 0.02


class TopicAdmin:
    """Methods raise `KafkaException` when a request fails, unless there is a cure to name."""

    def __init__(self, settings: Settings) -> None:
        self._settings = settings
        self._troubles = Troubles(settings)
        self.client = new_admin(settings, self._troubles)

    def broker_count(self, timeout_seconds: float = REQUEST_TIMEOUT_SECONDS) -> int:
        try:
            return len(self.client.describe_cluster(request_timeout=timeout_seconds).result().nodes)
        except KafkaException:
            self.client.poll(0)
            raise self._troubles.unavailable() from None

    def ensure(self, specs: Sequence[TopicSpec]) -> dict[str, int]:
        """Creates the topics that are missing. Returns each one's partitions, once all of them serve."""
        missing = [spec for spec in specs if not partition_count(self.client, spec.name)]
        if missing:
            self._create(missing)
        deadline = time.monotonic() + _CREATION_SECONDS
        return {spec.name: self._await_leaders(spec.name, deadline) for spec in specs}

    def grow(self, topic: str, partitions: int) -> None:
        try:
            self.client.create_partitions([NewPartitions(topic, partitions)])[topic].result()
        except KafkaException as error:
            if error_of(error).code() != KafkaError.INVALID_PARTITIONS:  # another process was first
                raise

    def delete(self, topics: Iterable[str]) -> None:
        for deletion in self.client.delete_topics(list(topics)).values():
            deletion.result()

    def configs(self, names: Iterable[str]) -> dict[str, dict[str, str]]:
        resources = [ConfigResource(ResourceType.TOPIC, name) for name in names]
        answers = self.client.describe_configs(resources, request_timeout=REQUEST_TIMEOUT_SECONDS)
        return {
            resource.name: {name: entry.value for name, entry in answer.result().items()}
            for resource, answer in answers.items()
        }

    def alter(self, topic: str, config: Mapping[str, str]) -> None:
        entries = [
            ConfigEntry(name, value, incremental_operation=AlterConfigOpType.SET)
            for name, value in config.items()
        ]
        resource = ConfigResource(ResourceType.TOPIC, topic, incremental_configs=entries)
        self.client.incremental_alter_configs([resource])[resource].result()

    def make_room(self, specs: Sequence[TopicSpec]) -> None:
        """Raises size limits that are too low. None is lowered, since stored jobs may need the old one."""
        configs = self.configs(spec.name for spec in specs)
        for spec in specs:
            wanted = spec.config["max.message.bytes"]
            if int(configs[spec.name]["max.message.bytes"]) < int(wanted):
                self.alter(spec.name, {"max.message.bytes": wanted})

    def _create(self, specs: Sequence[TopicSpec]) -> None:
        replicas = self._settings.replication_factor or self._usual_replicas()
        in_sync = {"min.insync.replicas": str(replicas // 2 + 1 if replicas >= _SAFE_REPLICAS else 1)}
        topics = [
            NewTopic(spec.name, spec.partitions, replicas, config=spec.config | in_sync) for spec in specs
        ]
        for name, creation in self.client.create_topics(topics, request_timeout=_CREATION_SECONDS).items():
            try:
                creation.result()
            except KafkaException as exception:
                error = error_of(exception)
                if error.code() == KafkaError._TIMED_OUT:
                    raise
                if error.code() != KafkaError.TOPIC_ALREADY_EXISTS:
                    raise SetupError(
                        f"Kafka refuses to create the topic {name}: {error.str()} "
                        "`pipeline setup --print` lists the topics and ACLs for its administrator to create."
                    ) from None

    def _usual_replicas(self) -> int:
        """No fewer than `state` has, so that a queue made while a broker is down is as safe as the rest."""
        name = Topics(self._settings.namespace).state
        state = self.client.list_topics(name, timeout=REQUEST_TIMEOUT_SECONDS).topics[name]
        copies = [len(partition.replicas) for partition in state.partitions.values()]
        return min(_SAFE_REPLICAS, max([self.broker_count(), *copies]))

    def _await_leaders(self, topic: str, deadline: float) -> int:
        while time.monotonic() < deadline:
            found = self.client.list_topics(topic, timeout=REQUEST_TIMEOUT_SECONDS).topics[topic]
            if found.partitions and all(partition.leader >= 0 for partition in found.partitions.values()):
                return len(found.partitions)
            time.sleep(_LOOK_AGAIN_SECONDS)
        raise Unavailable(f"The topic {topic} has a partition with no leader. Check that its brokers are up.")
