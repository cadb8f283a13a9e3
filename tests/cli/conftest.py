import io
import json
import sys
from typing import NamedTuple

import pytest

from pipeline.cli import main
from tests.support.processes import environment_for


class Printed(NamedTuple):
    out: str
    err: str

    @property
    def json(self):
        return json.loads(self.out)

    @property
    def json_lines(self):
        return [json.loads(line) for line in self.out.splitlines()]


@pytest.fixture
def offline(tmp_path, monkeypatch, capsys):
    """`offline("setup", "--print")` calls the command in this process, and checks its exit status."""
    monkeypatch.chdir(tmp_path)
    monkeypatch.setattr("sys.path", list(sys.path))
    monkeypatch.setattr("pipeline.cli.flags.log_to_stderr", lambda *_: None)  # pytest owns the logging

    def call(*arguments, status=0, input=b""):
        monkeypatch.setattr("sys.stdin", io.TextIOWrapper(io.BytesIO(input)))
        capsys.readouterr()
        actual = main([str(argument) for argument in arguments])
        printed = Printed(*capsys.readouterr())
        assert actual == status, printed
        return printed

    return call


@pytest.fixture
def run(offline, settings, monkeypatch):
    """The same, in the test's namespace."""
    for name, value in environment_for(settings).items():
        monkeypatch.setenv(name, value)
    # An answer that is slow on a loaded machine must not pass for a missing processor.
    for module in ("enqueue", "enqueue_file"):
        monkeypatch.setattr(f"pipeline.cli.{module}.ANSWER_SECONDS", 30)
    return offline
