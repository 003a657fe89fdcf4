"""Loading and running a model."""

from __future__ import annotations

import os
import warnings

from . import _tercel, unserved
from .binding import IOBinding, OrtValue
from .environment import CPU_PROVIDER, accept, get_available_providers, provider_request
from .errors import Fail
from .options import RunOptions, SessionOptions

TYPE_CHECKING = False
if TYPE_CHECKING:
    from collections.abc import Callable, Mapping, Sequence
    from typing import Any

    from .devices import OrtEpDevice, OrtMemoryInfo

    Providers = Sequence[str | tuple[str, dict[Any, Any]]]

if hasattr(os, "register_at_fork"):
    os.register_at_fork(after_in_child=_tercel.forget_other_threads)

_NEEDS = {
    "CUDAExecutionProvider": ". It needs its plug-in and NVIDIA's driver",
    "WebGpuExecutionProvider": ". It needs its plug-in and wgpu-native: pip install 'wgpu>=0.26,<0.32'",
}


def _chosen_providers(
    providers: Providers | None, provider_options: Sequence[dict[Any, Any]] | None
) -> dict[str, dict[str, str]]:
    """Returns each provider's options, in order. An unavailable provider is skipped with a warning."""
    chosen: dict[str, dict[str, str]] = {}
    for i, provider in enumerate([providers] if isinstance(providers, str) else providers or []):
        listed = provider_options[i] if provider_options and i < len(provider_options) else {}
        name, options = (provider, listed) if isinstance(provider, str) else provider
        if name == CPU_PROVIDER:
            chosen.setdefault(name, {})
        elif name in get_available_providers():
            chosen.setdefault(name, {str(key): str(value) for key, value in options.items()})
        else:
            advice = _tercel.advice_on_provider(name) or "running without it" + _NEEDS.get(name, "")
            warnings.warn(f"the provider {name!r} is not available; {advice}", stacklevel=3)
    return chosen | {CPU_PROVIDER: {}}


