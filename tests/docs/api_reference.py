"""A MkDocs hook that writes the API reference, with one page for each public namespace.

It reads the imported package, and not its source. Many public names are loaded on first use or made
by a function, so a reader of source code would miss them.
"""

import ast
import functools
import importlib
import inspect
import itertools
import re
import textwrap
from types import ModuleType, SimpleNamespace

import tensorspan as ts
from tests.test_public_names import BESIDE_THE_NAMESPACES, members, own_members, parameters

SECTION = re.compile(r"^(Args|Attributes|Returns|Raises):\n((?:    .*\n)+)", re.MULTILINE)
EXAMPLE = re.compile(r"^ *>>> .*\n(?:.+\n)*", re.MULTILINE)


def section_as_list(found):
    entries = re.sub(r"(?m)^(\*{0,2}\w+): ", r"- `\1`: ", textwrap.dedent(found[2]))
    return f"**{found[1]}**\n\n{entries}"


def docstring(value):
    """The docstring as Markdown, with its sections as lists and its examples as code."""
    text = SECTION.sub(section_as_list, (inspect.getdoc(value) or "") + "\n")
    return EXAMPLE.sub(lambda found: f"\n```pycon\n{textwrap.dedent(found[0])}```\n", text)


def signature(name, value):
    call = name + re.sub(r"^\(self\b(, )?", "(", parameters(value))
    return f"```{{.python .signature}}\n{call}\n```\n"


def attribute_docstrings(kind):
    """The strings that follow a class's annotated attributes. Python itself discards them."""
    body = ast.parse(textwrap.dedent(inspect.getsource(kind))).body[0].body
    return {
        first.target.id: inspect.cleandoc(second.value.value)
        for first, second in itertools.pairwise(body)
        if isinstance(first, ast.AnnAssign) and isinstance(second, ast.Expr)
    }


def class_members(kind):
    """The paragraphs for a class's attributes, and then for its methods and properties."""

    def heading(name):
        return f"### `{kind.__name__}.{name}`"

    attributes, routines = attribute_docstrings(kind), []
    for name in sorted(own_members(kind) - attributes.keys()):
        member = getattr(kind, name)
        if inspect.isroutine(member) and callable(member):
            routines += [heading(name), signature(name, member), docstring(member)]
        elif isinstance(member, property | functools.cached_property):
            routines += [heading(name), docstring(member)]
        else:
            attributes[name] = ""
    if bare := [f"`{name}`" for name, text in attributes.items() if not text]:
        yield f"Attributes: {', '.join(bare)}."
    yield from (f"{heading(name)}\n\n{text}" for name, text in attributes.items() if text)
    yield from routines


def entry(path, value):
    """The paragraphs for a function, a constant, or a class with its members."""
    if not callable(value):
        shown = sorted(value) if isinstance(value, set | frozenset) else value
        is_short = len(repr(shown)) < 80 and " at 0x" not in repr(shown)
        yield f"The constant `{shown!r}`." if is_short else f"A `{type(value).__name__}`."
        return
    yield signature(path, value)
    yield docstring(value)
    if inspect.isclass(value) and str(value.__module__).startswith("tensorspan"):
        yield from class_members(value)


@functools.cache
def pages():
    """The Markdown of each namespace, by its name. What has two names is described at the first."""
    namespaces = [("ts", ts)]
    namespaces += [
        (f"ts.{name}", importlib.import_module(f"tensorspan.{name}"))
        for name in [*BESIDE_THE_NAMESPACES, "onnx"]
    ]
    links = {id(module): f"[`{path}`]({path}.md)" for path, module in namespaces}
    written = {}
    for prefix, module in namespaces:  # The list grows as inner namespaces are found.
        is_module = isinstance(module, ModuleType)
        parts = [f"# {prefix}", docstring(module) if is_module else ""]
        for name in sorted(members(module) if is_module else vars(module), key=str.lower):
            path, value = f"{prefix}.{name}", getattr(module, name)
            parts.append(f"## `{name}` {{#{name}}}")
            if id(value) in links:
                parts.append(f"See {links[id(value)]}.")
            elif isinstance(value, ModuleType | SimpleNamespace):
                namespaces.append((path, value))
                links[id(value)] = f"[`{path}`]({path}.md)"
                parts.append(f"A namespace. See {links[id(value)]}.")
            else:
                parts += entry(path, value)
                if callable(value):
                    links[id(value)] = f"[`{path}`]({prefix}.md#{name})"
        written[prefix] = "\n\n".join(parts) + "\n"
    return dict(sorted(written.items()))


def on_config(config):
    reference = next(part["Reference"] for part in config.nav if "Reference" in part)
    reference[-1]["Python API"] += [f"api/{name}.md" for name in pages()]


def on_files(files, config):
    from mkdocs.structure.files import File  # The tests import this module without MkDocs.

    for name, text in pages().items():
        files.append(File.generated(config, f"api/{name}.md", content=text))


def on_page_markdown(markdown, page, **_):
    if page.file.src_uri == "api.md":
        return markdown + "".join(f"\n- [`{name}`](api/{name}.md)" for name in pages())
    return markdown
