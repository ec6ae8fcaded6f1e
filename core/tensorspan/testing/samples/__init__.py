"""The suite's samples: programs with their inputs. Each family of ops has a module."""

from __future__ import annotations

import functools

from tensorspan.backend import PROGRAM_OPS
from tensorspan.dtypes import NumpyDType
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
from tensorspan.testing.samples.draw import FLOAT32, Draw
from tensorspan.testing.samples.plain import plain_samples_of
from tensorspan.testing.samples.sample import GENERATORS, Sample

__all__ = ["SAMPLED_TOPICS", "Sample", "plain_samples_of", "samples_of"]

SAMPLED_TOPICS = tuple(dict.fromkeys([*PROGRAM_OPS, *GENERATORS]))


@functools.cache
def samples_of(topic: str, lead: NumpyDType = FLOAT32) -> tuple[Sample, ...]:
    """Return the samples of `topic`. They are the same in every process.

    An op has its hard cases, all of which come in the dtype `lead`, and then its plain ones.
    """
    samples = tuple(GENERATORS[topic](topic, Draw(topic, lead)))
    return samples + plain_samples_of(topic) if topic in PROGRAM_OPS else samples
