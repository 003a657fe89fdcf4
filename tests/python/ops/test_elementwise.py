"""Elementwise operators: broadcasting, integer extremes, old opsets, and arithmetic on shapes."""

import math
import operator

import numpy as np
import pytest
from onnx import helper
from support import check, make_model, node_model, parse_model, run, run_reference

import tercel

INTEGERS = [np.int8, np.uint8, np.int16, np.uint16, np.int32, np.uint32, np.int64, np.uint64]

pytestmark = pytest.mark.filterwarnings("ignore::RuntimeWarning")


def extremes(dtype):
    limits = np.iinfo(dtype)
    values = {limits.min, limits.min + 1, -7, -1, 0, 1, 3, limits.bits - 1, limits.bits, limits.max}
    return np.array(sorted(value for value in values if value >= limits.min), dtype)


def exactly(function, a, b):
    """Computes on Python's integers, and wraps."""
    results = [[function(x, y) % 2**64 for y in b.tolist()] for x in a.tolist()]
    return np.array(results, np.uint64).astype(a.dtype)


def truncated(a, b):
    return abs(a) // abs(b) * (1 if (a < 0) == (b < 0) else -1)


@pytest.mark.parametrize("dtype", INTEGERS)
def test_integer_extremes(dtype):
    a = extremes(dtype)
    bits = np.iinfo(dtype).bits
    for op, attributes, b, function in [
        ("Add", {}, a, operator.add),
        ("Sub", {}, a, operator.sub),
        ("Mul", {}, a, operator.mul),
        ("Div", {}, a[a != 0], truncated),
        ("Mod", {}, a[a != 0], operator.mod),
        ("Mod", {"fmod": 1}, a[a != 0], lambda x, y: x - y * truncated(x, y)),
        ("Pow", {}, a[a >= 0], lambda x, y: pow(x, y, 2**64)),
        ("Max", {}, a, max),
        ("Min", {}, a, min),
        ("PRelu", {}, a[-1:], lambda x, y: x * y if x < 0 else x),
        ("BitwiseXor", {}, a, operator.xor),
        ("BitShift", {"direction": "LEFT"}, a, lambda x, y: x << y if 0 <= y < bits else 0),
        ("BitShift", {"direction": "RIGHT"}, a, lambda x, y: x >> (y if 0 <= y < bits else bits)),
    ]:
        check(*node_model(op, [a[:, None], b], **attributes), exactly(function, a, b))
        for single in b[:, None] if op in ("Div", "BitShift") else []:
            check(*node_model(op, [a[:, None], single], **attributes), exactly(function, a, single))
    check(*node_model("Pow", [a, dtype(2)]), a * a)
    for op, function in [("Less", np.less), ("GreaterOrEqual", np.greater_equal), ("Equal", np.equal)]:
        check(*node_model(op, [a[:, None], a]), function(a[:, None], a))
    for op, function in [("Abs", np.abs), ("Neg", np.negative), ("Sign", np.sign), ("BitwiseNot", np.invert)]:
        check(*node_model(op, [a]), function(a))
    check(*node_model("Clip", [a, None, np.array(3, dtype)]), np.minimum(a, 3))


@pytest.mark.parametrize("op", ["Div", "Mod"])
def test_integer_division_by_zero(op):
    with pytest.raises(tercel.TercelError, match="divided by zero"):
        run(*node_model(op, [np.int64([1, 2]), np.int64([1, 0])]))


def test_powers_of_mixed_types():
    check(*node_model("Pow", [np.int64([1, -1, -1, 5]), np.int8([-3, -3, -2, -1])]), np.int64([1, -1, 1, 0]))
    check(*node_model("Pow", [np.int32([9, 2]), np.float32([0.5, 30])]), np.int32([3, 2**30]))
    check(*node_model("Pow", [np.float32([-1]), np.int64([2**24 + 1])]), np.float32([-1]))


@pytest.mark.parametrize("seed", range(40))
def test_broadcasting(seed):
    rng = np.random.default_rng(seed)
    shape = rng.choice([1, 2, 3, 5, 0], rng.integers(0, 4), p=[0.2, 0.3, 0.25, 0.2, 0.05])
    shape = np.append(shape, rng.choice([1, 3, 300, 1030]))
    dtype = [np.float32, np.int64, np.uint8, np.float16, np.float64][seed % 5]

    def operand(dtype):
        sizes = np.where(rng.random(len(shape)) < 0.4, 1, shape)[rng.integers(0, len(shape)) :]
        return rng.integers(0, 2 if dtype is bool else 9, sizes).astype(dtype)

    a, b, c, mask = operand(dtype), operand(dtype), operand(dtype), operand(bool)
    check(*node_model("Sub", [a, b], symbolic=True), a - b)
    check(*node_model("Max", [a, b, c], symbolic=True), np.maximum(np.maximum(a, b), c))
    check(*node_model("Where", [mask, a, b], symbolic=True), np.where(mask, a, b))


def test_strings_and_complex_numbers_broadcast():
    a, b = np.array([["x" * 40], ["y"]], object), np.array(["y", "", "x" * 40], object)
    mask = np.array([True, False, True])
    check(*node_model("Equal", [a, b]), a == b)
    check(*node_model("Where", [mask, a, b]), np.where(mask, a, b))
    check(
        *node_model("Where", [mask, np.array(1 + 2j), np.array([[3j], [4]])]),
        np.where(mask, 1 + 2j, [[3j], [4]]),
    )


