"""For users' own tests: the production rules, codecs and executor, with no Kafka and a virtual clock."""

from pipeline.testing.harness import Harness

__all__ = ["Harness"]
