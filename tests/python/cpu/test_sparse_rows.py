"""Products and convolutions that skip the zeros that a Relu leaves."""

from concurrent.futures import ThreadPoolExecutor

import numpy as np
import pytest
from harness import THREADS, Net, floats, pick, sizes
from support import assert_same, load, run

from tercel.session import InferenceSession

PRECISIONS = {"default": 2e-6, "fast": 3e-4}
"""The bounds of an element's error, as shares of the product of its row's and its column's norms."""


def with_zeros(rng, shape, shares):
    """A Relu zeroes these shares of it, which broadcast."""
    return np.abs(floats(rng, *shape)) * np.where(rng.random(shape) < shares, -1, 1).astype(np.float32)


def by_sample(rng, count, rank):
    """Shares of zeros: high for all samples, or anything from none to all."""
    return rng.choice(pick(rng, [0.9, 0.95], [0, 0.4, 0.7, 0.9, 1]), (count, *[1] * (rank - 1)))


def product(net, x, weights, bias=None):
    return net("Gemm", net("Relu", net.input(x, symbolic=True)), weights, bias)


@pytest.mark.parametrize("seed", range(30))
def test_product(seed):
    net = Net(seed)
    rng = net.rng
    rows = pick(rng, 1, 2, 9, 70, 300)
    depth, columns = int(rng.integers(60, pick(rng, 300, 1300))), int(rng.integers(60, 420))
    x = with_zeros(rng, (rows, depth), by_sample(rng, rows, 2))
    weights = (floats(rng, depth, columns) / 16).astype(pick(rng, np.float32, np.float16)).astype(np.float32)
    y = net("Gemm", net("Relu", net.input(x)), weights, floats(rng, columns))
    net.check(net.finish(y, (rows, columns)), atol=1e-4)


def convolution(seed):
    net = Net(seed)
    rng = net.rng
    images, (channels, filters), size = pick(rng, 1, 4), sizes(rng, 2, 120, 270), sizes(rng, 2, 12, 15)
    kernel, stride = pick(rng, (1, 1), (1, 1), (3, 1), (3, 2))
    x = with_zeros(rng, (images, channels, *size), by_sample(rng, images, 4))
    x = net("Relu", net.image(x))
    if kernel == 1 and rng.random() < 0.4:
        x = net("Mul", x, net.input(rng.random((images, channels, 1, 1), np.float32)))
    weights = floats(rng, filters, channels, kernel, kernel) / 16
    y = net("Conv", x, weights, floats(rng, filters), pads=[kernel // 2] * 4, strides=[stride] * 2)
    return net, net.finish(y, (images, filters, *((n - 1) // stride + 1 for n in size)))


@pytest.mark.parametrize("seed", range(24))
def test_convolution(seed):
    net, y = convolution(seed)
    net.check(y, atol=3e-4)


@pytest.mark.parametrize("precision", PRECISIONS)
@pytest.mark.parametrize("kernel", [1, 3])
def test_an_image_does_not_depend_on_its_batch(kernel, precision):
    net = Net(kernel)
    shares = np.linspace(0, 1, 11).reshape(-1, 1, 1, 1)
    x = with_zeros(net.rng, (len(shares), 256, 9, 9), shares)
    weights = floats(net.rng, 256, 256, kernel, kernel)
    model = net.model(net("Conv", net("Relu", net.input(x, symbolic=True)), weights, pads=[kernel // 2] * 4))
    (together,) = run(model, net.feeds, precision=precision, intra_op_num_threads=THREADS)
    for images in ([0], [4], [6], [9], [8, 9, 10], [9, 1]):
        assert_same(run(model, {"x0": x[images]}, precision=precision), [together[images]], 0, 0)


def test_the_first_dense_images_may_come_late_and_at_once():
    """A layer that skips zeros transforms its Winograd filters only when an image needs them."""
    net = Net(0)
    sparse, dense = (with_zeros(net.rng, (1, 256, 16, 16), share) for share in (0.97, 0))
    y = net("Conv", net("Relu", net.input(dense)), floats(net.rng, 256, 256, 3, 3) / 16, pads=[1] * 4)
    expected = net.check(y, kernel="winograd", atol=3e-4)
    session = load(net.model(y), intra_op_num_threads=THREADS)
    session.run(None, {"x0": sparse})
    with ThreadPoolExecutor(4) as callers:
        # A session in a browser or an emulator takes calls from one thread only.
        each = callers.map if isinstance(session, InferenceSession) else map
        for outputs in each(session.run, [None] * 4, [net.feeds] * 4):
            assert_same(outputs, expected, 0, 0)


@pytest.mark.parametrize("precision", PRECISIONS)
def test_a_row_is_accurate_and_does_not_depend_on_the_others(precision):
    net = Net(0)
    rng = net.rng
    x = with_zeros(rng, (200, 1500), rng.random((200, 1))) * np.exp(5 * floats(rng, 200, 1))
    weights = floats(rng, 1500, 300) * np.exp(3 * floats(rng, 300))
    model = net.model(product(net, x, weights))
    (together,) = run(model, net.feeds, precision=precision, intra_op_num_threads=THREADS)
    rows = np.maximum(x, 0).astype(np.float64)
    norms = np.outer(np.linalg.norm(rows, axis=1), np.linalg.norm(weights, axis=0))
    assert (np.abs(together - rows @ weights) <= PRECISIONS[precision] * norms).all()
    for chosen in (slice(3, 4), slice(0, None, 7)):
        assert_same(run(model, {"x0": x[chosen].copy()}, precision=precision), [together[chosen]], 0, 0)


def test_zeros_are_skipped():
    """Sparse rows are summed in shorter pieces, so their rounding tells which way they went."""
    rng = np.random.default_rng(0)
    x = np.maximum(with_zeros(rng, (2, 1024), np.array([[0.9], [0.1]])), 0)
    weights = floats(rng, 1024, 256)
    results = []
    for op in ("Relu", "Abs"):
        net = Net(0)
        results += net.check(net("MatMul", net(op, net.input(x)), weights), atol=2e-4)
    assert (results[0] != results[1]).any(axis=1).tolist() == [True, False]


@pytest.mark.parametrize("value", [np.inf, np.nan])
@pytest.mark.parametrize("place", ["weights", "rows"])
def test_values_that_are_not_finite(place, value):
    net = Net(0)
    x, weights = with_zeros(net.rng, (20, 512), 0.9), floats(net.rng, 512, 256)
    (weights if place == "weights" else x)[5, 7] = value
    (y,) = net.check(product(net, x, weights), atol=1e-4)
    assert not np.isfinite(y[:, 7] if place == "weights" else y[5]).any()


def test_a_gate_of_nan_reaches_past_zeros():
    net = Net(0)
    x, gate = with_zeros(net.rng, (1, 128, 20, 20), 0.9), np.full((1, 128, 1, 1), 0.5, np.float32)
    gate[0, 3] = np.nan
    gated = net("Mul", net("Relu", net.image(x, "last")), net.input(gate))
    (y,) = net.check(net("Conv", gated, floats(net.rng, 128, 128, 1, 1)))
    assert np.isnan(y).all()
