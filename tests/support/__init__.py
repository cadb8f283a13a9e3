"""What tests of different parts share."""

from pipeline.embedded import free_port
from tests.support.waiting import wait_until

__all__ = ["free_port", "wait_until"]
