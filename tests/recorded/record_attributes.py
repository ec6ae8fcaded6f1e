"""Write down the attributes that TensorFlow gives each op that is registered here.

It needs both libraries, which may be in two environments:

    python -m tests.recorded.record_attributes PYTHON_WITH_TENSORFLOW

Each line of the table is an op, then its attributes, each with its default after `=` if it has one.
A second file, in the package, names all of TensorFlow's ops, to tell them from this project's own.
"""

import gzip
import json
import subprocess
import sys
from pathlib import Path

TABLE = Path(__file__).with_name("attributes.txt")
OP_NAMES = (
    Path(__file__).parents[2] / "core/tensorspan/_engine/formats/graphdef/tensorflow_ops.txt.gz"
)


def op_names():
    """The names of all of TensorFlow's ops, whether or not they are registered here."""
    return set(gzip.decompress(OP_NAMES.read_bytes()).decode().split())


def read():
    """For each op, its attributes' defaults as JSON text. It is "" where there is no default."""
    rows = (line.split() for line in TABLE.read_text().splitlines())
    return {op: dict(item.partition("=")[::2] for item in items) for op, *items in rows}


def spelled(attribute):
    import tensorflow as tf

    def plain(value, kind):
        if kind == "list":
            return [plain(x, field.name) for field, items in value.ListFields() for x in items]
        if kind == "shape":
            return None if value.unknown_rank else [size.size for size in value.dim]
        if kind == "type":
            return tf.as_dtype(value).name
        return value.decode() if kind == "s" else float(f"{value:.7g}") if kind == "f" else value

    if not (kind := attribute.default_value.WhichOneof("value")):
        return attribute.name
    default = json.dumps(plain(getattr(attribute.default_value, kind), kind), separators=",:")
    return f"{attribute.name}={default}".replace(" ", r"\u0020")


def record(names):
    import tensorflow as tf
    from tensorflow.python.framework import op_def_registry

    every = "\n".join(sorted(filter(op_def_registry.get, {*dir(tf.raw_ops), *names})))
    OP_NAMES.write_bytes(gzip.compress(every.encode(), mtime=0))
    known = filter(None, map(op_def_registry.get, names))
    TABLE.write_text("".join(" ".join([op.name, *map(spelled, op.attr)]) + "\n" for op in known))


if __name__ == "__main__":
    if sys.argv[1] == "--ops":
        record(sys.argv[2:])
    else:
        import tensorspan._engine.formats  # noqa: F401  (It registers the ops that read and write files.)
        from tensorspan._engine.graph.registry import registered

        command = [sys.argv[1], "-m", __spec__.name, "--ops", *sorted(registered())]
        subprocess.run(command, check=True)
