"""The lists in docs/onnx.md of the ops and the types that are supported, and of the others."""

import textwrap

import onnx

from tensorspan._engine.formats.onnx import types
from tensorspan._engine.formats.onnx.table import BUILDERS
from tensorspan.errors import UnimplementedError


def paragraph(label, names):
    listed = ", ".join(f"`{name}`" for name in sorted(names)) or "none"
    return textwrap.fill(f"{label}: {listed}.", 100)


def section(domain, defined, supported):
    built = {name for where, name in supported if where == domain}
    lacking = {name for where, name in defined - supported if where == domain}
    has_schemas = any(where == domain for where, _ in defined)
    rest = (
        paragraph("Not supported", lacking) if has_schemas else "Its other ops are not supported."
    )
    return f"### {domain or 'ai.onnx'}\n\n{paragraph('Supported', built)}\n\n{rest}"


def has_dtype(number):
    try:
        return bool(types.dtype_for(number))
    except UnimplementedError:
        return False


def parts():
    schemas = {(x.domain, x.name): x for x in onnx.defs.get_all_schemas()}
    with_bodies = {
        key for key, x in schemas.items() if x.has_function or x.has_context_dependent_function
    }
    supported = set(BUILDERS) | with_bodies
    domains = sorted({domain for domain, _ in supported | set(schemas)})
    numbers = {name.lower(): n for name, n in onnx.TensorProto.DataType.items() if n}
    present = {name for name, number in numbers.items() if has_dtype(number)}
    return {
        "types": f"{paragraph('Supported', present)}\n\n"
        + paragraph("Not supported", numbers.keys() - present),
        "ops": "\n\n".join(section(domain, set(schemas), supported) for domain in domains),
    }
