"""Motifs of convolutions, products and elementwise chains, with the neighbours that are fused into them."""

import math

import numpy as np

from .formulas import activation, affine
from .graph import require

CHANNELS = [1, 2, 3, 4, 8, 12, 16, 17, 24, 32, 48, 70]


def partner(g, x):
    """Another value with the shapes of `x`."""
    alike = [y for y in g.values if y.shapes == x.shapes and is_tame(y)]
    return g.choice(alike) if alike and g.chance(0.8) else g.input(x.shapes)


def is_tame(x):
    return x.arrays[0].dtype == np.float32 and all((np.abs(array) < 50).all() for array in x.arrays)


def batch_norm(g, x):
    channels = x.size(1)
    variance = np.abs(g.noise(channels)) + np.float32(0.3)
    return g.op(
        "BatchNormalization",
        x,
        g.noise(channels),
        g.noise(channels),
        g.noise(channels),
        variance,
        epsilon=g.choice([1e-5, 0.5]),
    )


def epilogue(g, x, axis):
    for _ in range(g.randrange(4)):
        form = g.randrange(6)
        if form == 0:
            x = affine(g, x, axis)
        elif form == 1 and x.rank > 1 and x.is_fixed(1):
            x = batch_norm(g, x)
        elif form == 2:
            x = g.op(g.choice(["Add", "Add", "Mul", "Sub"]), *g.shuffled([x, partner(g, x)]))
        else:
            x = activation(g, x)
    return x


