"""Every public function, class and method says what it does, and its examples are true."""

import doctest
import functools
import importlib
import inspect

import numpy as np
import pytest

import tensorspan as ts
from tests.test_public_names import BESIDE_THE_NAMESPACES, members, own_members


def public_objects(name, value, seen):
    """Yield each function, class, method and property under `value` once, with its name."""
    is_ours = str(getattr(value, "__module__", "")).startswith("tensorspan")
    if id(value) in seen:
        return
    seen[id(value)] = value
    if inspect.ismodule(value):
        for member in members(value):
            yield from public_objects(f"{name}.{member}", getattr(value, member), seen)
    elif inspect.isclass(value) and is_ours:
        yield name, value
        for member in sorted(own_members(value)):
            yield from public_objects(f"{name}.{member}", getattr(value, member), seen)
    elif isinstance(value, property | functools.cached_property) or (
        inspect.isroutine(value) and is_ours
    ):
        yield name, value


def docstring(value):
    """A method may inherit its docstring. A class needs its own, and not a generated signature."""
    if not inspect.isclass(value):
        return inspect.getdoc(value) or ""
    text = inspect.cleandoc(value.__doc__ or "")
    return "" if text.startswith(f"{value.__name__}(") else text


def all_docstrings():
    seen, roots = {}, {"ts": ts}
    roots |= {f"ts.{x}": importlib.import_module(f"tensorspan.{x}") for x in BESIDE_THE_NAMESPACES}
    return {
        name: docstring(value)
        for root, module in roots.items()
        for name, value in public_objects(root, module, seen)
    }


DOCSTRINGS = all_docstrings()
WITH_EXAMPLES = [name for name, text in DOCSTRINGS.items() if ">>>" in text]


def test_every_public_name_has_a_docstring():
    assert {name for name, text in DOCSTRINGS.items() if not text} == set()


def test_the_most_used_names_have_examples():
    most_used = (
        "Graph Session Session.run Variable add argmax cast concat cond constant get_variable "
        "gradients matmul nn.conv2d nn.relu placeholder reduce_sum reshape transpose while_loop"
    )
    for name in most_used.split():
        assert ">>>" in docstring(functools.reduce(getattr, name.split("."), ts)), name


@pytest.mark.parametrize("name", WITH_EXAMPLES)
def test_example(name, monkeypatch):
    monkeypatch.setenv("TENSORSPAN_DEVICES", "numpy")
    example = doctest.DocTestParser().get_doctest(
        DOCSTRINGS[name], {"ts": ts, "np": np}, name, None, 0
    )
    report = []
    results = doctest.DocTestRunner(verbose=False).run(example, out=report.append)
    assert results.attempted and not results.failed, "".join(report)
