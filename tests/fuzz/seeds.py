"""Writes the fuzzers' first inputs into FOLDER/parsers, models and kernels: python seeds.py FOLDER.

The models are those that the test suites run, so an operator or a kernel is fuzzed as soon as it has a test.
Those for the fast kernels are kept apart, or the many small ones would take all of the fuzzer's time.
"""

import collections
import contextlib
import sys
import zlib
from pathlib import Path

import numpy as np
import onnx
import pytest
from onnx import helper, numpy_helper

import tercel

SUITES = "test_backend.py cpu ml/test_features.py ml/test_predictors.py ops passes random_graphs"
KERNEL_SUITES = ("cpu", "random_graphs")
LARGEST_MODEL = 12_000
LARGEST_STORED_TENSOR = 600
LONGEST_LIST = 8
MOST_ELEMENTS = 100_000
CASES_OF_A_TEST = 16
SEEDS_OF_A_CASE = 40


def is_bulky(array):
    return array.nbytes > LARGEST_STORED_TENSOR and array.dtype.kind != "O"


def shrink_weights(graph):
    """A large weight becomes a ConstantOfShape, whose sizes the mutator can change at will."""
    for tensor in list(graph.initializer):
        array = numpy_helper.to_array(tensor)
        if is_bulky(array) or (array.size > LONGEST_LIST and array.dtype in (np.float32, np.int8, np.uint8)):
            name, value = tensor.name, numpy_helper.from_array(array.ravel()[:1])
            tensor.CopyFrom(numpy_helper.from_array(np.array(array.shape), f"{name}_"))
            graph.node.insert(0, helper.make_node("ConstantOfShape", [tensor.name], [name], value=value))


def with_inputs(data, feeds):
    """As models.cpp wants it: small inputs are defaults of any size, and large ones are declared."""
    model = onnx.load_from_string(data)
    model.ir_version = max(model.ir_version, 4)
    shrink_weights(model.graph)
    for info in model.graph.input:
        if not isinstance(array := feeds.get(info.name), np.ndarray):
            continue
        dims = info.type.tensor_type.shape.dim
        if is_bulky(array):
            for axis, size in enumerate(array.shape):
                dim = dims[axis] if axis < len(dims) else dims.add()
                if not dim.HasField("dim_value"):
                    dim.dim_param = str(size)
        else:
            model.graph.initializer.append(numpy_helper.from_array(array, info.name))
            for dim in dims:
                dim.Clear()
    return model.SerializeToString()


class Recorder:
    """A pytest plug-in that keeps each model that a test runs, with the inputs of its first run."""

    def __init__(self):
        self.seeds = {}

    def pytest_collection_modifyitems(self, items):
        cases = collections.defaultdict(list)
        for item in items:
            cases[item.nodeid.partition("[")[0]].append(item)
        items[:] = [item for name, group in cases.items() for item in self.chosen(name, group)]

    @staticmethod
    def chosen(name, cases):
        if "test_backend" in name:
            return [case for case in cases if case.name.endswith("-on]") and "expanded" not in case.name]
        return [] if "instruction_set" in name else cases[:: -(-len(cases) // CASES_OF_A_TEST)]

    @pytest.fixture(autouse=True)
    def record(self, request, monkeypatch):
        seen, recorder = set(), self

        class Session(tercel.InferenceSession):
            def run(self, names, feeds, *rest):
                results = super().run(names, feeds, *rest)
                if self._model_bytes not in seen and self._model_bytes and len(seen) < SEEDS_OF_A_CASE:
                    seen.add(self._model_bytes)
                    recorder.keep(request.node, self._model_bytes, feeds, results)
                return results

        monkeypatch.setattr(tercel, "InferenceSession", Session)

    def keep(self, test, data, feeds, results):
        arrays = [value for value in (*feeds.values(), *results) if isinstance(value, np.ndarray)]
        if any(array.size > MOST_ELEMENTS for array in arrays):
            return
        if b"ImageDecoder" in data:
            self.seeds["parsers", f"image_{zlib.crc32(arrays[0].tobytes()):x}"] = arrays[0].tobytes()
        with contextlib.suppress(TypeError, ValueError):  # The onnx package lacks some element types.
            seed = with_inputs(data, feeds)
            folder = "kernels" if test.path.parent.name in KERNEL_SUITES else "models"
            if len(seed) <= LARGEST_MODEL:
                self.seeds[folder, f"{test.originalname}_{zlib.crc32(seed):x}"] = seed


def write_tensor_files(folder):
    arrays = [
        np.arange(6, dtype=">i2").reshape(2, 3).T,
        np.array(["one", "twö"]),
        np.ones((2, 0)),
        np.array(True),
    ]
    for i, array in enumerate(arrays):
        np.save(folder / f"{i}.npy", array)
    np.savez(folder / "stored.npz", *arrays)
    np.savez_compressed(folder / "deflated.npz", *arrays)
    vector = np.arange(3, dtype=np.float32)
    protos = [numpy_helper.from_array(array) for array in (vector, arrays[1].astype(object))]
    protos += [numpy_helper.from_list([vector] * 2), numpy_helper.from_optional(vector)]
    protos += [numpy_helper.from_dict({np.int64(1): vector})]
    for i, proto in enumerate(protos):
        (folder / f"{i}.pb").write_bytes(proto.SerializeToString())


if __name__ == "__main__":
    recorder = Recorder()
    suites = [str(Path(__file__).parents[1] / "python" / name) for name in SUITES.split()]
    status = pytest.main(suites, plugins=[recorder])
    root = Path(sys.argv[1])
    for folder in "parsers", "models", "kernels":
        (root / folder).mkdir(parents=True, exist_ok=True)
    write_tensor_files(root / "parsers")
    for i, ((folder, name), data) in enumerate(recorder.seeds.items()):
        for place in [folder] if i % 20 else [folder, "parsers"]:
            (root / place / name).write_bytes(data)
    sys.exit(status)
