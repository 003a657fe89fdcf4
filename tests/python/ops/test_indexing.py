"""Gathering, scattering and selecting elements."""

import numpy as np
import pytest
from onnx import TensorProto
from support import check, node_model, run

import tercel

DTYPES = [np.float32, np.int8, np.float16, np.int64, np.complex128, object]


def data(rng, shape, dtype):
    values = rng.integers(0, 9, shape)
    return values.astype(str).astype(object) if dtype is object else values.astype(dtype)


@pytest.mark.parametrize("dtype", DTYPES)
@pytest.mark.parametrize("axis", [0, 1, -1])
def test_elements_of_part_of_the_data(dtype, axis):
    rng = np.random.default_rng(0)
    x = data(rng, (4, 4, 4), dtype)
    indices = rng.integers(-4, 4, (3, 2, 3), np.int32)
    places = list(np.indices(indices.shape))
    places[axis] = indices
    check(*node_model("GatherElements", [x, indices], axis=axis, symbolic=True), x[tuple(places)])
    updates = data(rng, indices.shape, dtype)
    expected = x.copy()
    expected[tuple(places)] = updates
    check(*node_model("ScatterElements", [x, indices, updates], axis=axis, symbolic=True), expected)


@pytest.mark.parametrize("dtype", DTYPES)
def test_tuples(dtype):
    rng = np.random.default_rng(1)
    x = data(rng, (2, 3, 3, 2), dtype)
    indices = rng.integers(-3, 3, (2, 5, 2))
    expected = x[np.arange(2)[:, None], indices[..., 0], indices[..., 1]]
    check(*node_model("GatherND", [x, indices], batch_dims=1, symbolic=True), expected)
    check(*node_model("GatherND", [x, indices[:, :0]], batch_dims=1), expected[:, :0])
    check(*node_model("ScatterND", [x, np.zeros((1, 0), np.int64), x[None, ::-1]]), x[::-1])


@pytest.mark.parametrize("dtype", [np.float16, np.float32, np.int8, np.uint64, np.bool_, np.complex64])
def test_scatter_reductions(dtype):
    rng = np.random.default_rng(2)
    x, updates = rng.integers(0, 3, (3, 4)).astype(dtype), rng.integers(0, 4, (6, 4)).astype(dtype)
    indices = rng.integers(-3, 3, (6, 1))
    orders = {} if dtype is np.complex64 else {"max": np.maximum, "min": np.minimum}
    for name, function in {"add": np.add, "mul": np.multiply, **orders}.items():
        expected = x.copy()
        function.at(expected, indices[:, 0], updates)
        check(*node_model("ScatterND", [x, indices, updates], reduction=name), expected)


@pytest.mark.parametrize("dtype", [np.int8, np.int64, np.uint64])
def test_scatter_mean_rounds_down_and_never_overflows(dtype):
    low, high = np.iinfo(dtype).min, np.iinfo(dtype).max
    x, updates = np.array([high, low, 5], dtype), np.array([high, high - 1, low + 1, low], dtype)
    model = node_model("ScatterElements", [x, np.array([0, 0, 1, 1]), updates], reduction="mean")
    check(*model, np.array([high - 1, low, 5], dtype))


@pytest.mark.parametrize("shape", [(0, 3), (7,), (3, 1, 5), (4, 5, 1), (40, 3, 2)])
@pytest.mark.parametrize("dtype", [np.bool_, np.float16, np.int64, np.complex64])
def test_non_zero(shape, dtype):
    rng = np.random.default_rng(3)
    x = (rng.integers(0, 2, shape) * (1j if dtype is np.complex64 else 256)).astype(dtype)
    check(*node_model("NonZero", [x], symbolic=True), np.array(np.nonzero(x)))


def test_non_zero_of_a_scalar():
    check(*node_model("NonZero", [np.array(3)]), np.zeros((0, 1), np.int64))


@pytest.mark.parametrize("dtype", DTYPES)
def test_selecting_any_type(dtype):
    x = data(np.random.default_rng(4), (2, 3, 2), dtype)
    check(*node_model("Compress", [x, np.array([False, True])], axis=-2), x[:, 1:2])
    check(*node_model("Compress", [x, np.array([False])], axis=0), x[:0])
    reversed_rows = np.stack([x[0, ::-1], x[1]])
    check(*node_model("ReverseSequence", [x, np.array([3, 0])], batch_axis=0, time_axis=1), reversed_rows)
    values = x[0, 0]
    check(
        *node_model("OneHot", [np.array([1, -2, 5]), np.array(2), values]), values[[[0, 1], [1, 0], [0, 0]]]
    )


def test_one_hot_of_opset_9_has_no_negative_indices():
    model = node_model("OneHot", [np.array([-1, 1]), np.array([2]), np.array([0, 1])], opset=9)
    check(*model, np.array([[0, 0], [0, 1]]))


@pytest.mark.parametrize("k", [-(2**63), -3, -1, 0, 2, 4, 2**63 - 1])
def test_diagonals(k):
    x = np.arange(1, 25, dtype=np.float32).reshape(2, 3, 4)
    near = max(-9, min(k, 9))
    check(*node_model("Trilu", [x, np.array(k)]), np.triu(x, near))
    check(*node_model("Trilu", [x, np.array(k)], upper=0), np.tril(x, near))
    check(*node_model("EyeLike", [x[0]], k=k, dtype=TensorProto.INT16), np.eye(3, 4, near, np.int16))


@pytest.mark.parametrize(
    ("op", "inputs", "message"),
    [
        ("GatherElements", [np.zeros(2), np.array([2])], "out of range"),
        ("GatherElements", [np.zeros(0), np.array([0])], "out of range"),
        ("GatherElements", [np.zeros((2, 2)), np.zeros((2, 3), np.int64)], "reach past"),
        ("GatherND", [np.zeros(2), np.array([[-3]])], "out of range"),
        ("GatherND", [np.zeros(2), np.array([[0, 0]])], "more axes"),
        ("ScatterElements", [np.zeros(2), np.array([0, 1]), np.zeros(1)], "updates must be"),
        ("ScatterND", [np.zeros((2, 2)), np.array([[0]]), np.zeros(2)], "updates must be"),
        ("TensorScatter", [np.zeros((1, 3, 1)), np.zeros((1, 2, 1)), np.array([2])], "do not fit"),
        ("Compress", [np.zeros(1), np.array([False, True])], "selects position 1"),
        ("ReverseSequence", [np.zeros((2, 1)), np.array([3])], "length 3"),
        ("OneHot", [np.array([0]), np.array(2), np.zeros(1)], "off, on"),
        ("OneHot", [np.array([0]), np.array(-2), np.zeros(2)], "negative"),
    ],
)
def test_bad_input(op, inputs, message):
    with pytest.raises(tercel.TercelError, match=message):
        run(*node_model(op, inputs, symbolic=True))
