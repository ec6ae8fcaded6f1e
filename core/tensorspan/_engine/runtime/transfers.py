"""The transfer cache: it moves residents between devices, and limits their spare copies."""

from __future__ import annotations

import functools
import itertools
import threading
import time
import weakref
from collections.abc import Callable, Collection, Mapping
from typing import TypeVar

from tensorspan._engine.planner.blame import backend_fault
from tensorspan._engine.runtime.report import RunReport
from tensorspan._engine.runtime.resident import HOST, Resident
from tensorspan.backend.device import Buffer, Device
from tensorspan.dtypes import NDArray
from tensorspan.errors import ResourceExhaustedError

_Result = TypeVar("_Result")


class TransferCache:
    """Makes the copies that a run needs, and evicts spare ones when they exceed `limit` bytes."""

    def __init__(self, limit: int | None) -> None:
        self._limit = limit
        self._lock = threading.RLock()
        self._clock = itertools.count()
        self._last_used: weakref.WeakKeyDictionary[Resident, dict[Device, int]] = (
            weakref.WeakKeyDictionary()
        )
        self._constants: weakref.WeakValueDictionary[int, Resident] = weakref.WeakValueDictionary()

    def constant(self, array: NDArray) -> Resident:
        """The one resident of an array that never changes, for as long as any plan uses it."""
        with self._lock:
            resident = self._constants.setdefault(id(array), Resident.on_host(array))
        resident.outlives_run = True
        return resident

    def keep(self, value: Resident) -> Resident:
        """Prepare `value` to outlive the run, as a variable's value or as a caller's resident.

        This is the rule for a resident's two flags:

        - A value that `outlives_run` never shares memory with an array of the caller's. So a host
          array is copied here, and `array` downloads a copy where it would otherwise lend one.
        - A value that `may_overwrite` has one variable as its only holder. Only a commit sets
          that flag, on the result of a sparse update. Keeping the value again gives it a second
          holder, so the flag is cleared here.
        """
        if not value.outlives_run:
            if value.host is not None:
                value = Resident.on_host(value.host.copy())
            value.outlives_run = True
            if len(value.copies) > 1:
                for device in value.copies:
                    self._note_use(value, device)
                self._trim()
        value.may_overwrite = False
        return value

    def buffers(
        self,
        values: Mapping[int, Resident],
        names: Mapping[int, str],
        device: Device,
        report: RunReport,
    ) -> list[Buffer]:
        """For each id in `names`, that value's copy on `device`, which is made if there is none."""
        buffers = []
        for key in names:
            value = values[key]
            buffer = value.copies.get(device)
            if buffer is None:
                buffer = self.copy_to(value, device, names[key], report)
            elif value.outlives_run:
                report.cache_hits += 1
                if self._limit is not None:
                    self._note_use(value, device)
            buffers.append(buffer)
        return buffers

    def copy_to(self, value: Resident, device: Device, name: str, report: RunReport) -> Buffer:
        """Give the value a copy on `device`, and return that."""
        start, host = time.perf_counter() if report.profiling else 0.0, value.host
        try:
            buffer = _copy(value, device) if host is None else device.borrow(host)
        except (MemoryError, ResourceExhaustedError):
            what = f"'{name}' ({value.nbytes:,} bytes)"
            buffer = self.with_room(functools.partial(_copy, value, device), device, what)
        except Exception as error:
            backend_fault(device, f"take '{name}'", error)
        value.copies[device] = buffer
        source = value.device if host is None else HOST
        report.copies.append((name, source, device.name, value.dtype, value.shape))
        if start:
            report.time_last_copy(start)
        if value.outlives_run:
            self._note_use(value, device)
            self._trim()
        return buffer

    def array(self, value: Resident, name: str, report: RunReport, shared: bool) -> NDArray:
        """The value on the host. Unless `shared`, the caller may change the array."""
        if value.host is not None:
            return value.host if shared else value.host.copy()
        start = time.perf_counter() if report.profiling else 0.0
        home, *_ = value.copies
        array = value.taken_from(home, shared or not value.outlives_run)
        report.copies.append((name, home.name, HOST, value.dtype, value.shape))
        if start:
            report.time_last_copy(start)
        return array

    def with_room(self, attempt: Callable[[], _Result], device: Device, what: str) -> _Result:
        """Free all that `device` can spare, and repeat an `attempt` that ran out of memory."""
        freed = self.evict([device])
        device.release_memory()
        try:
            return attempt()
        except (MemoryError, ResourceExhaustedError) as error:
            raise ResourceExhaustedError(
                f"{device.name} has no memory for {what}, even after freeing {freed:,} bytes of "
                f"spare copies: {error}"
            ) from None
        except Exception as error:
            backend_fault(device, f"find room for {what}", error)

    def cached(self) -> list[Resident]:
        """The kept values that have been copied to a device."""
        with self._lock:
            return list(self._last_used)

    def take_off(self, value: Resident, device: Device, report: RunReport) -> None:
        """Drop the value's copy on `device`. If that is its only copy, the host gets it first."""
        if value.host is None and list(value.copies) == [device]:
            value.may_overwrite = False
            value.host = self.array(value, "a value that made room", report, shared=False)
        value.copies.pop(device, None)

    def _note_use(self, value: Resident, device: Device) -> None:
        with self._lock:
            self._last_used.setdefault(value, {})[device] = next(self._clock)

    def _trim(self) -> None:
        if self._limit is not None:
            self.evict(keep_bytes=self._limit)

    def evict(self, devices: Collection[Device] | None = None, keep_bytes: int = 0) -> int:
        """Drop spare copies, least recently used first, and return how many bytes that freed."""
        with self._lock:
            spares = [
                (value, device)
                for value in list(self._last_used)
                for device in list(value.copies)
                if device is not value.home and (devices is None or device in devices)
            ]
            spares.sort(key=lambda spare: self._last_used[spare[0]].get(spare[1], -1))
            held = total = sum(value.nbytes for value, _ in spares)
            for value, device in spares:
                if held <= keep_bytes:
                    break
                value.copies.pop(device, None)
                held -= value.nbytes
        return total - held


def _copy(value: Resident, device: Device) -> Buffer:
    """A new buffer on `device`. It comes directly from another device where the backend can."""
    if value.host is not None:
        return device.borrow(value.host)
    home, *_ = value.copies
    direct = device.copy_from(home, value.copies[home])
    return device.borrow(value.taken_from(home, shared=True)) if direct is None else direct
