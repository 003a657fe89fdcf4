"""Transposed, grouped, dilated and one-dimensional convolutions."""

import math

import numpy as np
import pytest
from harness import Net, floats, pick, sizes


def convolve(net, x, weights, op="Conv", layout=None, **attributes):
    """With a random bias and epilogue."""
    filters = weights.shape[0] if op == "Conv" else weights.shape[1] * attributes.get("group", 1)
    bias = pick(net.rng, None, floats(net.rng, filters))
    y = net(op, net.image(x, layout), weights, bias, **attributes)
    return net.finish(y, net.expected(y)[0].shape)


def filters_of(rng, *shape):
    return floats(rng, *shape) / np.float32(math.sqrt(math.prod(shape[1:])))


def spoil(rng, x):
    """An infinity and a NaN must reach just the outputs that they feed."""
    x.flat[rng.integers(x.size, size=2)] = np.inf, np.nan


@pytest.mark.parametrize("seed", range(40))
def test_transposed(seed):
    net = Net(seed)
    rng = net.rng
    rank, groups = pick(rng, 1, 2, 2, 3), pick(rng, 1, 1, 3)
    channels, filters = pick(rng, 1, 7, 40), pick(rng, 4, 19, 70) if groups > 1 or seed % 4 else 1
    strides = sizes(rng, rank, 1, 4)
    x = floats(rng, pick(rng, 1, 2), groups * channels, *sizes(rng, rank, 3, [90, 12, 4][rank - 1]))
    if seed % 5 == 0:
        spoil(rng, x)
    padding = pick(
        rng,
        {"pads": sizes(rng, 2 * rank, 0, 1), "output_padding": [int(rng.integers(s)) for s in strides]},
        {"auto_pad": pick(rng, "SAME_UPPER", "SAME_LOWER", "VALID")},
        {"output_shape": [size * s for size, s in zip(x.shape[2:], strides, strict=True)]},
    )
    weights = floats(rng, groups * channels, filters, *sizes(rng, rank, 1, 4)) / 8
    settings = {"group": groups, "strides": strides, "dilations": sizes(rng, rank, 1, 2), **padding}
    net.check(convolve(net, x, weights, "ConvTranspose", **settings), kernel="ConvTranspose")


@pytest.mark.parametrize("seed", range(40))
def test_narrow_groups(seed):
    net = Net(seed)
    rng = net.rng
    rank, width, groups = pick(rng, 1, 2, 2, 3), [2, 4, 8, 16, 32][seed % 5], pick(rng, 2, 3, 9)
    x = floats(rng, pick(rng, 1, 2), groups * width, *sizes(rng, rank, 5, [300, 23, 6][rank - 1]))
    if seed % 3 == 0:
        spoil(rng, x)
    weights = filters_of(rng, groups * width, width, *sizes(rng, rank, 1, 3))
    settings = {name: sizes(rng, rank, 1, 2) for name in ("strides", "dilations")}
    y = convolve(net, x, weights, group=groups, pads=sizes(rng, 2 * rank, 0, pick(rng, 0, 2, 9)), **settings)
    net.check(y, kernel="narrow groups" if width <= 8 else None)


@pytest.mark.parametrize("seed", range(12))
def test_wide_dilation(seed):
    net = Net(seed)
    rng = net.rng
    channels, dilations, kernel = pick(rng, 128, 150), sizes(rng, 2, 4, 14), sizes(rng, 2, 2, 3)
    x = floats(rng, pick(rng, 1, 2), channels, *sizes(rng, 2, 3, 17))
    pads = [d * (k - 1) // 2 + int(rng.integers(2)) for d, k in zip(dilations, kernel, strict=True)] * 2
    weights = filters_of(rng, pick(rng, 5, 70), channels, *kernel)
    y = convolve(net, x, weights, dilations=dilations, pads=pads, strides=sizes(rng, 2, 1, 2))
    net.check(y, kernel="tap by tap")


@pytest.mark.parametrize(("dead_filter", "dead_channel"), [(1e-24, 1e-38), (1e-29, 1e-20), (1e-38, 1e-38)])
def test_filters_and_channels_that_training_has_killed(dead_filter, dead_channel):
    net = Net(0)
    weights = filters_of(net.rng, 384, 256, 1, 1)
    weights[::7] *= dead_filter
    weights[:, ::9] *= dead_channel
    net.check(net("Conv", net.image(floats(net.rng, 1, 256, 5, 7)), weights))
