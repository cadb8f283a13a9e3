"""The registry subject of each record on each public topic."""

from pipeline.wire.topics import Topics
from pipeline_state.records.base import Record
from pipeline_state.records.commands import Control, Enqueue, EnqueueMany, Report, Request, Tick, WakeUp
from pipeline_state.records.facts import Fact
from pipeline_state.records.messages import Answer, JobView, Notice, Offer, RejectedRecord, Reply

# Producers, workers and processors upgrade at different times, and history is read years later.
LEVEL = "FULL_TRANSITIVE"


def namespace_subjects(topics: Topics) -> dict[str, type[Record]]:
    by_topic: dict[str, tuple[type[Record], ...]] = {
        topics.enqueue: (Enqueue, EnqueueMany, Request),
        topics.outcomes: (Report, Tick),
        topics.control: (Control,),
        topics.answers: (Answer,),
        topics.replies: (Reply,),
        topics.notices: (Notice,),
        topics.history: (Fact,),
        topics.rejected: (RejectedRecord,),
        # These are no topics. They give the records their ids before any queue exists, so that a queue
        # can be created while the registry is down.
        f"{topics.namespace}.ready": (Offer,),
        f"{topics.namespace}.dead": (JobView,),
        f"{topics.namespace}.delay": (WakeUp,),
    }
    return {
        f"{topic}-{record_type.__name__ if place else 'value'}": record_type
        for topic, record_types in by_topic.items()
        for place, record_type in enumerate(record_types)
    }


def queue_subjects(topics: Topics, queue: str) -> dict[str, type[Record]]:
    offers = {f"{topics.ready(queue, bucket)}-value": Offer for bucket in ("high", "normal", "low")}
    return {**offers, f"{topics.dead(queue)}-value": JobView}
