"""Every page's Python runs, in order and in one namespace, and its links lead somewhere."""

import re

import pytest

import tensorspan as ts
from tests.docs.pages import PAGES, ROOT, blocks, read, run_python

# The `py` blocks of this page need its plugin installed. tests/backends/test_guide.py runs them.
GUIDE = "docs/backends.md"


def snippets(page):
    """The page's Python, less the blocks that are files: test_shell_commands.py runs those."""
    languages = ["python"] if page == GUIDE else ["python", "py"]
    return [block for block in blocks(page) if block.language in languages and not block.file]


@pytest.mark.parametrize("page", [page for page in PAGES if snippets(page)])
def test_the_snippets_run(page, readers_files, require_drivers):
    require_drivers(page)
    namespace = {"__name__": "__main__"}
    for block in snippets(page):
        run_python(page, block, namespace)
    assert ts.get_default_session() is None


@pytest.mark.parametrize("page", PAGES)
def test_no_block_escapes_the_tests(page):
    """A block of commands that was marked `bash` or `console`, or indented, would not be run."""
    assert {x.language for x in blocks(page)} <= {"python", "py", "sh", "text", "c", "toml", "yaml"}
    assert read(page).count("```") == 2 * len(blocks(page))


@pytest.mark.parametrize("page", PAGES)
def test_the_links_lead_to_files(page):
    prose = re.sub(r"```.*?```|`.*?`", "", read(page), flags=re.DOTALL)
    targets = re.findall(r"\]\((?!https?:)([^)#]+)", prose)
    assert [target for target in targets if not ((ROOT / page).parent / target).exists()] == []


def test_the_readme_lists_every_page():
    unlisted = [page for page in PAGES if f"({page})" not in read("README.md")]
    assert unlisted == ["README.md", "docs/index.md"]
