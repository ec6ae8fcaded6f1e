"""One workload, on one contender: check the result, then time it."""

import functools
import importlib

import pytest

from benchmarks.conftest import OURS
from tensorspan.tools.differences import largest_error, tolerance_for
from tensorspan.tools.workloads import Job, build


def peer(library, module):
    """The `Runner` class in one of `peers`. The benchmark is skipped without its library."""
    pytest.importorskip(library)
    return importlib.import_module(f"benchmarks.peers.{module}").Runner


class Contest:
    def __init__(self, workload):
        self.workload = workload
        self.built = build(workload)
        self.inputs = dict(zip(workload.inputs, self.built.feeds.values(), strict=True))
        self.weights = self.built.weights

    @functools.cached_property
    def expected(self):
        return Job(self.built, "numpy").checked_result()

    def enter(self, measure, contender, runner):
        """`runner` is called for one run, and has a `checked_result` as a `Job` does."""
        error = largest_error(runner.checked_result(), self.expected)
        assert error <= tolerance_for(self.expected), f"{contender} is off by {error:.2g}"
        return measure(self.workload.title, contender, runner)

    def enter_ours(self, measure, device):
        job = Job(self.built, device, fallback=False)
        job()
        while not job.session.last_run.settled:
            job()
        return self.enter(measure, OURS, job)