def test_narrow_floats_are_averaged_without_overflow():
    x = np.float16([60000, 1])
    check(*node_model("Mean", [x, x, x]), x)


@pytest.mark.parametrize("op", ["Min", "Max"])
def test_nan_wins(op):
    check(*node_model(op, [np.float32([np.nan, 1]), np.float32([1, np.nan])]), np.float32([np.nan, np.nan]))


@pytest.mark.parametrize("dtype", [np.float32, np.float64])
def test_activations_keep_their_tails(dtype):
    x = np.array([-80, -10, -1e-6, 1e-6, 10, 200], dtype)
    wide = x.astype(np.float64)
    for op, expected in [
        ("Sigmoid", 1 / (1 + np.exp(-wide))),
        ("Softplus", np.logaddexp(0, wide)),
        ("Mish", wide * np.tanh(np.logaddexp(0, wide))),
        ("Elu", np.where(wide < 0, np.expm1(wide), wide)),
        ("Gelu", np.array([value * math.erfc(-value / math.sqrt(2)) / 2 for value in wide])),
    ]:
        actual = run(*node_model(op, [x]), optimize=False)[0]
        np.testing.assert_allclose(actual, expected, rtol=100 * np.finfo(dtype).eps, err_msg=op)


@pytest.mark.parametrize("known_rank", [True, False])
@pytest.mark.parametrize(
    ("axis", "shape", "aligned"),
    [(0, [2], [2, 1, 1, 1]), (1, [3, 4], [3, 4, 1]), (3, [5], [5]), (-2, [4], [4, 1]), (1, [], [])],
)
def test_broadcasting_from_an_axis(axis, shape, aligned, known_rank):
    rng = np.random.default_rng(0)
    feeds = {"a": rng.random((2, 3, 4, 5), np.float32), "b": rng.random(shape, np.float32)}
    node = helper.make_node("Sub", ["a", "b"], ["y"], broadcast=1, axis=axis)
    inputs = feeds if known_rank else dict.fromkeys(feeds, (np.float32, None))
    check(make_model([node], inputs, ["y"], opset=6), feeds, feeds["a"] - feeds["b"].reshape(aligned))


def test_old_opsets():
    x = np.linspace(-2, 2, 18, dtype=np.float32).reshape(2, 3, 3)
    slope = np.float32([2, 3, 4])
    check(*node_model("PRelu", [x, slope], opset=6), np.where(x < 0, x * slope[:, None], x))
    check(*node_model("PRelu", [x, slope], opset=7), np.where(x < 0, x * slope, x))
    check(*node_model("Clip", [x], opset=6, min=-1.0), np.maximum(x, -1))
    check(*node_model("Clip", [x], opset=1, min=1.0, max=0.5), np.full_like(x, 0.5))
    check(*node_model("Erf", [np.int32([0, 9, -9])], opset=9), np.int32([0, 1, -1]))
    check(*node_model("Shrink", [np.int8([-5, 1, 5])], lambd=2.0, bias=1.0), np.int8([-4, 0, 4]))


@pytest.mark.parametrize(
    "expression",
    [
        "d = Sub(s, five) y = Div(d, two)",
        "d = Sub(s, five) y = Mod(d, two)",
        "d = Sub(s, five) y = Mod<fmod = 1>(d, two)",
        "d = Neg(s) e = Max(d, minus) y = Min(e, s, five)",
        "d = Add(s, top) y = Div(d, top)",
        "d = Cast<to = 6>(top) e = Cast<to = 7>(d) y = Mul(e, s)",
        "d = Equal(s, minus) y = Where(d, two, s)",
        "d = Equal(s, five) y = Where(d, two, s)",
        "d = Less(s, two) e = Not(d) y = Cast<to = 7>(e)",
        "d = Cast<to = 9>(s) y = Cast<to = 7>(d)",
        "d = ReduceProd(s) y = Div(d, two)",
    ],
)
def test_arithmetic_on_shapes(expression):
    constants = {"two": [2], "five": [5], "minus": [-1], "top": [2**62 + 2**31]}
    model = parse_model(f"g (float[N,3] x) => (int64[?] y) {{ s = Shape(x) {expression} }}", constants)
    for rows in (0, 2, 5, 8):
        feeds = {"x": np.zeros((rows, 3), np.float32)}
        check(model, feeds, run_reference(model, feeds))


@pytest.mark.parametrize(
    ("op", "inputs", "message"),
    [
        ("Add", [np.zeros(2), np.zeros(3)], "broadcast"),
        ("Add", [np.zeros(2), np.zeros(2, np.int64)], "types must match"),
        ("Add", [np.array(["a"], object)] * 2, "not allowed"),
        ("Max", [np.zeros(2), None, np.zeros(2)], "input 1 is missing"),
        ("Where", [np.zeros(2)] * 3, "must be bool"),
        ("Clip", [np.zeros(2), np.zeros(0)], "single value"),
        ("PRelu", [np.zeros(1), np.zeros(3)], "must broadcast"),
        ("SwiGLU", [np.zeros(3), np.zeros(1)], "must match"),
        ("BitShift", [np.zeros(2, np.uint8)] * 2, "direction"),
    ],
)
@pytest.mark.parametrize("symbolic", [False, True])
def test_bad_input(op, inputs, message, symbolic):
    with pytest.raises(tercel.TercelError, match=message):
        run(*node_model(op, inputs, symbolic=symbolic))
