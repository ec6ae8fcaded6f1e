"""The session: a graph's runs, and the state that lasts between them."""

from __future__ import annotations

import contextlib
import os
import threading
import weakref
from collections.abc import Iterator, Mapping, Sequence
from types import TracebackType
from typing import Any, Self

import numpy as np

from tensorspan._engine.graph.graph import Graph
from tensorspan._engine.graph.op import UNSET
from tensorspan._engine.graph.operation import Operation
from tensorspan._engine.graph.scopes import get_default_graph
from tensorspan._engine.graph.tensor import Tensor
from tensorspan._engine.ops.sources import as_array
from tensorspan._engine.planner import build_routine
from tensorspan._engine.planner.blame import backend_fault
from tensorspan._engine.planner.ir import Routine
from tensorspan._engine.planner.lowering.precision import narrow_type
from tensorspan._engine.planner.passes.pins import Pins
from tensorspan._engine.planner.placement.policy import DeviceList, Policy, named_devices
from tensorspan._engine.runtime import observers
from tensorspan._engine.runtime.config import ConfigProto, refuse_unsupported, visible_gpus
from tensorspan._engine.runtime.explain import Explanation, explain
from tensorspan._engine.runtime.feeds import fed_value, flat_feeds, is_nested
from tensorspan._engine.runtime.fetches import LEAVES, ResolvedFetches, leaves, rebuilt, resolve
from tensorspan._engine.runtime.lru import LruCache
from tensorspan._engine.runtime.plan import Plan
from tensorspan._engine.runtime.report import RunReport
from tensorspan._engine.runtime.resident import Resident
from tensorspan._engine.runtime.run import Run
from tensorspan._engine.runtime.state import SessionState
from tensorspan.backend import discovery, queries
from tensorspan.backend.device import Device, missing_dtype
from tensorspan.dtypes import DType, as_dtype, is_numeric, with_plain_bools
from tensorspan.errors import (
    InvalidStateError,
    InvalidTypeError,
    InvalidValueError,
    ResourceExhaustedError,
    UnimplementedError,
    require,
)

__all__ = ["InteractiveSession", "Session", "get_default_session"]

DEVICES_VARIABLE = "TENSORSPAN_DEVICES"
FALLBACK_VARIABLE = "TENSORSPAN_FALLBACK"
_OFF = ("0", "false", "no", "off")


class _PerThread(threading.local):
    def __init__(self) -> None:
        self.sessions: list[Session] = []


_defaults = _PerThread()


