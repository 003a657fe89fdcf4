"""Transposed, grouped, dilated and one-dimensional convolutions."""

import math
import sys

import numpy as np
import pytest
from harness import Net, floats, pick, sizes
from new_process import measures_memory, run_in_new_process
from onnx import helper
from support import assert_same, load, make_model, run

from tercel.errors import InvalidArgument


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
    channels, filters = pick(rng, 1, 7, 40), pick(rng, 1, 3, 4, 19, 70) if groups > 1 or seed % 4 else 1
    if seed % 7 == 0:
        groups, channels, filters = pick(rng, 3, 16, 110), 1, 1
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
    bias = floats(rng, groups * filters)
    given = net.input(weights), pick(rng, None, bias, net.input(bias))
    net.check(net("ConvTranspose", net.image(x), *given, **settings), kernel="ConvTranspose")


@pytest.mark.parametrize("seed", range(12))
def test_depthwise_filters_that_come_at_run_time(seed):
    net = Net(seed)
    rng = net.rng
    rank, channels = pick(rng, 1, 2, 2, 3), pick(rng, 2, 16, 70)
    size, kernel, bias = sizes(rng, rank, 4, 9), sizes(rng, rank, 1, 4), floats(rng, channels)
    given = net.input(floats(rng, channels, 1, *kernel)), pick(rng, None, bias, net.input(bias))
    y = net("Conv", net.image(floats(rng, 2, channels, *size)), *given, group=channels, pads=[1] * 2 * rank)
    shape = [2, channels, *(length + 3 - taps for length, taps in zip(size, kernel, strict=True))]
    net.check(net.finish(y, shape), kernel="depthwise of two inputs")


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
    net.check(y, kernel="small groups" if width <= 8 else None)


