"""The small workloads with default placement, beside TensorFlow's `Session` and JAX.

Ours and TensorFlow's are fed numpy arrays and return them.
"""

import pytest

from benchmarks.contest import Contest, peer
from tensorspan.tools.workloads import SMALL


@pytest.fixture(scope="module", params=SMALL)
def contest(request):
    return Contest(SMALL[request.param])


def test_ours(contest, measure):
    contest.enter_ours(measure, None)


def test_tensorflow(contest, measure):
    contest.enter(measure, "TensorFlow", peer("tensorflow", "tensorflow_session")(contest))


def test_jax(contest, measure):
    contest.enter(measure, "JAX", peer("jax", "jax_jit")(contest))
