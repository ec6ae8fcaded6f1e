"""A device for one execution provider. Its buffers are numpy arrays, which it never overwrites."""

from collections.abc import Hashable, Mapping, Sequence
from typing import Literal

import numpy as np
import onnx
import onnxruntime as ort

from tensorspan.backend import Device, Node, Program
from tensorspan.errors import UnimplementedError
from tensorspan_onnxruntime.model import MAX_INLINE_ELEMENTS, name_of, to_onnx

CPU = "CPUExecutionProvider"
# These send their work to a network service, so they are not devices of this machine.
REMOTE_PROVIDERS = {"AzureExecutionProvider"}
GPU_WORDS = ("cuda", "tensorrt", "rocm", "migraphx", "dml", "webgpu")
# CUDA's default is TF32, which is not accurate enough for float32.
PROVIDER_OPTIONS = {"CUDAExecutionProvider": {"use_tf32": "0"}}


class ProviderDevice(Device):
    """Runs each program as one onnxruntime session, on a single provider."""

    def __init__(self, provider: str) -> None:
        self.provider = provider
        self.word = provider.removesuffix("ExecutionProvider").lower()
        self.type = _type_of(self.word)
        self.description = f"onnxruntime {ort.__version__} with its {provider}"
        self._answers: dict[Hashable, bool | str] = {}

    def matches(self, words: Sequence[str]) -> bool:
        """Let a query name the provider, as `onnxruntime:openvino` does."""
        return all(word == self.word for word in words)

    def supports(self, node: Node) -> bool | str:
        """Translate the node, and ask the provider whether it has kernels for the result."""
        dtypes = tuple(value.dtype for value in (*node.inputs, node.output))
        if self.provider == CPU and np.float16 in dtypes:
            return "its CPU provider computes float16 in float32, and does not round between ops"
        try:
            model = to_onnx(Program(tuple(dict.fromkeys(node.inputs)), (node,), (node.output,)), {})
        except UnimplementedError as reason:
            return str(reason)
        # Kernels are chosen by op and dtype. A provider that also minds shapes declines later.
        key = (dtypes, tuple(x.op_type for x in model.graph.node))
        if key not in self._answers:
            try:
                self.open(model, {}, optimise=False)
                self._answers[key] = True
            except UnimplementedError:
                self._answers[key] = f"it has no kernel for {node.op} of {dtypes[0]}"
        return self._answers[key]

    def upload(self, array: np.ndarray) -> np.ndarray:
        """Copy the array. onnxruntime moves it to the provider's memory in each call."""
        return np.array(array, order="C")

    def download(self, buffer: np.ndarray) -> np.ndarray:
        """Copy the buffer."""
        return buffer.copy()

    def compile(self, program: Program) -> "CompiledProgram":
        """Return a function that opens its session at its first call, when it has the weights."""
        return CompiledProgram(self, program)

    def open(
        self, model: onnx.ModelProto, weights: Mapping[str, np.ndarray], *, optimise: bool = True
    ) -> ort.InferenceSession:
        """Open a session for `model`, whose external initializers are `weights`."""
        options = ort.SessionOptions()
        options.log_severity_level = 4  # Errors are raised, so they need not be printed too.
        # Each session has threads of its own, which would take time from the next if they spun.
        options.add_session_config_entry("session.force_spinning_stop", "1")
        if not optimise:
            options.graph_optimization_level = ort.GraphOptimizationLevel.ORT_DISABLE_ALL
        if self.provider != CPU:  # Work that the provider lacks is for tensorspan to place.
            options.add_session_config_entry("session.disable_cpu_ep_fallback", "1")
        values = [ort.OrtValue.ortvalue_from_numpy(array) for array in weights.values()]
        if values:
            options.add_external_initializers(list(weights), values)
        providers = [(self.provider, PROVIDER_OPTIONS.get(self.provider, {}))]
        try:
            return ort.InferenceSession(
                model.SerializeToString(), options, providers, enable_fallback=False
            )
        except MemoryError:
            raise
        except Exception as error:  # onnxruntime's exceptions share no narrower base class.
            raise UnimplementedError(f"onnxruntime declined the program: {error}") from error


class CompiledProgram:
    """A session whose initializers are the program's constant inputs, which it can prepack.

    If one of those gets another buffer, the session is opened again with that one as an ordinary
    input. So a variable that is trained costs one more compilation, and not one for each step.
    """

    def __init__(self, device: ProviderDevice, program: Program) -> None:
        self._device, self._program = device, program
        self._session: ort.InferenceSession | None = None
        self._initializers: dict[int, np.ndarray] = {}

    def __call__(self, *buffers: np.ndarray) -> list[np.ndarray]:
        """Run the session on the buffers that are not its initializers."""
        inputs = self._program.inputs
        if self._session is None:
            # A program of constants alone runs only once, so there is nothing to gain.
            runs_once = len(self._program.constant) == len(inputs)
            self._open({} if runs_once else {i: buffers[i] for i in self._program.constant})
        # The old buffers are still held, so no new one can have the identity of an old one.
        unchanged = {i: x for i, x in self._initializers.items() if x is buffers[i]}
        if len(unchanged) < len(self._initializers):
            self._open(unchanged)
        feeds = {name_of(x): buffers[i] for i, x in enumerate(inputs) if i not in unchanged}
        assert self._session is not None
        return self._session.run(None, feeds)

    def _open(self, initializers: dict[int, np.ndarray]) -> None:
        weights = {name_of(self._program.inputs[i]): x for i, x in initializers.items()}
        large = {name: x for name, x in weights.items() if x.size > MAX_INLINE_ELEMENTS}
        self._session = self._device.open(to_onnx(self._program, weights), large)
        self._initializers = initializers


def _type_of(word: str) -> Literal["CPU", "GPU", "ACCELERATOR"]:
    if word in ("cpu", "dnnl", "xnnpack"):
        return "CPU"
    return "GPU" if any(part in word for part in GPU_WORDS) else "ACCELERATOR"


def all_devices() -> list[Device]:
    """Return a device for each provider of the installed onnxruntime that works locally."""
    providers = ort.get_available_providers()
    return [ProviderDevice(provider) for provider in providers if provider not in REMOTE_PROVIDERS]
