"""A session for one ONNX model, which is used as onnxruntime's is."""

from __future__ import annotations

import inspect
import os
import threading
import time
import warnings
from collections.abc import Callable, Mapping, Sequence
from typing import Any

from tensorspan._engine.formats import disk
from tensorspan._engine.formats.onnx import Port, ReadOptions, read_onnx
from tensorspan._engine.graph.tensor import Tensor
from tensorspan._engine.planner.placement.policy import DeviceList
from tensorspan._engine.runtime.session import DEVICES_VARIABLE, Session
from tensorspan.errors import (
    InvalidStateError,
    InvalidTypeError,
    InvalidValueError,
    UnimplementedError,
    require,
)
from tensorspan.onnx import description, environment, errors
from tensorspan.onnx.binding import IOBinding
from tensorspan.onnx.description import ModelMetadata, NodeArg
from tensorspan.onnx.options import RunOptions, SessionOptions
from tensorspan.onnx.ort_value import OrtValue
from tensorspan.onnx.providers import Providers, devices_for, in_use, with_options
from tensorspan.onnx.values import feed_converter, from_result

# These keywords of onnxruntime's concern only its own optimizer and providers.
_WITHOUT_EFFECT = {"disabled_optimizers", "enable_fallback", "read_config_from_model"}
_DATA_FOLDER = "session.model_external_initializers_file_folder_path"
_NO_FALLBACK = "session.disable_cpu_ep_fallback"


