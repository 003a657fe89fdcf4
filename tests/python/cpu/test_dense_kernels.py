"""Convolutions, products, attention and what is fused around them, on seeded random shapes."""

import numpy as np
import pytest
from harness import Net, floats, kernels_of, pick, sizes
from support import assert_same, load, run

import tercel

SEEDS = range(40)
HAS_WIDE_VECTORS = tercel.isa().startswith("avx512")


def weights(rng, *shape):
    return floats(rng, *shape) / np.float32(np.sqrt(np.prod(shape[1:])))


def conv(net, x, shape, filters, kernel, group=1, **attributes):
    """Adds a Conv of an input of `shape`; returns it with its output's shape."""
    rank = len(kernel)
    strides, dilations = attributes.get("strides", [1] * rank), attributes.get("dilations", [1] * rank)
    pads = attributes.get("pads", [0] * 2 * rank)
    size = [
        (shape[i + 2] + pads[i] + pads[i + rank] - (kernel[i] - 1) * dilations[i] - 1) // strides[i] + 1
        for i in range(rank)
    ]
    w = weights(net.rng, filters, shape[1] // group, *kernel)
    bias = pick(net.rng, None, floats(net.rng, filters))
    return net("Conv", x, w, bias, group=group, **attributes), [shape[0], filters, *size]


def random_window(rng, rank, most):
    kernel, dilations = sizes(rng, rank, 1, most), [pick(rng, 1, 1, 1, 2, 5) for _ in range(rank)]
    least = [(k - 1) * d + 1 for k, d in zip(kernel, dilations, strict=True)]
    size = [low + int(rng.integers(24 if rank < 3 else 6)) for low in least]
    window = {"strides": sizes(rng, rank, 1, 3), "dilations": dilations, "pads": sizes(rng, 2 * rank, 0, 4)}
    return size, kernel, window


@pytest.mark.parametrize("seed", range(100))
def test_direct_convolution(seed):
    net = Net(seed)
    size, kernel, window = random_window(net.rng, pick(net.rng, 1, 2, 2, 2, 3), 4)
    group = pick(net.rng, 1, 1, 1, 2)
    shape = [pick(net.rng, 1, 2), group * pick(net.rng, 2, 3, 17, 40), *size]
    filters = group * pick(net.rng, 1, 16, 31, 70, 150)
    y, shape = conv(net, net.image(floats(net.rng, *shape)), shape, filters, kernel, group, **window)
    net.check(net.finish(y, shape), kernel="Conv", atol=3e-5)


@pytest.mark.parametrize("seed", range(80))
def test_depthwise_convolution(seed):
    net = Net(seed)
    size, kernel, window = random_window(net.rng, pick(net.rng, 1, 2, 2), 7)
    if seed % 2:
        side, stride = pick(net.rng, (3, 1), (3, 2), (5, 1), (5, 2), (7, 1))
        size, kernel = sizes(net.rng, 2, side, 40), [side, side]
        window = {"strides": [stride] * 2, "pads": sizes(net.rng, 4, 0, side // 2)}
    channels = pick(net.rng, 1, 5, 16, 24, 67, 300)
    shape = [pick(net.rng, 1, 3), channels, *size]
    y, shape = conv(net, net.image(floats(net.rng, *shape)), shape, channels, kernel, channels, **window)
    net.check(net.finish(y, shape), kernel="depthwise")


@pytest.mark.parametrize("seed", range(80))
def test_silu_that_is_deferred_to_the_next_tile(seed):
    """A tile's first steps take it, so the depth is less than, equal to or more than their number."""
    net = Net(seed)
    rng = net.rng
    channels, filters = pick(rng, 8, 11, 12, 13, 16, 17, 23, 24, 25, 32, 40), pick(rng, 8, 16, 24, 48, 64, 75)
    shape = [pick(rng, 1, 2), channels, *sizes(rng, 2, 5, 30)]
    x = net.image(floats(rng, *shape) * pick(rng, 1, 40))
    kernel, group = pick(rng, ([1, 1], 1), ([1, 1], 1), ([2, 1], 1), ([3, 3], channels), ([5, 5], channels))
    window = {"pads": [kernel[1] // 2] * 4, "strides": [pick(rng, 1, 2)] * 2}
    y, shape = conv(net, x, shape, filters if group == 1 else channels, kernel, group, **window)
    before, after = (net("Neg", net.image(floats(rng, *shape))) for _ in range(2))
    y = net.silu(net("Add", y, before) if rng.random() < 0.3 else y)
    net.check(net("Add", y, after) if rng.random() < 0.5 else y, kernel="Conv", atol=1e-4)


@pytest.mark.parametrize("group", [1, 32])
def test_silu_after_a_layer_over_its_whole_range(group):
    """Each filter copies one channel, so only the activation rounds."""
    net = Net(0)
    x = net.rng.uniform(-80, 80, (1, 32, 60, 61)).astype(np.float32)
    x[0, :, 30, 10:70:10] = [-1e30, -200, 0, 200, 1e30, np.nan]
    copies = np.eye(32) if group == 1 else np.pad(np.ones((32, 1, 1)), [(0, 0), (1, 1), (1, 1)])
    size = 1 if group == 1 else 3
    weights = copies.astype(np.float32).reshape(32, 32 // group, size, size)
    y = net.silu(net("Conv", net.image(x, "last"), weights, group=group, pads=[size // 2] * 4))
    (actual,), (expected,) = run(net.model(y), net.feeds), net.expected(y)
    np.testing.assert_array_equal(np.isnan(actual), np.isnan(expected))
    # Rounding x * log2(e) adds an error in proportion to x, as rounding x itself does.
    bound = (1e-6 + np.clip(-x, 0, 100) * 2.0**-23) * abs(expected)
    assert not (abs(actual - expected) > bound).any()


@pytest.mark.parametrize("seed", range(24))
def test_silu_that_is_deferred_to_a_stems_next_strip(seed):
    """With few planes, the next strip has too few rows of taps to take all of it."""
    net = Net(seed)
    rng = net.rng
    taps, stride = pick(rng, (3, 1), (3, 2), (4, 4), (6, 2), (7, 2))
    shape = [pick(rng, 1, 2), pick(rng, 1, 3, 4), *sizes(rng, 1, 7, 20), *sizes(rng, 1, 20, 150)]
    x = net.image(floats(rng, *shape) * pick(rng, 1, 40), pick(rng, "planar", "last"))
    window = {"pads": [(taps - 1) // 2] * 4, "strides": [stride] * 2}
    y, _ = conv(net, x, shape, pick(rng, 16, 32, 48), [taps, taps], 1, **window)
    net.check(net.silu(y), kernel="stem", atol=1e-4)


WINOGRAD_LAYERS = {
    1: [(16, 24, 28, 50), (35, 70, 24, 40), (160, 176, 12, 14)],
    2: [(48, 64, 62, 64), (67, 80, 63, 64), (160, 176, 47, 48)],
}
"""By stride: channels, filters, and the range of the sides."""


@pytest.mark.parametrize("seed", SEEDS)
@pytest.mark.parametrize("stride", WINOGRAD_LAYERS)
def test_winograd_convolution(stride, seed):
    net = Net(seed)
    channels, filters, low, high = pick(net.rng, *WINOGRAD_LAYERS[stride])
    shape = [pick(net.rng, 1, 2), channels, *sizes(net.rng, 2, low, high)]
    x = net.image(floats(net.rng, *shape))
    pads = sizes(net.rng, 4, 2 - stride, 3 - stride)
    y, shape = conv(net, x, shape, filters, [3, 3], strides=[stride] * 2, pads=pads)
    net.check(net.finish(y, shape), kernel="winograd", atol=5e-5)


@pytest.mark.parametrize("seed", range(12))
def test_winograd_in_groups(seed):
    net = Net(seed)
    groups, channels, filters = pick(net.rng, 2, 3), pick(net.rng, 24, 35), pick(net.rng, 24, 45)
    shape = [pick(net.rng, 1, 2), groups * channels, *sizes(net.rng, 2, 24, 40)]
    x = floats(net.rng, *shape)
    if seed % 3 == 0:
        x.flat[net.rng.integers(x.size, size=2)] = np.inf, np.nan
    y, shape = conv(net, net.image(x), shape, groups * filters, [3, 3], groups, pads=sizes(net.rng, 4, 0, 1))
    net.check(net.finish(y, shape), kernel="winograd", atol=5e-5)


@pytest.mark.parametrize("seed", range(100))
def test_pictures(seed):
    net = Net(seed)
    rng = net.rng
    width, stride = pick(rng, (3, 1), (3, 2), (4, 4), (5, 1), (5, 2), (6, 2), (7, 1), (7, 2), (7, 4))
    shape = [pick(rng, 1, 2), pick(rng, 1, 2, 3, 4), *sizes(rng, 2, 7, pick(rng, 9, 110))]
    x = floats(rng, *shape)
    if seed % 3 == 0:
        x.flat[rng.integers(x.size, size=2)] = np.inf, np.nan
    window = {"strides": [pick(rng, 1, 2, 3), stride], "pads": sizes(rng, 4, 0, width)}
    height, dilation = pick(rng, (1, 1), (2, 3), (2, 1), (4, 1), (width, 1), (width, 1))
    filters = pick(rng, 8, 16, 24, 67)
    y, shape = conv(net, net.image(x), shape, filters, [height, width], dilations=[dilation, 1], **window)
    y = net.finish(y, shape) if seed % 2 else net(pick(rng, "Gelu", "HardSwish"), y)
    net.check(y, kernel="stem")


@pytest.mark.parametrize("seed", SEEDS)
def test_narrow_layers(seed):
    net = Net(seed)
    rng = net.rng
    size, kernel, window = random_window(rng, pick(rng, 1, 2, 2), pick(rng, 1, 2))
    shape = [pick(rng, 1, 2), pick(rng, 8, 14, 22), *size]
    x = floats(rng, *shape)
    if seed % 3 == 0:
        x.flat[rng.integers(x.size, size=2)] = np.inf, np.nan
    filters = [2, 4, 5, 8, 11, 16, 17, 24, 33, 40][seed % 10]
    y, shape = conv(net, net.image(x), shape, filters, kernel, **window)
    is_folded = HAS_WIDE_VECTORS or (filters <= 8 and tercel.isa().startswith("avx"))
    net.check(net.finish(y, shape), kernel="folded" if is_folded else None)


@pytest.mark.parametrize("size", [(0, 5), (5, 0), (0, 0), (1, 1)])
@pytest.mark.parametrize(
    ("channels", "filters", "group"), [(3, 16, 1), (24, 24, 1), (24, 70, 1), (24, 24, 24)]
)
def test_an_image_that_is_all_padding(size, channels, filters, group):
    net = Net(0)
    shape = [2, channels, *size]
    x = net.input(floats(net.rng, *shape), symbolic=True)
    mirrored = net("Slice", x, *np.array([[-1], [-99], [3], [-1]]))
    spread = net("Expand", net.input(floats(net.rng, *shape[:3], 1), symbolic=True), np.array(shape))
    net.check(
        *(conv(net, image, shape, filters, [3, 3], group, pads=[2] * 4)[0] for image in (x, mirrored, spread))
    )


@pytest.mark.parametrize("size", [(0,), (0, 9), (9, 0), (0, 3, 3)])
@pytest.mark.parametrize("kernel", [1, 3, 5])
@pytest.mark.parametrize("op", ["Conv", "ConvInteger"])
def test_an_output_that_is_known_to_be_empty(size, kernel, op):
    net = Net(0)
    dtype = np.float32 if op == "Conv" else np.uint8
    x, w = np.ones((1, 48, *size), dtype), np.ones((64, 48, *[kernel] * len(size)), dtype)
    (y,) = net.check(net(op, net.input(x), w, auto_pad="SAME_UPPER"))
    assert y.shape == (1, 64, *size)


@pytest.mark.parametrize("seed", SEEDS)
def test_chains_of_bands(seed):
    net = Net(seed)
    rng = net.rng
    shape = [pick(rng, 1, 2), pick(rng, 3, 8, 24), *sizes(rng, 2, 5, 120)]
    y = net.image(floats(rng, *shape))
    if shape[1] == 3 or rng.random() < 0.7:
        side, stride = pick(rng, (1, 1), (3, 2))
        y, shape = conv(
            net, y, shape, pick(rng, 16, 72), [side] * 2, strides=[stride] * 2, pads=[side // 2] * 4
        )
        y = net(pick(rng, "Relu", "HardSwish", "Tanh"), y)
    side = pick(rng, 3, 5)
    window = {"strides": sizes(rng, 2, 1, 2), "pads": sizes(rng, 4, side // 2, side - 1)}
    y, shape = conv(net, y, shape, shape[1], [side] * 2, shape[1], **window)
    y, shape = conv(net, net("Relu", y), shape, pick(rng, 8, 40), [1, 1])
    net.check(net.finish(y, shape), kernel="depthwise, 1x1")


@pytest.mark.parametrize("seed", range(40))
def test_squeeze_and_excite(seed):
    net = Net(seed)
    shape = [
        pick(net.rng, 1, 3),
        pick(net.rng, 21, 24, 200),
        *sizes(net.rng, 2, *pick(net.rng, (1, 9), (20, 40))),
    ]
    x = net("Relu", net.image(floats(net.rng, *shape), "last"))
    gate, _ = conv(net, net("GlobalAveragePool", x), [*shape[:2], 1, 1], shape[1], [1, 1])
    y, shape = conv(net, net("Mul", x, net("Sigmoid", gate)), shape, pick(net.rng, 7, 24, 70, 130), [1, 1])
    net.check(net.finish(y, shape))


@pytest.mark.parametrize("filters", [16, 64, 200])
def test_a_gate_far_above_one(filters):
    net = Net(0)
    x = net.image(floats(net.rng, 1, 128, 24, 24) * np.float32(1e-36), "last")
    gated = net("Mul", x, net.input(np.full((1, 128, 1, 1), 1e37, np.float32)))
    net.check(net("Conv", gated, floats(net.rng, filters, 128, 1, 1) * 100), atol=0.1)


@pytest.mark.parametrize("seed", range(16))
def test_convolution_of_pixel_phases(seed):
    """Three seeds in four are near matches, whose phases repeat or stop short."""
    net = Net(seed)
    x = net.image(floats(net.rng, 2, 3, 12, 16))
    phases = [(0, 0), (1, 0), (0, 1), (1, 1) if seed % 4 != 1 else (0, 0)]
    ends = [[12, 16], [12, 16], [10, 16], [2**62, 14]][seed % 4]
    parts = [
        net("Slice", x, np.array(phases[i]), np.array(ends), np.array([2, 3]), np.array([2, 2]))
        for i in net.rng.permutation(4)
    ]
    y, _ = conv(net, net("Concat", *parts, axis=1), [2, 12, 6, 8], 16, [3, 3], pads=sizes(net.rng, 4, 0, 2))
    net.check(y, kernel="6x6/2" if seed % 4 == 0 else "3x3")


@pytest.mark.parametrize("seed", range(16))
def test_convolution_of_an_upsampled_map(seed):
    net = Net(seed)
    mode, side = pick(net.rng, "nearest", "nearest", "linear"), pick(net.rng, 1, 1, 3)
    scales = np.array([1, 1, 2, 3], np.float32)
    parts = [net("Resize", net.image(floats(net.rng, 2, 20, 5, 4)), None, scales, mode=mode)]
    parts += [net.image(floats(net.rng, 2, 6, 10, 12)) for _ in range(1 + seed % 2)]
    joined = net("Concat", *parts[:: pick(net.rng, 1, -1)], axis=1)
    shape = [2, 14 + 6 * len(parts), 10, 12]
    net.check(*(conv(net, joined, shape, 24, [side] * 2)[0] for _ in range(pick(net.rng, 1, 2))))


@pytest.mark.parametrize("seed", range(60))
def test_product_with_weights(seed):
    net = Net(seed)
    rng = net.rng
    depth, columns = pick(rng, 1, 7, 64, 257, 2100), pick(rng, 1, 15, 48, 130, 333)
    rows = pick(rng, [], [1], [9], [3, 50], [131])
    w = weights(rng, columns, depth)
    if len(rows) == 1 and rng.random() < 0.5:
        bias = floats(rng, *pick(rng, [columns], [1], [rows[0], 1]))
        y = net(
            "Gemm", net.input(floats(rng, depth, *rows)), w, bias, transA=1, transB=1, alpha=0.5, beta=2.0
        )
    else:
        y = net("Add", net("MatMul", net.input(floats(rng, *rows, depth)), w.T.copy()), floats(rng, columns))
    y = net(pick(rng, "Identity", "Relu", "Gelu", "Swish"), y)
    operand = floats(rng, *pick(rng, [*rows, columns], [*rows, 1], [columns]))
    net.check(net(pick(rng, "Add", "Mul"), y, net.input(operand)), kernel="MatMul", atol=3e-5)


@pytest.mark.parametrize("seed", range(24))
def test_few_rows_by_weights_that_fit_float16(seed):
    """One seed in three has a single weight that does not, at the very end."""
    net = Net(seed)
    rng = net.rng
    depth, columns, batch = pick(rng, 3, 70, 1500), pick(rng, 5, 33, 130), pick(rng, 1, 2, 19)
    w = weights(rng, columns, depth).astype(np.float16).astype(np.float32)
    w[-1, -1] += 1e-5 * (seed % 3 == 0)
    x = net("GlobalAveragePool", net.input(floats(rng, batch, depth, 2, 3), symbolic=True))
    bias = pick(rng, None, floats(rng, columns))
    y = pick(
        rng,
        lambda: net("Conv", x, w[:, :, None, None], bias),
        lambda: net("Gemm", net("Flatten", x), w, bias, transB=1),
        lambda: net("MatMul", net("Flatten", x), w.T.copy()),
    )()
    y = net("Relu", y)
    net.check(y, rtol=1e-5, atol=2e-6)
    is_narrow = any("from float16" in kernel for kernel in kernels_of(net.model(y), net.feeds))
    assert is_narrow == (seed % 3 != 0) or (tercel.isa() == "baseline" and not is_narrow)


@pytest.mark.parametrize("seed", SEEDS)
def test_product_of_two_inputs(seed):
    net = Net(seed)
    rows, depth, columns = (pick(net.rng, 0, 1, 5, 33, 70, 70) for _ in range(3))
    left = pick(net.rng, [depth], [rows, depth], [2, 1, rows, depth], [2, 3, rows, depth])
    right = pick(net.rng, [depth], [depth, columns], [3, depth, columns], [2, 3, depth, columns])
    net.check(
        net("MatMul", *(net.input(floats(net.rng, *shape), True) for shape in (left, right))), atol=3e-5
    )


def test_an_operand_that_turns_out_larger_than_the_product():
    net = Net(0)
    product = net("MatMul", net.input(floats(net.rng, 1, 8), True), weights(net.rng, 8, 20))
    net.check(net("Relu", net("Add", product, net.input(floats(net.rng, 6, 20), True))))


@pytest.mark.parametrize("seed", SEEDS)
def test_attention(seed):
    net = Net(seed)
    rng = net.rng
    batch, heads, size = pick(rng, 1, 2), pick(rng, 1, 3), pick(rng, 8, 32, 40)
    queries, keys = sizes(rng, 2, 5, 150)
    q = net.input(floats(rng, batch, queries, heads * 2 * size))
    k, v = (net.input(floats(rng, batch, keys, heads * size)) for _ in range(2))
    mask = pick(
        rng, None, net.input(floats(rng, queries, keys)), net.input(rng.random((batch, 1, 1, keys)) < 0.8)
    )
    options = {"is_causal": seed % 2, "softcap": pick(rng, 0.0, 0.0, 3.0)}
    net.check(
        net("Attention", q, k, v, mask, q_num_heads=2 * heads, kv_num_heads=heads, **options),
        kernel="Attention",
    )


@pytest.mark.parametrize("seed", SEEDS)
def test_pools(seed):
    net = Net(seed)
    size, kernel, window = random_window(net.rng, pick(net.rng, 1, 2, 2), 4)
    window["pads"] = [min(pad, k - 1) for pad, k in zip(window["pads"], kernel * 2, strict=True)]
    x = net.image(floats(net.rng, 2, pick(net.rng, 3, 16, 70), *size))
    window.update(kernel_shape=kernel, ceil_mode=seed % 2)
    average = net("AveragePool", x, count_include_pad=seed // 2 % 2, **window)
    net.check(net("MaxPool", x, **window), average, net("GlobalAveragePool", x))


@pytest.mark.parametrize("seed", SEEDS)
def test_softmax_and_layer_norms(seed):
    net = Net(seed)
    shape = [*sizes(net.rng, 2, 1, 9), pick(net.rng, 1, 13, 64, 700, 5000)]
    x = net.image(floats(net.rng, *shape) * 3 + pick(net.rng, 0, 1000))
    axis = pick(net.rng, -1, -1, 1)
    gain, bias = floats(net.rng, *shape[axis:]), floats(net.rng, *shape[axis:])
    norms = net("LayerNormalization", x, gain, bias, axis=axis), net("RMSNormalization", x, gain, axis=axis)
    net.check(net("Softmax", x, axis=axis), *norms)


@pytest.mark.parametrize("seed", SEEDS)
def test_elementwise_groups(seed):
    net = Net(seed)
    rng = net.rng
    shape = [pick(rng, 1, 2), pick(rng, 1, 3, 32), *sizes(rng, 2, 1, 40)]
    values = [net.image(floats(rng, *shape))]
    for _ in range(rng.integers(1, 16)):
        fresh = floats(rng, *(size if rng.random() < 0.6 else 1 for size in shape))
        other = pick(rng, pick(rng, *values), net.image(fresh), fresh)
        values.append(net(pick(rng, "Add", "Sub", "Mul", "Min", "Max"), values[-1], other))
        values.append(net(pick(rng, "Tanh", "Erf", "Sigmoid", "HardSigmoid"), values[-1]))
    net.check(net("Concat", values[-1], pick(rng, *values), axis=1))


@pytest.mark.parametrize("seed", range(10))
def test_elementwise_on_a_few_channels_that_lie_last(seed):
    net = Net(seed)
    shape = [pick(net.rng, 1, 3), *sizes(net.rng, 1, 2, 4), *sizes(net.rng, 1, 64, 300)]
    x = net.image(floats(net.rng, *shape), pick(net.rng, "last", "sliced"))
    net.check(
        net("Add", net("Mul", x, np.float32(2)), net.input(floats(net.rng, *shape[pick(net.rng, 1, 2) :])))
    )


def test_one_session_follows_changing_shapes():
    """Slices of a Concat, sums written over their residual, and an arena that grows and is used again."""
    net = Net(0)
    x = net.input(floats(net.rng, 1, 8, 4, 4), symbolic=True)
    wide, shape = conv(net, x, [1, 8, 4, 4], 32, [1, 1])
    left, right = net("Split", net("Relu", wide), axis=1, num_outputs=2, outputs=2)
    inner, _ = conv(net, right, [1, 16, 4, 4], 16, [3, 3], pads=[1] * 4)
    y, _ = conv(net, net("Concat", left, right, net("Add", inner, right), axis=1), [1, 48, 4, 4], 32, [1, 1])
    model = net.model(net("Add", conv(net, y, shape, 32, [1, 1])[0], net("Neg", y)))
    fast, plain = load(model), load(model, optimize=False)
    for batch, height, width in (
        (1, 4, 4),
        (2, 30, 9),
        (1, 1, 1),
        (0, 3, 3),
        (3, 50, 41),
        (2, 30, 9),
        (2, 30, 9),
    ):
        feeds = {x: floats(net.rng, batch, 8, height, width)}
        assert_same(fast.run(None, feeds), plain.run(None, feeds), atol=5e-5)


@pytest.mark.parametrize("queries", [2, 30])
def test_guarded_attention_gives_zeros_for_rows_of_nan(queries):
    net = Net(0)
    q = floats(net.rng, 1, 2, queries, 8)
    q[0, 0, 1, 3], q[0, 1, 0, 0] = np.nan, np.inf
    k, v = net.input(floats(net.rng, 1, 2, 8, 20)), net.input(floats(net.rng, 1, 2, 20, 8))
    shares = net("Softmax", net("MatMul", net.input(q), k))
    (y,) = net.check(
        net("MatMul", net("Where", net("IsNaN", shares), np.float32(0), shares), v), kernel="Attention"
    )
    assert not y[0, 0, 1].any()
