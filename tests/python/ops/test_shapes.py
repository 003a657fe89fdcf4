"""The shape and view operators, where ONNX's suite stops."""

import itertools

import numpy as np
import pytest
from support import check, load, node_model, parse_model

from tercel import TercelError

X = np.arange(24, dtype=np.float32).reshape(2, 3, 4)


def ints(*values):
    return np.array(values, np.int64)


def check_node(op, inputs, expected, **options):
    """With the other inputs both fed and constant, and the sizes both known and not."""
    for constants, symbolic in itertools.product([(), range(1, len(inputs))], [False, True]):
        check(*node_model(op, inputs, constants=constants, symbolic=symbolic, **options), expected)


@pytest.mark.parametrize(
    ("op", "inputs", "options", "expected"),
    [
        ("Reshape", [X], {"opset": 1, "shape": [0, -1]}, X.reshape(2, 12)),
        ("Reshape", [X[:0], ints(0, -1)], {}, X[:0].reshape(0, 12)),
        ("Squeeze", [X[:1, :, :1]], {}, X[0, :, 0]),
        ("Squeeze", [X[:1, :, :1]], {"opset": 11, "axes": [-1]}, X[:1, :, 0]),
        ("Unsqueeze", [X], {"opset": 1, "axes": [4, 0]}, X[None, ..., None]),
        ("Slice", [X], {"opset": 1, "starts": [1], "ends": [-1], "axes": [2]}, X[..., 1:-1]),
        ("Slice", [X, ints(-1), ints(-(2**63)), ints(1), ints(-(2**63))], {}, X[:, -1:]),
        ("Slice", [X[:0], ints(-1), ints(-9), ints(0), ints(-1)], {}, X[:0]),
        (
            "Split",
            [X],
            {"opset": 2, "split": [1, 0, 2], "axis": 1, "outputs": 3},
            [X[:, :1], X[:, :0], X[:, 1:]],
        ),
        ("Concat", [X, X[:, :0], X], {"opset": 1}, np.concatenate([X, X], 1)),
        ("Expand", [X[:, :1], ints(2, 1, 0, 1)], {}, np.zeros((2, 2, 0, 4), np.float32)),
        ("Gather", [X, np.array(-1, np.int32)], {"axis": 1}, X[:, -1]),
        ("Gather", [np.array(["a", "b"], object), ints(1, 1, 0)], {}, np.array(["b", "b", "a"], object)),
        ("Tile", [X, np.float32(2), np.float32(1)], {"opset": 1}, np.tile(X, (1, 2, 1))),
        ("Pad", [X[0, 0]], {"opset": 1, "paddings": [1, 0], "value": 7.0}, np.float32([7, 0, 1, 2, 3])),
        ("Pad", [X[0, 0], ints(-5, 3), np.float32(7)], {}, np.float32([7, 7])),
        ("Pad", [np.array(["a"], object), ints(1, 0)], {}, np.array(["", "a"], object)),
        (
            "Range",
            [np.int64(-(2**63)), np.int64(2**63 - 1), np.int64(2**62)],
            {},
            ints(-(2**63), -(2**62), 0, 2**62),
        ),
        ("Range", [np.int16(5), np.int16(0), np.int16(-2)], {}, np.int16([5, 3, 1])),
        ("Dropout", [X], {"opset": 7, "outputs": 2}, [X, np.ones_like(X)]),
    ],
)
def test_edge_cases(op, inputs, options, expected):
    check_node(op, [np.asarray(x) for x in inputs], expected, **options)


@pytest.mark.parametrize("mode", ["constant", "reflect", "edge", "wrap"])
@pytest.mark.parametrize("shape", [(2, 3), (1, 4), (5, 2)])
def test_wide_padding(mode, shape):
    x = X.ravel()[: np.prod(shape)].reshape(shape)
    check_node("Pad", [x, ints(7, 1, 2, 9)], np.pad(x, [(7, 2), (1, 9)], mode), mode=mode)


def test_slices_with_bounds_that_follow_from_shapes():
    text = """g (float[N] x, float[M] other) => (y, size) {
        m = Shape(other) start = Sub(three, m) end = Neg(start) y = Slice(x, start, end) size = Shape(y) }"""
    session = load(parse_model(text, {"three": ints(3)}))
    for n, m in itertools.product(range(6), range(9)):
        x = np.arange(n, dtype=np.float32)
        y, size = session.run(None, {"x": x, "other": np.zeros(m, np.float32)})
        assert y.tolist() == x[3 - m : m - 3].tolist() and size == [y.size]


@pytest.mark.parametrize("order", list(itertools.permutations(range(3))))
def test_reshaping_a_view(order):
    body = f"t = Transpose<perm={list(order)}>(x) y = Reshape(t, s)"
    session = load(f"g (float[2, 3, 4] x, int64[N] s) => (y) {{ {body} }}")
    for shape in [(24,), (2, 12), (6, 4), (4, 6), (3, 1, 8), (2, 2, 6), (2, 3, 2, 2), (12, 2, 1)]:
        np.testing.assert_array_equal(
            session.run(None, {"x": X, "s": ints(*shape)})[0], X.transpose(order).reshape(shape)
        )


@pytest.mark.parametrize(
    ("op", "inputs", "options", "message"),
    [
        ("Reshape", [X, ints(5, -1)], {}, "cannot reshape"),
        ("Reshape", [X, ints(-1, -1)], {}, "one -1"),
        ("Reshape", [X, ints(2**62, 2**62)], {}, "too large"),
        ("Reshape", [X, ints(2, 3, 4, 0)], {}, "copies axis 3"),
        ("Squeeze", [X, ints(0)], {}, "cannot squeeze axis 0"),
        ("Unsqueeze", [X, ints(1, -4)], {}, "named twice"),
        ("Transpose", [X], {"perm": [0, 0, 1]}, "named twice"),
        ("Expand", [X, ints(-1, 3, 4)], {}, "negative"),
        ("Slice", [X, ints(0), ints(1), ints(0), ints(0)], {}, "step of 0"),
        ("Slice", [X, ints(0, 0), ints(1)], {}, "equally many"),
        ("Split", [X, ints(3, -1)], {"outputs": 2}, "negative size"),
        ("Split", [X], {"outputs": 2, "axis": 1, "opset": 13}, "cannot split"),
        ("Concat", [X, X[:, :2]], {"axis": 0}, "differ only on axis 0"),
        ("Gather", [X, ints(0, 2)], {}, "index 2 is out of range"),
        ("Gather", [X, ints(-3)], {}, "index -3 is out of range"),
        ("Pad", [X, ints(1, 1)], {}, "two pads for each"),
        ("Pad", [X[0, 0, :0], ints(1, 1)], {"mode": "edge"}, "no elements left"),
        ("Tile", [X, ints(1, 2)], {}, "repeats"),
        ("DepthToSpace", [X[None]], {"blocksize": 2}, "not a multiple"),
        ("Range", [np.array(0.0), np.array(1.0), np.array(0.0)], {}, "no end"),
    ],
)
@pytest.mark.parametrize("optimize", [False, True])
def test_bad_input(op, inputs, options, message, optimize):
    model, feeds = node_model(op, inputs, **options)
    with pytest.raises(TercelError, match=message):
        load(model, optimize).run(None, feeds)
