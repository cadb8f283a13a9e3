"""A processor's lag, health and metrics. Without `--http-port`, nothing is counted or watched."""

import time
from collections import Counter as Tally
from collections import defaultdict
from collections.abc import Callable, Iterator
from contextlib import contextmanager
from operator import attrgetter
from typing import NamedTuple, get_args

from confluent_kafka import KafkaException
from prometheus_client import CollectorRegistry, Counter, Gauge, Histogram, Metric
from prometheus_client.core import GaugeMetricFamily

from pipeline import errors
from pipeline.base.threads import repeating
from pipeline.kafka.reading import Partition, offsets_of
from pipeline.monitoring.endpoint import Health, serving
from pipeline.processor.machine import ShardMachine
from pipeline.processor.processor import Processor
from pipeline_state.engine import Engine
from pipeline_state.records.answers import QueueSummary
from pipeline_state.records.effects import Effects
from pipeline_state.records.jobs import Cause

PATIENCE_SECONDS = 10
_POLL_SECONDS = 2

_SUMMARISE_SECONDS = 0.5
_STEP_BUCKETS = (0.002, 0.005, 0.01, 0.025, 0.05, 0.1, 0.25, 0.5, 1, 2.5, 10)
_queue_and_name = attrgetter("queue", "fact")


@contextmanager
def monitoring_processor(processor: Processor, host: str, port: int) -> Iterator[None]:
    """Serves the processor's probes and metrics meanwhile."""
    with watching_processor(processor) as (health, registry), serving(host, port, health, registry):
        yield


@contextmanager
def watching_processor(processor: Processor) -> Iterator[tuple[Health, CollectorRegistry]]:
    """Keeps the processor's health and metrics up to date meanwhile."""
    watch = LagWatch(processor)
    registry = ProcessorMetrics(processor, watch).registry
    with repeating("health", watch.poll, _POLL_SECONDS):
        yield ProcessorHealth(processor, watch), registry


class Lag(NamedTuple):
    records: int
    position: int
    still_since: float


class LagWatch:
    """Finds how far each feed is behind its partition's end, and since when it has not moved."""

    def __init__(self, processor: Processor) -> None:
        self._processor = processor
        self.lags: dict[Partition, Lag] = {}
        self.heard_at = time.monotonic()  # from Kafka

    def poll(self) -> None:
        if (services := self._processor.services) is None:
            self.heard_at = time.monotonic()
            return
        steppers = [stepper for shard in list(self._processor.shards.values()) if (stepper := shard.stepper)]
        # Records wait in a delay topic on purpose.
        feeds = {
            (feed.topic, feed.partition): feed
            for stepper in steppers
            for feed in stepper.inbox.feeds
            if not feed.delay_ms
        }
        try:
            ends = offsets_of(services.admin.client, [*feeds, (services.namespace.topics.config, 0)], None, 2)
        except KafkaException:
            return
        now, lags = time.monotonic(), {}
        for partition, feed in feeds.items():
            position, last = services.reader.stepped_to(feed), self.lags.get(partition)
            is_still = last is not None and last.records > 0 and last.position == position
            lags[partition] = Lag(
                max(0, ends[partition] - position), position, last.still_since if last and is_still else now
            )
        self.lags, self.heard_at = lags, now


class ProcessorHealth:
    """Answers a processor's probes. On Kafka, the usual failure is to stay up and do nothing."""

    def __init__(self, processor: Processor, watch: LagWatch) -> None:
        self._processor, self._watch = processor, watch

    def faults(self) -> list[str]:
        if self._processor.services is None:
            return []
        now, faults = time.monotonic(), []
        if now - self._watch.heard_at > PATIENCE_SECONDS:
            faults.append(f"Kafka has not answered for {now - self._watch.heard_at:.0f} s.")
        for number, shard in sorted(self._processor.shards.copy().items()):
            if (seconds := now - shard.machine.progressed_at / 1000) > PATIENCE_SECONDS:
                why = f": {shard.machine.failure}" if shard.machine.failure else "."
                faults.append(f"Shard {number} has made no progress for {seconds:.0f} s{why}")
        for (topic, partition), lag in self._watch.lags.items():
            if lag.records and (seconds := now - lag.still_since) > 2 * PATIENCE_SECONDS:
                faults.append(f"{topic} [{partition}] has {lag.records} records, unread for {seconds:.0f} s.")
        return faults

    def waits(self) -> list[str]:
        if self._processor.is_ready:
            return []
        opening = [number for number, shard in self._processor.shards.copy().items() if shard.stepper is None]
        return [f"Shard {number} is being opened." for number in opening] or [
            "It is joining its group, or stopping."
        ]


