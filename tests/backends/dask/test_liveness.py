"""Neither the scheduler nor the session takes the other side for gone while it is working."""

import asyncio
import threading
from concurrent.futures import ThreadPoolExecutor

import distributed
import pytest

import tensorspan as ts
from tensorspan_dask import agent, link


@pytest.fixture
def threads(local_only):
    """A cluster of one worker in this process, whose parts a test can reach."""
    with distributed.LocalCluster(
        n_workers=1, processes=False, protocol="tcp", **local_only
    ) as cluster:
        yield cluster


@pytest.fixture
def step():
    with ts.device("/job:worker/task:0/numpy:0"):
        x = ts.placeholder(ts.float32, [])
        y = x + 1
    return lambda session: session.run(y, {x: 1})


@pytest.fixture
def held_steps(monkeypatch):
    """Events that say that a step has begun on the worker, and that let all steps end."""
    begun, may_end, run = threading.Event(), threading.Event(), agent._Compiled.run

    def held(*arguments):
        begun.set()
        may_end.wait(30)
        return run(*arguments)

    monkeypatch.setattr(agent._Compiled, "run", held)
    return begun, may_end


def test_steps_count_as_activity_and_an_unused_session_does_not(
    threads, step, monkeypatch, eventually
):
    monkeypatch.setattr(link, "ACTIVITY_SECONDS", 0.01)
    with ts.Session(threads) as session:
        eventually(threads.scheduler.check_idle)
        eventually(lambda: step(session) and threads.scheduler.check_idle() is None)
        eventually(threads.scheduler.check_idle)


def test_one_long_step_counts_as_activity(threads, step, held_steps, eventually):
    begun, may_end = held_steps
    with ts.Session(threads) as session, ThreadPoolExecutor(1) as pool:
        result = pool.submit(step, session)
        assert begun.wait(20)
        eventually(threads.scheduler.check_idle)
        eventually(lambda: threads.scheduler.check_idle() is None)
        may_end.set()
        assert result.result() == 2


def test_a_worker_whose_threads_are_all_busy_answers(threads, step, held_steps):
    begun, may_end = held_steps

    async def leave_one_shared_thread():
        asyncio.get_running_loop().set_default_executor(ThreadPoolExecutor(1))

    with ts.Session(threads) as session, ThreadPoolExecutor(1) as pool:
        threads.sync(leave_one_shared_thread)
        line = next(device.link for device in session.list_devices() if device.task is not None)
        result = pool.submit(step, session)
        assert begun.wait(20)
        assert line.ask("ping") is None and line.ask("read", []) == []
        assert not result.done()
        may_end.set()
        assert result.result() == 2
