"""The conformance suite's checks of programs with symbolic sizes."""

import pytest

from tensorspan import testing
from tensorspan.backend import sizes
from tensorspan_numpy.device import NumpyDevice


@pytest.mark.slow
def test_our_backends_run_sized_programs(device):
    report = testing.check_device(device, "sizes")
    assert report.ok, str(report)
    assert not report.declined


def test_numpy_adds_no_guards():
    class Watched(NumpyDevice):
        def compile(self, program):
            guards = program.sizes[0].symbols.guards
            before, compiled = [*guards], super().compile(program)
            assert [*guards] == before
            return compiled

    testing.assert_conforms(Watched(), "sizes")


def test_a_size_that_is_used_at_run_time_fails():
    class Careless(NumpyDevice):
        def compile(self, program):
            compiled = super().compile(program)
            return lambda *arguments: compiled(*arguments[:-2], *map(int, program.sizes))

    report = testing.check_device(Careless(), "sizes")
    assert not report.passed
    assert all("used while the program ran" in result.detail for result in report.failed)


def test_a_size_that_is_compiled_in_without_a_guard_fails():
    class Frozen(NumpyDevice):
        def compile(self, program):
            compiled = super().compile(program.with_sizes(sizes.current))
            return lambda *arguments: compiled(*arguments[:-2])

    assert testing.check_device(Frozen(), "sizes").failed


def test_a_device_that_takes_no_sizes_declines(fakes):
    report = testing.check_device(fakes.add(), "sizes")
    assert len(report.declined) == len(report.results) > 0
