"""Writes the fuzzers' first inputs into FOLDER/models and FOLDER/parsers: python seeds.py FOLDER.

The models are those that the test suites run, so an operator or a kernel is fuzzed as soon as it has a test.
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
LARGEST_MODEL = 12_000
LARGEST_STORED_TENSOR = 600
MOST_ELEMENTS = 100_000
CASES_OF_A_TEST = 16
SEEDS_OF_A_CASE = 40


def is_bulky(array):
    return array.nbytes > LARGEST_STORED_TENSOR and array.dtype.kind != "O"


def shrink_weights(graph):
    """A large weight becomes a ConstantOfShape, whose sizes the mutator can change at will."""
    for tensor in list(graph.initializer):
        if is_bulky(array := numpy_helper.to_array(tensor)):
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
        if not is_bulky(array):
            model.graph.initializer.append(numpy_helper.from_array(array, info.name))
        for dim, size in zip(dims, array.shape, strict=False):
            if not is_bulky(array):
                dim.Clear()
            elif not dim.HasField("dim_value"):
                dim.dim_param = str(size)
    return model.SerializeToString()


class Recorder:
    """A pytest plug-in that keeps each model that a test runs, with the inputs of its first run."""

    def __init__(self):
        self.seeds, self.images = {}, {}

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
                    recorder.keep(request.node.originalname, self._model_bytes, feeds, results)
                return results

        monkeypatch.setattr(tercel, "InferenceSession", Session)

    def keep(self, name, data, feeds, results):
        arrays = [value for value in (*feeds.values(), *results) if isinstance(value, np.ndarray)]
        if any(array.size > MOST_ELEMENTS for array in arrays):
            return
        if b"ImageDecoder" in data:
            self.images[f"image_{zlib.crc32(arrays[0].tobytes()):x}"] = arrays[0].tobytes()
        with contextlib.suppress(TypeError, ValueError):  # The onnx package lacks some element types.
            seed = with_inputs(data, feeds)
            self.seeds[f"{name}_{zlib.crc32(seed):x}"] = seed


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
    for_models, for_parsers = (Path(sys.argv[1]) / name for name in ("models", "parsers"))
    for folder in (for_models, for_parsers):
        folder.mkdir(parents=True, exist_ok=True)
    write_tensor_files(for_parsers)
    models = {name: data for name, data in recorder.seeds.items() if len(data) <= LARGEST_MODEL}
    for name, data in models.items():
        (for_models / name).write_bytes(data)
    for name, data in [*list(models.items())[::20], *recorder.images.items()]:
        (for_parsers / name).write_bytes(data)
    sys.exit(status)
