"""Which devices are listed, and what happens when a driver is absent or does not work."""

from dataclasses import replace
from types import SimpleNamespace

import numpy as np
import pyopencl as cl
import pytest

import tensorspan as ts
from tensorspan.backend import primitives as p
from tensorspan.backend import trace
from tensorspan_opencl.compiler.launches import plan_launches
from tensorspan_opencl.compiler.lowering import lower
from tensorspan_opencl.runtime import drivers, kernel_cache, opened_device
from tensorspan_opencl.runtime.device import OpenCLDevice

CPU, GPU = cl.device_type.CPU, cl.device_type.GPU


def fail():
    raise cl.LogicError("not found")


def platform(name, *devices, driver="1.0", **facts):
    made = SimpleNamespace(name=name, get_devices=lambda: listed or fail())
    usual = {
        "version": "OpenCL 1.2",
        "profile": "FULL_PROFILE",
        "extensions": "",
        "available": True,
        "compiler_available": True,
    }
    listed = [
        SimpleNamespace(
            name=label, type=kind, platform=made, driver_version=driver, **usual | facts
        )
        for label, kind in devices
    ]
    return made


@pytest.mark.parametrize(
    ("platforms", "names"),
    [
        ([], []),
        ([platform("empty"), platform("a", ("cpu", CPU))], ["cpu"]),
        ([platform("a", ("cpu", CPU)), platform("z", ("gpu", GPU))], ["gpu", "cpu"]),
        ([platform("a", ("first", GPU)), platform("b", ("second", GPU))], ["first", "second"]),
        ([platform("a", ("gpu", GPU), ("gpu", GPU))] * 2, ["gpu", "gpu"]),
        ([platform("a", ("one", GPU)), platform("a", ("two", GPU))], ["one", "two"]),
        (
            [platform("a", ("old", CPU), driver="9.0"), platform("a", ("new", CPU), driver="10.1")],
            ["new"],
        ),
        ([platform("a", ("gpu", GPU), version="OpenCL 1.1 Mesa")], []),
        ([platform("a", ("gpu", GPU), profile="EMBEDDED_PROFILE")], []),
        ([platform("a", ("gpu", GPU), compiler_available=False)], []),
    ],
)
@pytest.mark.parametrize("order", [1, -1])
def test_listing(monkeypatch, platforms, names, order):
    monkeypatch.setattr(cl, "get_platforms", lambda: platforms[::order] or fail())
    assert [device.name for device in drivers.find_devices()] == names


def test_without_a_driver_numpy_does_the_work(run_script):
    script = """
        import pyopencl
        def none(): raise pyopencl.LogicError("clGetPlatformIDs failed: PLATFORM_NOT_FOUND_KHR")
        pyopencl.get_platforms = none
        print(ts.Session().run(ts.constant(2) + 3), "opencl" in str(ts.list_devices()))
        try:
            ts.Session(devices=["opencl"]).run(ts.constant(2) + 3)
        except ts.errors.PlacementError as error:
            print("numpy:0" in str(error))
    """
    assert run_script(script) == ["5 False\nTrue"]


@pytest.fixture(params=["compiler", "linker"])
def broken(request, reopen, cache, monkeypatch):
    """A device that is listed and cannot build, and what its errors should say."""
    if request.param == "linker":
        request.getfixturevalue("pocl")
        monkeypatch.setenv("PATH", str(cache))
        return reopen(), "Install binutils"
    monkeypatch.setattr(kernel_cache, "program_text", lambda sources: "#error no compiler today")
    return reopen(), "no compiler today"


def test_a_device_that_cannot_build_is_passed_over_or_named(broken):
    device, reason = broken
    x = ts.placeholder(ts.float32, [None])
    with ts.Session(devices=[device, "numpy"]) as session:
        with pytest.warns(UserWarning, match=f"(?s)passing over.*{reason}") as warned:
            results = [session.run(x + 1, {x: np.zeros(size)}).tolist() for size in (1, 2)]
        assert (results, len(warned)) == ([[1], [1, 1]], 1)
    with (
        ts.Session(devices=[device], fallback=False) as session,
        pytest.raises(ts.errors.UnavailableError, match=reason),
    ):
        session.run(x + 1, {x: [1]})


