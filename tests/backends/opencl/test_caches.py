"""Kernels are built once, and no state of the cache on disk gives a wrong answer or a crash."""

import os

import numpy as np
import pytest

import tensorspan as ts
from tensorspan_opencl.runtime import binary_cache, drivers, kernel_cache, self_test

SCRIPT = """
    x = ts.placeholder(ts.float32, [4])
    with ts.Session(devices=["opencl"], fallback=False) as session:
        print(session.run(ts.reduce_sum(x * x), {x: [1, 2, 3, 4]}), session.last_run.builds)
"""


def builds_on(device):
    x = ts.placeholder(ts.float32, [2])
    with ts.Session(devices=[device], fallback=False) as session:
        assert session.run(x * x, {x: [2, 3]}).tolist() == [4, 9]
        return session.last_run.builds


def files_in(folder):
    return [path for path in folder.rglob("*") if path.is_file()]


@pytest.mark.slow
def test_a_second_process_builds_nothing_unless_the_caches_are_damaged(opencl, cache, run_script):
    assert run_script(SCRIPT, PYTHONHASHSEED="1") == ["30.0 1"]
    assert run_script(SCRIPT, PYTHONHASHSEED="2") == ["30.0 0"]
    for path in files_in(cache):
        os.truncate(path, min(path.stat().st_size, 100))
    assert run_script(SCRIPT) == ["30.0 1"]


def test_a_process_leaves_no_temporary_files(opencl, run_script, tmp_path):
    assert run_script(SCRIPT, TMPDIR=str(tmp_path))[0].startswith("30.0")
    assert not [*tmp_path.iterdir()]


@pytest.mark.slow
def test_eight_processes_share_a_cold_cache(opencl, cache, run_script):
    assert set(run_script(SCRIPT, copies=8)) <= {"30.0 0", "30.0 1"}
    assert run_script(SCRIPT) == ["30.0 0"]


def test_a_cache_that_cannot_be_written_only_costs_builds(cache, reopen):
    cache.write_text("a file where the folder should be, which stops root too")
    assert self_test.failure_of(reopen()._device) is None
    assert [builds_on(reopen()), builds_on(reopen())] == [1, 1]


def test_binaries_for_another_processor_are_not_used(pocl, cache, reopen, monkeypatch):
    assert builds_on(reopen()) == 1
    monkeypatch.setattr(drivers, "_CPU_FEATURES", drivers._CPU_FEATURES | {"ANOTHER"})
    assert builds_on(reopen()) == 1


@pytest.mark.parametrize("content", [b"", b"\xff\xfe", b"../../elsewhere", b"0123abcd"])
def test_a_damaged_cache_is_repaired(cache, reopen, content):
    assert builds_on(reopen()) == 1
    for path in files_in(cache):
        path.write_bytes(content)
    assert [builds_on(reopen()), builds_on(reopen())] == [1, 0]


def test_the_cache_on_disk_drops_its_oldest_files(cache, monkeypatch):
    monkeypatch.setattr(binary_cache, "_MAX_BYTES", 50_000)
    for number in range(20):
        disk = binary_cache.BinaryCache("a device")
        disk.save(bytes([number]) * 10_000, [f"kernel{number}"])
        for path in files_in(cache):
            os.utime(path, (path.stat().st_mtime - 10,) * 2)
    assert sum(path.stat().st_size for path in files_in(cache)) <= 50_000
    assert disk.load(disk.find("kernel19")) == bytes([19]) * 10_000
    assert disk.find("kernel0") is None


def test_the_kernels_in_memory_are_limited(reopen, monkeypatch):
    monkeypatch.setattr(kernel_cache, "_MAX_IN_MEMORY", 1)
    device, x = reopen(), ts.placeholder(ts.float32, [2])
    square, double = x * x, x + x
    with ts.Session(devices=[device], fallback=False) as session:
        results = [session.run(y, {x: [1, 3]}).tolist() for y in (square, double, square)]
    assert results == [[1, 9], [2, 6], [1, 9]]
    assert len(device.opened.kernels._programs) == 1


@pytest.mark.slow
@pytest.mark.parametrize("schedule", ["cpu", "gpu"])
def test_fifty_sizes_need_few_builds_and_little_memory(cache, reopen, schedule):
    device, weights = reopen(schedule), np.random.default_rng(0).random((24, 16), np.float32)
    x = ts.placeholder(ts.float32, [None, 24])
    y = ts.reduce_max(ts.nn.relu(ts.matmul(x, weights) - 6), 1)
    builds = 0
    with ts.Session(devices=[device], fallback=False) as session:
        for size in range(1, 51):
            rows = np.random.default_rng(size).random((size, 24), np.float32)
            expected = np.maximum(rows @ weights - 6, 0).max(1)
            np.testing.assert_allclose(session.run(y, {x: rows}), expected, atol=1e-5)
            builds += session.last_run.builds
        assert builds <= 4 * session.last_run.launches
        assert device.opened.memory.bytes_held < 2**19
