"""Putting Tercel in ONNX Runtime's place."""

import os
import sys
import warnings

STANDIN = os.path.join(os.path.dirname(__file__), "standin")


def replace_onnxruntime() -> None:
    """Makes `import onnxruntime` give Tercel from now on, whether or not ONNX Runtime is installed.

    It works through sys.path, so importlib.metadata and the workers of multiprocessing follow.
    """
    loaded = sys.modules.get("onnxruntime")
    if loaded is not None and not (loaded.__file__ or "").startswith(STANDIN):
        warnings.warn("modules that have imported onnxruntime already will go on using it", stacklevel=2)
        for name in [name for name in sys.modules if name.partition(".")[0] == "onnxruntime"]:
            del sys.modules[name]
    sys.path[:] = [STANDIN, *(entry for entry in sys.path if entry != STANDIN)]
