from pathlib import Path

from tools.draw_lifecycle import diagram


def test_the_architecture_page_draws_the_table_that_the_rules_obey():
    page = (Path(__file__).parents[1] / "docs" / "architecture.md").read_text()
    assert diagram() in page, "Paste the output of `python tools/draw_lifecycle.py` into the page."
