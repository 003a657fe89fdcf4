"""Vector functions keep float32's relative accuracy over their whole range."""

import numpy as np
import pytest
from harness import Net, floats, pick
from support import assert_same, run

EDGES = [0, -0.0, 1, -1, np.inf, -np.inf, np.nan, 1e-45, 1e-39, 3e38, -3e38]


@pytest.mark.parametrize("op", ["Log", "Sin", "Cos", "Softplus", "Mish", "Elu", "Selu", "Reciprocal", "Pow"])
def test_function(op):
    net = Net(0)
    rng = net.rng
    spread = np.exp(rng.uniform(-87, 88, 3000)) * rng.choice([-1, 1], 3000)
    near_zeros = np.arange(-4000, 4000) * np.pi / 2
    x = np.concatenate([EDGES, spread, near_zeros, rng.uniform(-90, 90, 3000), rng.normal(1, 1, 3001)])
    y = net(op, net.input(x.astype(np.float32)), *[np.float32(3)] * (op == "Pow"))
    assert_same(run(net.model(y), net.feeds), net.expected(y), rtol=1e-6, atol=1e-36)


@pytest.mark.parametrize(("op", "exact"), [("Round", np.rint), ("Floor", np.floor), ("Ceil", np.ceil)])
def test_rounding(op, exact):
    net = Net(0)
    halves = np.concatenate(
        [np.arange(-9, 9) / 2, 2.0**23 + np.arange(-9, 9) / 2, [-(2.0**22) - 0.5]]
    ).astype(np.float32)
    x = np.concatenate(
        [np.array(EDGES, np.float32), halves, np.nextafter(halves, 0), np.nextafter(halves, np.inf)]
    )
    (y,) = run(net.model(net(op, net.input(x))), net.feeds)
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
