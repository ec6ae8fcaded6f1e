"""The entry points of the conformance suite, which choose the checks for a device and run them."""

from __future__ import annotations

import random
import unittest
from collections.abc import Callable, Iterable, Iterator

from tensorspan.backend import PROGRAM_OPS, Device
from tensorspan.backend.queries import find_devices
from tensorspan.errors import require
from tensorspan.testing import contract, run_errors, sized_programs
from tensorspan.testing.batches import check_jobs
from tensorspan.testing.fitting import Job, fit, lead_dtype
from tensorspan.testing.outcomes import crash
from tensorspan.testing.report import Report, Result
from tensorspan.testing.samples import SAMPLED_TOPICS, samples_of

_WITHOUT_SAMPLES = {
    run_errors.TOPIC: run_errors.check_errors,
    contract.TOPIC: contract.check_contract,
    sized_programs.TOPIC: sized_programs.check_sizes,
}
TOPICS: tuple[str, ...] = (*SAMPLED_TOPICS, *_WITHOUT_SAMPLES)
"""The names by which checks are chosen: each program op, and then the topics that cover several
ops.
"""


def check_device(
    device: Device | str,
    topics: Iterable[str] = TOPICS,
    *,
    sample: int | None = None,
    seed: int = 0,
    progress: Callable[[Result], None] = lambda result: None,
) -> Report:
    """Check everything that `device` claims to run, and return a report.

    `device` is a device, or a query that names one. With `sample`, at most that many of each op's
    checks run, and `seed` chooses them. `progress` is called with each result as soon as it is
    known.
    """
    topics = list(dict.fromkeys([topics] if isinstance(topics, str) else topics))
    unknown = [topic for topic in topics if topic not in TOPICS]
    require(not unknown, f"{unknown} are not among the topics: {', '.join(TOPICS)}")
    require(sample is None or sample > 0, f"sample must be 1 or more, not {sample}")
    device = find_devices(device)[0]

    results: list[Result] = []
    claims: dict[tuple[str, str], None] = {}
    for result in _results(device, topics, sample, seed, claims):
        results.append(result)
        progress(result)
    ran = {(result.topic, result.dtype) for result in results if result.status != "declined"}
    unexercised = tuple(" in ".join(filter(None, claim)) for claim in claims if claim not in ran)
    return Report(device.name or type(device).__name__, tuple(results), unexercised)


def assert_conforms(
    device: Device | str, topics: Iterable[str] = TOPICS, *, sample: int | None = None
) -> None:
    """Run `check_device` as a test, and raise `AssertionError` if a check fails.

    If the device declines every check, the test is skipped, so that it does not count as passed.
    """
    report = check_device(device, topics, sample=sample)
    if report.failed:
        raise AssertionError(str(report))
    if not report.passed:
        raise unittest.SkipTest(report.declined[0].detail if report.declined else "no topics")


def _results(
    device: Device,
    topics: list[str],
    limit: int | None,
    seed: int,
    claims: dict[tuple[str, str], None],
) -> Iterator[Result]:
    """Yield the results for `topics`, with at most `limit` samples for each op.

    Each topic and dtype that the device claims is entered in `claims`.
    """
    jobs: list[Job] = []
    for topic in (topic for topic in topics if topic in SAMPLED_TOPICS):
        try:
            answers = fit(device, samples_of(topic, lead_dtype(device, topic)))
        except Exception as error:
            yield Result(topic, "asking what the device supports", "failed", crash(error))
            continue
        for answer in answers:
            if topic in PROGRAM_OPS and (isinstance(answer, Job) or answer.is_claimed):
                claims[topic, answer.sample.dtype.name] = None
            if not isinstance(answer, Job):
                yield answer.sample.result("declined", answer.reason)
        taken = [answer for answer in answers if isinstance(answer, Job)]
        jobs += taken if limit is None else _some(taken, topic, limit, seed)
    yield from check_jobs(device, jobs)
    if device.takes_sizes and sized_programs.TOPIC in topics:
        claims[sized_programs.TOPIC, ""] = None
    for topic, check in _WITHOUT_SAMPLES.items():
        if topic in topics:
            yield from check(device)


def _some(jobs: list[Job], topic: str, limit: int, seed: int) -> list[Job]:
    """Choose some of `jobs`: the first, which is the widest check, and others at random."""
    count = limit if topic in PROGRAM_OPS else 4 * limit
    first, rest = jobs[:1], jobs[1:]
    return first + random.Random(f"{topic} {seed}").sample(rest, min(count - 1, len(rest)))
