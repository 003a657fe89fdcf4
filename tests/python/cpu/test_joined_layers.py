"""Layers that become one kernel: siblings that read one input, and a pool after a convolution."""

import numpy as np
import pytest
from harness import Net, floats, kernels_of, pick, sizes


def pointwise(net, x, channels, filters, activation):
    weights = floats(net.rng, filters, channels, 1, 1) / np.float32(np.sqrt(channels))
    y = net("Conv", x, weights, pick(net.rng, None, floats(net.rng, filters)))
    if activation == "Clip":
        return net("Clip", y, np.float32(-0.5), np.float32(1))
    return net(activation, y) if activation else y


def count(net, outputs, name):
    return sum(kernel.count(name) for kernel in kernels_of(net.model(*outputs), net.feeds))


@pytest.mark.parametrize("seed", range(40))
def test_sibling_convolutions(seed):
    """One goes straight to either end of a Concat, which the other joins after a 3x3 layer."""
    net = Net(seed)
    rng = net.rng
    channels, widths = pick(rng, 7, 32, 130), [pick(rng, 16, 32, 80) for _ in range(2)]
    x = net.image(floats(rng, pick(rng, 1, 2), channels, *sizes(rng, 2, 1, 20)))
    activation = pick(rng, None, "Relu", "Clip", "Swish")
    layers = [pointwise(net, x, channels, width, activation) for width in widths]
    direct, inner = pick(rng, (0, 1), (1, 0))
    deep = net("Conv", layers[inner], floats(rng, 5, widths[inner], 3, 3) / 30, pads=[1] * 4)
    joined = net("Concat", *[layers[direct], deep][:: pick(rng, 1, -1)], axis=1)
    y = net("Conv", joined, floats(rng, 9, widths[direct] + 5, 2, 2) / 20, pads=[1] * 4)
    net.check(y, atol=3e-5)
    assert count(net, [y], "1x1") == 1


@pytest.mark.parametrize("obstacle", ["activation", "output", "middle", "both ends", "twice", "width"])
def test_siblings_that_must_stay_apart(obstacle):
    net = Net(0)
    x = net.image(floats(net.rng, 1, 24, 6, 7))
    a = pointwise(net, x, 24, 32, "Relu")
    b = pointwise(
        net, x, 24, 20 if obstacle == "width" else 32, "Tanh" if obstacle == "activation" else "Relu"
    )
    deep = net("Conv", b, floats(net.rng, 5, 20 if obstacle == "width" else 32, 3, 3) / 20, pads=[1] * 4)
    parts = {"middle": [deep, a, x], "both ends": [a, b], "twice": [a, deep, a]}.get(obstacle, [deep, a])
    outputs = [net("Neg", net("Concat", *parts, axis=1)), *[b] * (obstacle == "output")]
    net.check(*outputs, atol=3e-5)
    assert count(net, outputs, "1x1") == 2


@pytest.mark.parametrize("seed", range(24))
def test_sibling_products(seed):
    net = Net(seed)
    rng = net.rng
    depth, form = pick(rng, 5, 64, 300), ["MatMul", "Gemm", "transposed"][seed % 3]
    rows = pick(rng, [1], [50], *[[2, 33]] * (form == "MatMul"))
    x, outputs = net.input(floats(rng, *rows, depth), symbolic=seed % 2), []
    for _ in range(3):
        columns = pick(rng, 16, 48, 128)
        weights, bias = floats(rng, depth, columns) / np.float32(np.sqrt(depth)), floats(rng, columns)
        if form == "MatMul":
            y = net("MatMul", x, weights)
            y = pick(rng, lambda y: y, lambda y, bias=bias: net("Add", bias, y))(y)
        else:
            flag = int(form == "transposed")
            y = net("Gemm", x, weights.T.copy() if flag else weights, pick(rng, None, bias), transB=flag)
        outputs.append(net("Neg", net("Reshape", y, np.array([-1, 4, columns // 4]))))
    net.check(*outputs, atol=3e-5)
    assert count(net, outputs, "MatMul") == 1


@pytest.mark.parametrize("seed", range(40))
def test_pool_after_a_convolution(seed):
    net = Net(seed)
    rng = net.rng
    channels, filters, side = pick(rng, 3, 6), pick(rng, 5, 24, 64), pick(rng, 2, 3, 3, 4)
    x = net.image(floats(rng, pick(rng, 1, 2), channels, *sizes(rng, 2, 11, pick(rng, 14, 150))))
    y = net("Conv", x, floats(rng, filters, channels, 3, 3) / 6, strides=[pick(rng, 1, 2)] * 2)
    padding = pick(
        rng, {"pads": sizes(rng, 4, 0, side - 1), "ceil_mode": seed % 2}, {"auto_pad": "SAME_LOWER"}
    )
    y = net("MaxPool", y, kernel_shape=[side] * 2, strides=[2, pick(rng, 1, 2, 3)], **padding)
    net.check(pointwise(net, y, filters, 16, "Relu") if seed % 3 == 0 else y, kernel=", MaxPool")


@pytest.mark.parametrize("seed", range(16))
def test_activation_behind_views(seed):
    """In every other seed, a view has a second user that must not see the activation."""
    net = Net(seed)
    y = pointwise(net, net.image(floats(net.rng, 2, 9, 5, 7)), 9, 20, None)
    flat = net("Reshape", y, np.array([2, 20, 35]))
    tokens = net("Transpose", flat, perm=[0, 2, 1])
    activation = pick(net.rng, "Gelu", "Tanh", "Relu")
    outputs = [net(activation, tokens), *[net("Neg", pick(net.rng, flat, tokens))] * (seed % 2)]
    net.check(*outputs)
    assert count(net, outputs, activation) == seed % 2
