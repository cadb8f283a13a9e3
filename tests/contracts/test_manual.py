import re
import runpy
from pathlib import Path

PAGE = Path(__file__).parents[2] / "docs" / "contracts.md"


def test_the_example_in_the_manual_runs(tmp_path, monkeypatch, capsys):
    blocks = dict(re.findall(r"```(\w+)\n(.*?)```", PAGE.read_text(), re.DOTALL))
    for name, language in {"pipeline.toml": "toml", "charge.avsc": "json", "example.py": "python"}.items():
        (tmp_path / name).write_text(blocks[language])
    monkeypatch.chdir(tmp_path)
    runpy.run_path("example.py")
    assert capsys.readouterr().out == "account\n"
