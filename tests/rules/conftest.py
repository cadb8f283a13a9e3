import logging

import pytest

from tests.rules.driver import Shard


@pytest.fixture
def shard():
    return Shard()


@pytest.fixture
def worker(shard):
    return shard.worker()


class Reraise(logging.Handler):
    def emit(self, record):
        raise record.exc_info[1]


@pytest.fixture(autouse=True, scope="module")
def bugs_are_raised():
    """The engine survives an exception in a rule, which would hide it from the tests."""
    log, handler = logging.getLogger("pipeline.rules"), Reraise(logging.ERROR)
    log.addHandler(handler)
    yield handler
    log.removeHandler(handler)
