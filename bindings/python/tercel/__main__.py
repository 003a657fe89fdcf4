"""usage: python -m tercel (SCRIPT | -m MODULE) [ARGUMENTS...]

Runs a Python program with Tercel in place of ONNX Runtime."""

import os
import runpy
import sys

from .switch import replace_onnxruntime


def main() -> None:
    arguments = sys.argv[1:]
    is_module = arguments[:1] == ["-m"]
    sys.argv = arguments[1:] if is_module else arguments
    if arguments in (["-h"], ["--help"]):
        print(__doc__)
    elif not sys.argv or not (is_module or os.path.exists(sys.argv[0])):
        sys.exit(f"there is no script {sys.argv[0]!r}\n\n{__doc__}" if sys.argv else __doc__)
    elif is_module:
        replace_onnxruntime()
        runpy.run_module(sys.argv[0], run_name="__main__", alter_sys=True)
    else:
        if sys.path[0] == os.getcwd():  # `python -m` put it there; `python SCRIPT` would not have.
            del sys.path[0]
        sys.path.insert(0, os.path.dirname(os.path.realpath(sys.argv[0])))
        replace_onnxruntime()
        runpy.run_path(sys.argv[0], run_name="__main__")


if __name__ == "__main__":
    main()
