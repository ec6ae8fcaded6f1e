"""Which devices are listed, and what happens when a driver is absent or does not work."""

import ctypes
from types import SimpleNamespace

import numpy as np
import pyopencl as cl
import pytest

import tensorspan as ts
from tensorspan_opencl.runtime import drivers, library
from tensorspan_opencl.runtime import pocl as pocl_driver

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
    monkeypatch.setattr(library, "program_text", lambda sources: "#error no compiler today")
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


@pytest.mark.parametrize(
    ("version", "believed", "lanes", "named"),
    [
        (pocl_driver._WHEEL, "generic", 16, "skylake-avx512"),
        (pocl_driver._WHEEL, "generic", 8, "haswell"),
        (pocl_driver._WHEEL, "znver3", 16, "skylake-avx512"),
        (pocl_driver._WHEEL, "znver3", 8, "znver3"),
        (pocl_driver._WHEEL, "sapphirerapids", 16, "sapphirerapids"),
        ("OpenCL 3.0 PoCL 5.0", "generic", 16, "generic"),
    ],
)
def test_only_a_processor_that_the_wheel_mistakes_is_renamed(version, believed, lanes, named):
    name = ctypes.c_char_p(believed.encode())
    device = SimpleNamespace(
        platform=SimpleNamespace(version=version),
        version=f"OpenCL 3.0 PoCL HSTR: pthread-x86_64-unknown-linux-gnu-{believed}",
        native_vector_width_int=lanes,
        int_ptr=ctypes.addressof(name) - pocl_driver._NAME_OFFSET,
    )
    pocl_driver.name_processor(device)
    assert name.value.decode() == named
