"""A sample of kernels, which `.ci/drivers` runs on imitated processors.

The argument is a command that starts Python under the same emulator, for the builders to use.
Emulation is slow, so all the kernels are in one program.
"""

import sys

import numpy as np

import tensorspan as ts

sys.executable = sys.argv[1]
device = next(x for x in ts.list_devices() if x.backend == "opencl" and x.matches(["pocl"]))
assert device.costs is not None, device.description

a = np.linspace(0.1, 0.9, 1024, dtype=np.float32).reshape(32, 32)
x = ts.placeholder(ts.float32, a.shape)
samples = {
    ts.nn.softmax(x): np.exp(a) / np.exp(a).sum(1, keepdims=True),
    ts.matmul(x, x): a @ a,
    ts.log(ts.cast(x, ts.float64)): np.log(a),
    ts.cast(x * 100, ts.int32) // 7: (a * 100).astype(np.int32) // 7,
}
with ts.Session(devices=[device], fallback=False) as session:
    results = session.run(list(samples), {x: a})
for result, expected in zip(results, samples.values(), strict=True):
    np.testing.assert_allclose(result, expected, rtol=1e-5)
assert device.opened.kernels._uses_builders, "the builders saw another processor"
