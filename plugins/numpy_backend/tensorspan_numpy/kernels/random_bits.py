"""Philox4x32-10 as one kernel. Its definition has over two hundred nodes, for every random op."""

from __future__ import annotations

import numpy as np

from tensorspan_numpy.kernels.table import NDArray, kernel

_MULTIPLIERS = np.array([[0xD2511F53], [0xCD9E8D57]], np.uint64)
_KEY_STEPS = np.array([[0x9E3779B9], [0xBB67AE85]], np.uint32)
_ROUNDS = 10
# This many blocks at a time stay in the processor's cache through all the rounds.
_BLOCKS_TOGETHER = 8192


@kernel("random_bits")
def _random_bits(state: NDArray, *, blocks: int) -> NDArray:
    result = np.empty((blocks, 4), np.uint32)
    keys = state[:2, None] + np.arange(_ROUNDS, dtype=np.uint32)[:, None, None] * _KEY_STEPS
    for start in range(0, blocks, _BLOCKS_TOGETHER):
        part = result[start : start + _BLOCKS_TOGETHER]
        part[:, 0], part[:, 1], part[:, 2:] = np.arange(start, start + len(part)), 0, state[2:]
        even, odd = part.T[::2].copy(), part.T[1::2]
        for key in keys:
            products = (even * _MULTIPLIERS)[::-1]
            even = (products >> np.uint64(32)).astype(np.uint32) ^ odd ^ key
            odd = products.astype(np.uint32)
        part.T[::2], part.T[1::2] = even, odd
    return result
