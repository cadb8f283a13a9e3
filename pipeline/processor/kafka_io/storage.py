"""Where a shard's state is kept in production: its partition of `state`, and a folder for RocksDB."""

import shutil
from collections.abc import Iterator
from contextlib import closing, suppress
from pathlib import Path

from confluent_kafka import OFFSET_BEGINNING, KafkaException, TopicPartition

from pipeline.kafka.clients import REQUEST_TIMEOUT_SECONDS, Troubles, new_consumer
from pipeline.kafka.descriptions import describe_topics
from pipeline.kafka.reading import offsets_of, read_to_end
from pipeline.kafka.topic_admin import TopicAdmin
from pipeline.processor.host import StateEnd
from pipeline.settings import Settings
from pipeline.wire.topics import Topics
from pipeline_state.store.disk import Change, DiskFailure
from pipeline_state.store.rocks import RocksDisk


class KafkaStateLog:
    def __init__(self, settings: Settings, admin: TopicAdmin, shard: int) -> None:
        self._settings, self._admin, self._shard = settings, admin, shard
        self._topic = Topics(settings.namespace).state

    def end(self) -> StateEnd:
        admin, topic = self._admin, self._topic
        topic_id = str(describe_topics(admin.client, [topic])[topic].result().topic_id)
        [end] = offsets_of(admin.client, [(topic, self._shard)]).values()
        tombstones_last_ms = int(admin.configs([topic])[topic]["delete.retention.ms"])
        return StateEnd(topic_id, end, tombstones_last_ms)

    def read(self, start: int | None, end: int) -> Iterator[list[Change]]:
        starts = {self._shard: OFFSET_BEGINNING if start is None else start}
        for batch in read_to_end(self._settings, self._topic, starts, {self._shard: end}):
            yield [(message.key() or b"", message.value()) for message in batch]

    def first_record_from(self, offset: int) -> int:
        troubles = Troubles(self._settings)
        properties = {"isolation.level": "read_uncommitted", "error_cb": troubles}
        with closing(new_consumer(self._settings, properties)) as consumer:
            consumer.assign([TopicPartition(self._topic, self._shard, offset)])
            if (message := consumer.poll(REQUEST_TIMEOUT_SECONDS)) is None:
                raise troubles.unavailable()
            if (error := message.error()) is not None:
                raise KafkaException(error)
            return message.offset() or 0


class RocksFolder:
    def __init__(self, path: Path) -> None:
        self._path = path
        self._disk: RocksDisk | None = None

    def exists(self) -> bool:
        return self._path.exists()

    def open(self) -> RocksDisk:
        self._path.mkdir(parents=True, exist_ok=True)
        self._disk = RocksDisk(self._path)
        return self._disk

    def close(self) -> None:
        disk, self._disk = self._disk, None
        if disk is not None:
            with suppress(DiskFailure):  # it would hide the error that ended the shard
                disk.close()

    def delete(self) -> None:
        self.close()
        shutil.rmtree(self._path)


def namespace_path(settings: Settings) -> Path:
    return settings.state_dir / settings.namespace


def shard_path(settings: Settings, shard: int) -> Path:
    return namespace_path(settings) / f"shard-{shard}"
