"""Describes topics, without the memory that confluent-kafka loses for each."""

import ctypes
import sys
from concurrent.futures import Future
from types import SimpleNamespace

from confluent_kafka import TopicCollection  # noqa: TID251
from confluent_kafka.admin import AdminClient, TopicDescription

from pipeline.kafka.clients import REQUEST_TIMEOUT_SECONDS


def describe_topics(client: AdminClient, names: list[str]) -> dict[str, Future[TopicDescription]]:
    """Asks in one request, and returns once each topic has its description or its error."""
    answers = client.describe_topics(TopicCollection(names), request_timeout=REQUEST_TIMEOUT_SECONDS)
    for answer in answers.values():
        if answer.exception() is None:
            _release_lost_reference(answer.result())
    return answers


def _release_lost_reference(description: TopicDescription) -> None:
    """Lets a new description's id be freed with it.

    In confluent-kafka 2.16, `Admin_c_TopicDescription_to_py` keeps a reference to the id and forgets it.
    A processor describes its input every few seconds, so it would grow for as long as it runs.
    """
    sole_owner = SimpleNamespace(topic_id=object())  # counts alike on any Python, and once that is fixed
    if sys.getrefcount(description.topic_id) == sys.getrefcount(sole_owner.topic_id) + 1:
        ctypes.pythonapi.Py_DecRef(ctypes.py_object(description.topic_id))
