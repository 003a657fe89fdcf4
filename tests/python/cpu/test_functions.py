"""Vector functions keep float32's relative accuracy over their whole range."""

import numpy as np
import pytest
from harness import Net, floats, pick, sizes
from onnx import TensorProto
from onnx.helper import np_dtype_to_tensor_dtype
from support import assert_same, run

EDGES = [0, -0.0, 1, -1, np.inf, -np.inf, np.nan, 1e-45, 1e-39, 3e38, -3e38]


FUNCTIONS = """Acos Acosh Asin Asinh Atan Atanh Celu Cos Cosh Elu Expm1 Log Log1p Mish Pow Reciprocal Selu
Sign Sin Sinh Softplus Softsign Tan Tanh"""


@pytest.mark.parametrize("op", FUNCTIONS.split())
def test_function(op):
    net = Net(0)
    rng = net.rng
    spread = np.exp(rng.uniform(-87, 88, 3000)) * rng.choice([-1, 1], 3000)
    near_zeros = np.arange(-4000, 4000) * np.pi / 2
    near_one = 1 + np.arange(-50, 50) * 2.0**-24
    x = np.concatenate(
        [EDGES, spread, near_zeros, near_one, -near_one, rng.uniform(-90, 90, 3000), rng.normal(1, 1, 3001)]
    )
    y = net(op, net.input(x.astype(np.float32)), *[np.float32(3)] * (op == "Pow"))
    assert_same(run(net.model(y), net.feeds), net.expected(y), rtol=1e-6, atol=1e-36)


def test_sigmoid_and_tanh_keep_to_their_ranges_and_reach_the_ends():
    net = Net(0)
    x = np.linspace(-40, 40, 400_001, dtype=np.float32)
    name = net.input(x)
    sigmoid, tanh = run(net.model(net("Sigmoid", name), net("Tanh", name)), net.feeds)
    exact = x.astype(np.float64)
    # Rounding x * log2(e) adds an error in proportion to x, as rounding x itself does.
    assert np.all(abs(sigmoid * (1 + np.exp(-exact)) - 1) < 8e-7 + abs(x) * 2.0**-24)
    np.testing.assert_allclose(tanh, np.tanh(exact), rtol=5e-7)
    assert sigmoid.max() == tanh.max() == -tanh.min() == 1
    assert np.all(sigmoid[x > 18] == 1)
    assert np.all(tanh[x > 9.4] == 1)
    np.testing.assert_array_equal(tanh, -tanh[::-1])


def test_power():
    net = Net(0)
    rng = net.rng
    special = [*EDGES, 0.5, -0.5, 2, -2, 3, -3, 2**24 - 1, 1 + 2**-23, -149, 128]
    bases = np.concatenate([special, np.exp(rng.uniform(-103, 88, 200)), rng.normal(0, 2, 201)])
    exponents = np.concatenate([special, rng.normal(0, 1, 100), rng.normal(0, 50, 100)])
    y = net("Pow", net.input(bases.astype(np.float32)), net.input(exponents.astype(np.float32)[:, None]))
    (actual,), (expected,) = net.check(y, kernel="Pow", rtol=1.2e-7, atol=2e-45), net.expected(y)
    np.testing.assert_array_equal(np.signbit(actual[actual == 0]), np.signbit(expected[actual == 0]))


def test_a_power_that_float32_holds_is_exact():
    net = Net(0)
    pairs = np.array([(x, y, x**y) for x in range(-4096, 4097) for y in range(25) if abs(x) ** y <= 2**24])
    x, y, power = pairs.T.astype(np.float32)
    outputs = net("Pow", net.input(x), net.input(y)), net("Pow", net.input(x * x), np.float32(0.5))
    assert_same(run(net.model(*outputs), net.feeds), [power, abs(x)], 0, 0)


@pytest.mark.parametrize(
    "name", "float16 float64 bool uint8 int8 int16 uint16 int32 uint32 int64 uint64".split()
)
@pytest.mark.parametrize("seed", range(4))
def test_casts_in_a_group(name, seed):
    net = Net(seed)
    rng, dtype = net.rng, np.dtype(name)
    shape = [2, *sizes(rng, 3, 1, 23)]
    limits = np.outer(
        [1, -1], [65519.99, 65520, 2**-25, 1.5 * 2**-24, 2049, 2051, *2.0 ** np.array([31, 32, 63, 64])]
    )
    wide = rng.choice(np.concatenate([EDGES, limits.ravel(), rng.normal(0, 200, 40)]), shape).astype(
        np.float32
    )
    raw = rng.integers(0, 2 if name == "bool" else 256, [*shape, dtype.itemsize], np.uint8).view(dtype)[
        ..., 0
    ]
    narrow = raw[tuple(slice(pick(rng, 1, None)) for _ in shape)].copy()
    to = np_dtype_to_tensor_dtype(dtype)
    column = net("Expand", net.input(wide[..., :1].copy()), np.array(shape))
    both = net("Add", net("Cast", net.input(narrow, symbolic=True), to=TensorProto.FLOAT), net.input(wide))
    narrowed = [net("Cast", x, to=to) for x in (net.input(wide), column, both)]
    net.check(
        *narrowed, net("Cast", net.input(raw), to=TensorProto.FLOAT), kernel="Elementwise", rtol=0, atol=0
    )


