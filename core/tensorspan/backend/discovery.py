"""Finding the installed plugins. A broken one is set aside, and keeps its reason."""

from __future__ import annotations

import functools
import os
import re
import threading
from dataclasses import dataclass, field
from typing import Any

from tensorspan.backend.device import CONTRACT_VERSION, Backend, Cluster, Device
from tensorspan.errors import InvalidTypeError, InvalidValueError, UnavailableError

DISABLE_VARIABLE = "TENSORSPAN_DISABLE"
# Device queries give these words another meaning.
_RESERVED = frozenset(
    {"cpu", "gpu", "accelerator", "host", "device", "job", "replica", "task", "ts"}
)
_lock = threading.RLock()


@dataclass
class Plugin:
    """One entry point. `problem` says why it was set aside, if it was."""

    name: str
    backend: Backend | None = None
    ops: list[type] = field(default_factory=list)
    problem: str | None = None
    _devices: tuple[Device, ...] | None = None

    def devices(self) -> tuple[Device, ...]:
        """The plugin's devices, listed on first use. There are none if it was set aside."""
        with _lock:
            if self._devices is None:
                self._devices = ()  # A backend may list devices while it lists its own.
                try:
                    self._devices = self._named_devices()
                except (Exception, SystemExit) as error:
                    self.problem = f"listing its devices failed: {_describe(error)}"
                except KeyboardInterrupt:
                    self._devices = None
                    raise
            return self._devices

    def _named_devices(self) -> tuple[Device, ...]:
        if self.backend is None or self.problem:
            return ()
        devices = tuple(self.backend.devices())
        for index, device in enumerate(devices):
            if not isinstance(device, Device):
                raise TypeError(f"{device!r} is not a Device")
            device.backend, device.name = self.name, f"{self.name}:{index}"
        return devices


def plugins() -> tuple[Plugin, ...]:
    """Every installed plugin, by falling priority. This opens no driver."""
    with _lock:
        return _load_plugins()


def list_devices() -> list[Device]:
    """Every device of every backend that works: GPUs first, then by the backend's priority."""
    devices = [device for plugin in plugins() for device in plugin.devices()]
    return sorted(devices, key=lambda device: device.type != "GPU")


def list_local_devices() -> list[str]:
    """A query for each device, in tensor_stream's spelling: `job:localhost/ts:opencl:0`."""
    return [f"job:localhost/ts:{device.name}" for device in list_devices()]


def devices_of(backend: str) -> tuple[Device, ...] | None:
    """The devices of one backend, or None if no plugin has that name."""
    named = [plugin for plugin in plugins() if plugin.name == backend]
    for plugin in named:
        devices = plugin.devices()
        if plugin.problem is None:
            return devices
    if named:
        raise UnavailableError(f"the backend '{backend}' is set aside: {named[0].problem}")
    return None


def connect(target: object) -> Cluster:
    """The cluster that a session's target means, which the caller closes. "" means no cluster."""
    if target is None or (isinstance(target, str) and not target):
        return Cluster()
    for plugin in plugins():
        if plugin.backend and not plugin.problem and (cluster := plugin.backend.connect(target)):
            return cluster
    if not isinstance(target, str):
        raise InvalidTypeError(
            f"the target must be a cluster's address or client, not {target!r}; try graph="
        )
    set_aside = [f"; '{p.name}' is set aside: {p.problem}" for p in plugins() if p.problem]
    raise InvalidValueError(
        f"no backend connects to {target!r}; a Dask scheduler's address starts with tcp:// or "
        f"tls://{''.join(set_aside)}"
    )


@functools.cache
def _load_plugins() -> tuple[Plugin, ...]:
    # Imported here because it takes as long as the rest of the package.
    from importlib.metadata import entry_points

    def ours_first(entry_point: Any) -> tuple[bool, str]:
        return getattr(entry_point.dist, "name", "") != "tensorspan", entry_point.name

    disabled = {name.strip() for name in os.environ.get(DISABLE_VARIABLE, "").lower().split(",")}
    loaded: list[Plugin] = []
    for entry_point in sorted(entry_points(group="tensorspan"), key=ours_first):
        plugin = Plugin(entry_point.name.lower())
        if plugin.name not in disabled:
            try:
                _call_hooks(plugin, entry_point.load())
            except (Exception, SystemExit) as error:
                plugin.problem = f"loading it failed: {_describe(error)}"
        if disabled & {plugin.name, entry_point.name.lower()}:
            plugin.problem = f"{DISABLE_VARIABLE} turns it off"
        plugin.problem = plugin.problem or _objection(plugin, loaded)
        loaded.append(plugin)
    return tuple(sorted(loaded, key=lambda p: -p.backend.priority if p.backend else 0))


def _call_hooks(plugin: Plugin, module: object) -> None:
    import pluggy

    from tensorspan.backend import hooks

    # A manager for each plugin keeps one's failure from hiding the others' answers.
    manager = pluggy.PluginManager("tensorspan")
    manager.add_hookspecs(hooks)
    manager.register(module)
    manager.check_pending()
    for backend in manager.hook.tensorspan_backend():
        if not isinstance(backend, Backend):
            raise TypeError(f"tensorspan_backend returned {backend!r}, which is not a Backend")
        if not all(isinstance(n, int) for n in (backend.priority, backend.contract_version)):
            raise TypeError("a backend's priority and contract_version must be integers")
        plugin.name, plugin.backend = backend.name.lower(), backend
    plugin.ops = [op for ops in manager.hook.tensorspan_ops() for op in ops]


def _objection(plugin: Plugin, earlier: list[Plugin]) -> str | None:
    if plugin.backend is None:
        return None if plugin.ops else "it offers neither a backend nor ops"
    if plugin.backend.contract_version > CONTRACT_VERSION:
        return (
            f"it needs version {plugin.backend.contract_version} of the backend contract, and this "
            f"tensorspan has version {CONTRACT_VERSION}; upgrade tensorspan"
        )
    if not is_backend_name(plugin.name):
        return f"'{plugin.name}' cannot be a backend's name in a device query"
    if any(p.name == plugin.name and p.backend and not p.problem for p in earlier):
        return f"another plugin already has a backend named '{plugin.name}'"
    return None


def is_backend_name(name: str) -> bool:
    return re.fullmatch(r"[a-z][a-z0-9_]*", name) is not None and name not in _RESERVED


def _describe(error: BaseException) -> str:
    return f"{type(error).__name__}: {error}"
