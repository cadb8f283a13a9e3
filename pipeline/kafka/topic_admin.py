"""Creates topics with the nearest settings that the cluster allows, and keeps them large enough."""

import logging
import time
from collections.abc import Iterable, Sequence
from concurrent.futures import Future
from functools import lru_cache, partial
from secrets import token_hex

from confluent_kafka import KafkaError, KafkaException
from confluent_kafka.admin import (
    AdminClient,
    AlterConfigOpType,
    ConfigEntry,
    ConfigResource,
    NewPartitions,
    NewTopic,
    ResourceType,
    TopicDescription,
)

from pipeline.errors import SetupError, Unavailable
from pipeline.kafka.clients import REQUEST_TIMEOUT_SECONDS, Troubles, error_of, new_admin
from pipeline.kafka.descriptions import describe_topics
from pipeline.kafka.layout import (
    ASSUMED,
    SIZE,
    Config,
    TopicSpec,
    alternatives,
    harm_of,
    namespace_topics,
    overridden,
    refused_override,
    settle,
)
from pipeline.settings import Settings
from pipeline.wire.topics import Topics
from pipeline_state.records.policies import Policies

SAFE_REPLICAS = 3
_CREATION_SECONDS = 60
_LOOK_AGAIN_SECONDS = 0.02
_NOT_THERE_YET = (KafkaError.UNKNOWN_TOPIC_OR_PART, KafkaError.LEADER_NOT_AVAILABLE)
_DENIED = (KafkaError.TOPIC_AUTHORIZATION_FAILED, KafkaError.CLUSTER_AUTHORIZATION_FAILED)
# MSK Serverless answers INVALID_REQUEST to one partition too many.
_FORBIDDEN = (KafkaError.POLICY_VIOLATION, KafkaError.INVALID_CONFIG, KafkaError.INVALID_REQUEST)
_OVER_QUOTA = (*_FORBIDDEN, KafkaError.INVALID_PARTITIONS, KafkaError.THROTTLING_QUOTA_EXCEEDED)

log = logging.getLogger("pipeline.kafka")


class CreationDenied(SetupError):
    """These credentials may not create topics."""


