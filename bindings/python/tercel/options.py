"""Settings of a session and of a run."""

from __future__ import annotations

import enum
import os
import warnings

from . import _tercel, errors
from .errors import InvalidArgument

TYPE_CHECKING = False  # Importing typing would take longer than the rest of the package.
if TYPE_CHECKING:
    from collections.abc import Callable, Sequence
    from typing import Any, Literal

    CustomOp = tuple[str, str, Callable[..., Any], Callable[..., Any] | None]

_EXTERNAL_DATA_KEY = "session.model_external_initializers_file_folder_path"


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


def _entry(entries: dict[str, str], key: str) -> str:
    if key not in entries:
        raise InvalidArgument(f"there is no configuration entry {key!r}")
    return entries[key]


class SessionOptions:
    intra_op_num_threads: int = 0
    """0 means as many as the process may run at once."""
    graph_optimization_level: GraphOptimizationLevel = GraphOptimizationLevel.ORT_ENABLE_ALL
    precision: Literal["default", "fast"] = "default"
    """Set to "fast" to allow 16-bit products."""
    reference_kernels: bool = False
    """Runs the graph as it is written, on the plain and slow kernels that define each operator."""
    keep_weights_mapped: bool = False
    """Saves memory, but the model's files must then not change while the session lives."""
    extra_outputs: Sequence[str] = ()
    """Names of tensors inside the model, which become outputs after its own."""
    enable_profiling: bool = False
    """Records every run, for InferenceSession.end_profiling()."""
    profile_file_prefix: str = "tercel_profile"

    # These tune ONNX Runtime's internals. They are accepted, and change nothing.
    inter_op_num_threads: int = 0
    execution_mode: ExecutionMode = ExecutionMode.ORT_SEQUENTIAL
    execution_order: ExecutionOrder = ExecutionOrder.DEFAULT
    enable_cpu_mem_arena: bool = True
    enable_mem_pattern: bool = True
    enable_mem_reuse: bool = True
    use_deterministic_compute: bool = False
    use_per_session_threads: bool = True
    log_severity_level: int = -1
    log_verbosity_level: int = 0
    logid: str = ""
    # This would have ONNX Runtime write a file, so setting it warns.
    optimized_model_filepath: str | os.PathLike[str] = ""

    def __init__(self) -> None:
        self._entries: dict[str, str] = {}
        self._fixed_sizes: dict[str, int] = {}
        self._custom_ops: list[CustomOp] = []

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
        warnings.warn(f"the size denoted {denotation!r} stays free; override it by name", stacklevel=2)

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

    def _copy(self) -> SessionOptions:
        """A snapshot; the methods above replace their containers so that it stays one."""
        copy = SessionOptions()
        copy.__dict__.update(self.__dict__)
        return copy

    def _settings(self) -> dict[str, Any]:
        # ONNX Runtime ignores these entries, so a program that runs on both engines can set them.
        precision = self._entries.get("tercel.precision", self.precision)
        reference = self._entries.get("tercel.reference_kernels", "1" if self.reference_kernels else "0")
        if precision not in ("default", "fast"):
            raise InvalidArgument(f'precision must be "default" or "fast", not {precision!r}')
        if reference not in ("0", "1"):
            raise InvalidArgument(f'tercel.reference_kernels must be "0" or "1", not {reference!r}')
        if self._entries.get("session.gqa_value_layout", "BNSH") != "BNSH":
            raise errors.NotImplemented("session.gqa_value_layout cannot change the model's own layout")
        if self.optimized_model_filepath:
            warnings.warn("Tercel optimizes at each load, and writes no optimized model", stacklevel=4)
        return {
            "threads": max(self.intra_op_num_threads, 0),
            "optimize": self.graph_optimization_level != GraphOptimizationLevel.ORT_DISABLE_ALL,
            "reference": reference == "1",
            "fast": precision == "fast",
            "keep_weights_mapped": bool(self.keep_weights_mapped),
            "external_data_folder": self._entries.get(_EXTERNAL_DATA_KEY, ""),
            "extra_outputs": self.extra_outputs,
            "fixed_sizes": self._fixed_sizes,
            "custom_operators": self._custom_ops,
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