@pytest.mark.parametrize(("op", "exact"), [("Round", np.rint), ("Floor", np.floor), ("Ceil", np.ceil)])
@pytest.mark.parametrize(("dtype", "digits"), [(np.float32, 23), (np.float64, 52)])
def test_rounding(op, exact, dtype, digits):
    net = Net(0)
    steps = np.arange(-9, 9) / 2
    halves = np.concatenate([steps, 2.0**digits + steps, [-(2.0 ** (digits - 1)) - 0.5]]).astype(dtype)
    x = np.concatenate(
        [np.array(EDGES, dtype), halves, np.nextafter(halves, 0), np.nextafter(halves, np.inf)]
    )
    (y,) = net.check(net(op, net.input(x)), rtol=0, atol=0)
    np.testing.assert_array_equal(y, exact(x))
    np.testing.assert_array_equal(np.signbit(y), np.signbit(x))


@pytest.mark.parametrize("length", [1, 5, 16, 77, 5000])
@pytest.mark.parametrize("axis", [0, 1])
def test_log_softmax(length, axis):
    net = Net(length)
    x = net.rng.normal(0, 10, (7, length)).astype(np.float32)
    x[:5, -1] = 90, -np.inf, np.inf, np.nan, x[4].max()
    x[5] = -np.inf
    net.check(net("LogSoftmax", net.input(x if axis else x.T.copy()), axis=axis), rtol=1e-5, atol=1e-36)


@pytest.mark.parametrize("seed", range(40))
def test_arithmetic_rounds_as_the_separate_operators_do(seed):
    net = Net(seed)
    rng = net.rng
    shape = [2, 19, 7, 11]
    values = [net.image(floats(rng, *shape))]
    operands = [floats(rng, *(pick(rng, size, 1) for size in shape)) for _ in range(3)]
    for _ in range(rng.integers(1, 6)):
        for op in pick(rng, ["Mul", "Add"], ["Mul", "Add", "Relu"], ["Mul"], ["Sub"], ["Add", "Relu"]):
            pair = [values[-1], pick(rng, *values[-3:], *operands)]
            values.append(net(op, values[-1]) if op == "Relu" else net(op, *pair[:: pick(rng, 1, -1)]))
    net.check(values[-1], rtol=0, atol=0)


@pytest.mark.parametrize("op", ["Sin", "Cos", "Tanh"])
@pytest.mark.filterwarnings("ignore::RuntimeWarning")
def test_float64_function(op):
    net = Net(0)
    rng = net.rng
    quarters = np.concatenate([np.arange(4000), rng.integers(700_000, size=20_000)]) * (np.pi / 2)
    spread = np.exp(np.concatenate([rng.uniform(-745, 709, 3000), rng.uniform(-5, 15, 50_000)]))
    x = np.concatenate([EDGES, [5e-324, 20, 1e6], quarters, np.nextafter(quarters, 0), spread])
    x = np.concatenate([x, -x])
    # Large arguments go to the C library, and a port is compared with this machine's.
    (y,) = net.check(net(op, net.input(x)), rtol=np.finfo(np.float64).eps, atol=0)
    exact = getattr(np, op.lower())(x.astype(np.longdouble))
    np.testing.assert_array_max_ulp(y[np.isfinite(x)], exact[np.isfinite(x)].astype(np.float64), 4)
    is_special = ~np.isfinite(x) | (x == 0)
    np.testing.assert_array_equal(y[is_special], exact[is_special])
    np.testing.assert_array_equal(np.signbit(y[x == 0]), np.signbit(exact[x == 0]))


def test_every_half_is_tested_for_nan():
    net = Net(0)
    x = np.arange(2**16, dtype=np.uint16).view(np.float16)
    assert_same(run(net.model(net("IsNaN", net.input(x))), net.feeds), [np.isnan(x)])


@pytest.mark.parametrize(("op", "bound"), [("Gelu", 3e-7), ("Erf", 4e-7)])
def test_normal_distribution(op, bound):
    """Its tails are held to an absolute error, as in the formula with 1 + erf."""
    net = Net(0)
    x = np.concatenate([EDGES, np.linspace(-8, 8, 50001)]).astype(np.float32)
    y = net(op, net.input(x))
    assert_same(run(net.model(y), net.feeds), net.expected(y), rtol=2e-7, atol=bound)


def test_softmax_is_accurate_down_to_the_least_normal_number_and_then_zero():
    net = Net(0)
    x = np.concatenate([[0, -np.inf, -3e38], np.linspace(-110, -20, 9001)]).astype(np.float32)
    (y,) = run(net.model(net("Softmax", net.input(x))), net.feeds)
    expected = np.exp(x.astype(np.float64))
    np.testing.assert_allclose(y[x > -86.9], expected[x > -86.9] / expected.sum(), rtol=1e-5)
    assert not y[x < -87.1].any()
