"""Train a recurrent model here, and have real TensorFlow load it. `.ci/tensorflow` runs both steps.

python -m tests.formats.to_tensorflow write FOLDER  # needs tensorspan
python -m tests.formats.to_tensorflow check FOLDER  # needs TensorFlow
"""

import sys

import numpy as np

BATCH = np.random.default_rng(0).normal(size=(4, 5, 3)).astype(np.float32)


def write(folder):
    import tensorspan as ts

    x = ts.placeholder(ts.float32, [None, None, 3], name="x")
    states, _ = ts.nn.dynamic_rnn(ts.nn.rnn_cell.LSTMCell(6), x, dtype=ts.float32)
    heads = states[:, None]
    attended = ts.nn.scaled_dot_product_attention(heads, heads, heads, is_causal=True)
    y = ts.identity(ts.layers.dense(attended[:, 0, -1], 3), name="y")
    train = ts.train.AdamOptimizer(0.05).minimize(ts.reduce_mean(ts.square(y - x[:, 0])))
    ts.Variable(["cat", "x" * 200], name="labels")
    saver = ts.train.Saver(file_format="tensorflow")
    with ts.Session(devices=["numpy"]) as session:
        session.run(ts.global_variables_initializer())
        for _ in range(3):
            session.run(train, {x: BATCH})
            saver.save(session, f"{folder}/run/model")
        ts.saved_model.simple_save(session, f"{folder}/served", {"x": x}, {"y": y})
        np.save(f"{folder}/y.npy", session.run(y, {x: BATCH}))


def check(folder):
    import tensorflow as tf

    v1, found = tf.compat.v1, {}
    model = tf.saved_model.load(f"{folder}/served")
    found["saved_model.load"] = model.signatures["serving_default"](x=tf.constant(BATCH))["y"]
    with v1.Session(graph=tf.Graph()) as session:
        meta = v1.saved_model.loader.load(session, ["serve"], f"{folder}/served")
        signature = meta.signature_def["serving_default"]
        feeds = {signature.inputs["x"].name: BATCH}
        found["loader.load"] = session.run(signature.outputs["y"].name, feeds)
    with v1.Session(graph=tf.Graph()) as session:
        prefix = tf.train.latest_checkpoint(f"{folder}/run")
        v1.train.import_meta_graph(f"{prefix}.meta").restore(session, prefix)
        found["Saver.restore"] = session.run("y:0", {"x:0": BATCH})
        assert session.run("labels:0").tolist() == [b"cat", b"x" * 200]
    for way, y in found.items():
        np.testing.assert_allclose(y, np.load(f"{folder}/y.npy"), 1e-5, 1e-6, err_msg=way)
        print(f"TensorFlow {tf.__version__} gives the same answers through {way}")


if __name__ == "__main__":
    {"write": write, "check": check}[sys.argv[1]](sys.argv[2])