def test_without_float64_those_ops_fall_back_with_the_reason(opencl, reopen):
    device = reopen()
    device._has_float64 = False
    x = ts.placeholder(ts.float32, [2])
    narrow = ts.add(x, 0.5, name="narrow")
    wide = ts.multiply(ts.cast(narrow, ts.float64), 0.1, name="wide")
    with ts.Session(devices=[device]) as session:
        assert session.run(wide, {x: [1, 2]}).tolist() == [1.5 * 0.1, 2.5 * 0.1]
        assert session.last_run.placement["narrow"] == device.name
        assert session.last_run.placement["wide"] == "numpy:0"
        assert "no float64" in str(session.explain(wide, {x: [1, 2]}))


def test_a_forked_child_gets_an_error_and_its_parent_goes_on(opencl, run_script):
    script = """
        import os, sys
        x = ts.placeholder(ts.float32, [None])
        y, session = x + 1, ts.Session(devices=["opencl"], fallback=False)
        kept = session.run(y, {x: np.ones(100_000)})
        if not os.fork():
            try:
                session.run(y, {x: np.ones(100_000)})
            except ts.errors.UnavailableError as error:
                print("spawn" in str(error), ts.Session().run(y, {x: [2]}), kept.sum())
            session.close()
            del kept
            sys.exit()
        print(os.wait()[1], session.run(y * 2, {x: [3]}))
    """
    assert run_script(script) == ["True [3.] 200000.0\n0 [8.]"]


def test_two_devices_of_a_platform_copy_directly(pocl, run_script):
    script = """
        first, second = (x for x in ts.list_devices() if x.matches(["pocl"]))
        x = ts.placeholder(ts.float32, [3])
        with ts.device(first.name):
            y = x + 1
        with ts.device(second.name):
            z = y + 1
        first.download = first.lend = None
        print(ts.Session().run(z, {x: [1, 2, 3]}))
    """
    assert run_script(script, POCL_DEVICES="pthread pthread") == ["[3. 4. 5.]"]


def test_an_unknown_schedule_is_refused(reopen):
    with pytest.raises(ts.errors.InvalidValueError, match="'cpu' or 'gpu'"):
        reopen("fast")


def test_an_unavailable_card_does_not_take_its_twin_with_it(pocl, monkeypatch):
    if len(twins := drivers.devices_like(pocl._device)) < 2:
        pytest.skip("PoCL has only one device")
    context = cl.Context
    record = cl._cl._ErrorRecord("clCreateContext", cl.status_code.DEVICE_NOT_AVAILABLE, "")

    def without_the_first(devices):
        if twins[0] in devices:
            raise cl.RuntimeError(record)
        return context(devices)

    monkeypatch.setattr(cl, "Context", without_the_first)
    monkeypatch.setattr(opened_device, "_shared_context", opened_device._shared_context.__wrapped__)
    first, second = devices = [OpenCLDevice(twin) for twin in twins[:2]]
    first.name, second.name = "opencl:8", "opencl:9"
    x = ts.placeholder(ts.float32, [2])
    with ts.Session(devices=devices) as session, pytest.warns(UserWarning, match="opencl:8"):
        assert session.run(ts.add(x, x, name="y"), {x: [1, 2]}).tolist() == [2, 4]
        assert session.last_run.placement["y"] == "opencl:9"


@pytest.mark.slow
def test_a_matmul_whose_ptx_cannot_be_built_uses_the_portable_kernel(pocl, reopen):
    device = reopen("gpu")
    device.target = target = replace(device.target, tensor_cores=True, warp_groups=True)
    a = np.random.default_rng(0).integers(-2, 3, (64, 64)).astype(np.float16)
    program = trace(lambda x: [p.matmul(x, x)], a)
    assert "__asm__" in str(plan_launches(lower(program, target), target)[0].template.helpers)
    with pytest.warns(UserWarning, match="slower kernels"):
        product = device.download(*device.compile(program)(device.upload(a)))
    np.testing.assert_array_equal(product, a.astype(np.float32) @ a.astype(np.float32))