class Session:
    """Runs parts of a graph on the machine's devices, and holds the graph's variables.

    Args:
        target: The address or the client of a cluster, whose devices can then be pinned.
        graph: The graph to run. Without one, this is the default graph.
        config: TensorFlow's options.
        devices: Queries or devices, best first. Without them, and without `TENSORSPAN_DEVICES`,
            the session chooses by cost.
        fallback: Whether numpy takes what the listed devices refuse. It does unless
            `TENSORSPAN_FALLBACK` is 0.
        allow_soft_placement: Whether a pin that cannot be met moves to the nearest device.
        log_device_placement: Print each op's device when the op is placed or moved.
        profile_enabled: Time each kernel, for `last_run.kernels`.
        cache_bytes: The most memory that spare copies of values may take.
        max_plans: How many sets of fetches are kept compiled, and how many stages for each.
        memory_limits: For each query, the bytes that the session may use on each device that it
            matches. A model that is larger is cut into parts over several devices.
        pins: For each shell-style pattern, the device for the ops whose names match it.
        precision: "float16" or "bfloat16" runs the matmuls, convolutions and attention of a float32
            graph in that type. Feeds, results and variables keep their dtypes.

    Example:
        >>> x = ts.placeholder(ts.float32, [None])
        >>> with ts.Session(devices=["numpy"]) as sess:
        ...     print(sess.run(x * 2, {x: [1, 2]}))
        [2. 4.]
    """

    def __init__(
        self,
        target: object = "",
        graph: Graph | None = None,
        config: ConfigProto | None = None,
        *,
        devices: DeviceList | None = None,
        fallback: bool | None = None,
        allow_soft_placement: bool = False,
        log_device_placement: bool = False,
        profile_enabled: bool = False,
        cache_bytes: int | None = None,
        max_plans: int = 64,
        memory_limits: Mapping[str | Device, int] | None = None,
        pins: Mapping[str, str | Device] | None = None,
        precision: str | DType | None = None,
    ) -> None:
        require(max_plans > 0, "max_plans must be at least 1")
        require(cache_bytes is None or cache_bytes >= 0, "cache_bytes must not be negative")
        config = config or ConfigProto()
        if not isinstance(config, ConfigProto):
            raise InvalidTypeError(f"config must be a ConfigProto, not {config!r}")
        refuse_unsupported(config)
        if fallback is None:
            fallback = os.environ.get(FALLBACK_VARIABLE, "").strip().lower() not in _OFF
        cluster = discovery.connect(target)
        # A finalizer also disconnects a session that fails to start, or is never closed.
        self._disconnect = weakref.finalize(self, cluster.close)
        if devices is None:
            devices = os.environ.get(DEVICES_VARIABLE, "")
        soft = allow_soft_placement or config.allow_soft_placement
        gpus, cpus = visible_gpus(config), config.device_count.get("CPU", 1)
        listed = named_devices(devices, cluster.devices, gpus)
        policy = Policy(listed, fallback, soft, cluster.devices, gpus, cpus, narrow_type(precision))
        policy.limit_memory(memory_limits or {})

        self.graph = graph or get_default_graph()
        self._pins = Pins({} if pins is None else pins)
        policy.require_devices(self._pins.queries)
        if pins and self.graph.get_operations():  # An empty graph is checked at its first run.
            self._pins.require_matches(self.graph)
        self.profile_enabled = profile_enabled
        self.last_run = RunReport()
        self._state = SessionState(
            policy,
            cache_bytes=cache_bytes,
            log_placement=log_device_placement or config.log_device_placement,
        )
        self._max_plans = max_plans
        self._plans: LruCache[tuple[ResolvedFetches, Plan]] = LruCache(max_plans)
        self._scopes = contextlib.ExitStack()
        self._closed = False

    @property
    def graph_def(self) -> Any:
        """The session's graph, as a `GraphDef`."""
        return self.graph.as_graph_def()

    def run(
        self,
        fetches: Any,
        feed_dict: Mapping[Any, Any] | None = None,
        options: None = None,
        run_metadata: None = None,
        *,
        download: bool = True,
        log_intermediates: bool = False,
    ) -> Any:
        """Compute `fetches`, and return their values in the same nesting.

        A fetch is a tensor, an operation or the name of one, and an operation gives None.
        `feed_dict` gives values to placeholders or to any other tensors. With `download=False` the
        results stay on their devices, as `Resident`s. `log_intermediates` records every tensor in
        `last_run.intermediates`. If the run fails, it changes no variable.

        Example:
            >>> x = ts.placeholder(ts.int32, [])
            >>> results = ts.Session().run({"sum": x + 1, "both": [x, -x]}, {x: 2})
            >>> print(results["sum"], *results["both"])
            3 2 -2
        """
        if options is not None or run_metadata is not None:
            raise UnimplementedError("for `options` and `run_metadata`, see `last_run` instead")
        is_flat = type(fetches) is list and LEAVES.issuperset(map(type, fetches))
        wanted = fetches if is_flat else (fetches,) if type(fetches) in LEAVES else leaves(fetches)
        asked, plan, feeds = self._prepare(wanted, feed_dict, download, log_intermediates)
        report = RunReport(self.profile_enabled)
        try:
            if log_intermediates:
                with observers.logging_to(report):
                    values = Run(self._state, report).execute(plan, feeds, download=download)
            else:
                values = Run(self._state, report).execute(plan, feeds, download=download)
            if not download:
                for i, value in enumerate(values):
                    if not value.copies:
                        self._settle(value, plan.routine.outputs[i].name, report)
        finally:
            self.last_run = report  # Set only now, so that no thread reads half of a report.
        values.append(None)  # An operation has the position -1.
        if type(fetches) in LEAVES:
            return values[asked.positions[0]]
        results = map(values.__getitem__, asked.positions)
        return [*results] if is_flat else rebuilt(fetches, results)

    def _settle(self, value: Resident, name: str, report: RunReport) -> None:
        """Give a device to a result that no device has touched, such as a constant."""
        if value.dtype != object:
            device, *_ = self._state.policy.listed or queries.find_devices("cpu")
            if not missing_dtype(device, [value.dtype]):
                self._state.transfers.copy_to(value, device, name, report)

    def _prepare(
        self, wanted: Sequence[Any], feed_dict: Mapping[Any, Any] | None, download: bool, logs: bool
    ) -> tuple[ResolvedFetches, Plan, list[Resident]]:
        """Find or make the plan for the `wanted` leaves of the fetches, and convert the feeds."""
        feeds = {} if feed_dict is None else feed_dict
        if type(feeds) is not dict and not isinstance(feeds, Mapping):
            raise InvalidTypeError(f"feed_dict must map tensors to values, but is {feeds!r:.60}")
        graph = self.graph
        key = (*wanted, None, *feeds, download, logs, len(graph.breakpoints), graph._repin_count)
        entry = self._plans.get(key)
        if entry is None:
            self._require_open()
            if is_nested(feeds):
                return self._prepare(wanted, flat_feeds(feeds), download, logs)
            asked = resolve(graph, wanted, [*feeds])
            self._pins.require_matches(graph)
            watchers = observers.observers(graph, logs)
            plan = Plan(
                build_routine(asked.feeds, asked.tensors, asked.operations, watchers, self._pins),
                self._state.policy,
                max_stages=self._max_plans,
                commits=True,
                downloads=download,
            )
            entry = self._plans.put(key, (asked, plan))
        asked, plan = entry
        return asked, plan, [*map(fed_value, asked.feeds, feeds.values())]

    def explain(self, fetches: Any, feed_dict: Mapping[Any, Any] | None = None) -> Explanation:
        """Where `run` would do the work, and what it would copy. Nothing is built or run."""
        _, plan, feeds = self._prepare(leaves(fetches), feed_dict, download=True, logs=False)
        return explain(self._state, plan, feeds)

    def put(self, value: Any, device: str | Device) -> Resident:
        """A copy of `value` that stays on `device`, to be fed to any number of runs."""
        self._require_open()
        policy = self._state.policy
        chosen, *_ = queries.find_devices(device, policy.listed, policy.remote, policy.gpus)
        array = (
            np.asarray(value) if isinstance(value, np.ndarray | Resident) else as_array(value, None)
        )
        if not is_numeric(array.dtype) or array.dtype != as_dtype(array.dtype).numpy:
            raise InvalidTypeError(f"a device cannot hold an array of {array.dtype}")
        if reason := missing_dtype(chosen, [array.dtype]):
            raise InvalidTypeError(f"{chosen.name} cannot hold the array: {reason}")
        transfers, array = self._state.transfers, with_plain_bools(array)
        try:
            buffer = chosen.upload(array)
        except (MemoryError, ResourceExhaustedError):
            what = f"{array.nbytes:,} bytes"
            buffer = transfers.with_room(lambda: chosen.upload(array), chosen, what)
        except Exception as error:
            backend_fault(chosen, "take an array", error)
        return transfers.keep(Resident(array.dtype, array.shape, None, {chosen: buffer}))

    def list_devices(self) -> list[Device]:
        """The devices that the session may use for ops that are not pinned, then its cluster's."""
        policy = self._state.policy
        return list(
            dict.fromkeys(
                [*(policy.listed or queries.automatic_devices(policy.gpus)), *policy.remote]
            )
        )

    def clear_cache(self) -> None:
        """Give back the memory of plans and of spare copies. Variables keep their values."""
        self._plans.clear()
        self.last_run.forget_plans()
        self._state.policy.budgets.learnt.clear()
        self._state.release_memory()

    def close(self) -> None:
        """Give back all memory. Results stay valid, except residents on a cluster."""
        self._closed = True
        self._plans.clear()
        self.last_run.forget_plans()
        self._state.close()
        self._disconnect()

    def _require_open(self) -> None:
        if self._closed:
            raise InvalidStateError("attempted to use a closed Session")

    @contextlib.contextmanager
    def as_default(self) -> Iterator[Self]:
        """Make `Tensor.eval` and `Operation.run` use this session."""
        sessions = _defaults.sessions
        sessions.append(self)
        try:
            yield self
        finally:
            del sessions[~sessions[::-1].index(self)]

    def __enter__(self) -> Self:
        self._scopes.enter_context(self.graph.as_default())
        return self._scopes.enter_context(self.as_default())

    def __exit__(
        self, kind: type[BaseException] | None, error: BaseException | None, _: TracebackType | None
    ) -> None:
        self._scopes.close()
        self.close()


