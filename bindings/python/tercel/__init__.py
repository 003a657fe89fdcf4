"""Tercel runs ONNX models. It has ONNX Runtime's names, so `import tercel as ort` works."""

from . import unserved
from ._tercel import ModelMetadata, NodeArg, builtin_operators, isa, measure_peaks, set_seed
from .binding import IOBinding, OrtValue, copy_tensors
from .environment import (
    create_and_register_allocator,
    create_and_register_allocator_v2,
    disable_telemetry_events,
    enable_telemetry_events,
    get_all_providers,
    get_available_providers,
    get_build_info,
    get_device,
    get_version_string,
    has_collective_ops,
    preload_dlls,
    print_debug_info,
    set_default_logger_callback,
    set_default_logger_severity,
    set_default_logger_verbosity,
    set_global_thread_pool_sizes,
)
from .errors import TercelError
from .options import ExecutionMode, ExecutionOrder, GraphOptimizationLevel, RunOptions, SessionOptions
from .session import InferenceSession
from .switch import replace_onnxruntime

TYPE_CHECKING = False
if TYPE_CHECKING:
    from .devices import (
        ArenaExtendStrategy,
        OrtAllocatorType,
        OrtArenaCfg,
        OrtDevice,
        OrtDeviceMemoryType,
        OrtDeviceVendorId,
        OrtEpDevice,
        OrtExecutionProviderDevicePolicy,
        OrtHardwareDevice,
        OrtHardwareDeviceType,
        OrtMemoryInfo,
        OrtMemoryInfoDeviceType,
        OrtMemType,
        get_ep_devices,
        get_hardware_devices,
        register_execution_provider_library,
        unregister_execution_provider_library,
    )
else:  # Type checkers would take a __getattr__ to mean that this module has any name.

    def __getattr__(name: str) -> object:
        """Few programs use `devices`, and its enumerations are slow to import."""
        if name not in __all__:
            return unserved.find(name)
        from . import devices

        return getattr(devices, name)

    def __dir__() -> list[str]:
        return sorted({*globals(), *__all__})


__version__ = get_version_string()
SessionIOBinding = IOBinding

__all__ = [
    "ArenaExtendStrategy",
    "ExecutionMode",
    "ExecutionOrder",
    "GraphOptimizationLevel",
    "IOBinding",
    "InferenceSession",
    "ModelMetadata",
    "NodeArg",
    "OrtAllocatorType",
    "OrtArenaCfg",
    "OrtDevice",
    "OrtDeviceMemoryType",
    "OrtDeviceVendorId",
    "OrtEpDevice",
    "OrtExecutionProviderDevicePolicy",
    "OrtHardwareDevice",
    "OrtHardwareDeviceType",
    "OrtMemType",
    "OrtMemoryInfo",
    "OrtMemoryInfoDeviceType",
    "OrtValue",
    "RunOptions",
    "SessionIOBinding",
    "SessionOptions",
    "TercelError",
    "builtin_operators",
    "copy_tensors",
    "create_and_register_allocator",
    "create_and_register_allocator_v2",
    "disable_telemetry_events",
    "enable_telemetry_events",
    "get_all_providers",
    "get_available_providers",
    "get_build_info",
    "get_device",
    "get_ep_devices",
    "get_hardware_devices",
    "get_version_string",
    "has_collective_ops",
    "isa",
    "measure_peaks",
    "preload_dlls",
    "print_debug_info",
    "register_execution_provider_library",
    "replace_onnxruntime",
    "set_default_logger_callback",
    "set_default_logger_severity",
    "set_default_logger_verbosity",
    "set_global_thread_pool_sizes",
    "set_seed",
    "unregister_execution_provider_library",
]
