"""Reductions, ranking, gathers and unpacked products, in every layout."""

import numpy as np
import pytest
from harness import Net, floats, kernels_of, pick, sizes

HARD = [0, -0.0, np.inf, -np.inf, np.nan, -np.nan, 1e-45, 3e38]


def image(net):
    """With ties, or a few hard values, now and then."""
    rng = net.rng
    shape = sizes(rng, rng.integers(3, 6), 1, 5)
    shape[rng.integers(len(shape))] = pick(rng, 7, 16, 17, 64, 85, 300, 1100)
    x = floats(rng, *shape)
    x = pick(rng, x, x, x.round(), -abs(x).round())
    if rng.random() < 0.4:
        x.flat[rng.integers(x.size, size=1 + x.size // 50)] = rng.choice(HARD, 1 + x.size // 50)
    return net.image(x), shape


@pytest.mark.parametrize("seed", range(25))
def test_reductions(seed):
    net = Net(seed)
    x, shape = image(net)
    outputs = []
    for name in "L1 L2 LogSum LogSumExp Max Mean Min Prod Sum SumSquare".split():
        axes = np.flatnonzero(net.rng.random(len(shape)) < 0.5)
        flags = {flag: pick(net.rng, 0, 1) for flag in ("keepdims", "noop_with_empty_axes")}
        # Whether a long product overflows on the way depends on its order.
        terms = net("Clip", x, np.float32(0.99), np.float32(1.01)) if name == "Prod" else x
        outputs.append(net(f"Reduce{name}", terms, axes, **flags))
    net.check(*outputs, rtol=1e-6, atol=1e-6)


@pytest.mark.parametrize("seed", range(25))
def test_positions_and_running_sums(seed):
    net = Net(seed)
    rng = net.rng
    x, shape = image(net)
    outputs = []
    for axis, size in enumerate(shape):
        for name in ("ArgMax", "ArgMin"):
            outputs.append(
                net(name, x, axis=axis, keepdims=pick(rng, 0, 1), select_last_index=pick(rng, 0, 1))
            )
        outputs.append(net("CumSum", x, np.array(axis), exclusive=pick(rng, 0, 1), reverse=pick(rng, 0, 1)))
        outputs.append(net("Gather", x, rng.integers(-size, size, 5), axis=axis))
        for k in (1, rng.integers(size // 8 + 1), rng.integers(size + 1)):
            top = net("TopK", x, np.array([k]), axis=axis, largest=pick(rng, 0, 1), outputs=2)
            outputs += pick(rng, top, top, top[:1], top[1:])
    net.check(*outputs, rtol=0, atol=0)


@pytest.mark.parametrize("length", [1, 2, 3, 4, 5, 17, 300])
@pytest.mark.parametrize("columns", [1, 2, 3])
def test_narrow_reductions(length, columns):
    net = Net(length)
    array = floats(net.rng, 99, length, columns).round(1)
    array.flat[net.rng.integers(array.size, size=8)] = HARD
    x = net.input(array)
    outputs = [net(name, x, axis=axis) for name in ("ArgMax", "ArgMin") for axis in (0, 1)]
    for axes in ([0], [1], [0, 1]):
        outputs += [net("ReduceMax", x, np.array(axes)), net("ReduceSum", x, np.array(axes), keepdims=0)]
    net.check(*outputs, rtol=1e-6, atol=1e-6)


@pytest.mark.parametrize("seed", range(12))
def test_products_with_factors_and_with_few_constant_columns(seed):
    net = Net(seed)
    rng = net.rng
    rows, depth, columns = pick(rng, 1, 5, 70), pick(rng, 0, 3, 64, 201), pick(rng, 4, 5, 33, 130)
    x = net.input(floats(rng, 2, rows, depth))
    product = net("MatMul", x, net.input(floats(rng, 2, depth, columns)))
    scaled = net("Mul", product, floats(rng, pick(rng, 1, columns)))
    thin = net("MatMul", x, floats(rng, depth, seed % 4 + 1))
    outputs = pick(rng, scaled, net("Sub", scaled, floats(rng, columns))), net("Add", thin, np.float32(2))
    net.check(*outputs, atol=1e-4)


@pytest.mark.parametrize("seed", range(12))
def test_some_rows_by_a_wide_fed_matrix(seed):
    net = Net(seed)
    rng = net.rng
    rows, depth, columns = pick(rng, 9, 30, 61), pick(rng, 1, 70, 1030), pick(rng, 130, 257, 400)
    x, matrix = net.input(floats(rng, 2, rows, depth)), floats(rng, depth, columns) / np.float32(depth**0.5)
    if seed % 2:
        x = net("Transpose", net.input(floats(rng, 2, depth, rows)), perm=[0, 2, 1])
    right = pick(rng, lambda: net.input(matrix), lambda: net("Transpose", net.input(matrix.T.copy())))()
    y = net("Add", net("Mul", net("MatMul", x, right), floats(rng, columns)), floats(rng, columns))
    net.check(net("Relu", net("Add", y, net.input(floats(rng, 2, rows, columns)))), kernel="of two inputs")


@pytest.mark.parametrize("offset", range(0, 16, 3))
def test_a_row_by_a_wide_matrix_at_any_alignment(offset):
    net = Net(offset)
    matrix = floats(net.rng, offset + 200 * 800)[offset:].reshape(200, 800)
    net.check(net("MatMul", net.input(floats(net.rng, 2, 200)), net.input(matrix)), kernel="unpacked")


@pytest.mark.parametrize("k", [1, 8, 50, 128, 512, 513])
def test_top_k_of_rows_whose_best_crowd_together(k):
    net = Net(k)
    rising = np.arange(20_000, dtype=np.float32)
    rows = np.stack([rising, -rising, 0 * rising, rising % 16 * 1e5 + rising, (rising % 16 == 3) * rising])
    net.check(*net("TopK", net.input(rows), np.array([k]), outputs=2), rtol=0, atol=0)


def test_an_image_is_not_copied_to_be_reduced_or_gathered():
    net = Net(0)
    x = net.image(floats(net.rng, 2, 24, 9, 9), "last")
    picked = net("Gather", x, np.array([2, 1, 0]), axis=1)
    steps = kernels_of(net.model(net("ReduceMax", picked, np.array([1]))), net.feeds)
    assert [step for step in steps if step != "Transpose"] == ["Gather", "ReduceMax"]


@pytest.mark.parametrize("dtype", [np.float32, np.float64, np.int32, np.int64, np.uint64])
@pytest.mark.parametrize("seed", range(16))
def test_unpacked_products(dtype, seed):
    net = Net(seed)
    rng = net.rng
    rows, depth, columns = (pick(rng, 1, 3, 4, 9, 21, 70, 150) for _ in range(3))
    if dtype == np.float32:
        rows, columns = pick(rng, (rows % 4 + 1, columns), (rows, columns % 4 + 1))

    def operand(*shape):
        turned = len(shape) > 1 and rng.random() < 0.5
        order = [*range(len(shape) - 2), len(shape) - 1, len(shape) - 2]
        x = floats(rng, *shape) if np.dtype(dtype).kind == "f" else rng.integers(-(2**40), 2**40, shape)
        x = x.astype(dtype)
        return net("Transpose", net.input(x.transpose(order).copy()), perm=order) if turned else net.input(x)

    left, right = pick(rng, ((), ()), ((2, 3), (2, 3)), ((2, 1), (2, 3)), ((), (3,)))
    outputs = [net("MatMul", operand(*left, rows, depth), operand(*right, depth, columns))]
    outputs.append(net("MatMul", operand(5, rows, depth), operand(depth)))
    outputs.append(net("MatMul", operand(depth), operand(*right, depth, columns)))
    if np.dtype(dtype).kind == "f":
        bias = floats(rng, columns).astype(dtype)
        outputs[0] = net("Relu", net("Add", outputs[0], operand(rows, columns)))
        outputs.append(net("Gemm", operand(rows, depth), operand(columns, depth), bias, transB=1, alpha=0.5))
    net.check(*outputs, kernel="unpacked", rtol=0, atol=2e-5 if dtype == np.float32 else 1e-12)
