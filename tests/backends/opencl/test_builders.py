"""Builds run in child processes, so no compiler can end or freeze the user's process."""

import os
import signal
import sys
import threading
import time
from concurrent.futures import ThreadPoolExecutor
from pathlib import Path

import numpy as np
import pytest

import tensorspan as ts
from tensorspan.backend import primitives as p
from tensorspan.backend import trace
from tensorspan_opencl.runtime import builder_main, builders, kernel_cache

pytestmark = pytest.mark.skipif(sys.platform != "linux", reason="they use named pipes and /proc")

ONES = np.ones(4, np.float32)
DOUBLE, SQUARE = trace(lambda x: [x + x], ONES), trace(lambda x: [x * x], ONES)


def result_of(device, compiled):
    return device.download(*compiled(device.upload(3 * ONES)))[0]


def wait_until(condition):
    for _ in range(6000):
        if condition():
            return
        time.sleep(0.01)
    pytest.fail("it never happened")


def working():
    return [builder.process for _, builder in builders._busy.copy().values() if builder]


def has_ended(pid):
    try:
        return Path(f"/proc/{pid}/stat").read_text().rpartition(") ")[2][0] == "Z"
    except OSError:
        return True


@pytest.fixture
def stall(pocl, cache, tmp_path, monkeypatch):
    """Makes the next build hang, in an `#include` of a pipe that nothing writes to."""
    os.mkfifo(tmp_path / "never.h")
    program_text, lines = kernel_cache.program_text, [f'#include "{tmp_path}/never.h"\n']

    def stalling(sources):
        return (lines.pop() if lines else "") + program_text(sources)

    monkeypatch.setattr(kernel_cache, "program_text", stalling)


def test_a_stalled_build_holds_up_nothing_and_a_crash_is_an_error(stall, reopen):
    device = reopen()
    with ThreadPoolExecutor() as threads:
        stalled = threads.submit(device.compile, DOUBLE)
        try:
            wait_until(working)
            assert result_of(device, device.compile(SQUARE)) == 9
        finally:
            while not stalled.done():  # A builder that was reused is replaced once.
                for process in working():
                    process.send_signal(signal.SIGSEGV)
                time.sleep(0.01)
    with pytest.raises(ts.errors.UnavailableError, match="Segmentation fault"):
        stalled.result()


def test_a_compiler_that_hangs_is_ended(stall, reopen, monkeypatch):
    monkeypatch.setattr(builders, "_BASE_SECONDS", 0.3)
    monkeypatch.setattr(kernel_cache.pocl_builtins, "corrected", lambda text: text[:200])
    with pytest.raises(ts.errors.UnavailableError, match="had not finished"):
        reopen().compile(DOUBLE)


def test_ctrl_c_ends_a_build_and_the_next_one_works(stall, reopen):
    device, interrupted = reopen(), []

    def interrupt():
        wait_until(working)
        interrupted.extend(working())
        signal.pthread_kill(threading.main_thread().ident, signal.SIGINT)

    before = signal.signal(signal.SIGINT, signal.default_int_handler)
    try:
        with pytest.raises(KeyboardInterrupt):
            threading.Thread(target=interrupt).start()
            device.compile(DOUBLE)
    finally:
        signal.signal(signal.SIGINT, before)
    assert interrupted[0].wait(10) == -signal.SIGKILL
    assert result_of(device, device.compile(DOUBLE)) == 6


def test_a_builder_is_reused_and_is_not_in_the_terminals_process_group(opencl, cache, reopen):
    device = reopen()
    device.compile(DOUBLE)
    first = builders._idle[-1].process
    first.send_signal(signal.SIGINT)
    device.compile(SQUARE)
    assert builders._idle[-1].process is first
    assert os.getpgid(first.pid) != os.getpgid(0)


@pytest.mark.parametrize("second_is_refused", [False, True])
def test_a_large_build_is_shared_out(opencl, cache, reopen, monkeypatch, second_is_refused):
    monkeypatch.setattr(kernel_cache, "_LEAST_WORK", 1)
    monkeypatch.setattr(kernel_cache, "_NODES_OF_A_LARGE_PROGRAM", 1)
    monkeypatch.setattr(builders, "most_at_once", lambda device: 2)
    at_once, receive = [], builders._Builder.receive

    def counted(builder, seconds):
        at_once.append(len(working()))
        if second_is_refused and len(at_once) == 2:
            raise builders.Unreachable("it has no room for another process")
        return receive(builder, seconds)

    monkeypatch.setattr(builders._Builder, "receive", counted)
    program, device = trace(lambda x: [(x[::-1] - p.reduce_sum(x))[:3]], ONES), reopen()
    compiled = device.compile(program)
    assert (compiled.builds, at_once[0], result_of(device, compiled)) == (2, 2, -9)
    assert device.opened.kernels._uses_builders
    assert reopen().compile(program).builds == 0


