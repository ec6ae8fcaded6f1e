"""Tables of expressions, and what TensorFlow made of them.

Each line of a `.txt` table is an expression in `tf`, which is TensorFlow or tensorspan. A line that
starts with `!` must raise. What TensorFlow gave is in the `.npz` file beside the table: values,
static shapes, gradients, variables and collections. After editing a table, record it again with a
Python that has tensorflow and tf_keras:

    python -m tests.recorded.record TABLE
"""

import functools
import zlib
from pathlib import Path

import numpy as np

from tests.recorded import scenarios

FOLDER = Path(__file__).parent


def lines(table):
    text = (FOLDER / f"{table}.txt").read_text()
    return [line for line in text.splitlines() if line and not line.startswith("#")]


def key(line):
    return f"{zlib.crc32(line.encode()):08x}"


class Inputs:
    """Placeholders with seeded values. A negative size is not known until the run."""

    def __init__(self, tf):
        self.tf, self.feeds, self.rng = tf, {}, np.random.RandomState(0)

    def fed(self, value, sizes=None, ranked=True):
        value = np.asarray(value, {float: np.float32}.get(type(value)))
        shape = [None if size < 0 else size for size in sizes or value.shape]
        placeholder = self.tf.placeholder(value.dtype, shape if ranked else None)
        self.feeds[placeholder] = value
        return placeholder

    def s(self, *texts):
        """Strings."""
        return self.fed(np.char.encode(texts, "utf-8", "surrogateescape").astype(object))

    def x(self, *sizes, dtype="f4", **options):
        """Normal floats."""
        return self.fed(
            self.rng.normal(size=np.abs(sizes).astype(int)).astype(dtype), sizes, **options
        )

    def u(self, *sizes, **options):
        """Floats between 0 and 1."""
        values = self.rng.uniform(0.05, 0.95, np.abs(sizes).astype(int))
        return self.fed(values.astype("f4"), sizes, **options)

    def i(self, limit, *sizes, dtype="i4", **options):
        """Whole numbers below the limit."""
        values = self.rng.randint(0, limit, np.abs(sizes).astype(int))
        return self.fed(values.astype(dtype), sizes, **options)


def leaves(nested):
    if isinstance(nested, list | tuple):
        return [leaf for item in nested for leaf in leaves(item)]
    return [nested]


def build(tf, line):
    inputs = Inputs(tf)
    names = {name: getattr(inputs, name) for name in ("fed", "s", "x", "u", "i")}
    names |= {name: functools.partial(getattr(scenarios, name), tf) for name in scenarios.__all__}
    results = eval(line.removeprefix("! "), {"tf": tf, "np": np, **names})
    return leaves(results), inputs.feeds


def observe(tf, line, open_session):
    """Yield the name and the value of each fact about a line, the gradients last."""
    outputs, feeds = build(tf, line)
    variables = tf.global_variables() + tf.local_variables()
    updates = tf.get_collection(tf.GraphKeys.UPDATE_OPS)
    losses = tf.losses.get_losses() + tf.losses.get_regularization_losses()
    yield "names", [output.name for output in outputs]
    yield (
        "variables",
        [f"{v.name} {v.shape.as_list()} {v.dtype.base_dtype.name}" for v in variables],
    )
    yield "trainable", [v.name for v in tf.trainable_variables()]
    yield (
        "counts",
        [len(updates), len(tf.losses.get_losses()), len(losses), len(tf.local_variables())],
    )
    for n, output in enumerate(outputs):
        if output.shape.ndims is not None:
            yield f"shape{n}", [-1 if size is None else size for size in output.shape.as_list()]

    with open_session() as session:
        if variables:
            session.run(tf.variables_initializer(variables))
        rng = np.random.RandomState(1)
        for n, variable in enumerate(tf.global_variables()):
            start = session.run(variable)
            yield f"start{n}", [start.flat[0] if np.ptp(start) == 0 and start.size > 1 else np.nan]
            low = 0.5 if "variance" in variable.name else -0.7
            variable.load(rng.uniform(low, 0.9, start.shape).astype(start.dtype), session)
        # One at a time, since the order of a read and an update in one run is not defined.
        runs = [session.run(y, feeds) for y in outputs] if tf.local_variables() else None
        for n, value in enumerate(runs or session.run(outputs, feeds)):
            yield f"value{n}", value
        for n, value in enumerate(session.run(losses, feeds)):
            yield f"loss{n}", value
        if updates:
            session.run(updates, feeds)
        if updates or tf.local_variables():
            for n, value in enumerate(session.run(variables)):
                yield f"end{n}", value
        yield "done", True

        sources = [x for x in feeds if x.dtype.is_floating] + tf.trainable_variables()
        targets = [y for y in outputs if y.dtype.is_floating and not tf.local_variables()]
        if sources and targets:
            total = tf.add_n([weighted_sum(tf, y) for y in targets])
            grads = tf.gradients(total, sources)
            dense = {n: tf.convert_to_tensor(g) for n, g in enumerate(grads) if g is not None}
            for n, value in session.run(dense, feeds).items():
                yield f"gradient{n}", value


def weighted_sum(tf, y):
    flat = tf.cast(tf.reshape(y, [-1]), tf.float32)
    return tf.reduce_sum(flat * tf.cos(tf.cast(tf.range(tf.size(flat)), tf.float32)))
