"""Reductions, scans and ranking, against NumPy."""

import numpy as np
import pytest
from support import check, node_model, run

import tercel

REDUCTIONS = {
    "ReduceSum": np.sum,
    "ReduceMean": np.mean,
    "ReduceProd": np.prod,
    "ReduceMax": np.max,
    "ReduceMin": np.min,
    "ReduceL1": lambda x, **options: np.sum(np.abs(x), **options),
    "ReduceL2": lambda x, **options: np.sqrt(np.sum(x * x, **options)),
    "ReduceSumSquare": lambda x, **options: np.sum(x * x, **options),
    "ReduceLogSum": lambda x, **options: np.log(np.sum(x, **options)),
    "ReduceLogSumExp": lambda x, **options: np.log(np.sum(np.exp(x), **options)),
}

pytestmark = pytest.mark.filterwarnings("ignore::RuntimeWarning")


def random_shape(rng):
    shape = rng.choice([1, 2, 3, 5], rng.integers(1, 5))
    shape[rng.integers(len(shape))] = rng.choice([4, 37, 300])
    return shape


@pytest.mark.parametrize("op", REDUCTIONS)
def test_any_axes(op):
    rng = np.random.default_rng(0)
    for trial in range(24):
        x = rng.uniform(0.9, 1.1, random_shape(rng)).astype([np.float32, np.float64][trial % 2])
        x *= 1 if op == "ReduceLogSum" else rng.choice([-1, 1], x.shape)
        axes = np.flatnonzero(rng.random(x.ndim) < 0.5) - x.ndim
        keep = bool(rng.integers(2))
        expected = REDUCTIONS[op](x.astype(np.float64), axis=tuple(axes), keepdims=keep).astype(x.dtype)
        options = {"constants": [1] if trial % 3 else [], "symbolic": True}
        check(*node_model(op, [x, axes], keepdims=int(keep), noop_with_empty_axes=1, **options), expected)