def window(g, spatial, kernels, dilates=True):
    kernel = [g.choice(kernels)] * spatial if g.chance(0.7) else g.choices(kernels, k=spatial)
    attributes = {"kernel_shape": kernel}
    if g.chance(0.3):
        attributes["strides"] = [2] * spatial if g.chance(0.7) else g.choices([1, 2, 3], k=spatial)
    if dilates and g.chance(0.15):
        attributes["dilations"] = g.choices([1, 2, 3], k=spatial)
    if g.chance(0.15):
        attributes["auto_pad"] = g.choice(["SAME_UPPER", "SAME_LOWER", "VALID"])
    else:
        attributes["pads"] = [k // 2 if g.chance(0.85) else g.randrange(k) for k in kernel * 2]
    return kernel, attributes


def pad_image(g, x):
    def side():
        return [g.near(0, 1), 0] + [g.near(g.randrange(3), -1) for _ in range(x.rank - 2)]

    return g.op(
        "Pad",
        x,
        side() + side(),
        g.near(None, np.float32(0), np.float32(1)),
        mode=g.near("constant", "edge", "reflect"),
    )


def convolution(g, x):
    require(3 <= x.rank <= 5)
    channels = x.size(1)
    groups = g.choice([1, 1, 1, channels, channels, math.gcd(channels, 4)])
    each = g.choice(CHANNELS) if groups == 1 else g.choice([1, 1, 1, 2, 8])
    kernel, attributes = window(g, x.rank - 2, [1, 1, 2, 3, 3, 3, 5, 7])
    scale = (channels // groups * math.prod(kernel)) ** -0.5
    bias = g.noise(groups * each) if g.chance(0.7) else None
    if g.chance(0.15):
        y = g.op(
            "ConvTranspose", x, g.noise((channels, each, *kernel), scale), bias, group=groups, **attributes
        )
    else:
        weights = g.noise((groups * each, channels // groups, *kernel), scale)
        y = g.op("Conv", pad_image(g, x) if g.chance(0.2) else x, weights, bias, group=groups, **attributes)
    return epilogue(g, y, 1)


def pooling(g, x):
    require(3 <= x.rank <= 5)
    if g.chance(0.2):
        return g.op(g.choice(["GlobalAveragePool", "GlobalMaxPool"]), x)
    op_type = g.choice(["MaxPool", "AveragePool"])
    _, attributes = window(g, x.rank - 2, [1, 2, 3, 5], dilates=op_type == "MaxPool")
    if op_type == "AveragePool":
        attributes["count_include_pad"] = g.randrange(2)
    return g.op(op_type, pad_image(g, x) if g.chance(0.2) else x, ceil_mode=g.near(0, 1), **attributes)


def squeeze_and_excite(g, x):
    require(x.rank == 4)
    channels = x.size(1)
    mean = g.op("GlobalAveragePool", x) if g.chance(0.5) else g.op("ReduceMean", x, [2, 3])
    return x * g.op("Sigmoid", g.op("Conv", mean, g.noise((channels, channels, 1, 1)), g.noise(channels)))


def resize(g, x):
    require(x.rank in (3, 4))
    scales = np.float32([1, 1] + [g.choice([2, 2, 2, 3, 0.5, 1.5]) for _ in range(x.rank - 2)])
    transform = g.choice(["asymmetric", "half_pixel", "align_corners", "pytorch_half_pixel"])
    return g.op(
        "Resize",
        x,
        None,
        scales,
        mode=g.choice(["nearest", "linear"]),
        coordinate_transformation_mode=transform,
        nearest_mode=g.choice(["floor", "round_prefer_floor"]),
    )


def channel_branches(g, x):
    """Splits the channels, works on some parts and joins them again, as detection networks do."""
    channels = x.size(1)
    cut = g.choice([channels // 2, g.randint(0, channels)])
    if g.chance(0.5):
        parts = g.op("Split", x, [cut, channels - cut], axis=1, outputs=2)
    else:
        parts = [g.op("Slice", x, [begin], [end], [1]) for begin, end in [(0, cut), (cut, channels)]]
    for _ in range(g.randint(1, 3)):
        source = g.choice([parts[-1], x])
        if x.rank < 3 or g.chance(0.3):
            parts.append(activation(g, source))
            continue
        size, count = g.choice([1, 3]), source.size(1)
        weights = g.noise((g.choice([count, 16]), count, *[size] * (x.rank - 2)), 1 / size / count**0.5)
        parts.append(epilogue(g, g.op("Conv", source, weights, pads=[size // 2] * 2 * (x.rank - 2)), 1))
    return g.op(
        "Concat", *(parts if g.chance(0.7) else g.choices(parts, k=3)), axis=g.choice([1, 1 - x.rank])
    )


def linear(g, x):
    depth, width = x.size(-1), g.choice(CHANNELS)
    if x.rank == 2 and g.chance(0.7):
        flips = {"transA": g.near(0, 1), "transB": g.randrange(2)}
        weights = g.noise((width, depth) if flips["transB"] else (depth, width), depth**-0.5)
        bias = g.choice([None, (width,), (width,), (1, width), (), (x.shapes[0][0], 1)])
        y = g.op(
            "Gemm",
            g.op("Transpose", x) if flips["transA"] else x,
            weights,
            None if bias is None else g.noise(bias),
            alpha=g.choice([1.0, 1.0, 0.5]),
            beta=g.choice([1.0, 1.0, -2.0, 0.0]),
            **flips,
        )
    else:
        y = g.op("MatMul", x, g.noise(g.near((depth, width), (depth,), (2, depth, width)), depth**-0.5))
        y = y + g.along(y, -1) if y.rank > 0 and g.chance(0.7) else y
    return epilogue(g, y, -1) if y.rank > 0 else y


def product_of_activations(g, x):
    require(x.rank >= 2)
    order = [*range(x.rank - 2), x.rank - 1, x.rank - 2]
    operands = g.shuffled([x, g.transpose(partner(g, x), g.near(order, range(x.rank)))])
    return g.op("MatMul", *operands) * 0.2


def normalization(g, x):
    if g.chance(0.4):
        return affine(g, batch_norm(g, x), 1)
    if g.chance(0.3):
        return g.op("InstanceNormalization", x, g.noise(x.size(1)), g.noise(x.size(1)), epsilon=1e-2)
    axis = g.near(-1, -2)
    shape = [x.size(i) for i in range(axis, 0)]
    return g.op(
        "LayerNormalization", x, g.noise(shape), g.near(g.noise(shape), None), axis=axis, epsilon=1e-2
    )


def operand_for(g, x):
    """Something that broadcasts to `x`."""
    if g.chance(0.3):
        return g.choice([0.0, -0.0, 1.0, 2.0])
    if g.chance(0.5):
        return partner(g, x)
    keeps = {axis: g.chance(0.6) for axis in range(g.randint(0, x.rank), x.rank)}
    return g.input([[shape[axis] if keep else 1 for axis, keep in keeps.items()] for shape in x.shapes])


def elementwise(g, x):
    for _ in range(g.randint(1, 6)):
        if g.chance(0.3):
            x = g.op(
                g.choice(["Neg", "Abs", "Relu", "Tanh", "Sigmoid", "Sin", "Erf", "Softplus", "Identity"]), x
            )
            continue
        other = operand_for(g, x)
        op_type = g.choice(["Add", "Sub", "Mul", "Max", "Min", "Div"])
        x = x / (g.op("Abs", other) + 1.0) if op_type == "Div" else g.op(op_type, *g.shuffled([x, other]))
    return x


def reduction(g, x):
    require(x.rank >= 1)
    axes = g.sample(range(x.rank), g.randint(1, min(2, x.rank)))
    return g.op(g.choice(["ReduceMean", "ReduceSum", "ReduceMax"]), x, axes, keepdims=int(g.chance(0.7)))


MOTIFS = [
    *[convolution] * 6,
    pooling,
    squeeze_and_excite,
    resize,
    channel_branches,
    channel_branches,
    *[linear] * 3,
    product_of_activations,
    normalization,
    elementwise,
    elementwise,
    reduction,
]
