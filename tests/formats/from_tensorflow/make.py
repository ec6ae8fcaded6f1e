"""Writes the files in this folder. Run it here, with TensorFlow 2, which the tests do not need."""

import json
import shutil
from pathlib import Path

import numpy as np
import tensorflow as tf

v1 = tf.compat.v1
X = np.float32([[1, 2, 3], [-4, 0.5, -2]])
WEIGHTS = np.sin(np.arange(9, dtype=np.float32)).reshape(3, 3)


class Module(tf.Module):
    """Has a branch in a loop, and state of several kinds that the signatures do not need."""

    def __init__(self):
        self.weights = tf.Variable(WEIGHTS, name="same")
        self.bias = tf.Variable([0.1, 0.2, 0.3], name="same")
        self.others = [tf.Variable("text"), tf.Variable(1j)]
        self.table = tf.lookup.StaticHashTable(tf.lookup.KeyValueTensorInitializer(["a"], [1]), 0)

    @tf.function(input_signature=[tf.TensorSpec([None, 3])])
    def serve(self, x):
        def step(i, x):
            return i + 1, tf.cond(i > 0, lambda: tf.tanh(x @ self.weights), lambda: x + self.bias)

        return {"y": tf.while_loop(lambda i, _: i < 3, step, (0, x))[1]}

    @tf.function(input_signature=[tf.TensorSpec([None], tf.int32)])
    def rows(self, ids):
        return {"rows": tf.gather(self.weights, ids)}


def module():
    model = Module()
    tf.saved_model.save(model, "module", {"serving_default": model.serve, "rows": model.rows})
    Path("module/fingerprint.pb").unlink()
    return model.serve(X)["y"].numpy()


def builder():
    """Has a variable in two parts, in two shards, and a local variable that the main op sets."""
    with (
        v1.Graph().as_default(),
        v1.Session(config=v1.ConfigProto(device_count={"CPU": 2})) as sess,
    ):
        x = v1.placeholder(tf.float32, [None, 3], "x")
        with v1.device("/cpu:1"):
            parts = v1.get_variable(
                "w", [3, 3], initializer=tf.constant(WEIGHTS), partitioner=lambda **_: [2, 1]
            )
        with v1.device("/cpu:0"):
            bias = v1.Variable([0.1, 0.2, 0.3], name="b", use_resource=True)
        scale = v1.Variable(3.0, collections=["local_variables"])
        y = (x @ tf.convert_to_tensor(parts) + bias) * scale
        sess.run([v1.global_variables_initializer(), scale.initializer])
        saved = v1.saved_model.Builder("builder")
        signatures = {"predict": v1.saved_model.predict_signature_def({"x": x}, {"y": y})}
        saved.add_meta_graph_and_variables(sess, ["serve"], signatures, main_op=scale.initializer)
        saved.save()
        return sess.run(y, {x: X})


def legacy():
    """The format from before 2017."""
    with v1.Graph().as_default(), v1.Session() as sess:
        v1.get_variable(
            "w", [3, 3], initializer=tf.constant(WEIGHTS), partitioner=lambda **_: [1, 2]
        )
        v1.Variable(np.int64(7), name="step")
        sess.run(v1.global_variables_initializer())
        saver = v1.train.Saver(write_version=v1.train.SaverDef.V1)
        saver.save(sess, "./legacy.ckpt", write_meta_graph=False, write_state=False)


def training():
    """Saved after one step. The answer is after one more."""
    with v1.Graph().as_default(), v1.Session() as sess:
        x = v1.placeholder(tf.float32, [None, 3], "x")
        y = tf.matmul(x, v1.Variable(WEIGHTS, name="w"), name="y")
        v1.add_to_collection("predictions", y)
        step = v1.train.MomentumOptimizer(0.01, 0.9).minimize(tf.nn.l2_loss(y))
        sess.run(v1.global_variables_initializer())
        sess.run(step, {x: X})
        v1.train.Saver(save_relative_paths=True).save(sess, "training/model", global_step=1)
        sess.run(step, {x: X})
        return sess.run(y, {x: X})


for folder in ("module", "builder", "training"):
    shutil.rmtree(folder, ignore_errors=True)
answers = {"x": X, "module": module()}
v1.disable_v2_behavior()
legacy()
answers |= {"builder": builder(), "training": training()}
Path("answers.json").write_text(json.dumps({key: x.tolist() for key, x in answers.items()}) + "\n")
