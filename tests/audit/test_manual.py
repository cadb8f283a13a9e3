"""The examples in docs/audit.md run."""

import re
import shlex
from pathlib import Path
from types import SimpleNamespace

MANUAL = (Path(__file__).parents[2] / "docs" / "audit.md").read_text()


def test_the_manuals_examples_run(archive, story, run, capsys):
    story.enqueue("charge", {"order": {"id": 4711}})
    archive.write(story)
    lines = re.findall(r"(?m)^(?:\$ )?pipeline (.+)$", MANUAL.replace("staging", archive.settings.namespace))
    outputs = [run(*shlex.split(line, comments=True)).out for line in lines]
    assert outputs[0].startswith("Job charge")
    assert "agree" in outputs[-1]

    [example] = re.findall(r"(?s)```python\n(.*?)```", MANUAL)
    names = {"app": SimpleNamespace(settings=archive.settings), "job_id": "charge"}
    exec(example, names)
    assert capsys.readouterr().out == 'enqueued {"order":{"id":4711}}\n'
    assert names["differences"] == []
