import numpy as np
import onnx
import pytest
from command import BAD_FILE, UNSUPPORTED, WRONG_USAGE, saved, tercel_command
from onnx import TensorProto, helper, numpy_helper
from samples import ELEMENT_TYPES, sample
from support import assert_same, make_model

NUMPY_TYPES = [code for code in ELEMENT_TYPES if code < TensorProto.BFLOAT16]
X = np.arange(2400, dtype=np.float32).reshape(2, 30, 40)


def pass_through(folder, like, source, target, code=0):
    """Runs a model whose output is its input."""
    model = saved(make_model([], {"x": like}, {"x": like}), folder / "m.onnx")
    return tercel_command("run", model, folder / source, "-o", folder / target, code=code)


@pytest.mark.parametrize("code", NUMPY_TYPES, ids=TensorProto.DataType.Name)
def test_npy_in_either_order_and_byte_order(tmp_path, code):
    array = sample(code, (2, 3, 4))
    stored = array.astype(str) if code == TensorProto.STRING else array
    for variant in stored, np.asfortranarray(stored).astype(stored.dtype.newbyteorder(">")):
        np.save(tmp_path / "x.npy", variant)
        pass_through(tmp_path, array, "x.npy", "y.npy")
        assert_same(np.load(tmp_path / "y.npy"), stored, 0, 0)


@pytest.mark.parametrize(
    "array", [np.array(3.5), np.zeros((0, 2)), np.ones(1), X], ids=lambda a: str(a.shape)
)
@pytest.mark.parametrize("save", [np.savez, np.savez_compressed])
def test_npz(tmp_path, array, save):
    save(tmp_path / "x.npz", x=array)
    pass_through(tmp_path, array, "x.npz", "y.npz")
    assert_same(dict(np.load(tmp_path / "y.npz")), {"x": array}, 0, 0)


@pytest.mark.parametrize("version", [(2, 0), (3, 0)])
def test_newer_npy_headers(tmp_path, version):
    with open(tmp_path / "x.npy", "wb") as file:
        np.lib.format.write_array(file, X, version)
    pass_through(tmp_path, X, "x.npy", "y.npy")
    assert_same(np.load(tmp_path / "y.npy"), X, 0, 0)


@pytest.mark.parametrize("code", ELEMENT_TYPES, ids=TensorProto.DataType.Name)
def test_pb_tensors(tmp_path, code):
    tensor = numpy_helper.from_array(sample(code), "x")
    saved(tensor, tmp_path / "x.pb")
    pass_through(tmp_path, sample(code), "x.pb", "y.pb")
    assert onnx.load_tensor(tmp_path / "y.pb") == tensor


TENSOR = helper.make_tensor_type_proto(TensorProto.FLOAT, None)
SEQUENCE = helper.make_sequence_type_proto(TENSOR)


@pytest.mark.parametrize(
    ("type_proto", "value"),
    [
        (SEQUENCE, numpy_helper.from_list([X, X[0]], "x")),
        (helper.make_optional_type_proto(TENSOR), numpy_helper.from_optional(X, "x")),
        (helper.make_optional_type_proto(TENSOR), numpy_helper.from_optional(None, "x", TensorProto.FLOAT)),
        (helper.make_optional_type_proto(SEQUENCE), numpy_helper.from_optional([X], "x")),
        (
            helper.make_map_type_proto(TensorProto.INT64, TENSOR),
            numpy_helper.from_dict({np.int64(-4): np.array(2, np.float32)}, "x"),
        ),
    ],
    ids=["sequence", "optional", "none", "optional sequence", "map"],
)
def test_pb_containers(tmp_path, type_proto, value):
    saved(value, tmp_path / "x.pb")
    pass_through(tmp_path, type_proto, "x.pb", "y.pb")
    assert type(value).FromString((tmp_path / "y.pb").read_bytes()) == value


def test_a_sequence_goes_into_npz_by_its_parts(tmp_path):
    saved(numpy_helper.from_list([X, X[0]]), tmp_path / "x.pb")
    pass_through(tmp_path, SEQUENCE, "x.pb", "y.npz")
    assert_same(dict(np.load(tmp_path / "y.npz")), {"x/0": X, "x/1": X[0]})
    assert ".pb or .npz" in pass_through(tmp_path, SEQUENCE, "x.pb", "y.npy", WRONG_USAGE)


@pytest.mark.parametrize("name", ["x.npy", "x.npz", "x.pb"])
def test_a_cut_off_or_foreign_file_is_named(tmp_path, name):
    np.save(tmp_path / "x.npy", X)
    np.savez_compressed(tmp_path / "x.npz", x=X)
    saved(numpy_helper.from_array(X), tmp_path / "x.pb")
    whole = (tmp_path / name).read_bytes()
    for contents in b"", whole[:9], whole[:50], whole[:-30], b"words, and no tensor":
        (tmp_path / name).write_bytes(contents)
        assert name in pass_through(tmp_path, X, name, "y.npy", BAD_FILE)


def test_a_damaged_npz_fails_its_checksum(tmp_path):
    np.savez(tmp_path / "x.npz", x=X)
    contents = bytearray((tmp_path / "x.npz").read_bytes())
    contents[2000] ^= 1
    (tmp_path / "x.npz").write_bytes(contents)
    assert "damaged" in pass_through(tmp_path, X, "x.npz", "y.npy", BAD_FILE)


def test_what_numpy_files_cannot_carry(tmp_path):
    np.save(tmp_path / "x.npy", np.array(["a"], object))
    assert "pickled" in pass_through(tmp_path, X, "x.npy", "y.npy", UNSUPPORTED)
    np.save(tmp_path / "x.npy", np.zeros(2, [("f4", "f4"), ("shape", "i4")]))
    assert "not plain numbers" in pass_through(tmp_path, X, "x.npy", "y.npy", UNSUPPORTED)
    array = sample(TensorProto.BFLOAT16)
    saved(numpy_helper.from_array(array), tmp_path / "x.pb")
    assert "use a .pb file" in pass_through(tmp_path, array, "x.pb", "y.npz", WRONG_USAGE)
    assert not list(tmp_path.glob("y.*"))
