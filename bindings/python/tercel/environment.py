"""ONNX Runtime's functions about the process and the machine."""

from . import _tercel

CPU_PROVIDER = "CPUExecutionProvider"
_PROVIDERS = {
    "webgpu": "WebGpuExecutionProvider",
    "openvino": "OpenVINOExecutionProvider",
    "cpu": CPU_PROVIDER,
}


def get_available_providers() -> list[str]:
    """Those whose plug-ins are installed, then the CPU."""
    return [_PROVIDERS[name] for name in _tercel.available_providers()]


def get_all_providers() -> list[str]:
    return list(_PROVIDERS.values())


def get_device() -> str:
    return "CPU"


def get_build_info() -> str:
    return f"Tercel {_tercel.version()} ({_tercel.isa()})"


def _accept(*args: object, **kwargs: object) -> None:
    """Does nothing: Tercel keeps no log, sends no telemetry and needs no GPU libraries."""


get_version_string = _tercel.version
set_default_logger_severity = set_default_logger_verbosity = _accept
enable_telemetry_events = disable_telemetry_events = _accept
preload_dlls = _accept
