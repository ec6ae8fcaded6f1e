"""The suite's samples: programs with their inputs. Each family of ops has a module."""

from __future__ import annotations

import functools

from tensorspan.backend import PROGRAM_OPS
from tensorspan.testing.samples import (  # noqa: F401
    elementwise,
    fusion,
    images,
    movement,
    random_programs,
    reductions,
    storage,
    transformer_ops,
)
from tensorspan.testing.samples.draw import Draw
from tensorspan.testing.samples.sample import GENERATORS, Sample

__all__ = ["SAMPLED_TOPICS", "Sample", "samples_of"]

SAMPLED_TOPICS = tuple(dict.fromkeys([*PROGRAM_OPS, *GENERATORS]))


@functools.cache
def samples_of(topic: str) -> tuple[Sample, ...]:
    """Return the samples of `topic`. They are the same in every process."""
    return tuple(GENERATORS[topic](topic, Draw(topic)))
