"""Builds the codec that a process's settings call for."""

from collections.abc import Callable

from pipeline.settings import Settings
from pipeline.wire.codec import Codec
from pipeline.wire.topics import Topics


def make_codec(settings: Settings, find_schema: Callable[[bytes], str | None] = lambda _: None) -> Codec:
    """`find_schema` gives the text of a writer's schema that is not ours, by fingerprint, or None."""
    return Codec(find_schema)


def publish_schemas(codec: Codec, topics: Topics, queue: str | None = None) -> None:
    """Registers the schemas of the namespace's topics, or of one queue's. Does nothing with no registry.

    Raises `Unavailable` while the registry is down, and is safe to repeat.
    """
