"""The public names, signatures and command options, which must keep working for good.

`python -m tests.test_public_names` writes the list again. A line may be added, or gain optional
parameters, and nothing else.
"""

import importlib
import inspect
from pathlib import Path

import typer

import tensorspan as ts
from tensorspan import cli

PINNED = Path(__file__).with_name("public_names.txt")
BESIDE_THE_NAMESPACES = ["backend", "tools"]


def parameters(function):
    try:
        signature = inspect.signature(function)
    except ValueError:
        return "(...)"
    plain = [
        x.replace(annotation=x.empty, default=x.default if is_plain(x.default) else ...)
        for x in signature.parameters.values()
    ]
    text = str(signature.replace(parameters=plain, return_annotation=signature.empty))
    return text.replace("Ellipsis", "...")


def is_plain(default):
    plain = (bool, int, float, str, tuple, type(None), ts.DType)
    return default is inspect.Parameter.empty or isinstance(default, plain)


def described(name, value, seen):
    if inspect.ismodule(value):
        yield name
        if value not in seen:
            seen.add(value)
            for member in value.__all__:
                yield from described(f"{name}.{member}", getattr(value, member), seen)
    elif inspect.isclass(value) and value.__module__.startswith("tensorspan"):
        yield name + parameters(value)
        for member in dir(value) if value not in seen else ():
            found = inspect.getattr_static(value, member, None)
            if not member.startswith("_") and not hasattr(Exception, member):
                is_method = inspect.isfunction(found) or isinstance(found, staticmethod | classmethod)
                yield f"{name}.{member}{parameters(getattr(value, member)) if is_method else ''}"
        seen.add(value)
    else:
        yield name + (parameters(value) if inspect.isfunction(value) else "")


def public_lines():
    seen = set()
    lines = [*described("ts", ts, seen)]
    for name in BESIDE_THE_NAMESPACES:
        lines += described(f"ts.{name}", importlib.import_module(f"tensorspan.{name}"), seen)
    for name, command in typer.main.get_command(cli._app).commands.items():
        flags = [flag for x in command.params for flag in (*x.opts, *x.secondary_opts)]
        lines += [f"tensorspan {name} {flag}" for flag in flags]
    return sorted(lines)


def test_the_public_surface_is_the_pinned_one():
    assert public_lines() == PINNED.read_text(encoding="utf-8").splitlines()


if __name__ == "__main__":
    PINNED.write_text("".join(f"{line}\n" for line in public_lines()), encoding="utf-8")
