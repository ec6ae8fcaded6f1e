"""Finding the installed plugins and their devices.

Plugins are loaded once in a process, from the entry points in the group `tensorspan`. Their devices
are listed later, on first use, because listing may open a driver.

Installing a plugin must never break a script. So a plugin that fails is *set aside*: it offers no
devices, and keeps the reason for whoever asks for it by name.
"""

from __future__ import annotations

import functools
import os
import re
import threading
from dataclasses import dataclass, field
from typing import Any

from tensorspan.backend.device import CONTRACT_VERSION, Backend, Cluster, Device
from tensorspan.errors import InvalidTypeError, InvalidValueError, UnavailableError

# The environment variable that names the plugins to turn off, separated by commas.
DISABLE_VARIABLE = "TENSORSPAN_DISABLE"
# These words have a meaning of their own in device queries, so no backend may be named after one.
_QUERY_KEYWORDS = frozenset(
    {"cpu", "gpu", "accelerator", "host", "device", "job", "replica", "task", "ts"}
)
_lock = threading.RLock()


@dataclass
class Plugin:
    """One installed plugin, with the backend, the graph ops and the peers that it offers."""

    name: str
    backend: Backend | None = None
    ops: list[type] = field(default_factory=list)
    problem: str | None = None
    """The reason why the plugin was set aside, or None if it works."""
    peers: dict[str, str] = field(default_factory=dict)
    """The path of each peer's script, by the peer's name."""
    _devices: tuple[Device, ...] | None = None

    def devices(self) -> tuple[Device, ...]:
        """Return the plugin's devices, listing them on first use. A plugin set aside has none."""
        with _lock:
            if self._devices is None:
                # A backend may ask for all devices while it lists its own. Setting this first
                # keeps that call from coming back here for ever.
                self._devices = ()
                try:
                    self._devices = self._named_devices()
                except (Exception, SystemExit) as error:
                    self.problem = f"listing its devices failed: {_describe(error)}"
                except KeyboardInterrupt:
                    self._devices = None
                    raise
            return self._devices

    def _named_devices(self) -> tuple[Device, ...]:
        """Ask the backend for its devices, and name each by its position, as in `opencl:0`."""
        if self.backend is None or self.problem:
            return ()
        devices = tuple(self.backend.devices())
        for index, device in enumerate(devices):
            if not isinstance(device, Device):
                raise TypeError(f"{device!r} is not a Device")
            device.backend, device.name = self.name, f"{self.name}:{index}"
        return devices


def plugins() -> tuple[Plugin, ...]:
    """Return every installed plugin, highest priority first. This opens no driver."""
    with _lock:
        return _load_plugins()


def list_devices() -> list[Device]:
    """Return the devices of every working backend: GPUs first, then by the backend's priority."""
    devices = [device for plugin in plugins() for device in plugin.devices()]
    return sorted(devices, key=lambda device: device.type != "GPU")


def list_local_devices() -> list[str]:
    """Return a query for each device, in tensor_stream's spelling: `job:localhost/ts:opencl:0`."""
    return [f"job:localhost/ts:{device.name}" for device in list_devices()]


def devices_of(backend: str) -> tuple[Device, ...] | None:
    """Return the devices of the named backend, or None if no plugin has that name.

    If the backend was set aside, raise `UnavailableError` with the reason.
    """
    named = [plugin for plugin in plugins() if plugin.name == backend]
    for plugin in named:
        devices = plugin.devices()
        if plugin.problem is None:
            return devices
    if named:
        raise UnavailableError(f"the backend '{backend}' is set aside: {named[0].problem}")
    return None


def connect(target: object) -> Cluster:
    """Connect to the cluster that a session's `target` refers to. The caller must close it.

    The first backend that recognises the target makes the connection. The targets None and "" give
    a cluster without devices.
    """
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
    """Import each plugin and call its hooks. Ours load first, so that they win a clash of names."""
    # Importing this module takes as long as the rest of tensorspan, so it is done late.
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
        plugin.problem = plugin.problem or _reason_to_reject(plugin, loaded)
        loaded.append(plugin)
    return tuple(sorted(loaded, key=lambda p: -p.backend.priority if p.backend else 0))


def _call_hooks(plugin: Plugin, module: object) -> None:
    """Fill in the plugin's name, backend, ops and peers from the hooks in its `module`."""
    import pluggy

    from tensorspan.backend import hooks

    # Each plugin has its own manager, so that one plugin's failure cannot hide another's answer.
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
    for peers in manager.hook.tensorspan_peers():
        plugin.peers = {name: os.fspath(script) for name, script in peers.items()}


def _reason_to_reject(plugin: Plugin, earlier: list[Plugin]) -> str | None:
    """Return why a plugin that loaded must be set aside, or None if it can be used."""
    if plugin.backend is None:
        return None if plugin.ops or plugin.peers else "it offers neither a backend nor ops"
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
    """Return whether a device query could name a backend called `name`."""
    return re.fullmatch(r"[a-z][a-z0-9_]*", name) is not None and name not in _QUERY_KEYWORDS


def _describe(error: BaseException) -> str:
    """Return an exception's type and message as one string."""
    return f"{type(error).__name__}: {error}"
