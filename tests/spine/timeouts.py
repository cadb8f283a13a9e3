import re

import pytest

from tests.support import wait_until


def expect_timeout(handle, pattern):
    """A short wait on a loaded machine may end before the client knows the reason, so it is repeated."""

    def names_the_cure():
        with pytest.raises(TimeoutError) as timed_out:
            handle.result(0.5)
        print(timed_out.value)
        return re.search(pattern, str(timed_out.value))

    wait_until(names_the_cure, f"the timeout says {pattern!r}")
