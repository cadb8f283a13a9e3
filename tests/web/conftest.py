import pytest

from tests.web.site import running_site


@pytest.fixture(scope="package")
def site(kafka, tmp_path_factory):
    with running_site(kafka, tmp_path_factory.mktemp("site"), queues=("default", "private")) as running:
        yield running


@pytest.fixture
def http(site):
    site.http.cookies.clear()
    return site.http
