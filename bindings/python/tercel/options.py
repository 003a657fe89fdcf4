"""Settings of a session and of a run."""

from __future__ import annotations

import enum
import os

from . import _tercel, environment, unserved
from .errors import InvalidArgument

TYPE_CHECKING = False  # Importing typing would take longer than the rest of the package.
if TYPE_CHECKING:
    from collections.abc import Callable, Mapping, Sequence
    from typing import Any, Literal

    from .binding import OrtValue
    from .devices import OrtEpDevice, OrtExecutionProviderDevicePolicy

    Delegate = Callable[[list[OrtEpDevice], dict[str, str], dict[str, str], int], Sequence[OrtEpDevice]]
    CustomOp = tuple[str, str, Callable[..., Any], Callable[..., Any] | None]


class GraphOptimizationLevel(enum.IntEnum):
    """ORT_DISABLE_ALL leaves the graph as it is written. Every other level turns all optimization on."""

    ORT_DISABLE_ALL = 0
    ORT_ENABLE_BASIC = 1
    ORT_ENABLE_EXTENDED = 2
    ORT_ENABLE_LAYOUT = 3
    ORT_ENABLE_ALL = 99


class ExecutionMode(enum.IntEnum):
    ORT_SEQUENTIAL = 0
    ORT_PARALLEL = 1


class ExecutionOrder(enum.IntEnum):
    DEFAULT = 0
    PRIORITY_BASED = 1
    MEMORY_EFFICIENT = 2


def _entry(entries: Mapping[str, str], key: str) -> str:
    if key not in entries:
        raise InvalidArgument(f"there is no configuration entry {key!r}")
    return entries[key]


