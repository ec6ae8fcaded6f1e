"""Write the files in this folder. Run it there, with tensorspan at commit 001dfa0.

That release gave a variable the same shared name in every copy of a model, and did not mark the
ref variables that it wrote as resource variables. Its files must keep loading rightly.
"""

import tempfile

import tensorspan as ts


def model(weight):
    x = ts.placeholder(ts.float32, [], name="x")
    w = ts.Variable(weight, name="w")
    b = ts.Variable(weight * 10, name="b", use_resource=True)
    ts.add(ts.cond(x > 0, lambda: w * x, lambda: x), b, name="y")


with tempfile.TemporaryDirectory() as folder:
    for name, weight in ("teacher", 2.0), ("unscoped", 3.0):
        with ts.Graph().as_default(), ts.Session(devices=["numpy"]) as sess:
            model(weight)
            sess.run(ts.global_variables_initializer())
            ts.train.Saver().save(sess, f"{folder}/{name}")

    # That release's session could not keep two imported copies apart, so each file has one.
    for name, scope in ("teacher", "teacher"), ("unscoped", None):
        with ts.Graph().as_default(), ts.Session(devices=["numpy"]) as sess:
            x = ts.placeholder(ts.float32, [], name="x")
            w, b = ts.Variable(5.0, name="w"), ts.Variable(50.0, name="b")
            ts.identity(ts.cond(x > 0, lambda w=w, b=b, x=x: w * x + b, lambda x=x: x), name="y")
            sess.run(ts.global_variables_initializer())
            saver = ts.train.import_meta_graph(f"{folder}/{name}.meta", import_scope=scope)
            saver.restore(sess, f"{folder}/{name}")
            ts.train.Saver().save(sess, f"with_{name}", write_state=False)
