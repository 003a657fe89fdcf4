"""The part of ONNX Runtime's transformer tools that Optimum imports for plain inference."""

import pkgutil
import sys

__path__ = pkgutil.extend_path(__path__, __name__)  # The rest are ONNX Runtime's, if it is installed.
sys.path += __path__[1:]  # They import one another by their bare names.