class SessionOptions:
    intra_op_num_threads: int = 0
    """0 means one for each available physical core."""
    graph_optimization_level: GraphOptimizationLevel = GraphOptimizationLevel.ORT_ENABLE_ALL
    precision: Literal["default", "fast"] = "default"
    """"fast" allows 16-bit arithmetic in matrix multiplications. TERCEL_PRECISION sets the default."""
    skip_padding: bool = False
    """Skips the tokens that a mask marks as padding. TERCEL_SKIP_PADDING sets the default."""
    reference_kernels: bool = False
    """Runs the graph as it is written, on the slow reference kernels that define each operator."""
    keep_weights_mapped: bool = False
    """Reads weights from the mapped files to save memory. The files must not change during the session."""
    extra_outputs: Sequence[str] = ()
    """Names of tensors inside the model, which become outputs after its own."""
    enable_profiling: bool = False
    """Records every run, for InferenceSession.end_profiling()."""
    profile_file_prefix: str = "tercel_profile"
    optimized_model_filepath: str | os.PathLike[str] = ""
    """Where a session saves its model, simplified to standard operators."""
    use_per_session_threads: bool = True
    """If False, set_global_thread_pool_sizes() gives the number of threads."""
    log_severity_level: int = -1
    logid: str = ""

    # These tune ONNX Runtime's internals. They are accepted, and change nothing.
    inter_op_num_threads: int = 0
    execution_mode: ExecutionMode = ExecutionMode.ORT_SEQUENTIAL
    execution_order: ExecutionOrder = ExecutionOrder.DEFAULT
    enable_cpu_mem_arena: bool = True
    enable_mem_pattern: bool = True
    enable_mem_reuse: bool = True
    use_deterministic_compute: bool = False
    log_verbosity_level: int = 0

    # Methods replace these instead of mutating them, so a shallow copy of the options is a snapshot.
    _entries: Mapping[str, str] = {}
    _fixed_sizes: Mapping[str, int] = {}
    _denotations: Sequence[str] = ()
    _custom_ops: Sequence[CustomOp] = ()
    _libraries: Sequence[str] = ()
    _initializers: Mapping[str, Any] = {}
    _external_files: Mapping[str, Any] = {}
    _providers: Sequence[tuple[str, dict[str, str]]] = ()
    _selection: OrtExecutionProviderDevicePolicy | Delegate | None = None

    def __init__(self) -> None:
        self.precision = _tercel.default_precision()
        self.skip_padding = _tercel.default_skip_padding()

    def __setattr__(self, name: str, value: object) -> None:
        """Refuses a misspelt setting, which would otherwise be lost in silence."""
        if type(self) is SessionOptions and not name.startswith("_") and not hasattr(SessionOptions, name):
            raise AttributeError(f"SessionOptions has no setting {name!r}")
        super().__setattr__(name, value)

    def add_session_config_entry(self, key: str, value: str) -> None:
        self._entries = {**self._entries, key: value}

    def get_session_config_entry(self, key: str) -> str:
        return _entry(self._entries, key)

    def add_free_dimension_override_by_name(self, name: str, size: int) -> None:
        """Fixes an input size that the model names, such as "batch"."""
        self._fixed_sizes = {**self._fixed_sizes, name: size}

    def add_free_dimension_override_by_denotation(self, denotation: str, size: int) -> None:
        self._denotations = [*self._denotations, denotation]

    def add_initializer(self, name: str, ortvalue: OrtValue) -> None:
        """Replaces the model's initializer of this name, whose external data need then not exist."""
        if name in self._initializers:
            raise InvalidArgument(f"the initializer {name!r} is given twice")
        self._initializers = {**self._initializers, name: ortvalue.numpy()}

    def add_external_initializers(self, names: Sequence[str], ortvalues: Sequence[OrtValue]) -> None:
        for name, ortvalue in zip(names, ortvalues, strict=True):
            self.add_initializer(name, ortvalue)

    def add_external_initializers_from_files_in_memory(
        self, names: Sequence[str], buffers: Sequence[Any], lengths: Sequence[int]
    ) -> None:
        """Supplies the contents of external data files, under the file names that the model uses."""
        import numpy as np

        for name, buffer, length in zip(names, buffers, lengths, strict=True):
            self._external_files = {**self._external_files, name: np.frombuffer(buffer, np.uint8, length)}

    def add_provider(self, name: str, options: Mapping[str, str]) -> None:
        """Adds a provider for sessions that are given no `providers` argument."""
        self._providers = [*self._providers, (name, dict(options))]

    def add_provider_for_devices(self, devices: Sequence[OrtEpDevice], options: Mapping[str, str]) -> None:
        from .devices import providers_for

        if len({device.ep_name for device in devices}) != 1:
            raise InvalidArgument("give one or more devices of one provider")
        self._providers = [*self._providers, *providers_for(devices, options)]

    def set_provider_selection_policy(self, policy: OrtExecutionProviderDevicePolicy) -> None:
        """Makes a session without providers use the best device of the policy's kind, or else the CPU."""
        from .devices import OrtExecutionProviderDevicePolicy

        self._selection = OrtExecutionProviderDevicePolicy(policy)

    def set_provider_selection_policy_delegate(self, delegate: Delegate) -> None:
        """Lets `delegate(devices, {}, {}, max_count)` choose the devices of a session without providers."""
        self._selection = delegate

    def has_providers(self) -> bool:
        return bool(self._providers) or self._selection is not None

    def _selected_providers(self) -> Sequence[tuple[str, dict[str, str]]]:
        if self._providers or self._selection is None:
            return self._providers
        from .devices import OrtEpDevice, get_ep_devices, providers_for

        if not callable(self._selection):
            return providers_for([OrtEpDevice(*_tercel.device_for_policy(int(self._selection)))], {})
        devices = get_ep_devices()
        if chosen := self._selection(devices, {}, {}, len(devices)):
            return providers_for(chosen, {})
        raise InvalidArgument(
            "the selection delegate must choose one or more of the devices that it is given"
        )

    def register_custom_ops_library(self, path: str | os.PathLike[str]) -> None:
        """Adds the operators of a library that was built for ONNX Runtime."""
        _tercel.check_library(os.fsdecode(path))
        self._libraries = [*self._libraries, os.fsdecode(path)]

    def register_custom_op(
        self, domain: str, name: str, run: Callable[..., Any], infer: Callable[..., Any] | None = None
    ) -> None:
        """Adds an operator, which takes precedence over a built-in one.

        `run(*inputs, **attributes)` returns an array, or a tuple of them. `infer(*types, **attributes)` is
        given a (dtype, shape) pair for each input, and returns one, or a list of them. Without it an output
        has the type that the model declares, or else the element type of the first input.
        """
        others = [op for op in self._custom_ops if op[:2] != (domain, name)]
        self._custom_ops = [*others, (domain, name, run, infer)]

    set_load_cancellation_flag = unserved.method(
        "set_load_cancellation_flag", "a load always runs to its end"
    )
    set_ep_context_data_read_func = unserved.method("set_ep_context_data_read_func", unserved.COMPILING)
    clear_ep_context_data_read_func = environment.accept

    def _copy(self) -> SessionOptions:
        copy = SessionOptions()
        copy.__dict__.update(self.__dict__)
        return copy

    def _settings(self) -> dict[str, Any]:
        """Returns the settings for the extension, which parses them with the same code as the C library."""
        own_entries = {
            "tercel.precision": self.precision,
            "tercel.skip_padding": "1" if self.skip_padding else "0",
            "tercel.reference_kernels": "1" if self.reference_kernels else "0",
        }
        return {
            **environment.settings(),
            "threads": self.intra_op_num_threads,
            "uses_global_threads": not self.use_per_session_threads,
            "level": int(self.graph_optimization_level),
            "entries": {**own_entries, **self._entries},
            "severity": self.log_severity_level,
            "log_id": self.logid,
            "saved_model_path": os.fsdecode(self.optimized_model_filepath),
            "profile_prefix": os.fsdecode(self.profile_file_prefix) if self.enable_profiling else None,
            "keep_weights_mapped": bool(self.keep_weights_mapped),
            "extra_outputs": self.extra_outputs,
            "fixed_sizes": self._fixed_sizes,
            "denotations": self._denotations,
            "custom_operators": self._custom_ops,
            "libraries": self._libraries,
            "initializers": self._initializers,
            "external_files": self._external_files,
            "providers": [],
        }


class RunOptions(_tercel.RunOptions):
    """Setting `terminate`, from any thread, ends the runs that were given these options."""

    # These are accepted, and change nothing.
    log_severity_level: int = -1
    log_verbosity_level: int = 0
    logid: str = ""
    only_execute_path_to_fetches: bool = False

    def __init__(self) -> None:
        super().__init__()
        self._entries: dict[str, str] = {}

    def add_run_config_entry(self, key: str, value: str) -> None:
        self._entries[key] = value

    def get_run_config_entry(self, key: str) -> str:
        return _entry(self._entries, key)

    add_active_adapter = unserved.method("add_active_adapter", unserved.ADAPTERS)
