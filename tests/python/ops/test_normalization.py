"""Softmax, the normalizations and the losses."""

import numpy as np
import pytest
from nn_support import expect, expect_error, floats, integers, normal, pick, seeds


def standardized(x, axes):
    x = x.astype(np.float64)
    return ((x - x.mean(axes, keepdims=True)) / np.sqrt(x.var(axes, keepdims=True) + 1e-5)).astype(np.float32)


@seeds(6)
@pytest.mark.parametrize("opset", [11, 13])
@pytest.mark.parametrize("op", ["Softmax", "LogSoftmax", "Hardmax"])
def test_softmax_axes(rng, op, opset):
    shape = integers(rng, 1, 11, integers(rng, 2, 4))
    axis = pick(rng, {}, {"axis": integers(rng, -len(shape), len(shape) - 1)})
    expect(op, [30 * normal(rng, *shape)], opset=opset, **axis)


def test_softmax_extremes():
    expect("Softmax", [floats(-np.inf, 3e38, 3e38)], floats(0, 0.5, 0.5))
    expect("LogSoftmax", [floats(-np.inf, 1e30, 0)], floats(-np.inf, 0, -1e30))
    expect("Softmax", [np.zeros((2, 0), np.float32)], np.zeros((2, 0), np.float32))


@pytest.mark.parametrize("scale", [(3, 4), (4,), (3, 1), (2, 3, 4), (2, 1, 1), ()])
@pytest.mark.parametrize("opset", [11, 17])
def test_layer_norm_broadcasts_its_parameters(scale, opset):
    rng = np.random.default_rng(0)
    x, gain, bias = normal(rng, 2, 3, 4), normal(rng, *scale), normal(rng, *scale)
    expect("LayerNormalization", [x, gain, bias], standardized(x, (1, 2)) * gain + bias, axis=1, opset=opset)


def test_a_large_mean_cancels_nothing():
    x = normal(np.random.default_rng(0), 2, 4, 33) + 70000
    ones, zeros = np.ones(4, np.float32), np.zeros(4, np.float32)
    expect("InstanceNormalization", [x, ones, zeros], standardized(x, 2))
    grouped = standardized(x.reshape(2, 2, -1), 2).reshape(x.shape)
    expect("GroupNormalization", [x, ones, zeros], grouped, num_groups=2)
    expect("MeanVarianceNormalization", [x], standardized(x, (0, 2)), axes=[0, -1])


def test_rms_norm_takes_the_type_of_its_scale():
    x = floats(3, 4)
    expect("RMSNormalization", [x, np.ones(2)], np.array([3, 4]) / np.sqrt(12.5), opset=23)
    expected = [x / np.sqrt(floats(12.5)), 1 / np.sqrt(floats(12.5))]
    expect("SimplifiedLayerNormalization", [x, floats(1, 1)], expected, outputs=2, opset=14)


def test_group_norm_18_has_parameters_for_each_group():
    x = normal(np.random.default_rng(0), 2, 4, 5)
    expected = standardized(x.reshape(2, 2, -1), 2) * floats([2], [3]) + floats([4], [5])
    expect(
        "GroupNormalization",
        [x, floats(2, 3), floats(4, 5)],
        expected.reshape(x.shape),
        num_groups=2,
        opset=18,
    )


@pytest.mark.parametrize(
    ("shape", "parameters", "settings"),
    [
        ((5,), (1,), {}),
        ((5, 3), (3,), {}),
        ((2, 3, 4), (3,), {"opset": 9}),
        ((2, 3, 4), (3, 4), {"opset": 7, "spatial": 0}),
        ((2, 3, 4), (3,), {"training_mode": 1, "outputs": 3, "momentum": 0.7}),
    ],
)
def test_batch_norm(shape, parameters, settings):
    rng = np.random.default_rng(0)
    statistics = [abs(normal(rng, *parameters)) + 0.1 for _ in range(4)]
    expect("BatchNormalization", [normal(rng, *shape), *statistics], **settings)


@pytest.mark.parametrize("size", [1, 2, 3, 4, 9])
@pytest.mark.parametrize("beta", [0.75, 0.5])
def test_lrn(size, beta):
    x = normal(np.random.default_rng(0), 2, 5, 7)
    padded = np.pad(x * x, [(0, 0), ((size - 1) // 2, size // 2), (0, 0)])
    sums = sum(padded[:, i : i + 5] for i in range(size))
    expect("LRN", [x], x / (2 + 0.5 / size * sums) ** beta, size=size, alpha=0.5, beta=beta, bias=2.0)


@pytest.mark.parametrize(("dtype", "unit"), [(np.float32, 1e30), (np.float64, 1e300), (np.float64, 1e-300)])
def test_lp_norm_does_not_overflow(dtype, unit):
    x = np.array([[3, 0], [-4, 0]], dtype)
    expect("LpNormalization", [x * unit], x / 5, axis=0)
    expect("LpNormalization", [x * unit], x / 7, axis=0, p=1)


def test_bad_normalizations():
    x, three = np.zeros((2, 4, 5), np.float32), floats(1, 1, 1)
    expect_error("does not broadcast", "LayerNormalization", [x, three])
    expect_error("expected the shape", "InstanceNormalization", [x, three, three])
    expect_error("expected the shape", "BatchNormalization", [x, three, three, three, three])
    expect_error("split into 3 groups", "GroupNormalization", [x, three, three], num_groups=3)
    expect_error("axis", "Softmax", [x], axis=3)
    expect_error("not one of the 4 classes", "NegativeLogLikelihoodLoss", [x, np.full((2, 5), 4)])


@pytest.mark.parametrize("reduction", ["none", "mean"])
def test_a_loss_over_many_pixels(reduction):
    rng = np.random.default_rng(0)
    scores, targets = normal(rng, 3, 4, 50, 61), rng.integers(0, 4, (3, 50, 61))
    losses = -np.take_along_axis(scores, targets[:, None], 1)[:, 0]
    expected = losses if reduction == "none" else np.float32(losses.mean(dtype=np.float64))
    expect("NegativeLogLikelihoodLoss", [scores, targets], expected, reduction=reduction)
