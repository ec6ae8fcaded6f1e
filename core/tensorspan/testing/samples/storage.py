"""Samples of the storage types, such as float8 and int4, which a device only moves."""

from __future__ import annotations

from collections.abc import Iterator

import numpy as np

from tensorspan import dtypes
from tensorspan.backend import Array, trace
from tensorspan.backend import primitives as p
from tensorspan.testing.samples.draw import BOOL, INT32, Draw
from tensorspan.testing.samples.sample import Sample, samples_for
from tensorspan.testing.tolerance import EXACT


def _moved(x: Array, bits: Array, chosen: Array, rows: Array) -> list[Array]:
    """Apply each kind of op that takes a storage type."""
    joined = p.concat([x, bits.astype(x.dtype)], 1)
    padded = p.pad(joined.transpose([1, 0])[::2], [(1, 0), (0, 2)], 1)
    return [padded, p.gather(x, rows), p.select(chosen, x, 1), p.full([3], 1, x.dtype)]


@samples_for("storage")
def _storage(topic: str, draw: Draw) -> Iterator[Sample]:
    """Yield one sample for each storage type, in which every finite value of it appears."""
    for dtype in dtypes.STORAGE:
        every = np.arange(2**dtype.bits, dtype=np.uint8).view(dtype.numpy)
        x = np.resize(every[np.isfinite(every.astype(np.float32))], (9, 33))
        arrays = (x, x[::-1].view(np.uint8), draw.plain(BOOL, x.shape), draw.whole(INT32, (5,)))
        program = trace(lambda x, *rest: [*_moved(x, *rest), x.astype(np.uint8)], *arrays)
        yield Sample(topic, f"moving {dtype.name}", program, arrays, EXACT)