class TopicAdmin:
    """Makes and changes topics. A failed request raises `KafkaException`, unless there is a cure to name."""

    def __init__(self, settings: Settings) -> None:
        self._settings = settings
        self._troubles = Troubles(settings)
        self.client = new_admin(settings, self._troubles)
        self._given_up: set[tuple[str, str]] = set()
        self._settled = lru_cache(maxsize=256)(self._settle)
        self._defaults: dict[str, str | None] = {}  # the cluster's, for settings that were left out

    def broker_count(self, timeout_seconds: float = REQUEST_TIMEOUT_SECONDS) -> int:
        try:
            return len(self.client.describe_cluster(request_timeout=timeout_seconds).result().nodes)
        except KafkaException:
            self.client.poll(0)
            raise self._troubles.unavailable() from None

    def ensure(self, specs: Sequence[TopicSpec]) -> dict[str, int]:
        """Creates the topics that are missing. Returns each one's partitions, once all of them serve."""
        found = self.describe([spec.name for spec in specs])
        if missing := [spec for spec in specs if spec.name not in found]:
            self._create(missing, only_check=False)
        return self._await_leaders([spec.name for spec in specs])

    def describe(self, names: list[str]) -> dict[str, TopicDescription]:
        """Describes those of the topics that exist, in one request.

        Unlike `list_topics`, this does not make librdkafka keep each name for as long as the client lives.
        """
        found = {}
        for name, answer in describe_topics(self.client, names).items():
            try:
                found[name] = answer.result()
            except KafkaException as error:
                if error_of(error).code() == KafkaError.TOPIC_AUTHORIZATION_FAILED:
                    raise SetupError(
                        f"Kafka denies access to {name}. Grant the ACLs that `pipeline setup --print` lists."
                    ) from None
                if error_of(error).code() not in _NOT_THERE_YET:
                    raise
        return found

    def has(self, topic: str, partitions: int) -> bool:
        """Whether the topic exists with so many partitions, and the ACLs let it be seen."""
        try:
            found = self.describe([topic])
        except SetupError:
            return False
        return topic in found and len(found[topic].partitions) >= partitions

    def existing_topics(self, shards: int, policies: Policies) -> list[TopicSpec]:
        """The namespace's own topics, without `links` if it lacks that, as one of release 0.1.0 may."""
        topics = Topics(self._settings.namespace)
        specs = namespace_topics(topics, shards, policies)
        return [spec for spec in specs if spec.name != topics.links or self.has(spec.name, shards)]

    def check_creation(self, specs: Sequence[TopicSpec]) -> None:
        """Raises what `ensure` would raise for these topics, and creates none of them."""
        if specs:
            self._create(specs, only_check=True)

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
        return topic_configs(self.client, names)

    def alter(self, topic: str, config: Config, *, only_check: bool = False) -> None:
        entries = [
            ConfigEntry(name, value, incremental_operation=AlterConfigOpType.SET)
            for name, value in config.items()
        ]
        resource = ConfigResource(ResourceType.TOPIC, topic, incremental_configs=entries)
        self.client.incremental_alter_configs([resource], validate_only=only_check)[resource].result()

    def make_room(self, specs: Sequence[TopicSpec], *, only_check: bool = False) -> int:
        """Raises the topics' size limits as near to the specs' as is allowed, and returns the lowest.

        None is lowered, since stored jobs may need the old one.
        """
        configs = self.configs(spec.name for spec in specs)
        return min(self._enlarge(spec, int(configs[spec.name][SIZE]), only_check) for spec in specs)

    def _enlarge(self, spec: TopicSpec, actual: int, only_check: bool) -> int:
        wanted = overridden(spec.config, self._settings).get(SIZE, str(actual))
        for size in (wanted, *alternatives(SIZE, wanted)):
            if int(size) <= actual:
                break
            try:
                self.alter(spec.name, {SIZE: size}, only_check=only_check)
                return int(size)
            except KafkaException as error:
                if error_of(error).code() not in _FORBIDDEN:
                    raise
        return actual

    def _create(self, specs: Sequence[TopicSpec], *, only_check: bool) -> None:
        replicas = self._settings.replication_factor or self._usual_replicas()
        in_sync = {"min.insync.replicas": str(replicas // 2 + 1 if replicas >= SAFE_REPLICAS else 1)}
        topics = [
            NewTopic(name, partitions, replicas, config=self._settled(replicas, **config | in_sync))
            for name, partitions, config in specs
        ]
        self._require(topics, only_check=only_check)

    def _settle(self, replicas: int, /, **wanted: str) -> dict[str, str]:
        """The settings to ask for. Says what is given up, and raises if that could lose jobs."""
        asked = overridden(wanted, self._settings)
        config, reasons = settle(asked, partial(self._try_configs, replicas))
        for name in reasons.keys() & self._settings.topic_config.keys():
            raise refused_override(name, asked[name], f"Kafka says: {reasons[name]}")
        if unknown := wanted.keys() - config.keys() - self._defaults.keys():
            real = self._read_back(replicas, config)
            self._defaults |= {name: real.get(name) for name in unknown}
        for name, value in wanted.items():
            actual = config.get(name) or self._defaults[name]
            harm = harm_of(name, actual or value, value)
            if harm is not None and harm.lacks:
                cause = f"it refuses {name}={value} ({reasons[name]})" if name in reasons else "it is dropped"
                cure = "Use a cluster that allows it" if name in reasons else "Take it out of `topic_config`"
                raise SetupError(
                    f"This cluster lacks {harm.lacks}: {name} would be {actual}, since {cause}, "
                    f"so {harm.consequence}. {cure}."
                )
            if name in reasons and actual != value:
                self._give_up(name, value, actual or "the cluster's own")
        return config

    def _give_up(self, name: str, wanted: str, actual: str) -> None:
        if (name, actual) not in self._given_up:
            self._given_up.add((name, actual))
            message = "Kafka refuses the topic setting %s=%s, so it is %s."
            log.warning(message, name, wanted, actual, extra={"event": "topic_setting_refused"})

    def _try_configs(self, replicas: int, configs: Sequence[Config]) -> list[str | None]:
        """Kafka's reason to refuse a topic with each config, or None. No topic is made."""
        topics = [self._trial_topic(replicas, config) for config in configs]
        errors = self._refusals(topics, only_check=True)
        for error in errors:
            if error is not None and error.code() == KafkaError.THROTTLING_QUOTA_EXCEEDED:
                raise KafkaException(error)  # it says nothing of the settings
        return [None if error is None else error.str().rstrip(".") for error in errors]

    def _read_back(self, replicas: int, config: Config) -> dict[str, str]:
        """All the settings that a topic gets from `config`. Only a real one shows the defaults."""
        trial = self._trial_topic(replicas, config)
        self._require([trial], only_check=False)
        try:
            self._await_leaders([trial.topic])
            return self.configs([trial.topic])[trial.topic]
        finally:
            self.delete([trial.topic])

    def _trial_topic(self, replicas: int, config: Config) -> NewTopic:
        return NewTopic(f"{self._settings.namespace}.trial.{token_hex(6)}", 1, replicas, config=dict(config))

    def _require(self, topics: list[NewTopic], *, only_check: bool) -> None:
        for topic, error in zip(topics, self._refusals(topics, only_check=only_check), strict=True):
            if error is not None:
                self._settled.cache_clear()  # the cluster's rules may have changed
                raise _creation_failure(topic.topic, error)

    def _refusals(self, topics: list[NewTopic], *, only_check: bool) -> list[KafkaError | None]:
        answers = self.client.create_topics(
            topics, validate_only=only_check, request_timeout=_CREATION_SECONDS
        )
        return [_refusal(answers[topic.topic]) for topic in topics]

    def _usual_replicas(self) -> int:
        """Up to three, and no fewer than `state` has: a broker may be down when a queue is made."""
        name = Topics(self._settings.namespace).state
        state = self.client.list_topics(name, timeout=REQUEST_TIMEOUT_SECONDS).topics[name]
        copies = [len(partition.replicas) for partition in state.partitions.values()]
        return min(SAFE_REPLICAS, max([self.broker_count(), *copies]))

    def _await_leaders(self, names: list[str]) -> dict[str, int]:
        deadline = time.monotonic() + _CREATION_SECONDS
        while True:
            counts = {
                name: len(topic.partitions)
                for name, topic in self.describe(names).items()
                if topic.partitions and all(each.leader and each.leader.id >= 0 for each in topic.partitions)
            }
            if not (waiting := [name for name in names if name not in counts]):
                return counts
            if time.monotonic() > deadline:
                raise Unavailable(
                    f"The topic {waiting[0]} has a partition with no leader. Check that its brokers are up."
                )
            time.sleep(_LOOK_AGAIN_SECONDS)


def topic_configs(client: AdminClient, names: Iterable[str]) -> dict[str, dict[str, str]]:
    """Each topic's settings, with the cluster's defaults."""
    resources = [ConfigResource(ResourceType.TOPIC, name) for name in names]
    answers = client.describe_configs(resources, request_timeout=REQUEST_TIMEOUT_SECONDS)
    return {
        resource.name: ASSUMED | {name: entry.value for name, entry in answer.result().items() if entry.value}
        for resource, answer in answers.items()
    }


def _refusal(creation: Future[None]) -> KafkaError | None:
    try:
        creation.result()
    except KafkaException as exception:
        error = error_of(exception)
        if error.code() < 0 or error.code() == KafkaError.REQUEST_TIMED_OUT:  # no answer is no refusal
            raise
        if error.code() != KafkaError.TOPIC_ALREADY_EXISTS:
            return error
    return None


def _creation_failure(topic: str, error: KafkaError) -> SetupError:
    problem, reason = f"Kafka refuses to create the topic {topic}", error.str().rstrip(".")
    by_hand = "`pipeline setup --print` lists the topics and ACLs for its administrator to create."
    if error.code() in _DENIED:
        return CreationDenied(f"{problem}, for lack of an ACL to Create it ({reason}). {by_hand}")
    if error.code() in _OVER_QUOTA:
        return SetupError(
            f"{problem}, by a quota or a policy ({reason}). "
            "Have it raised, or use fewer shards, queues or partitions."
        )
    return SetupError(f"{problem}: {reason}. {by_hand}")
