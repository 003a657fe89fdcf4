import numpy as np
import pytest
from command import saved
from onnx import TensorProto
from support import assert_same, load, make_model, run

from tercel import errors

WEIGHTS = np.arange(2000, dtype=np.float32)


def external_model(path, location, **entries):
    tensor = TensorProto(name="w", dims=WEIGHTS.shape, data_type=TensorProto.FLOAT, data_location="EXTERNAL")
    for key, value in {"location": location, **entries}.items():
        tensor.external_data.add(key=key, value=str(value))
    model = make_model([], {}, ["w"])
    model.graph.initializer.append(tensor)
    path.parent.mkdir(exist_ok=True)
    return saved(model, path)


@pytest.mark.parametrize("offset", [0, 3, (1 << 32) + 1])
def test_weights_load_from_any_offset(tmp_path, offset):
    (tmp_path / "sub").mkdir()
    with open(tmp_path / "sub/w.bin", "wb") as file:
        file.seek(offset)
        file.write(WEIGHTS.tobytes())
    assert_same(run(external_model(tmp_path / "m.onnx", "./sub/w.bin", offset=offset), {}), [WEIGHTS], 0, 0)


@pytest.mark.parametrize(
    ("entries", "message"),
    [
        ({"offset": 1}, "cut off"),
        ({"offset": (1 << 64) - 4, "length": 8000}, "cut off"),
        ({"offset": -4}, "not a size"),
        ({"length": "many"}, "not a size"),
        ({"length": 4}, "takes 8000 bytes"),
    ],
)
def test_offsets_are_checked(tmp_path, entries, message):
    WEIGHTS.tofile(tmp_path / "w.bin")
    with pytest.raises(errors.TercelError, match=message):
        load(external_model(tmp_path / "m.onnx", "w.bin", **entries))


@pytest.mark.parametrize(
    "location", ["../w.bin", "a/../../w.bin", "{outside}", "link.bin", "up/w.bin", "", "a\0b"]
)
def test_paths_stay_inside_the_folder(tmp_path, location):
    outside = tmp_path / "w.bin"
    WEIGHTS.tofile(outside)
    path = external_model(tmp_path / "model/m.onnx", location.format(outside=outside))
    (path.parent / "link.bin").symlink_to(outside)
    (path.parent / "up").symlink_to(tmp_path)
    with pytest.raises(errors.InvalidGraph, match="the model's folder"):
        load(path)


def test_the_hugging_face_cache_loads(tmp_path):
    external_model(tmp_path / "blobs/1f", "model.onnx_data")
    WEIGHTS.tofile(tmp_path / "blobs/2e")
    snapshot = tmp_path / "snapshots/main/onnx"
    snapshot.mkdir(parents=True)
    (snapshot / "model.onnx").symlink_to("../../../blobs/1f")
    (snapshot / "model.onnx_data").symlink_to("../../../blobs/2e")
    assert_same(run(snapshot / "model.onnx", {}), [WEIGHTS], 0, 0)


def test_data_that_cannot_be_reached_is_named(tmp_path):
    path = external_model(tmp_path / "m.onnx", "w.bin")
    with pytest.raises(errors.NoSuchFile, match='w.bin" is missing'):
        load(path)
    with pytest.raises(errors.TercelError, match="by its path"):
        load(path.read_bytes())
