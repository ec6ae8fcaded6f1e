import runpy
from pathlib import Path


def test_the_page_of_ops_is_current():
    maker = runpy.run_path(str(Path(__file__).parents[1] / "docs/make_ops_page.py"))
    assert maker["PAGE"].read_text("utf-8") == maker["page"](), "run: python docs/make_ops_page.py"