def test_the_products_of_an_unrolled_loop_share_a_kernel(opencl, cache, reopen):
    rows = np.arange(6 * 16 * 16, dtype=np.float32).reshape(6, 16, 16) % 3

    def chain(x, h):
        for i in range(1, 6):
            h = p.matmul(x[i], h)
        return [h]

    device = reopen("cpu")
    compiled = device.compile(trace(chain, rows, rows[0]))
    assert (compiled.launches, compiled.builds) == (5, 1)
    result = device.download(*compiled(device.upload(rows), device.upload(rows[0])))
    np.testing.assert_array_equal(result, np.linalg.multi_dot(rows[::-1]))


def test_a_device_that_no_child_can_open_is_built_for_here(opencl, cache, reopen, monkeypatch):
    # A card that admits one process at a time is like this.
    identity = builder_main.identity
    monkeypatch.setattr(builder_main, "identity", lambda device: (*identity(device), "only here"))
    device = reopen()
    assert result_of(device, device.compile(DOUBLE)) == 6


@pytest.mark.slow
def test_a_builder_ends_with_a_parent_that_is_killed(pocl, run_script, tmp_path):
    os.mkfifo(tmp_path / "never.h")
    script = f"""
        import os, threading
        from tensorspan_opencl.runtime import builders
        device = next(x for x in ts.list_devices() if x.matches(["pocl"]))._device
        source = '#include "{tmp_path}/never.h"'
        threading.Thread(target=builders.request, args=(device, source)).start()
        pipe = open("{tmp_path}/never.h", "w")  # This returns once the compiler is reading.
        ((_, builder),) = builders._busy.values()
        print(builder.process.pid, flush=True)
        os._exit(0)
    """
    held = os.open(tmp_path / "never.h", os.O_RDONLY | os.O_NONBLOCK)
    keeps_it_waiting = os.open(tmp_path / "never.h", os.O_WRONLY)
    os.close(held)
    (pid,) = run_script(script, TMPDIR=str(tmp_path))
    wait_until(lambda: has_ended(pid))
    os.close(keeps_it_waiting)


@pytest.mark.slow
def test_a_full_disk_makes_a_session_fall_back_whether_or_not_it_must_build(
    pocl, cache, run_script
):
    script = """
        import os, resource, warnings
        if "FULL" in os.environ:
            resource.setrlimit(resource.RLIMIT_FSIZE, (2048, 2048))
        warnings.simplefilter("ignore")
        x = ts.placeholder(ts.float32, [2])
        with ts.Session(devices=["opencl:pocl:0"]) as session:
            result = session.run(ts.add(x, x, name="y"), {x: [1, 2]})
            print(result, session.last_run.placement["y"] == "numpy:0")
    """
    assert run_script(script, FULL="1") == ["[2. 4.] True"]
    assert run_script(script) == ["[2. 4.] False"]
    assert run_script(script, FULL="1") == ["[2. 4.] True"]


@pytest.mark.slow
def test_the_users_process_never_links_a_kernel(pocl, cache, run_script):
    script = """
        import os
        from tensorspan.backend import trace
        device, ones = next(x for x in ts.list_devices() if x.matches(["pocl"])), np.ones(4, "f4")
        compiled = device.compile(trace(lambda x: [x + x], ones))
        os.environ["PATH"] = ""
        from tensorspan_opencl.runtime import pocl
        def files(): return sorted(os.walk(pocl._temporary_folder().path))
        before = files()
        print(device.download(*compiled(device.upload(ones))), files() == before)
    """
    assert run_script(script) == ["[2. 2. 2. 2.] True"]


@pytest.mark.slow
def test_builds_and_large_copies_work_at_exit(opencl, cache, run_script, tmp_path):
    script = """
        import atexit
        atexit.register(lambda: print(session.run(w).mean(), session.run(w * w).mean()))
        w = ts.Variable(ts.ones([2048, 2048]))
        session = ts.Session(devices=["opencl"], fallback=False)
        session.run(w.initializer)
        session.run(w.assign_add(w))
    """
    (temporary := tmp_path / "tmp").mkdir()
    printed = run_script(script, TENSORSPAN_OPENCL_SCHEDULE="gpu", TMPDIR=str(temporary))
    assert (printed, [*temporary.iterdir()]) == (["2.0 4.0"], [])
