"""A driver is used by default only after its self-test, and builds for the real processor."""

import ctypes
import json
from types import SimpleNamespace

import pytest

import tensorspan as ts
from tensorspan.backend import discovery
from tensorspan.cli import main
from tensorspan_opencl import OpenCLBackend
from tensorspan_opencl.runtime import builder_main, builders, drivers, self_test
from tensorspan_opencl.runtime import pocl as pocl_driver

AVX = {"SSSE3", "SSE41", "AVX"}
AVX2 = AVX | {"F16C", "FMA3", "AVX2"}
AVX512 = AVX2 | {"AVX512F"}


def kernel(statement):
    return f"__kernel void self_test(__global volatile float *x) {{ {statement}; }}"


def test_a_pass_is_remembered_for_one_processor(pocl, cache, monkeypatch):
    assert self_test.failure_of(pocl._device) is None
    monkeypatch.setattr(self_test, "_SOURCE", kernel("x[0] = 7"))
    assert self_test.failure_of(pocl._device) is None
    monkeypatch.setattr(drivers, "_CPU_FEATURES", drivers._CPU_FEATURES | {"ANOTHER"})
    assert self_test.failure_of(pocl._device) == self_test.Failure(
        "a test kernel gave wrong numbers", is_lasting=True
    )


def test_listing_devices_tests_none(opencl, cache):
    assert OpenCLBackend().devices()
    assert not cache.exists()


@pytest.mark.slow
def test_a_driver_that_crashes_is_reported_and_never_used(pocl, cache, monkeypatch, capsys):
    with monkeypatch.context() as patch:
        patch.setattr(self_test, "_SOURCE", kernel("x[1L << 45] = 1"))
        self_test.failure_of(pocl._device)
    device = next(x for x in OpenCLBackend().devices() if x._device == pocl._device)

    monkeypatch.setattr(discovery, "list_devices", lambda: [device])
    main(["devices", "--json"])
    (row,) = json.loads(capsys.readouterr().out)["devices"]
    assert not row["automatic"]
    assert "failed its self-test: a test kernel crashed" in row["description"]
    x = ts.placeholder(ts.float32, [])
    with (
        ts.Session(devices=[device], fallback=False) as session,
        pytest.raises(ts.errors.UnavailableError, match="self-test"),
    ):
        session.run(x + x, {x: 1})


@pytest.mark.parametrize("trouble", [builders.Crashed(-6, b"No space"), builders.Unreachable("")])
def test_a_passing_trouble_is_not_remembered(opencl, cache, monkeypatch, trouble):
    def request(device, code, data=None):
        if data is None:
            return b"a binary"
        raise trouble

    monkeypatch.setattr(builders, "request", request)
    assert not self_test.failure_of(opencl._device).is_lasting
    assert not cache.exists()


@pytest.mark.parametrize(
    ("version", "believed", "features", "named"),
    [
        (pocl_driver._WHEEL, "generic", AVX512, "skylake-avx512"),
        (pocl_driver._WHEEL, "generic", AVX2, "haswell"),
        (pocl_driver._WHEEL, "znver3", AVX512, "skylake-avx512"),
        (pocl_driver._WHEEL, "znver3", AVX2, "znver3"),
        (pocl_driver._WHEEL, "goldmont", AVX2, "haswell"),
        (pocl_driver._WHEEL, "skylake-avx512", AVX2, "haswell"),
        (pocl_driver._WHEEL, "haswell", AVX, "sandybridge"),
        (pocl_driver._WHEEL, "skylake", {"SSSE3", "SSE41"}, "penryn"),
        (pocl_driver._WHEEL, "generic", set(), "x86-64"),
        (pocl_driver._WHEEL, "sapphirerapids", AVX512, "sapphirerapids"),
        ("OpenCL 3.0 PoCL 5.0", "generic", AVX512, "generic"),
    ],
)
def test_a_processor_is_renamed_if_its_features_differ(version, believed, features, named):
    name = ctypes.c_char_p(believed.encode())
    device = SimpleNamespace(
        platform=SimpleNamespace(version=version),
        version=f"OpenCL 3.0 PoCL HSTR: pthread-x86_64-unknown-linux-gnu-{believed}",
        int_ptr=ctypes.addressof(name) - builder_main._NAME_OFFSET,
    )
    builder_main.rename_processor(device, pocl_driver.stand_in_processor(device, features))
    assert name.value.decode() == named