@pytest.mark.parametrize("dtype", [np.int32, np.uint32, np.int64, np.uint64])
def test_integers_are_exact(dtype):
    x = np.array([[np.iinfo(dtype).max - 9, 3, 2], [7, 1, 5]], dtype)
    for op in ("ReduceSum", "ReduceProd", "ReduceMax", "ReduceMin", "ReduceL1", "ReduceSumSquare"):
        check(
            *node_model(op, [x], opset=11, axes=[1]), REDUCTIONS[op](x, axis=1, keepdims=True).astype(dtype)
        )
    check(*node_model("ReduceMean", [x], opset=11, axes=[1]), x.sum(1, dtype, keepdims=True) // 3)
    check(*node_model("CumSum", [x, np.array(1)]), x.cumsum(1, dtype))


@pytest.mark.parametrize("dtype", [np.int8, np.uint8, np.int32, np.uint32, np.int64])
def test_the_extremes_of_nothing(dtype):
    x = np.zeros((2, 0), dtype)
    check(*node_model("ReduceMax", [x], keepdims=0), np.array(np.iinfo(x.dtype).min, dtype))
    check(*node_model("ReduceMin", [x], keepdims=0), np.array(np.iinfo(x.dtype).max, dtype))


@pytest.mark.parametrize("length", [1, 7, 8, 13, 40])
def test_an_extreme_or_a_nan_counts_in_any_place(length):
    for op, arg, value in [("Max", "ArgMax", 2), ("Min", "ArgMin", -2), ("Max", "ArgMin", np.nan)]:
        x = np.where(np.eye(length), value, 0.5).astype(np.float32)
        for axis in (0, 1):
            check(*node_model(f"Reduce{op}", [x, np.array([axis])], keepdims=0), x.diagonal())
            check(*node_model(arg, [x], axis=axis, keepdims=0), np.arange(length))


def test_hard_sums():
    check(*node_model("ReduceMean", [np.full(5000, 60000, np.float16)]), np.float16([60000]))
    x = np.float32([[1000, 1000], [-np.inf, -np.inf], [np.inf, 0], [np.nan, 0]])
    expected = np.float32([[1000 + np.log(2)], [-np.inf], [np.inf], [np.nan]])
    check(*node_model("ReduceLogSumExp", [x, np.array([1])]), expected)


@pytest.mark.parametrize("seed", range(16))
def test_scans(seed):
    rng = np.random.default_rng(seed)
    x = rng.uniform(0.9, 1.1, random_shape(rng))
    axis = int(rng.integers(x.ndim))
    reverse, exclusive = seed % 2, seed // 2 % 2
    flip = (lambda y: np.flip(y, axis)) if reverse else (lambda y: y)
    for op, scan, undo in [("CumSum", np.cumsum, np.subtract), ("CumProd", np.cumprod, np.divide)]:
        expected = flip(scan(flip(x), axis))
        model = node_model(op, [x, np.array(axis)], reverse=reverse, exclusive=exclusive)
        check(*model, undo(expected, x) if exclusive else expected)
    check(*node_model("LogCumSumExp", [x * 900], axis=axis), np.logaddexp.accumulate(x * 900, axis))


@pytest.mark.parametrize("seed", range(36))
def test_ranking_with_ties(seed):
    rng = np.random.default_rng(seed)
    dtype = [np.float32, np.int64, np.int8, np.float16, np.uint64, np.float64][seed % 6]
    x = rng.integers(-20, 20, random_shape(rng)).astype(dtype)
    if x.dtype.kind == "f":
        x[rng.random(x.shape) < 0.03] = np.nan
        x[rng.random(x.shape) < 0.03] = -0.0
    axis = int(np.argmax(x.shape) if seed % 5 else rng.integers(x.ndim))
    length = x.shape[axis]
    for op, function in [("ArgMax", np.argmax), ("ArgMin", np.argmin)]:
        check(*node_model(op, [x], axis=axis, keepdims=0), function(x, axis))
        last = length - 1 - function(np.flip(x, axis), axis, keepdims=True)
        check(*node_model(op, [x], axis=axis, select_last_index=1), last)
    ranks = np.unique(x, return_inverse=True)[1].reshape(x.shape)
    for largest in (0, 1):
        for k in {0, 1, (length + 7) // 8, length}:
            order = np.argsort(-ranks if largest else ranks, axis, kind="stable").take(np.arange(k), axis)
            model = node_model("TopK", [x, np.array([k])], outputs=2, axis=axis, largest=largest)
            check(*model, [np.take_along_axis(x, order, axis), order])


def test_top_k_of_opset_1():
    check(
        *node_model("TopK", [np.float32([1, 3, 2])], outputs=2, opset=1, k=2),
        [np.float32([3, 2]), np.array([1, 2])],
    )


@pytest.mark.parametrize(
    "x",
    [
        np.float16([3, np.nan, -1, 3, np.nan, 0]),
        np.uint64([2**64 - 1, 2**64 - 2, 1, 2**64 - 1]),
        np.array([True, False, True]),
        np.complex64([1 + 2j, 1 - 2j, 1 + 2j, -3]),
        np.array(["pear", "", "fig", "pear"], object),
        np.zeros(0, np.int32),
    ],
)
def test_unique(x):
    expected = np.unique(x, return_index=True, return_inverse=True, return_counts=True)
    check(*node_model("Unique", [x], outputs=4), expected)


@pytest.mark.parametrize(
    ("op", "inputs", "message"),
    [
        ("ReduceSum", [np.zeros(2), np.array([1])], "out of range"),
        ("CumSum", [np.zeros(2), np.array(-2)], "out of range"),
        ("ArgMax", [np.zeros((0, 2))], "empty axis"),
        ("TopK", [np.zeros(2), np.array([3])], "cannot take 3"),
        ("TopK", [np.zeros(2), np.array([-1])], "cannot take -1"),
        ("TopK", [np.zeros(2), np.array([1, 1])], "single value"),
    ],
)
def test_bad_input(op, inputs, message):
    with pytest.raises(tercel.TercelError, match=message):
        run(*node_model(op, inputs, outputs=2 if op == "TopK" else 1))
