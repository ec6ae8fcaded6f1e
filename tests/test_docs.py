"""Every page's Python runs, in order and in one namespace, and its links lead somewhere."""

import re
from pathlib import Path

import pytest

import tensorspan as ts

ROOT = Path(__file__).parents[1]
PAGES = {
    path.name: path for path in sorted([*ROOT.glob("*.md"), *ROOT.joinpath("docs").glob("*.md")])
}


def snippets(page):
    text = PAGES[page].read_text(encoding="utf-8")
    for found in re.finditer(r"^```python\n(.*?)^```", text, re.MULTILINE | re.DOTALL):
        # The padding makes a traceback show the page's own line numbers.
        yield compile("\n" * text.count("\n", 0, found.start(1)) + found[1], PAGES[page], "exec")


@pytest.mark.parametrize("page", [page for page in PAGES if any(snippets(page))])
def test_the_snippets_run(page, tmp_path, monkeypatch):
    monkeypatch.chdir(tmp_path)
    namespace = {"__name__": "__main__"}
    for snippet in snippets(page):
        exec(snippet, namespace)
    assert ts.get_default_session() is None


@pytest.mark.parametrize("page", PAGES)
def test_the_links_lead_to_files(page):
    prose = re.sub(r"```.*?```|`.*?`", "", PAGES[page].read_text(encoding="utf-8"), flags=re.DOTALL)
    targets = re.findall(r"\]\((?!https?:)([^)#]+)", prose)
    assert [target for target in targets if not (PAGES[page].parent / target).exists()] == []


def test_the_readme_lists_every_page():
    readme = PAGES["README.md"].read_text(encoding="utf-8")
    assert [
        x.name for x in ROOT.joinpath("docs").glob("*.md") if f"docs/{x.name}" not in readme
    ] == []
