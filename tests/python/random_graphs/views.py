"""Motifs that move data, with the arithmetic on shapes that steers them."""

import numpy as np
from onnx import TensorProto

from .graph import require

FAR = [2**63 - 1, -(2**63), 2**31 - 1]


def any_axis(g, x):
    require(x.rank >= 1)
    return g.randrange(-x.rank, x.rank)


def integer(g, x, depth=2):
    """A vector of one integer, which may be negative, computed from the sizes of `x`."""
    if depth == 0 or g.chance(0.3):
        return g.size_of(x, any_axis(g, x)) if g.chance(0.7) else g.constant([g.randint(-4, 4)])
    op_type = g.choice(["Add", "Sub", "Sub", "Mul", "Min", "Max", "Div", "Div", "Mod"])
    other = [g.choice([2, 3, 4, -2])] if op_type in ("Div", "Mod") else integer(g, x, depth - 1)
    return g.op(op_type, integer(g, x, depth - 1), other)


def transposes(g, x):
    require(x.rank >= 2)
    order = g.near(g.shuffled(range(x.rank)), range(x.rank))
    y = g.transpose(x, order)
    if g.chance(0.5):
        return y
    y = g.op("Relu", y) if g.chance(0.4) else y
    return g.transpose(y, np.argsort(order).tolist()) if g.chance(0.7) else g.op("Transpose", y)


def reshapes(g, x):
    for _ in range(g.randint(1, 3)):
        form = g.randrange(6)
        if form == 0:
            x = g.op("Flatten", x, axis=g.randint(0, x.rank))
        elif form == 1:
            axis = g.randint(0, x.rank)
            x = g.op("Unsqueeze", x, [axis])
            x = g.op("Squeeze", x, g.near([axis], None)) if g.chance(0.5) else x
        else:
            sizes = [0 if form == 2 and g.chance(0.5) else g.dim(x, axis) for axis in range(x.rank)]
            axis = any_axis(g, x) % x.rank
            if form == 3:
                sizes = g.shuffled(sizes)
            elif form == 4:
                sizes[axis : axis + 1] = g.shuffled([2, -1])
            else:
                sizes[axis : axis + 2] = [-1]
            x = g.op("Reshape", x, g.sizes(*sizes)) if form == 2 else g.reshape(x, *sizes)
    return x


def channel_shuffle(g, x):
    require(x.rank == 4 and x.size(1) % 2 == 0)
    n, c, h, w = g.dim(x, 0), x.size(1), g.dim(x, 2), g.dim(x, 3)
    return g.reshape(g.transpose(g.reshape(x, n, 2, c // 2, h, w), [0, 2, 1, 3, 4]), n, c, h, w)


def slices(g, x):
    def bound():
        return g.choice([g.randint(-6, 6), 0, *FAR]) if g.chance(0.6) else integer(g, x)

    axes = g.sample(range(x.rank), g.randint(min(1, x.rank), min(2, x.rank)))
    require(axes)
    steps = [g.choice([1, 1, 1, 2, -1, -3]) for _ in axes]
    if g.chance(0.3):
        return g.op(
            "Slice",
            x,
            [0 if step > 0 else -1 for step in steps],
            [FAR[step < 0] for step in steps],
            axes,
            steps,
        )
    return g.op("Slice", x, g.sizes(*[bound() for _ in axes]), g.sizes(*[bound() for _ in axes]), axes, steps)


def pads(g, x):
    amounts = [g.choice([0, 0, 1, 5, -1]) if g.chance(0.7) else integer(g, x) for _ in range(2)]
    return g.op(
        "Pad",
        x,
        g.sizes(*amounts),
        None,
        [any_axis(g, x)],
        mode=g.choice(["constant", "reflect", "edge", "wrap"]),
    )


def repeats(g, x):
    form = g.randrange(3)
    if form == 0:
        return g.op("Concat", *[x] * g.randint(1, 3), axis=any_axis(g, x))
    if form == 1:
        return g.op("Tile", x, [g.choice([1, 1, 2]) for _ in range(x.rank)])
    axis = g.randint(0, x.rank)
    return g.op(
        "Expand",
        g.op("Unsqueeze", x, [axis]),
        g.sizes(g.choice([1, 2, g.dim(x, any_axis(g, x))]), *[1] * (x.rank - axis)),
    )


def picks(g, x):
    axis = any_axis(g, x)
    if g.chance(0.4):
        count = g.randint(1, 3)
        return g.choice(g.op("Split", x, axis=axis, num_outputs=count, outputs=count))
    if g.chance(0.5):
        return g.op("Gather", x, g.choice([0, -1, [0], [-1, 0], [[0, 0], [-1, 0]]]), axis=axis)
    positions = g.op("Range", g.choice([0, 1]), g.op("Squeeze", g.size_of(x, axis)), g.choice([1, 2]))
    return g.op("Gather", x, positions, axis=axis)


def blocks(g, x):
    return g.op(g.choice(["DepthToSpace", "SpaceToDepth"]), x, blocksize=2)


def casts(g, x):
    """Casts a new input, because the last digits of a computed value could decide how it rounds."""
    y = g.input(x.shapes, lambda shape: g.noise(shape, 3))
    for _ in range(g.randint(1, 3)):
        y = g.op(
            "Cast",
            y,
            to=g.choice(
                [
                    TensorProto.FLOAT,
                    TensorProto.DOUBLE,
                    TensorProto.FLOAT16,
                    TensorProto.INT32,
                    TensorProto.INT64,
                    TensorProto.BOOL,
                ]
            ),
        )
    return x + g.op("Cast", y, to=TensorProto.FLOAT)


def arithmetic_on_sizes(g, x):
    return x + g.op("Tanh", g.op("Cast", integer(g, x, 3), to=TensorProto.FLOAT) * 0.1)


MOTIFS = [
    transposes,
    transposes,
    reshapes,
    reshapes,
    channel_shuffle,
    slices,
    slices,
    pads,
    repeats,
    picks,
    blocks,
    casts,
    arithmetic_on_sizes,
]