class InferenceSession:
    """Runs an ONNX model. Several threads may run it at once.

    Args:
        path_or_bytes: The model's path or remote address, or the bytes of its file.
        sess_options: onnxruntime's options.
        providers: Where to run, if neither `devices` nor `TENSORSPAN_DEVICES` says.
            `CPUExecutionProvider` alone means the CPU, and a GPU's provider means the GPUs first.
            Without any, the session chooses by cost.
        provider_options: A dict for each provider. `device_id` chooses one GPU.
        devices: Queries or devices, best first, as in `ts.Session`.
        **session_options: Any other keywords of `ts.Session`, such as `fallback`.
    """

    session: Session
    """The `ts.Session` that does the work."""

    def __init__(
        self,
        path_or_bytes: str | os.PathLike[str] | bytes,
        sess_options: SessionOptions | None = None,
        providers: Providers | None = None,
        provider_options: Sequence[Mapping[str, Any]] | None = None,
        devices: DeviceList | None = None,
        **session_options: Any,
    ) -> None:
        if not isinstance(path_or_bytes, str | os.PathLike | bytes):
            kind = type(path_or_bytes).__name__
            raise InvalidTypeError(f"a model is given as a path or as bytes, not as a {kind}")
        options = sess_options or SessionOptions()
        if not isinstance(options, SessionOptions):
            raise InvalidTypeError(f"sess_options must be a SessionOptions, not {options!r:.60}")
        source = path_or_bytes if isinstance(path_or_bytes, bytes) else os.fspath(path_or_bytes)
        reading = ReadOptions(
            initializers=options._initializers,
            data_folder=options._entries.get(_DATA_FOLDER),
            seed=environment.seed,
            open_scalars=True,
        )
        with errors.translated(errors.WHILE_LOADING):
            self._onnx_model = read_onnx(source, reading)
        description.fix_free_dimensions(self._onnx_model, options)
        self._feed_converters = {
            name: feed_converter(name, port.type)
            for name, port in (self._onnx_model.inputs | self._onnx_model.overridable).items()
            if not port.is_stand_in
        }
        # Published libraries read these from onnxruntime's sessions, private as they are.
        self._model_path = source if isinstance(source, str) else None
        self._sess_options = options
        self._inputs_meta = description.node_args(self._onnx_model.inputs)
        self._outputs_meta = description.node_args(self._onnx_model.outputs)
        self._providers: list[str] = []
        self._provider_options: dict[str, dict[str, str]] = {}

        self._asked_devices = devices
        self._session_keywords = _session_keywords(options, session_options)
        self._open_session(providers, provider_options)
        if options.optimized_model_filepath:
            self._save_model_copy(source, os.fspath(options.optimized_model_filepath))

    def _open_session(
        self, providers: Providers | None, options: Sequence[Mapping[str, Any]] | None
    ) -> None:
        asked, devices = with_options(providers, options), self._asked_devices
        if devices is None and not os.environ.get(DEVICES_VARIABLE, "").strip():
            devices = devices_for(asked)
        graph = self._onnx_model.graph
        self.session = Session(graph=graph, devices=devices, **self._session_keywords)
        self._provider_options = in_use(asked, self.session.list_devices())
        self._providers = list(self._provider_options)

    def _save_model_copy(self, source: str | bytes, path: str) -> None:
        is_changed = self._onnx_model.has_external_data or self._sess_options._initializers
        if is_changed or path.lower().endswith(".ort"):
            raise UnimplementedError(
                "optimized_model_filepath can only receive a copy of a model that is whole in one "
                "ONNX file; leave that option empty"
            )
        if isinstance(source, bytes):
            disk.write_bytes(path, source)
        else:
            disk.copy(source, path)

    def get_inputs(self) -> list[NodeArg]:
        """Describe the inputs that must be fed."""
        return list(self._inputs_meta)

    def get_overridable_initializers(self) -> list[NodeArg]:
        """Describe the inputs that may be fed, and otherwise have a value from the model."""
        return description.node_args(self._onnx_model.overridable)

    def get_outputs(self) -> list[NodeArg]:
        """Describe the outputs."""
        return list(self._outputs_meta)

    def get_modelmeta(self) -> ModelMetadata:
        """Return the model's metadata."""
        return description.metadata_of(self._onnx_model.header)

    def get_session_options(self) -> SessionOptions:
        """Return the options that the session was made with."""
        return self._sess_options

    def get_providers(self) -> list[str]:
        """Return the providers that stand for the session's devices. The CPU's is always last."""
        return list(self._providers)

    def get_provider_options(self) -> dict[str, dict[str, str]]:
        """Return the options that were given for each of `get_providers`."""
        return dict(self._provider_options)

    def set_providers(
        self,
        providers: Providers | None = None,
        provider_options: Sequence[Mapping[str, Any]] | None = None,
    ) -> None:
        """Replace `session` with one for other providers. `devices` still comes first."""
        self._open_session(providers, provider_options)

    def disable_fallback(self) -> None:
        """Do nothing, since a run that has failed is never tried again with other providers."""

    def enable_fallback(self) -> None:
        """Do nothing. The keyword `fallback` says whether numpy takes what devices refuse."""

    def end_profiling(self) -> str:
        """Stop profiling, write a Chrome trace of the last run, and return the file's name.

        The name is empty if no run was profiled.
        """
        was_on, self.session.profile_enabled = self.session.profile_enabled, False
        if not (was_on and self.session.last_run.profiling):
            return ""
        stamp = f"{time.strftime('%Y-%m-%d_%H-%M-%S')}_{time.time_ns() % 10**9:09}"
        path = f"{self._sess_options.profile_file_prefix}_{stamp}.json"
        self.session.last_run.write_trace(path)
        return path

    def run(
        self,
        output_names: Sequence[str] | None,
        input_feed: Mapping[str, Any],
        run_options: RunOptions | None = None,
    ) -> list[Any]:
        """Return the outputs that have these names, or all of them if none is named.

        An array or an `OrtValue` must have its input's dtype, while a list or a number is
        converted. A sequence is a list of arrays, a map is a dict, and an empty optional is None.
        """
        return self._run_model(output_names, input_feed, run_options, download=True)

    def run_async(
        self,
        output_names: Sequence[str] | None,
        input_feed: Mapping[str, Any],
        callback: Callable[[list[Any], Any, str], object],
        user_data: Any,
        run_options: RunOptions | None = None,
    ) -> None:
        """Run in a new thread, which then calls `callback(outputs, user_data, error_message)`."""
        feed = dict(input_feed)

        def run_and_report() -> None:
            try:
                outputs = self._run_model(output_names, feed, run_options, download=True)
            except Exception as error:
                callback([], user_data, str(error))
            else:
                callback(outputs, user_data, "")

        threading.Thread(target=run_and_report).start()

    def run_with_ort_values(
        self,
        output_names: Sequence[str] | None,
        input_dict_ort_values: Mapping[str, OrtValue],
        run_options: RunOptions | None = None,
    ) -> list[OrtValue]:
        """Run as `run` does, but leave the outputs on the devices that computed them."""
        results = self._run_model(output_names, input_dict_ort_values, run_options, download=False)
        return [OrtValue(result) for result in results]

    def io_binding(self) -> IOBinding:
        """Return a new, empty binding for `run_with_iobinding`."""
        return IOBinding(self)

    def run_with_iobinding(
        self, iobinding: IOBinding, run_options: RunOptions | None = None
    ) -> None:
        """Run on the bound inputs, and leave the outputs in the binding."""
        if not iobinding._outputs:
            raise InvalidStateError("no output is bound")
        names = list(iobinding._outputs)
        iobinding._receive(self._run_model(names, iobinding._inputs, run_options, download=False))

    def _run_model(
        self,
        names: Sequence[str] | None,
        feed: Mapping[str, Any],
        options: RunOptions | None,
        download: bool,
    ) -> list[Any]:
        model = self._onnx_model
        if names and isinstance(names, str):
            raise InvalidTypeError(f"output_names must be a list, such as ['{names}']")
        with errors.translated(errors.WHILE_FEEDING):
            feeds = self._session_feeds(feed)
            outputs = [_port(name, "output", model.outputs) for name in names or model.outputs]
        with errors.translated(errors.WHILE_RUNNING):
            if options is not None and options.terminate:
                raise InvalidStateError("the run was stopped, because its terminate flag is set")
            results = self.session.run([x.tensor for x in outputs], feeds, download=download)
            return [from_result(x, port) for x, port in zip(results, outputs, strict=True)]

    def _session_feeds(self, feed: Mapping[str, Any]) -> dict[Tensor, Any]:
        """Convert the feed. None counts as no value, and an input of a lacking type is left out."""
        model = self._onnx_model
        given = {name: value for name, value in feed.items() if value is not None}
        for name, port in model.inputs.items():
            if name not in given and name in self._feed_converters:
                is_optional = port.type.HasField("optional_type")
                require(is_optional, f"the input '{name}' is missing from the feed {list(feed)}")
                given[name] = None
        ports = {name: _port(name, "input", model.inputs, model.overridable) for name in given}
        return {
            port.tensor: self._feed_converters[name](given[name])
            for name, port in ports.items()
            if name in self._feed_converters
        }


def _session_keywords(options: SessionOptions, given: Mapping[str, Any]) -> dict[str, Any]:
    """Return the keywords for `Session`. As in onnxruntime, one that is unknown is no error."""
    known = inspect.signature(Session).parameters
    if unknown := sorted(given.keys() - known.keys() - _WITHOUT_EFFECT):
        warnings.warn(f"InferenceSession ignores the keywords {unknown}", stacklevel=3)
    keywords: dict[str, Any] = {"profile_enabled": options.enable_profiling}
    if options._entries.get(_NO_FALLBACK) == "1":
        keywords["fallback"] = False
    return keywords | {name: value for name, value in given.items() if name in known}


def _port(name: str, role: str, *groups: Mapping[str, Port]) -> Port:
    for ports in groups:
        if name in ports:
            return ports[name]
    raise InvalidValueError(f"the model has no {role} '{name}'; it has {list(groups[0])}")
