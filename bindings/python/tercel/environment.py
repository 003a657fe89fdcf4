"""ONNX Runtime's functions about the process and the machine."""

from . import _tercel

CPU_PROVIDER = "CPUExecutionProvider"
CUDA_PROVIDER = "CUDAExecutionProvider"
_PROVIDERS = {
    "cuda": CUDA_PROVIDER,
    "webgpu": "WebGpuExecutionProvider",
    "openvino": "OpenVINOExecutionProvider",
    "cpu": CPU_PROVIDER,
}


def provider_request(name: str, options: dict[str, str]) -> str:
    """A provider as the library names it. CUDA is told where this Python keeps NVIDIA's wheels."""
    if name == CUDA_PROVIDER and "library_path" not in options:
        from importlib.util import find_spec

        wheels = find_spec("nvidia")
        options = options | {"library_path": ":".join(wheels and wheels.submodule_search_locations or [])}
    return f"{name}:" + ";".join(f"{key}={value}" for key, value in options.items())


def get_available_providers() -> list[str]:
    """Those whose plug-ins are installed, then the CPU."""
    return [_PROVIDERS[name] for name in _tercel.available_providers()]


def get_all_providers() -> list[str]:
    return list(_PROVIDERS.values())


def get_device() -> str:
    return "GPU" if CUDA_PROVIDER in get_available_providers() else "CPU"


def get_build_info() -> str:
    return f"Tercel {_tercel.version()} ({_tercel.isa()})"


def _accept(*args: object, **kwargs: object) -> None:
    """Does nothing: Tercel keeps no log, sends no telemetry and finds GPU libraries by itself."""


get_version_string = _tercel.version
set_default_logger_severity = set_default_logger_verbosity = _accept
enable_telemetry_events = disable_telemetry_events = _accept
preload_dlls = _accept
