"""Programs that import onnxruntime get Tercel."""

import subprocess
import sys

import pytest
from support import parse_model

PROGRAM = """
import importlib.metadata, multiprocessing, sys
import numpy as np
import onnxruntime
from onnxruntime.capi._pybind_state import get_available_providers
from onnxruntime.capi.onnxruntime_inference_collection import InferenceSession
from onnxruntime.capi.onnxruntime_pybind11_state import InvalidArgument
from onnxruntime.transformers.io_binding_helper import TypeHelper

def engine():
    return onnxruntime.InferenceSession.__module__

if __name__ == "__main__":
    assert importlib.metadata.version("onnxruntime") == onnxruntime.__version__
    session = InferenceSession(sys.argv[1], providers=get_available_providers())
    assert TypeHelper.get_io_numpy_type_map(session) == {"x": np.float32, "y": np.float32}
    with multiprocessing.get_context("spawn").Pool(1) as pool:
        print(engine(), pool.apply(engine), session.run(None, {"x": [2.0]})[0])
"""


def python(*arguments, cwd=None):
    return subprocess.run([sys.executable, *arguments], cwd=cwd, capture_output=True, text=True)


@pytest.mark.parametrize("target", [["app.py"], ["-m", "app"]])
def test_runs_a_program_and_its_workers(tmp_path, target):
    (tmp_path / "app.py").write_text(PROGRAM)
    model = parse_model("g (float[1] x) => (float[1] y) { y = Neg(x) }")
    (tmp_path / "m.onnx").write_bytes(model.SerializeToString())
    result = python("-m", "tercel", *target, "m.onnx", cwd=tmp_path)
    assert result.stdout == "tercel.session tercel.session [-2.]\n", result.stderr


def test_needs_no_onnx_runtime():
    code = "import tercel; tercel.replace_onnxruntime(); import onnxruntime as o; print(o.get_build_info())"
    assert python("-S", "-c", code).stdout.startswith("Tercel")  # -S hides what is installed.


def test_warns_when_it_comes_too_late():
    code = (
        "import onnxruntime, tercel; tercel.replace_onnxruntime(); import onnxruntime as o; print(o.OrtValue)"
    )
    result = python("-c", code)
    assert "tercel" in result.stdout and "already" in result.stderr


def test_explains_itself():
    result = python("-m", "tercel", "absent.py")
    assert result.returncode == 1 and "no script 'absent.py'" in result.stderr and "usage" in result.stderr


def test_onnx_runtimes_own_tools_stay_importable():
    code = "import tercel; tercel.replace_onnxruntime(); import onnxruntime.quantization.calibrate as c; "
    result = python("-c", code + "print(c.onnxruntime.InferenceSession.__module__)")
    assert result.stdout == "tercel.session\n", result.stderr
