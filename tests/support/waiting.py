"""Waiting for something that offers no signal of its own, such as another process's state."""

import time
from collections.abc import Callable
from typing import TypeVar

Value = TypeVar("Value")

POLL_SECONDS = 0.02


def wait_until(condition: Callable[[], Value], what: str, *, timeout_seconds: float = 30) -> Value:
    """Returns the condition's first true value. `what` completes "waiting until ..." in the failure."""
    deadline = time.monotonic() + timeout_seconds
    while not (value := condition()):
        if time.monotonic() > deadline:
            raise AssertionError(f"Gave up after {timeout_seconds} seconds of waiting until {what}.")
        time.sleep(POLL_SECONDS)
    return value
