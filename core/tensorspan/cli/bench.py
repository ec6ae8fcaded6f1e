"""`tensorspan bench`."""

from __future__ import annotations

import enum
from typing import Annotated

import typer
from typer import Argument, Option

from tensorspan import tools
from tensorspan._engine.formats import disk
from tensorspan.cli import options, terminal
from tensorspan.errors import require
from tensorspan.tools.benchmarking.table import NUMBERS, setup, table


class Format(enum.StrEnum):
    """The forms in which the report can be printed."""

    TABLE = "table"
    JSON = "json"
    CSV = "csv"
    MARKDOWN = "markdown"
    HTML = "html"


def bench(
    models: Annotated[
        list[str] | None,
        Argument(metavar="[MODEL]...", help="Files or workloads. Without any, all workloads."),
    ] = None,
    feed: options.Feeds = None,
    fetch: options.Fetches = None,
    shape: options.Shapes = None,
    bounds: options.Ranges = None,
    seed: options.Seed = 0,
    device: options.Devices = None,
    precision: Annotated[
        list[str] | None, Option(metavar="TYPE", help="float32, float16 or bfloat16. Repeat it.")
    ] = None,
    pin: options.Pins = None,
    memory_limit: options.MemoryLimits = None,
    peer: Annotated[
        list[str] | None,
        Option(metavar="NAME[=PYTHON]", help="Another engine, such as onnxruntime or tensorflow."),
    ] = None,
    tolerance: options.Tolerances = None,
    seconds: Annotated[float, Option(min=0, help="How long to time each row for.")] = 0.5,
    threads: Annotated[int, Option(help="How many callers the throughput is measured with.")] = 1,
    timeout: Annotated[float, Option(help="The seconds after which a contender has hung.")] = 600,
    in_process: Annotated[
        bool, Option("--in-process", help="Run the devices in this process, as for a debugger.")
    ] = False,
    large: Annotated[bool, Option("--large", help="The workloads that fill a GPU.")] = False,
    signature: options.Signature = None,
    checkpoint: options.Checkpoint = None,
    save: Annotated[str | None, Option(metavar="FILE", help="A .json to keep the run in.")] = None,
    against: Annotated[
        str | None, Option(metavar="FILE", help="A saved run to show the changes from.")
    ] = None,
    threshold: Annotated[
        float, Option(min=0, metavar="SHARE", help="The slowdown that fails; 0.1 is 10%.")
    ] = 0.1,
    form: Annotated[Format, Option("--format", help="How to print the report.")] = Format.TABLE,
    html: Annotated[
        str | None, Option(metavar="FILE", help="A page to write, with charts.")
    ] = None,
    as_json: options.Json = False,
) -> None:
    """Time and check models on each device. Exits with 1 on a wrong result or a slowdown."""
    require(save is None or save.endswith(".json"), f"{save} must end in .json")
    for path in filter(None, (html, save)):
        # An address that cannot be used is refused before the work, and not after it.
        require(not disk.is_folder(path), f"{path} is a folder")
    earlier = tools.Benchmark.load(against) if against else None
    split = options.session_keywords(pin, None, memory_limit)
    with terminal.progress("starting") as show:
        benchmark = tools.bench(
            *(models or ()),
            feeds=feed,
            fetches=fetch,
            shapes=options.swept_shapes(shape),
            ranges=options.ranges(bounds),
            seed=seed,
            devices=",".join(device or ()),
            precisions=precision or (),
            pins=split["pins"],
            memory_limits=split["memory_limits"],
            peers=peer or (),
            tolerance=options.tolerances(tolerance),
            seconds=seconds,
            threads=threads,
            timeout=timeout,
            in_process=in_process,
            large=large,
            signature=signature,
            checkpoint=checkpoint,
            progress=show,
        )
    try:
        if save:
            benchmark.save(save)
        if earlier:
            benchmark = benchmark.against(earlier, threshold)
    finally:  # The measurements took time, so they are shown even if those steps fail.
        _print(benchmark, Format.JSON if as_json else form)
    if html:
        disk.write_bytes(html, tools.format_benchmark(benchmark, "html").encode())
    if not benchmark.ok:
        raise typer.Exit(1)


def _print(benchmark: tools.Benchmark, form: Format) -> None:
    if form is not Format.TABLE:
        print(tools.format_benchmark(benchmark, form), end="")
        return
    rows, facts = table(benchmark), setup(benchmark)
    terminal.table([*rows[0]], [[*row.values()] for row in rows], NUMBERS)
    terminal.say(*(f"{name}: {facts[name]}" for name in benchmark.earlier_setup))
