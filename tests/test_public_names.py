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
# Members that the package's own layers share, and that neither the docs nor TensorFlow name.
INTERNAL = {
    "Resident": "copies home host may_overwrite on_host outlives_run taken_from",
}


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


def members(module):
    """The names that a module offers. A namespace that only gathers names needs no `__all__`."""
    if module is ts:
        return [*ts.__all__, "Summary"]  # It needs an extra, so `import *` leaves it out.
    if hasattr(module, "__all__"):
        return module.__all__
    if not module.__name__.startswith("tensorspan.backend."):
        return sorted(name for name in vars(module) if name[0] != "_")
    # The two modules of program ops offer every function that they define.
    functions = inspect.getmembers(module, inspect.isfunction)
    return [name for name, x in functions if name[0] != "_" and x.__module__ == module.__name__]


def own_members(kind):
    ours = [base for base in kind.__mro__ if str(base.__module__).startswith("tensorspan")]
    internal = " ".join(INTERNAL.get(base.__name__, "") for base in ours).split()
    return {name for base in ours for name in vars(base) if name[0] != "_"} - set(internal)


def described(name, value, seen):
    if inspect.ismodule(value):
        yield name
        if value not in seen:
            seen.add(value)
            for member in members(value):
                yield from described(f"{name}.{member}", getattr(value, member), seen)
    elif inspect.isclass(value) and str(value.__module__).startswith("tensorspan"):
        yield name + parameters(value)
        for member in own_members(value) if value not in seen else ():
            found = getattr(value, member)
            yield f"{name}.{member}{parameters(found) if inspect.isroutine(found) else ''}"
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