class InferenceSession(_tercel.Session):
    """A loaded model. Any number of threads may call run() at once."""

    def __init__(
        self,
        path_or_bytes: str | os.PathLike[str] | bytes,
        sess_options: SessionOptions | None = None,
        providers: Providers | None = None,
        provider_options: Sequence[dict[Any, Any]] | None = None,
        **kwargs: Any,
    ) -> None:
        super().__init__()
        source: str | bytes
        if isinstance(path_or_bytes, bytes | bytearray | memoryview):
            source = bytes(path_or_bytes)
        elif isinstance(path_or_bytes, str | os.PathLike):
            source = os.fsdecode(path_or_bytes)
        else:
            raise TypeError(f"expected a path or a model's bytes, not {type(path_or_bytes).__name__}")
        self._model_path = source if isinstance(source, str) else None
        self._model_bytes = source if isinstance(source, bytes) else None
        self._source = os.path.abspath(source) if isinstance(source, str) else source
        # The snapshot also keeps custom operators alive: the extension holds no reference to them.
        self._loaded_options = (sess_options or SessionOptions())._copy()
        self._sess_options = sess_options or SessionOptions()
        self._provider_options = _chosen_providers(
            providers or self._sess_options._selected_providers(), provider_options
        )
        self._falls_back = bool(int(kwargs.get("enable_fallback", 1)))
        self._open(self._load, source, self._provider_options)

    def _open(
        self, load: Callable[..., None], source: str | bytes, chosen: dict[str, dict[str, str]]
    ) -> None:
        """Loads the model, skipping with a warning any provider that has no device. Bad options raise."""
        while True:
            requests = [provider_request(name, options) for name, options in chosen.items()]
            try:
                load(source, self._loaded_options._settings() | {"providers": requests})
                break
            except Fail as error:
                failed = str(error).partition(": ")[0]
                if failed not in chosen or not self._falls_back:
                    raise
                warnings.warn(f"running without {error}", stacklevel=3)
                chosen = {name: options for name, options in chosen.items() if name != failed}
        self._provider_options = chosen

    def enable_fallback(self) -> None:
        self._falls_back = True

    def disable_fallback(self) -> None:
        """From now on, a provider that finds no device is an error in set_providers()."""
        self._falls_back = False

    def run_with_ort_values(
        self,
        output_names: Sequence[str] | None,
        input_dict_ort_values: Mapping[str, OrtValue],
        run_options: RunOptions | None = None,
    ) -> list[OrtValue]:
        feeds = {name: getattr(value, "_contents", value) for name, value in input_dict_ort_values.items()}
        return [OrtValue(result) for result in self.run(output_names, feeds, run_options)]

    def run_async(
        self,
        output_names: Sequence[str] | None,
        input_feed: Mapping[str, Any],
        callback: Callable[[list[Any], Any, str], object],
        user_data: Any,
        run_options: RunOptions | None = None,
    ) -> None:
        """Queues a run, which then calls callback(outputs, user_data, error). `error` is "" on success."""
        from . import background

        names, feeds = output_names and output_names[:], dict(input_feed)

        def work() -> None:
            try:
                outputs, message = self.run(names, feeds, run_options), ""
            except Exception as error:
                outputs, message = [], str(error) or repr(error)
            callback(outputs, user_data, message)

        background.submit(work)

    def io_binding(self) -> IOBinding:
        return IOBinding(self)

    def run_with_iobinding(self, iobinding: IOBinding, run_options: RunOptions | None = None) -> None:
        iobinding._run(self, run_options)

    def get_session_options(self) -> SessionOptions:
        return self._sess_options

    def get_providers(self) -> list[str]:
        return list(self._provider_options)

    def get_provider_options(self) -> dict[str, dict[str, str]]:
        return self._provider_options

    def set_providers(
        self, providers: Providers | None = None, provider_options: Sequence[dict[Any, Any]] | None = None
    ) -> None:
        """Changes the providers, and reloads the model if they differ from those in use."""
        chosen = _chosen_providers(providers, provider_options)
        if list(chosen.items()) != list(self._provider_options.items()):
            self._open(self._reload, self._source, chosen)

    def get_placement(self) -> list[_tercel.NodePlacement]:
        """Reports where each node runs, and why providers of higher priority did not take it."""
        return _tercel.placement(self)

    def get_input_memory_infos(self) -> list[OrtMemoryInfo]:
        """Inputs and outputs are in main memory with any provider, unless they are bound elsewhere."""
        from .devices import cpu_memory

        return [cpu_memory() for _ in self.get_inputs()]

    def get_output_memory_infos(self) -> list[OrtMemoryInfo]:
        from .devices import cpu_memory

        return [cpu_memory() for _ in self.get_outputs()]

    def get_input_epdevices(self) -> list[OrtEpDevice]:
        from .devices import get_ep_devices

        return [get_ep_devices()[0] for _ in self.get_inputs()]

    def get_tuning_results(self) -> list[dict[str, Any]]:
        return []

    create_ortvalue_from_shape_and_type = OrtValue.ortvalue_from_shape_and_type
    # These do nothing, since no provider is tuned or captures a graph.
    set_tuning_results = set_ep_dynamic_options = release_captured_graph = accept
    run_with_ortvaluevector = unserved.method("run_with_ortvaluevector", unserved.VECTORS)
    get_provider_graph_assignment_info = unserved.method(
        "get_provider_graph_assignment_info", unserved.ASSIGNMENT
    )

    def __getstate__(self) -> dict[str, Any]:
        """A session from a path is pickled as that path, and one from bytes with its bytes."""
        return dict(self.__dict__)

    def __setstate__(self, state: dict[str, Any]) -> None:
        _tercel.Session.__init__(self)
        self.__dict__.update(state)
        self._open(self._load, self._source, self._provider_options)
