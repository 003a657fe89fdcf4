"""Writes the fuzzers' first inputs into FOLDER/models and FOLDER/parsers: python seeds.py FOLDER."""

import pickle
import sys
from pathlib import Path

import numpy as np
import onnx
from backend_cases import open_cases
from onnx import numpy_helper
from random_graphs.compare import generate

LARGEST = 12_000


def with_defaults(model, feeds):
    """The model with its inputs as defaults, and their sizes left open, so that a change to one is run."""
    model.ir_version = max(model.ir_version, 4)
    for info in model.graph.input:
        if isinstance(feeds.get(info.name), np.ndarray):
            model.graph.initializer.append(numpy_helper.from_array(feeds[info.name], info.name))
            for dim in info.type.tensor_type.shape.dim:
                dim.Clear()
    return model.SerializeToString()


def models():
    cases = open_cases()
    for entry in cases.infolist():
        if entry.file_size < 4 * LARGEST and "expanded" not in entry.filename:
            data, data_sets, *_ = pickle.loads(cases.read(entry))
            model = onnx.load_from_string(data)
            feeds = dict(zip([info.name for info in model.graph.input], data_sets[0][0], strict=False))
            yield entry.filename, with_defaults(model, feeds)
    for seed in range(300):
        graph, outputs = generate(seed)
        feeds = {name: arrays[0] for name, arrays in graph.feeds.items()}
        yield f"random_{seed}", with_defaults(graph.model(outputs), feeds)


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
    for_models, for_parsers = (Path(sys.argv[1]) / name for name in ("models", "parsers"))
    for folder in (for_models, for_parsers):
        folder.mkdir(parents=True, exist_ok=True)
    write_tensor_files(for_parsers)
    for i, (name, data) in enumerate(item for item in models() if len(item[1]) <= LARGEST):
        (for_models / name).write_bytes(data)
        if i % 10 == 0:
            (for_parsers / name).write_bytes(data)
