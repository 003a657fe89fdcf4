"""The command and onnxruntime.dll under Wine, on paths beyond ASCII. `make test-windows` runs this."""

import shutil
import subprocess
from pathlib import Path

import numpy as np
import onnx
import pytest
from support import parse_model

from tests.ports.remote import RemoteSession

BUILD = Path(__file__).parents[2] / "build-windows"
MAX_PATH = 260
WEIGHTS = np.array([1, 2, 3], np.float32)


def wine(program, *arguments, code=0):
    """Returns all that a program prints. Paths are spelled as on Windows."""
    spelled = ["Z:" + str(x).replace("/", "\\") if isinstance(x, Path) else x for x in arguments]
    command = [*RemoteSession.runner.command[:-1], BUILD / "bin" / program, *spelled]
    done = subprocess.run(command, capture_output=True, encoding="utf-8")
    assert done.returncode == code, done.stderr
    return done.stdout + done.stderr


def save_model(path, location="веса.bin"):
    """A model whose weights are in the file `location`; they are written only to "веса.bin".

    On a long path they stay in the model, since Wine cannot resolve links beyond MAX_PATH.
    """
    model = parse_model("g (float[3] x) => (float[3] y) { y = Mul(x, w) }", {"w": WEIGHTS})
    if len(str(path)) < MAX_PATH:
        onnx.external_data_helper.set_external_data(model.graph.initializer[0], location)
        model.graph.initializer[0].ClearField("raw_data")
    path.write_bytes(model.SerializeToString())
    path.with_name("веса.bin").write_bytes(WEIGHTS.tobytes())
    return path


@pytest.fixture(params=[1, 30], ids=["short", "longer than MAX_PATH"])
def folder(request, tmp_path):
    path = tmp_path.joinpath(*["modèle 模型 🦅"] * request.param)
    path.mkdir(parents=True)
    return path


def test_the_command(folder):
    model, x, y = save_model(folder / "сеть.onnx"), folder / "入力.npy", folder / "έξοδος.npy"
    np.save(x, np.array([4, 5, 6], np.float32))
    wine("tercel.exe", "run", model, x, "-o", y)
    assert np.load(y).tolist() == [4, 10, 18]
    assert "Mul" in wine("tercel.exe", "inspect", model)
    assert "нет.onnx" in wine("tercel.exe", "inspect", folder / "нет.onnx", code=3)


def test_strings_beyond_ascii_pass_through_npy_files(tmp_path):
    model, x, y = tmp_path / "model.onnx", tmp_path / "x.npy", tmp_path / "y.npy"
    onnx.save(parse_model("g (string[2] x) => (string[2] y) { y = StringConcat(x, x) }"), model)
    np.save(x, ["é模", "🦅"])
    wine("tercel.exe", "run", model, x, "-o", y)
    assert np.load(y).tolist() == ["é模é模", "🦅🦅"]


@pytest.mark.parametrize("location", ["..\\веса.bin", "C:\\веса.bin", "C:веса.bin", "\\веса.bin", "NUL"])
def test_external_data_stays_in_the_folder(location, tmp_path):
    (tmp_path / "model").mkdir()
    (tmp_path / "веса.bin").write_bytes(WEIGHTS.tobytes())
    model = save_model(tmp_path / "model" / "model.onnx", location)
    assert location in wine("tercel.exe", "bench", model, code=3)


def test_onnxruntime_dll(folder, tmp_path):
    library = Path(shutil.copy(BUILD / "onnxruntime" / "onnxruntime.dll", tmp_path))
    model = save_model(folder / "сеть.onnx")
    assert wine("tercel_ort_client.exe", library, model, "4", "5", "6").split() == ["4", "10", "18"]
    assert "нет.onnx" in wine("tercel_ort_client.exe", library, folder / "нет.onnx", code=1)
