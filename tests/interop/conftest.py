"""One namespace with no registry serves most tests. The examples are built once, while Kafka starts."""

import pytest

from tests.interop.builds import Builds
from tests.interop.installation import installed


@pytest.fixture(scope="session")
def builds(tmp_path_factory):
    with Builds(tmp_path_factory.mktemp("examples")) as started:
        yield started


@pytest.fixture(scope="session")
def plain(builds, kafka, tmp_path_factory):
    with installed(kafka, builds, tmp_path_factory.mktemp("plain")) as installation:
        yield installation