class ProcessorMetrics:
    """Counts what steps do. Labels are queues, which `max_queues` bounds, shards, and names of our own."""

    def __init__(self, processor: Processor, watch: LagWatch) -> None:
        self.registry = registry = CollectorRegistry()
        self._processor, self._watch = processor, watch
        self._summaries: dict[int, tuple[float, list[QueueSummary]]] = {}  # by shard
        self._series: defaultdict[int, set[tuple[Counter, str, str | None]]] = defaultdict(set)  # by shard
        self._facts = Counter(
            "pipeline_facts", "Facts recorded, outcomes among them.", ["queue", "fact"], registry=registry
        )
        self._deaths = Counter("pipeline_dead_jobs", "Jobs that died.", ["queue", "cause"], registry=registry)
        self._rejections = Counter("pipeline_rejections", "Records refused.", ["reason"], registry=registry)
        # `increase` misses a series' first event unless the series was there before, at zero.
        for name, kind in vars(errors).items():
            if isinstance(kind, type) and errors.Rejected in kind.__mro__[1:] and not name.startswith("_"):
                self._rejections.labels(name)
        self._steps = Histogram(
            "pipeline_step_seconds",
            "Steps that recorded facts or made offers.",
            ["shard"],
            buckets=_STEP_BUCKETS,
            registry=registry,
        )
        self._restores = Gauge(
            "pipeline_restore_seconds", "How long a shard last took to open.", ["shard"], registry=registry
        )
        registry.register(self)
        processor.observers.append(self._note_step)

    def collect(self) -> Iterator[Metric]:
        """Gives the gauges of the shards served here now, so that a sum over processors counts each once."""
        serving = [number for number, shard in self._processor.shards.copy().items() if shard.stepper]
        queues = [queue for number in serving for queue in self._summaries.get(number, (0, []))[1]]
        services = self._processor.services
        held_back = services.provisioner.problems if services else {}
        jobs = GaugeMetricFamily(
            "pipeline_queue_jobs", "Stored jobs that have not completed.", labels=["queue", "state"]
        )
        for queue in queues:
            for state in queue.counts.keys() - {"completed"}:
                jobs.add_metric([queue.name, state], queue.counts[state])
        yield jobs

        def gauge(name: str, meaning: str, value_of: Callable[[QueueSummary], float]) -> Metric:
            family = GaugeMetricFamily(f"pipeline_queue_{name}", meaning, labels=["queue"])
            for queue in queues:
                family.add_metric([queue.name], value_of(queue))
            return family

        yield gauge("startable_jobs", "Jobs that lack only a worker.", attrgetter("startable"))
        yield gauge(
            "oldest_wait_seconds",
            "The longest wait of a ready job.",
            lambda queue: (queue.oldest_wait_ms or 0) / 1000,
        )
        yield gauge("offered_jobs", "Ready jobs that a worker has.", attrgetter("offered"))
        yield gauge("throttled_jobs", "Jobs that wait for a budget.", attrgetter("throttled"))
        yield gauge("suspended_flows", "Scheduled jobs that are suspended flows.", attrgetter("suspended"))
        yield gauge("workers", "Workers that are reporting.", attrgetter("workers"))
        yield gauge("paused", "1 while an operator has paused the queue.", attrgetter("paused"))
        yield gauge(
            "held_back", "1 while Kafka refuses the queue's topics.", lambda one: one.name in held_back
        )
        lags = GaugeMetricFamily(
            "pipeline_input_lag_records", "Input that no step has read.", labels=["topic", "partition"]
        )
        for (topic, partition), lag in self._watch.lags.items():
            lags.add_metric([topic, str(partition)], lag.records)
        yield lags
        yield GaugeMetricFamily("pipeline_open_shards", "Shards that this processor serves.", len(serving))

    def _note_step(self, shard: ShardMachine, engine: Engine, effects: Effects) -> None:
        for (queue, name), count in Tally(map(_queue_and_name, effects.facts)).items():
            if queue in engine.queue_names():  # a rejected record may name any queue at all
                self._of_queue(shard, self._facts, queue, name).inc(count)
            if name == "dead":
                for cause, dead in Tally(
                    fact.cause for fact in effects.facts if _queue_and_name(fact) == (queue, name)
                ).items():
                    self._of_queue(shard, self._deaths, queue, cause).inc(dead)
        for fact, _, _ in effects.refused:
            if fact.rejection is not None:
                self._rejections.labels(fact.rejection.reason).inc()
        if effects.facts or effects.offers:
            self._steps.labels(shard.number).observe(shard.step_ms / 1000)
        if time.monotonic() >= self._summaries.get(shard.number, (0, []))[0] + _SUMMARISE_SECONDS:
            self._restores.labels(shard.number).set(shard.restore_ms / 1000)
            self._summaries[shard.number] = (time.monotonic(), list(engine.queue_summaries()))
            for queue in engine.queue_names():
                for cause in get_args(Cause):
                    self._of_queue(shard, self._deaths, queue, cause)
            series = self._series[shard.number]
            for counter, queue, label in [each for each in series if each[1] not in engine.queue_names()]:
                counter.remove(queue, label)
                series.remove((counter, queue, label))

    def _of_queue(self, shard: ShardMachine, counter: Counter, queue: str, label: str | None) -> Counter:
        """One of a queue's series, which is noted so that it is removed when the queue is deleted."""
        self._series[shard.number].add((counter, queue, label))
        return counter.labels(queue, label)
