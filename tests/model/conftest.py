import uuid

import pytest

from tests.model.cluster import running_cluster


@pytest.fixture(scope="module")
def cluster(kafka, tmp_path_factory):
    with running_cluster(kafka, tmp_path_factory.mktemp("cluster")) as running:
        yield running


@pytest.fixture
def queue():
    return f"q{uuid.uuid4().hex[:8]}"


@pytest.fixture
def app(cluster):
    made = cluster.new_app()
    yield made
    made.close()


@pytest.fixture
def spawn(cluster, tmp_path):
    with cluster.processes(tmp_path) as processes:
        yield processes
