"""What the manual takes from the code is current, and complete."""

import re

import pytest

import tensorspan as ts
from tensorspan import _lazy
from tests.docs import api_reference
from tests.docs.generated import WRITERS
from tests.docs.pages import read
from tests.test_public_names import PINNED


@pytest.mark.parametrize("page", WRITERS)
def test_the_page_is_current(page, require_drivers):
    require_drivers(page)
    assert read(page) == WRITERS[page](page), "run: python -m tests.docs"


def test_the_page_of_ops_has_each_op_under_its_family():
    sections = dict(re.findall(r"^## (.*)\n([^#]*)", read("docs/ops.md"), re.MULTILINE))
    assert "`MatMul`" in sections["Linear algebra"]
    assert [title for title, table in sections.items() if "`" not in table] == []


@pytest.mark.parametrize(
    ("namespace", "names"), [(ts, _lazy._LEFT_OUT), (ts.train, ts.train._LEFT_OUT)]
)
def test_the_error_for_a_left_out_name_points_to_a_page_that_names_it(namespace, names):
    for name in names:
        with pytest.raises(ts.errors.LeftOutError) as raised:
            getattr(namespace, name)
        assert f"`{name}`" in read(re.search(r"docs/\S+\.md", str(raised.value))[0])


def test_the_api_reference_shows_every_public_name():
    shown = set(re.findall(r"(\w+)(?:`|\n\n)", "".join(api_reference.pages().values())))
    pinned = re.findall(r"^ts\.(?:\w+\.)*(\w+)", PINNED.read_text("utf-8"), re.MULTILINE)
    assert pinned
    assert set(pinned) - shown == set()
