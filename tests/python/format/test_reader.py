import numpy as np
import onnx
import pytest
from onnx import TensorProto, helper, numpy_helper
from samples import ELEMENT_TYPES, sample
from support import assert_same, check, load, make_model, parse_model, run

from tercel import errors

X = np.array([1, -2, 3], np.float32)
RELU = "g (float[3] x) => (y) { y = Relu(x) }"


def model_of(initializer):
    model = make_model([], {}, ["w"])
    sparse = isinstance(initializer, onnx.SparseTensorProto)
    (model.graph.sparse_initializer if sparse else model.graph.initializer).append(initializer)
    return model


@pytest.mark.parametrize("code", ELEMENT_TYPES, ids=TensorProto.DataType.Name)
@pytest.mark.parametrize("shape", [(3, 5), (0, 2), (67, 131)], ids=str)
def test_every_type_in_raw_and_typed_fields(code, shape):
    array = sample(code, shape)
    for tensor in numpy_helper.from_array(array, "w"), helper.make_tensor("w", code, shape, array.flatten()):
        assert_same(run(model_of(tensor), {}, optimize=False), [array], 0, 0)


def test_any_nonzero_byte_is_true():
    tensor = TensorProto(name="w", dims=[3], data_type=TensorProto.BOOL, raw_data=b"\0\2\xff")
    assert run(model_of(tensor), {})[0].view(np.uint8).tolist() == [0, 1, 1]


@pytest.mark.parametrize(
    ("fields", "message"),
    [
        ({"dims": [2], "raw_data": b"1234"}, "takes 8 bytes, but the file has 4"),
        ({"dims": [2], "float_data": [1, 2, 3]}, "takes 8 bytes, but the file has 12"),
        ({"dims": [1 << 40]}, "but the file has 0"),
        ({"dims": [-1]}, "negative size"),
        ({"dims": [1 << 40, 1 << 40]}, "too large"),
        ({"dims": [1] * 40, "float_data": [1]}, "rank 40"),
        ({"data_type": 99}, "element type 99"),
        ({"data_type": 0}, "no element type"),
        ({"data_type": TensorProto.STRING, "dims": [1], "raw_data": b"x" * 32}, "strings cannot"),
    ],
)
def test_a_wrong_tensor_is_named(fields, message):
    with pytest.raises(errors.TercelError, match=f'tensor "w": .*{message}'):
        load(model_of(TensorProto(**{"name": "w", "data_type": TensorProto.FLOAT, **fields})))


def sparse(indices, shape=(2, 3)):
    values = numpy_helper.from_array(np.array([5, 7], np.float32), "w")
    return helper.make_sparse_tensor(values, numpy_helper.from_array(np.array(indices)), shape)


@pytest.mark.parametrize("indices", [[1, 5], [[0, 1], [1, 2]]])
def test_sparse_tensors_become_dense(indices):
    dense = np.array([[0, 5, 0], [0, 0, 7]], np.float32)
    check(model_of(sparse(indices)), {}, dense)
    check(
        make_model([helper.make_node("Constant", [], ["y"], sparse_value=sparse(indices))], {}, ["y"]),
        {},
        dense,
    )


@pytest.mark.parametrize(
    ("tensor", "message"),
    [
        (sparse([1, 6]), "outside"),
        (sparse([-1, 2]), "outside"),
        (sparse([[0, 3], [1, 2]]), "outside"),
        (sparse([1, 2, 3]), "do not fit"),
        (sparse([1, 2], (1 << 20, 1 << 20)), "limit"),
    ],
)
def test_a_wrong_sparse_tensor_is_refused(tensor, message):
    with pytest.raises(errors.TercelError, match=message):
        load(model_of(tensor))


def test_a_long_chain_in_reverse_order_is_sorted():
    count = 30_001
    nodes = [helper.make_node("Neg", [f"v{i}"], [f"v{i + 1}"]) for i in reversed(range(count))]
    assert_same(run(make_model(nodes, {"v0": X}, [f"v{count}"]), {"v0": X}, optimize=False), [-X])


@pytest.mark.parametrize(
    ("body", "message"),
    [
        ("a = Add(x, y) y = Neg(a)", "cycle"),
        ("y = Add(x, lost)", 'Add.* needs "lost"'),
        ("a = Neg(x)", 'outputs needs "y"'),
        ("y = Neg(x) y = Abs(x)", '"y" is defined twice'),
        ("x = Neg(x) y = Abs(x)", '"x" is defined twice'),
        ("y = Elu<alpha = 1.0, alpha = 2.0>(x)", '"alpha" is given twice'),
    ],
)
def test_a_broken_graph_is_refused(body, message):
    with pytest.raises(errors.InvalidGraph, match=message):
        load(f"g (float[3] x) => (y) {{ {body} }}")


def test_subgraphs_read_outer_values_at_any_depth():
    # `late` is made after the If that reads it, and the last branch has a `late` of its own.
    model = parse_model(
        """g (bool p, bool q, float[3] x) => (y) {
          y = If(p) <
            then_branch = a () => (inner) {
              inner = If(q) <then_branch = b () => (s) { s = Add(late, w) }, else_branch = c () => (x) {}>
            },
            else_branch = d () => (t) { late = Abs(x) t = Mul(late, w) }>
          late = Neg(x)
        }""",
        {"w": np.float32(10)},
    )
    for p, q, expected in (True, True, 10 - X), (True, False, X), (False, True, 10 * abs(X)):
        check(model, {"p": np.array(p), "q": np.array(q), "x": X}, expected)


def test_a_newer_ir_version_and_the_long_domain_name_load():
    model = parse_model(RELU)
    model.ir_version = 99
    model.opset_import[0].domain = model.graph.node[0].domain = "ai.onnx"
    unknown_field = b"\xf8\x07\x01"
    assert_same(run(model.SerializeToString() + unknown_field, {"x": X}), [np.maximum(X, 0)])


@pytest.mark.parametrize(
    ("contents", "message"),
    [
        (b"", "empty"),
        (b"just some words\n", "not an ONNX model"),
        (b"version https://git-lfs.github.com/spec/v1\noid sha256:00\nsize 9\n", "git lfs pull"),
        (b"\x14\0\0\0ORTM\0\0\0\0", r"use the \.onnx file"),
        (b"PK\3\4\0\0\x08\x08", "zip archive"),
        (b"<!DOCTYPE html><html></html>", "web page"),
        (parse_model(RELU).SerializeToString()[:20], "cut off"),
    ],
)
def test_a_wrong_file_gets_one_clear_error(tmp_path, contents, message):
    path = tmp_path / "model.onnx"
    path.write_bytes(contents)
    with pytest.raises(errors.InvalidProtobuf, match=f"model.onnx.* {message}|model.onnx.*`{message}"):
        load(path)


def test_every_cut_and_seeded_damage_ends_in_an_error_or_a_session():
    text = "g (float[3] x) => (y) { a = Add(x, w) y = Elu<alpha = 0.5>(a) }"
    whole = parse_model(text, {"w": X}, opset=21)
    del whole.opset_import[1:]
    whole = whole.SerializeToString()
    for length in range(len(whole)):
        with pytest.raises(errors.TercelError):
            load(whole[:length])
    random = np.random.default_rng(0)
    refused = 0
    for _ in range(2000):
        damaged = np.frombuffer(whole, np.uint8).copy()
        damaged[random.integers(len(whole), size=2)] = random.integers(256, size=2)
        try:
            load(damaged.tobytes())
        except errors.TercelError:
            refused += 1
    assert 1000 < refused < 2000