class InteractiveSession(Session):
    """A session that is the default one from its creation until it is closed."""

    def __init__(
        self,
        target: object = "",
        graph: Graph | None = None,
        config: ConfigProto | None = None,
        **options: Any,
    ) -> None:
        super().__init__(target, graph, config, **options)
        self._scopes.enter_context(self.as_default())
        if graph is not None:
            self._scopes.enter_context(graph.as_default())

    def close(self) -> None:
        """Stop being the default session, and give back all memory."""
        self._scopes.close()
        super().close()


def get_default_session() -> Session | None:
    """The innermost session that this thread has entered or made the default, if there is one."""
    return _defaults.sessions[-1] if _defaults.sessions else None


def pure_form(
    session: Session, fetches: Any, feed_dict: Mapping[Any, Any] | None
) -> tuple[Routine, list[Resident]]:
    """What a run would compute, and its inputs: the feeds, then copies of the variables."""
    _, plan, feeds = session._prepare(leaves(fetches), feed_dict, download=True, logs=False)
    variables = session._state.variables
    with variables.writing:
        state = variables.current(plan.routine.reads)
        copies = [x if x.dtype == UNSET else Resident.on_host(x.numpy()) for x in state]
    for copy in copies:
        copy.outlives_run = True
    return plan.routine, [Resident.on_host(x.numpy()) if x.home else x for x in feeds] + copies


def evaluate(fetch: Tensor | Operation, feed_dict: Any, session: Session | None) -> Any:
    """Run one fetch for `Tensor.eval` or `Operation.run`."""
    if fetch.graph.eager and not feed_dict:
        return fetch.graph.eager.value(fetch)
    session = session or get_default_session()
    if session is None:
        raise InvalidValueError(
            f"cannot run '{fetch.name}': there is no default session; pass one, "
            "or use `with Session() as sess`"
        )
    return session.run(fetch, feed_dict)
