"""Tercel under ONNX Runtime's name. tercel.replace_onnxruntime() puts this folder's parent on sys.path."""

import pkgutil

from tercel import *

__version__ = "1.32.0"  # As in the METADATA beside this package. Programs compare it.

# If ONNX Runtime is installed, its tools in plain Python, such as onnxruntime.quantization, stay reachable.
__path__ = pkgutil.extend_path(__path__, __name__)

from . import capi
