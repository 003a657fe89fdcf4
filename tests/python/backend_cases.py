"""The cases of ONNX's backend suite, kept on disk because generating them takes many seconds."""

import os
import pickle
import warnings
import zipfile
from pathlib import Path

import numpy as np
import onnx
from support import read_data_sets

CACHE = Path(__file__).parents[2] / ".cache" / f"backend-cases-onnx-{onnx.__version__}.zip"


def _as_array(value):
    if isinstance(value, onnx.TensorProto):
        return onnx.numpy_helper.to_array(value)
    return np.asarray(value) if isinstance(value, np.generic) else value


def _model_and_data(case):
    if case.model is not None:
        data_sets = [[[_as_array(value) for value in side] for side in pair] for pair in case.data_sets]
        return case.model.SerializeToString(), data_sets
    if case.model_dir is not None:
        return (Path(case.model_dir) / "model.onnx").read_bytes(), read_data_sets(Path(case.model_dir))
    # A whole network that ships with the package. Its input is the one that the suite's runner makes.
    from onnx.backend.test.runner import Runner

    path = Path(onnx.__file__).parents[1] / case.url
    graph = onnx.load(path).graph
    weights = {tensor.name for tensor in graph.initializer}
    inputs = [Runner.generate_dummy_data(info) for info in graph.input if info.name not in weights]
    output = _as_array(onnx.load_tensor(path.with_name(f"{path.stem}_output_0.pb")))
    return path.read_bytes(), [(inputs, [output])]


def _generate():
    from onnx.backend.test.loader import load_model_tests

    CACHE.parent.mkdir(exist_ok=True)
    partial = CACHE.with_suffix(f".{os.getpid()}")
    with zipfile.ZipFile(partial, "w") as archive, warnings.catch_warnings():
        warnings.simplefilter("ignore")
        for kind in ("node", "simple", "real"):
            for case in load_model_tests(kind=kind):
                name = case.name.removeprefix("test_")
                record = (*_model_and_data(case), case.rtol, case.atol)
                archive.writestr(f"network_{name}" if kind == "real" else name, pickle.dumps(record))
    partial.replace(CACHE)


def open_cases():
    """An archive that maps each case's name to a pickle of (model bytes, data sets, rtol, atol)."""
    if not CACHE.exists():
        _generate()
    return zipfile.ZipFile(CACHE)
