"""The parts of the manual that are written from the code.

In a page, such a part stands between the comments `<!-- generated: NAME -->` and `<!-- end -->`.
"""

import re
import textwrap

from tensorspan import _lazy, train
from tests.docs import onnx_page, ops_page
from tests.docs.listings import listings
from tests.docs.pages import read

PART = re.compile(r"(<!-- generated: (\w+) -->\n).*?(<!-- end -->)", re.DOTALL)


def filled(page, parts):
    return PART.sub(lambda found: f"{found[1]}{parts[found[2]]}\n{found[3]}", read(page))


def left_out():
    paragraphs = [
        f"In `{namespace}`: {', '.join(f'`{x}`' for x in sorted(names, key=str.lower))}."
        for namespace, names in [("tf", _lazy._LEFT_OUT), ("tf.train", train._LEFT_OUT)]
    ]
    return {"left_out": "\n\n".join(textwrap.fill(text, 100) for text in paragraphs)}


WRITERS = {
    "docs/architecture.md": lambda page: filled(page, listings(page)),
    "docs/onnx.md": lambda page: filled(page, onnx_page.parts()),
    "docs/ops.md": lambda page: ops_page.page(),
    "docs/tensorflow.md": lambda page: filled(page, left_out()),
}