@pytest.mark.parametrize("seed", range(12))
def test_wide_dilation(seed):
    net = Net(seed)
    rng = net.rng
    channels, dilations, kernel = pick(rng, 256, 300), sizes(rng, 2, 15, 24), sizes(rng, 2, 2, 3)
    x = floats(rng, pick(rng, 1, 2), channels, *sizes(rng, 2, 12, 20))
    pads = [d * (k - 1) // 2 + int(rng.integers(2)) for d, k in zip(dilations, kernel, strict=True)] * 2
    weights = filters_of(rng, pick(rng, 70, 128), channels, *kernel)
    y = convolve(net, x, weights, dilations=dilations, pads=pads, strides=sizes(rng, 2, 1, 2))
    net.check(y, kernel="tap by tap")


@pytest.mark.parametrize(("dead_filter", "dead_channel"), [(1e-24, 1e-38), (1e-29, 1e-20), (1e-38, 1e-38)])
def test_filters_and_channels_that_training_has_killed(dead_filter, dead_channel):
    net = Net(0)
    weights = filters_of(net.rng, 384, 256, 1, 1)
    weights[::7] *= dead_filter
    weights[:, ::9] *= dead_channel
    net.check(net("Conv", net.image(floats(net.rng, 1, 256, 5, 7)), weights))


def line_convolution(net, x, taps):
    """Along the last axis of `x`, which may change places with another."""
    rng = net.rng
    weights = filters_of(rng, pick(rng, 24, 40, 48, 70, 128), x.shape[1], taps)
    dilation, pads = pick(rng, 1, 1, 3, 5), sizes(rng, 2, 0, taps)
    if x.ndim == 3:
        return x, weights, {"dilations": [dilation], "pads": pads}
    if rng.random() < 0.5:
        return x, weights[:, :, None], {"dilations": [1, dilation], "pads": [0, pads[0], 0, pads[1]]}
    return (
        x.swapaxes(2, 3).copy(),
        weights[..., None],
        {"dilations": [dilation, 1], "pads": [pads[0], 0, pads[1], 0]},
    )


@pytest.mark.parametrize("seed", range(30))
def test_winograd_along_a_line(seed):
    net = Net(seed)
    rng = net.rng
    x = floats(rng, pick(rng, 1, 2), pick(rng, 48, 53), *pick(rng, [], [], [3]), *sizes(rng, 1, 190, 400))
    if seed % 4 == 0:
        spoil(rng, x)
    x, weights, settings = line_convolution(net, x, [3, 4, 5, 7, 8, 9, 11][seed % 7])
    net.check(convolve(net, x, weights, **settings), kernel="winograd", atol=3e-5)


@pytest.mark.parametrize("taps", [3, 5, 7, 11])
def test_winograd_along_a_line_keeps_quiet_stretches_accurate(taps):
    """Against the sum of the terms' sizes, which bounds the error of plain multiply-adds."""
    net = Net(taps)
    loudness = np.repeat(10.0 ** net.rng.integers(-6, 7, 40) * (net.rng.random(40) < 0.8), 17)
    x, weights = floats(net.rng, 1, 64, 680) * loudness.astype(np.float32), filters_of(net.rng, 64, 64, taps)
    (actual,) = net.check(net("Conv", net.input(x), weights), kernel="winograd", atol=1e3)
    windows = np.lib.stride_tricks.sliding_window_view(x[0].astype(np.float64), taps, axis=1)
    exact, bound = (np.einsum("mck,clk->ml", f(weights), f(windows)) for f in (np.array, np.abs))
    assert (np.abs(actual[0] - exact) <= 2e-5 * bound).all()
    assert np.linalg.norm(actual[0] - exact) < 3e-6 * np.linalg.norm(exact)


def window_of(rng, rank, strides=2):
    return {
        "strides": sizes(rng, rank, 1, strides),
        "dilations": sizes(rng, rank, 1, 3),
        "pads": sizes(rng, 2 * rank, 0, 4),
    }


@pytest.mark.parametrize("seed", range(10))
def test_few_filters(seed):
    net = Net(seed)
    rng = net.rng
    rank = pick(rng, 1, 2, 3)
    x = floats(rng, pick(rng, 1, 2), 70, *sizes(rng, rank, 7, [300, 20, 8][rank - 1]))
    y = convolve(net, x, filters_of(rng, pick(rng, 1, 2), 70, *[3] * rank), **window_of(rng, rank, 1))
    net.check(y, kernel="col2im" if rank > 1 else None)


@pytest.mark.parametrize("seed", range(24))
def test_depthwise_with_dilation_or_a_multiplier(seed):
    net = Net(seed)
    rng = net.rng
    rank, channels = pick(rng, 1, 2), pick(rng, 3, 16, 37)
    x = floats(rng, pick(rng, 1, 2), channels, *sizes(rng, rank, 13, 50))
    weights = filters_of(rng, channels * pick(rng, 1, 1, 2, 3), 1, *rng.choice([1, 3, 5], rank))
    net.check(
        convolve(net, x, weights, group=channels, **window_of(rng, rank, pick(rng, 1, 2))), kernel="depthwise"
    )


@pytest.mark.parametrize("seed", range(12))
def test_weights_that_come_at_run_time(seed):
    net = Net(seed)
    rng = net.rng
    rank, groups, channels, filters = pick(rng, 1, 2), pick(rng, 1, 3), pick(rng, 2, 9), pick(rng, 1, 4, 70)
    x = net.image(floats(rng, pick(rng, 1, 2), groups * channels, *sizes(rng, rank, 7, 20)))
    weights = net.image(filters_of(rng, groups * filters, channels, *sizes(rng, rank, 1, 3)))
    bias = pick(rng, None, net.input(floats(rng, groups * filters)))
    net.check(net("Conv", x, weights, bias, group=groups, **window_of(rng, rank)), kernel="two inputs")


@pytest.mark.parametrize("seed", range(20))
def test_a_filter_on_a_single_channel(seed):
    net = Net(seed)
    rng = net.rng
    rank = pick(rng, 1, 2)
    x = floats(rng, pick(rng, 1, 2), 1, *sizes(rng, rank - 1, 9, 20), *sizes(rng, 1, 400, 9000))
    if seed % 3 == 0:
        spoil(rng, x)
    weights = filters_of(rng, 1, 1, *sizes(rng, rank - 1, 1, 3), pick(rng, 3, 5, 12, 129))
    net.check(convolve(net, x, weights, layout="planar", **window_of(rng, rank, 1)), kernel="depthwise")


@pytest.mark.parametrize("taps", [4, 6, 8, 9, 11, 13, 31])
def test_long_depthwise_kernels(taps):
    net = Net(taps)
    x, weights = floats(net.rng, 1, 21, 5, 59), filters_of(net.rng, 21, 1, 2, taps)
    net.check(convolve(net, x, weights, group=21, pads=sizes(net.rng, 4, 0, taps)), kernel="depthwise")


@pytest.mark.parametrize(
    ("size", "kernel", "strides", "dilations"),
    [
        ([13, 24], [5, 5], [1, 1], [1, 1]),
        ([13, 32], [3, 3], [1, 1], [2, 2]),
        ([21, 28], [3, 3], [2, 1], [1, 1]),
        ([32, 19], [7, 2], [1, 2], [1, 3]),
        ([4, 5, 16], [3, 3, 3], [1, 1, 1], [1, 1, 1]),
        ([4, 16, 9], [2, 5, 2], [1, 1, 2], [1, 1, 1]),
    ],
)
@pytest.mark.parametrize("is_spoilt", [False, True])
def test_winograd_along_one_of_several_axes(size, kernel, strides, dilations, is_spoilt):
    net = Net([*size, is_spoilt])
    x, weights = floats(net.rng, 2, 35, *size), filters_of(net.rng, 70, 35, *kernel)
    if is_spoilt:
        spoil(net.rng, x)
    pads = [d * (k - 1) // 2 for d, k in zip(dilations, kernel, strict=True)] * 2
    y = convolve(net, x, weights, strides=strides, dilations=dilations, pads=pads)
    net.check(y, kernel="winograd", atol=3e-5)


@pytest.mark.parametrize("stride", [1, 2])
@pytest.mark.parametrize("size", [(1, 1), (2, 3), (4, 4), (1, 9)])
def test_a_layer_planned_for_large_images_takes_tiny_ones(size, stride):
    net = Net([*size, stride])
    x = net("Relu", net.input(floats(net.rng, 3, 128, *size), symbolic=True))
    weights = filters_of(net.rng, 128, 128, 3, 3), floats(net.rng, 128)
    y = net("Conv", x, *weights, strides=[stride] * 2, pads=[1] * 4)
    y = net.finish(y, net.expected(y)[0].shape)
    net.check(y, kernel="winograd", atol=3e-5)


@pytest.mark.parametrize("seed", range(16))
def test_winograd_in_squares_with_dilation_or_a_third_axis(seed):
    net = Net(seed)
    rng = net.rng
    rank = pick(rng, 2, 3)
    size = [*sizes(rng, rank - 2, 2, 4), *sizes(rng, 2, 30, 48)]
    x = floats(rng, pick(rng, 1, 2), pick(rng, 32, 41), *size)
    if seed % 3 == 0:
        spoil(rng, x)
    weights = filters_of(rng, pick(rng, 48, 70), x.shape[1], *sizes(rng, rank - 2, 1, 2), 3, 3)
    dilations = [1] * (rank - 2) + sizes(rng, 2, 1, 3)
    y = convolve(net, x, weights, dilations=dilations, pads=sizes(rng, 2 * rank, 0, 3))
    net.check(y, kernel="winograd 4x4", atol=5e-5)


@pytest.mark.parametrize(
    ("op", "shape", "weights", "settings", "kernel"),
    [
        ("Conv", (2, 24, 150, 170), (2, 24, 7, 7), {"pads": [3, 1, 0, 5]}, "col2im"),
        ("Conv", (1, 64, 20000), (1, 64, 7), {"dilations": [3], "pads": [9, 9]}, "col2im"),
        ("ConvTranspose", (1, 1, 30000), (1, 1, 129), {"strides": [2]}, "ConvTranspose"),
        (
            "ConvTranspose",
            (3, 5, 70, 90),
            (5, 20, 4, 3),
            {"strides": [2, 3], "dilations": [3, 2]},
            "Transpose",
        ),
        ("ConvTranspose", (1, 4, 20, 30, 25), (4, 9, 3, 3, 2), {"strides": [2, 2, 4]}, "ConvTranspose"),
        ("ConvTranspose", (1, 24, 120, 130), (24, 2, 4, 4), {"strides": [2, 2], "group": 12}, "groups"),
        ("ConvTranspose", (2, 3, 50000), (3, 1, 6), {"strides": [4], "dilations": [2], "group": 3}, "groups"),
    ],
)
def test_col2im_in_several_boxes(op, shape, weights, settings, kernel):
    net = Net(shape)
    y = convolve(net, floats(net.rng, *shape), filters_of(net.rng, *weights), op, **settings)
    net.check(y, kernel=kernel, atol=3e-5)


@pytest.mark.parametrize(
    ("op", "shape", "weights", "settings"),
    [
        ("Conv", (1, 3, 65600), (3, 1, 65536), {"group": 3}),
        ("Conv", (1, 3, 20000, 3), (3, 1, 20000, 3), {"group": 3}),
        ("Conv", (1, 8, 16400), (8, 4, 16384), {"group": 2}),
        ("Conv", (1, 3, 8000, 9), (16, 3, 8000, 7), {}),
        ("ConvTranspose", (1, 3, 8192), (3, 1, 8192), {"group": 3, "pads": [8190, 8190]}),
        ("ConvTranspose", (1, 1, 4096), (1, 1, 4096), {"pads": [4094, 4094]}),
    ],
)
def test_thousands_of_taps_do_not_make_one_running_sum(op, shape, weights, settings):
    """On equal terms, one running sum is off by 4e-5 after 4,096 of them, and by 6e-4 after 65,536."""
    net = Net(0)
    y = net(op, net.input(np.full(shape, 0.1, np.float32)), np.ones(weights, np.float32), **settings)
    net.check(y, rtol=2e-5, atol=0)


@pytest.mark.parametrize("threads", [2, 5, 16, 64])
@pytest.mark.parametrize("side", [7, 14, 40])
def test_results_do_not_depend_on_how_small_maps_are_divided(side, threads):
    """Many threads take a chain stage by stage, and share out each stage of Winograd."""
    net = Net(side)
    y = net.image(floats(net.rng, 1, 64, side, side))
    for filters, channels, taps in [(128, 64, 3), (192, 128, 1), (192, 1, 3), (96, 192, 1), (96, 8, 3)]:
        weights, groups = (
            filters_of(net.rng, filters, channels, taps, taps),
            filters // channels if channels <= 8 else 1,
        )
        y = net("Relu", net("Conv", y, weights, pads=[taps // 2] * 4, group=groups))
    model = net.model(y)
    assert_same(
        run(model, net.feeds, intra_op_num_threads=threads), net.check(y, kernel="depthwise, 1x1"), 0, 0
    )


@pytest.mark.parametrize("lines", [1, 2])
def test_a_chain_on_very_long_lines(lines):
    net = Net(lines)
    y = net("Conv", net.image(floats(net.rng, 1, 5, lines, 70000)), filters_of(net.rng, 64, 5, 1, 1))
    y = net("Conv", net("Relu", y), filters_of(net.rng, 64, 1, 1, 3), group=64)
    net.check(net("Conv", y, filters_of(net.rng, 3, 64, 1, 1)), kernel="depthwise, 1x1")


def test_a_pool_that_is_larger_than_its_input():
    net = Net(0)
    y = net("Conv", net.image(floats(net.rng, 1, 8, 2, 9)), filters_of(net.rng, 16, 8, 1, 1))
    (y,) = net.check(net("MaxPool", y, kernel_shape=[3, 3], strides=[2, 2]))
    assert y.shape == (1, 16, 1, 4)


@pytest.mark.parametrize("layers", [1, 2])
def test_an_input_that_does_not_fit_is_refused_after_one_that_does(layers):
    rng = np.random.default_rng(0)
    nodes = [helper.make_node("Conv", [f"x{i}", "w"], [f"x{i + 1}"]) for i in range(layers)]
    model = make_model(nodes, {"x0": (np.float32, None)}, [f"x{layers}"], {"w": floats(rng, 8, 8, 3, 3)})
    session = load(model)
    for shape, message in [
        ((1, 7, 9, 9), "expects 8 input channels"),
        ((1, 8, 9), "expected rank 4"),
        ((1, 8, 9, 1), "does not fit spatial axis 1"),
    ]:
        feeds = {"x0": floats(rng, 2, 8, 9, 7)}
        assert_same(session.run(None, feeds), run(model, feeds, optimize=False), atol=1e-4)
        with pytest.raises(InvalidArgument, match=message):
            session.run(None, {"x0": floats(rng, *shape)})


@pytest.mark.parametrize("op", ["Conv", "ConvTranspose"])
def test_weights_of_no_channels_leave_the_bias(op):
    net = Net(0)
    weights = floats(net.rng, *((5, 0, 2) if op == "Conv" else (0, 5, 2)))
    y = net(op, net.input(floats(net.rng, 2, 0, 6)), net.input(weights), floats(net.rng, 5))
    net.check(net("Relu", y))


@measures_memory
@pytest.mark.skipif(sys.platform != "linux", reason="reads /proc")
@pytest.mark.parametrize(
    ("op", "shape", "constants", "settings"),
    [
        ("Conv", (1, 32, 400, 500), [(3, 32, 9, 9)], {}),
        ("ConvTranspose", (1, 1, 480_000), [(1, 1, 129)], {"strides": [2]}),
        ("ConvTranspose", (1, 8, 500, 500), [(8, 3, 2, 2)], {"group": 2}),
        ("AveragePool", (1, 1, 4_000_000), [], {"kernel_shape": [9]}),
        ("Resize", (1, 1, 2_000_000), [None, np.float32([1, 1, 3])], {"mode": "cubic"}),
    ],
)
def test_working_memory_does_not_grow_with_the_image(op, shape, constants, settings, tmp_path):
    net = Net(0)
    operands = [floats(net.rng, *given) if isinstance(given, tuple) else given for given in constants]
    y = net(op, net.input(np.zeros([1] * len(shape), np.float32), symbolic=True), *operands, **settings)
    program = f"""
        session, x = load(threads=2), np.ones({shape}, np.float32)
        before = megabytes()
        (y,) = session.run(None, {{"x0": x}})
        # The input and the output may each be copied to another layout.
        assert status("VmHWM") / 1024 - before < (x.nbytes + 2 * y.nbytes) / 2**20 + 40
    """
    run_in_new_process(program, net.model(y), tmp_path)
