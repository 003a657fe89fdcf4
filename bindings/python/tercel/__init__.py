"""Tercel runs ONNX models. It has ONNX Runtime's names, so `import tercel as ort` works."""

from ._tercel import ModelMetadata, NodeArg, builtin_operators, isa, measure_peaks
from .binding import IOBinding, OrtValue
from .environment import (
    disable_telemetry_events,
    enable_telemetry_events,
    get_all_providers,
    get_available_providers,
    get_build_info,
    get_device,
    get_version_string,
    preload_dlls,
    set_default_logger_severity,
    set_default_logger_verbosity,
)
from .errors import TercelError
from .options import ExecutionMode, ExecutionOrder, GraphOptimizationLevel, RunOptions, SessionOptions
from .session import InferenceSession
from .switch import replace_onnxruntime

__version__ = get_version_string()

__all__ = [
    "ExecutionMode",
    "ExecutionOrder",
    "GraphOptimizationLevel",
    "IOBinding",
    "InferenceSession",
    "ModelMetadata",
    "NodeArg",
    "OrtValue",
    "RunOptions",
    "SessionOptions",
    "TercelError",
    "builtin_operators",
    "disable_telemetry_events",
    "enable_telemetry_events",
    "get_all_providers",
    "get_available_providers",
    "get_build_info",
    "get_device",
    "get_version_string",
    "isa",
    "measure_peaks",
    "preload_dlls",
    "replace_onnxruntime",
    "set_default_logger_severity",
    "set_default_logger_verbosity",
]
