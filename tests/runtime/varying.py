"""Tiny versions of the models whose sizes vary, and a way to run them against exact plans."""

import functools

import numpy as np

import tensorspan as ts
from tensorspan.tools.workloads import varying

LENGTHS = [(n,) for n in (3, 5, 4, 9, 2, 17, 16, 33, 8, 64, 31, 7)]
PAIRS = [(2, 5), (3, 7), (4, 9), (7, 3), (5, 5), (2, 16), (9, 2), (8, 17), (3, 33), (6, 4)]
IMAGES = [(20 + 3 * height, 19 + width) for height, width in PAIRS]
MODELS = {
    "decoder": (functools.partial(varying.decoder, 1, 8, 2, 11), LENGTHS),
    "encoder": (functools.partial(varying.encoder, 1, 8, 2, 11), PAIRS),
    "segmenter": (functools.partial(varying.segmenter, 2), IMAGES),
    "training_step": (functools.partial(varying.training_step, 6, 8), LENGTHS),
    "masked_matmul": (functools.partial(varying.masked_matmul, 70, 8), LENGTHS),
}


def stages_planned(session, model, sizes):
    """How many stages each run plans. Each result must agree with that of a new session."""
    variables = ts.global_variables()
    session.run(ts.global_variables_initializer())
    planned = []
    for size in sizes:
        feeds = model.feeds(*size)
        with ts.Session(devices="numpy", allow_soft_placement=True) as fresh:
            starts = zip(variables, session.run(variables), strict=True)
            fresh.run(
                [x.initializer for x in variables],
                {x.initializer.inputs[1]: start for x, start in starts},
            )
            expected = [*as_list(fresh.run(model.fetches, feeds)), *fresh.run(variables)]
        found = as_list(session.run(model.fetches, feeds))
        planned.append(session.last_run.stages_planned)
        for ours, right in zip([*found, *session.run(variables)], expected, strict=True):
            if right is not None:
                np.testing.assert_allclose(ours, right, rtol=1e-4, atol=1e-5)
    session.run(model.fetches, feeds)
    return planned


def as_list(results):
    return results if isinstance(results, list) else [results]
