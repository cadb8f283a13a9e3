import pytest

from tests.audit.past import Story, command_runner, new_archive


@pytest.fixture
def archive(kafka):
    with new_archive(kafka) as made:
        yield made


@pytest.fixture
def story():
    return Story()


@pytest.fixture
def run(archive, capsys):
    return command_runner(archive.settings, capsys)
