"""Have TensorFlow build a graph for each line of `imported.txt`, and record it with its answers.

These lines use parts of TensorFlow that only imported graphs have here, so tensorspan gets the
graph and not the line. See `probe.py` for the form of a line. With a Python that has tensorflow:

    python -m tests.recorded.record_imported
"""

import base64
import json
import lzma
import os

import numpy as np

from tests.recorded import probe

PATH = probe.FOLDER / "imported.json.xz"


def packed(value):
    """Return an array as JSON data. A string's bytes become the characters of Latin-1."""
    array = np.asarray(value, object if isinstance(value, bytes) else None)
    if array.dtype == object:
        return "O", array.shape, [item.decode("latin-1") for item in array.flat]
    return array.dtype.str, array.shape, base64.b64encode(array.tobytes()).decode()


def unpacked(dtype, shape, data):
    if dtype == "O":
        return np.array([item.encode("latin-1") for item in data], object).reshape(shape)
    return np.frombuffer(base64.b64decode(data), dtype).reshape(shape)


def optimized(tf, graph, outputs):
    """Return the graph after TensorFlow's optimizer has fused what it can."""
    from tensorflow.python.grappler import tf_optimizer

    for operation in graph.get_operations():
        operation._set_device("/device:CPU:0")
    graph.get_collection_ref("train_op").extend(outputs)
    config = tf.ConfigProto()
    config.graph_options.rewrite_options.optimizers.append("remap")
    config.graph_options.rewrite_options.min_graph_nodes = -1
    graph_def = tf_optimizer.OptimizeGraph(config, tf.train.export_meta_graph(graph=graph))
    assert any(node.op.startswith("_Fused") for node in graph_def.node), "nothing was fused"
    return graph_def


def facts(tf, line):
    with tf.Graph().as_default() as graph, tf.Session() as session:
        outputs, feeds = probe.build(tf, line.removeprefix("fused: "))
        outputs = probe.leaves([tf.nest.flatten(x, expand_composites=True) for x in outputs])
        outputs = [tf.identity(output) for output in outputs]
        setup, is_fused = tf.tables_initializer(), line.startswith("fused: ")
        graph_def = optimized(tf, graph, outputs) if is_fused else graph.as_graph_def()
        found = {
            "graph": base64.b64encode(graph_def.SerializeToString()).decode(),
            "feeds": {x.name: packed(value) for x, value in feeds.items()},
            "outputs": dict.fromkeys(output.name for output in outputs),
            "gradients": {},
        }
        session.run(setup)
        try:
            values = session.run(outputs, feeds)
        except (tf.errors.OpError, RuntimeError):
            if line.startswith("!"):
                return found
            raise
        assert not line.startswith("!"), "it does not raise"
        found["outputs"] = dict(zip(found["outputs"], map(packed, values), strict=True))
        if line.endswith("# and gradients"):
            sources = [x for x in feeds if x.dtype.is_floating]
            total = tf.add_n([probe.weighted_sum(tf, y) for y in outputs])
            for x, grad in zip(sources, tf.gradients(total, sources), strict=True):
                found["gradients"][x.name] = packed(session.run(tf.convert_to_tensor(grad), feeds))
        return found


if __name__ == "__main__":
    os.environ["TF_ENABLE_ONEDNN_OPTS"] = "1"  # The optimizer then fuses more.
    import tensorflow.compat.v1 as tf

    tf.disable_v2_behavior()
    recorded = {}
    for line in probe.lines("imported"):
        try:
            recorded[probe.key(line)] = facts(tf, line)
        except Exception as error:
            print(f"not recorded: {line}\n    {error.__context__ or error!s:.300}")
    PATH.write_bytes(lzma.compress(json.dumps(recorded).encode()))
