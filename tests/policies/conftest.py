import pytest

from pipeline.policies import load_policy_file


@pytest.fixture
def load(tmp_path):
    def load(content):
        path = tmp_path / "pipeline.toml"
        path.write_bytes(content if isinstance(content, bytes) else content.encode())
        return load_policy_file(path)

    return load
