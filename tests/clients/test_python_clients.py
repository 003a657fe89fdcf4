"""Python packages written for ONNX Runtime, unmodified, give its answers on Tercel."""

import json
import platform
import shutil
import sys

import numpy as np
import pytest
from programs import HERE, ROOT, call, made_once

from bench import export, store

SOURCES = HERE / "python"
ULTRALYTICS = "ultralytics==8.4.190"
# The largest difference allowed in a float. The answers are scores, shares of a side, or of the order of 1.
TOLERANCES = {"fastembed": 1e-5, "magika": 1e-4, "optimum": 1e-4, "rapidocr": 1e-4} | dict.fromkeys(
    ["piper", "silero_vad", "ultralytics"], 1e-3
)


def install(folder):
    """Its Python is the version that Tercel's extension was built for."""
    shutil.rmtree(folder, ignore_errors=True)
    pip = [folder / "bin" / "python", "-m", "pip", "install", "--quiet", "--no-compile"]
    if shutil.which("micromamba"):  # PyPI's PyTorch brings gigabytes of CUDA; conda-forge's not.
        python = "python={}.{}".format(*platform.python_version_tuple())
        packages = [python, "pip", "pytorch-cpu", "torchvision=*=cpu*"]
        call(["micromamba", "create", "-qy", "-p", folder, "-c", "conda-forge", *packages])
    else:
        call([sys.executable, "-m", "venv", folder])
        call([*pip, "torch", "torchvision"])
    call([*pip, "-r", SOURCES / "requirements.txt"])
    call([*pip, "--no-deps", ULTRALYTICS])


@pytest.fixture(scope="module")
def python():
    recipe = sys.implementation.cache_tag + ULTRALYTICS + (SOURCES / "requirements.txt").read_text()
    interpreter = made_once("python", recipe, install) / "bin" / "python"
    export.ensure(["yolo26n", "yolo11n_pose", "yolov8n_seg", "piper"])
    settings = export.EXPORTER_SETTINGS | {"PYTHONPATH": str(ROOT / "build" / "python")}
    return lambda *arguments: call([interpreter, *arguments], **settings)


@pytest.mark.parametrize("name", TOLERANCES)
def test_same_answers(python, name, tmp_path):
    def answers(engine, *switch):
        python(*switch, SOURCES / "client.py", name, store.MODELS, tmp_path / engine)
        result = json.loads((tmp_path / engine).read_text())
        assert result["engines"] == [engine]
        return result["answers"]

    actual = answers("libtercel", "-m", "tercel")
    for key, expected in answers("onnxruntime_pybind11_state").items():
        assert np.size(expected) > 0 and np.shape(actual[key]) == np.shape(expected), key
        if np.asarray(expected).dtype.kind == "f":
            np.testing.assert_allclose(actual[key], expected, rtol=0, atol=TOLERANCES[name], err_msg=key)
        else:
            assert actual[key] == expected, key


def test_boxes_and_poses_are_those_of_ultralytics(python):
    python("-m", "tercel", SOURCES / "pictures.py", store.MODELS)


def test_ray_example(python, tmp_path):
    python(SOURCES / "ray_cluster.py", tmp_path)
