"""Write down what TensorFlow makes of each table that is named on the command line."""

import json
import os
import sys

import numpy as np

from tests.recorded import probe

os.environ |= {"TF_USE_LEGACY_KERAS": "1", "TF_ENABLE_ONEDNN_OPTS": "0"}

import tensorflow.compat.v1 as tf


def facts(line):
    found = {}
    try:
        with tf.Graph().as_default():
            for name, value in probe.observe(tf, line, tf.Session):
                found[name] = np.asarray(value)
    except (ValueError, TypeError, LookupError, tf.errors.OpError) as error:
        if "done" not in found:  # Otherwise it is only the gradient that TensorFlow lacks.
            if not line.startswith("!"):
                print(f"raises: {line}\n    {str(error)[-300:]}")
            return {"raises": np.array(type(error).__name__)}
    if line.startswith("!"):
        print(f"does not raise: {line}")
    return found


def record(table):
    """One array of bytes and an index, since a zip entry for each fact would be mostly headers."""
    index, data = {}, bytearray()
    for line in probe.lines(table):
        entry = index[probe.key(line)] = {}
        for name, value in facts(line).items():
            value = value.astype(bytes) if value.dtype == object else value
            entry[name] = value.dtype.str, value.shape, len(data)
            data += value.tobytes()
    arrays = {"index": json.dumps(index).encode(), "data": np.frombuffer(data, np.uint8)}
    np.savez_compressed(probe.FOLDER / f"{table}.npz", **arrays)


if __name__ == "__main__":
    tf.disable_v2_behavior()
    for argument in sys.argv[1:]:
        record(argument)
