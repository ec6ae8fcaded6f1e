"""The pages of the manual, and the blocks of code on them."""

import re
from pathlib import Path
from typing import NamedTuple

ROOT = Path(__file__).parents[2]
PAGES = sorted(
    path.relative_to(ROOT).as_posix() for path in [*ROOT.glob("*.md"), *ROOT.glob("docs/**/*.md")]
)
BLOCK = re.compile(r'^```(\w*)(?: title="(.+?)")?\n(.*?)^```', re.MULTILINE | re.DOTALL)


class Block(NamedTuple):
    language: str
    file: str | None
    """The name under which the page asks its reader to save the block, if it does."""
    code: str
    line: int


def read(page):
    return (ROOT / page).read_text(encoding="utf-8")


def blocks(page):
    text = read(page)
    return [Block(*x.groups(), text.count("\n", 0, x.start(3))) for x in BLOCK.finditer(text)]


def run_python(page, block, namespace):
    # The padding makes a traceback show the page's own line numbers.
    exec(compile("\n" * block.line + block.code, ROOT / page, "exec"), namespace)
