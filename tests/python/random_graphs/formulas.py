"""Motifs that spell out composite operators. A motif makes one float32 value from another."""

import math

import numpy as np

from .graph import require


def product(g, *factors):
    """The factors multiplied in any order and grouping."""
    factors = g.shuffled(factors)
    while len(factors) > 1:
        a, b = factors.pop(), factors.pop()
        factors.insert(g.randint(0, len(factors)), g.op("Mul", a, b))
    return factors[0]


def scaled(g, x, factor):
    return x * factor if g.chance(0.5) else x / (1 / factor)


def power(g, x, exponent):
    return g.op("Pow", x, float(exponent)) if g.chance(0.5) else product(g, *[x] * exponent)


def sibling(g, x):
    """`x`, or nearly."""
    return x if g.near(True, False) else g.op("Neg", x)


def gelu(g, x):
    root, cubic = g.near(math.sqrt(2 / math.pi), 0.8), g.near(0.044715, 0.05)
    form = g.randrange(3)
    if form == 0:
        gate = g.op(g.near("Erf", "Tanh"), scaled(g, sibling(g, x), g.near(math.sqrt(0.5), 0.7, 1.0)))
    elif form == 1:
        gate = g.op("Tanh", (x + power(g, sibling(g, x), g.near(3, 2)) * cubic) * root)
    else:
        gate = g.op("Tanh", product(g, root, x, product(g, cubic, x, sibling(g, x)) + 1.0))
    return product(g, x, gate + g.near(1.0, 1.01), g.near(0.5, 0.25))


def gated(g, x):
    form, y = g.randrange(5), sibling(g, x)
    if form == 0:
        return g.op(g.near("Mul", "Div", "Add"), x, g.op("Sigmoid", y))
    if form == 1:
        return x * g.op("Sigmoid", scaled(g, y, g.choice([1.702, -1.0, 1.0])))
    if form == 2:
        return x * g.op("Tanh", g.op(g.near("Softplus", "Softsign"), y))
    if form == 3:
        return x * g.op("HardSigmoid", y, alpha=g.near(1 / 6, 0.2), beta=g.near(0.5, 0.4))
    clipped = g.op(
        "Clip", y + g.near(3.0, 2.0), np.float32(g.near(0, -1)), g.near(np.float32(6), np.float32(4), None)
    )
    return scaled(g, x * clipped, 1 / 6) if g.chance(0.5) else x * scaled(g, clipped, g.near(1 / 6, 0.2))


def activation(g, x):
    form = g.randrange(8)
    if form < 3:
        return (gelu, gated, gated)[form](g, x)
    if form == 3:
        return g.op("Clip", x, np.float32(g.choice([0, -1])), np.float32(g.choice([6, 0.5])))
    if form == 4:
        return g.op("PRelu", x, g.along(x, min(1, x.rank - 1), 0.3))
    return g.op(
        g.choice(["Relu", "Relu", "LeakyRelu", "Sigmoid", "Tanh", "HardSwish", "HardSigmoid", "Elu", "Mish"]),
        x,
    )


def reduce(g, op_type, x, axes):
    return g.op(op_type, x, g.near(axes, [0], [-1], []), keepdims=g.near(1, 0))


def affine(g, x, axis):
    for _ in range(g.randrange(4)):
        op_type = g.choice(["Mul", "Mul", "Add", "Add", "Sub", "Div"])
        operand = (
            g.along(x, axis, 0.2, 1.5)
            if g.chance(0.8)
            else g.choice([0.5, -2.0, 1.0, 0.0 + (op_type == "Div")])
        )
        x = g.op(op_type, *([x, operand] if op_type == "Div" or g.chance(0.7) else [operand, x]))
    return x


def layer_norm(g, x):
    require(x.rank >= 1)
    axes = g.choice([[-1], [-1], [x.rank - 1], [g.randrange(x.rank)], [-2, -1], [0, -1]])
    if g.chance(0.7):
        x = sibling(g, x) - reduce(g, g.near("ReduceMean", "ReduceMax"), x, axes)
    variance = reduce(g, g.near("ReduceMean", "ReduceSum"), power(g, sibling(g, x), 2), axes) + g.choice(
        [1e-3, 0.1]
    )
    form = g.randrange(4)
    if form == 0:
        y = x * g.op("Pow", variance, g.near(-0.5, 0.5))
    elif form == 1:
        y = x * g.op("Reciprocal", g.op("Sqrt", variance))
    else:
        y = g.op(g.near("Div", "Mul"), x, g.op("Sqrt", variance))
    return affine(g, y, axes[-1])


def softmax(g, x):
    require(x.rank >= 1)
    axes = [g.randrange(-x.rank, x.rank)]
    if g.chance(0.4):
        return g.op(g.choice(["Softmax", "LogSoftmax"]), x, axis=axes[0])
    exponential = g.op("Exp", x - reduce(g, g.near("ReduceMax", "ReduceMean"), sibling(g, x), axes))
    return exponential / reduce(g, g.near("ReduceSum", "ReduceMax"), exponential, axes)


def group_norm(g, x):
    channels = x.size(1)
    groups = g.choice([n for n in range(1, channels + 1) if channels % n == 0])
    folded = g.op("Reshape", x, g.near([0, groups, -1], [1, groups, -1], [-1, groups, 2]))
    normal = g.op("InstanceNormalization", folded, g.noise(groups), g.noise(groups), epsilon=1e-2)
    like = x if g.near(True, False) else g.op("Transpose", x)
    return affine(g, g.op("Reshape", normal, g.op("Shape", like)), 1)


def swap(g, x):
    return g.transpose(x, [*range(x.rank - 2), x.rank - 1, x.rank - 2])


def attention_bias(g, scores):
    """Usually of a shape that broadcasts to the scores, but it may enlarge them."""
    keeps = [g.chance(0.6) for _ in range(scores.rank)]
    rank, other = g.randint(0, scores.rank), g.near(1, 2)
    extra = g.near([], [2] + [1] * (scores.rank - rank))

    def shape_for(shape):
        sizes = [
            (other if size == 1 else size) if keep else 1 for size, keep in zip(shape, keeps, strict=True)
        ]
        return extra + sizes[scores.rank - rank :]

    shapes = [shape_for(shape) for shape in scores.shapes]
    if g.chance(0.5):
        return g.input(shapes), False
    hidden = g.choice([-np.inf, np.finfo(np.float32).min])
    return g.op("Where", g.input(shapes, lambda shape: g.noise(shape) > -0.7), 0.0, float(hidden)), True


def attention(g, x):
    require(x.rank >= 2)
    query, key, value = (x if g.chance(0.5) else g.input(x.shapes) for _ in range(3))
    if g.chance(0.3):
        # Another number of keys, shared by all the heads.
        length, width = g.choice([1, 5, 70]), g.choice([1, 8, 20])
        key = g.input([(*shape[:-3], *[1][: x.rank - 2], length, shape[-1]) for shape in x.shapes])
        value = g.input([(*shape[:-1], width) for shape in key.shapes])

    def maybe_scaled(y):
        return scaled(g, y, g.near(0.4, -0.4)) if g.chance(0.35) else y

    scores = maybe_scaled(g.op("MatMul", maybe_scaled(query), maybe_scaled(swap(g, maybe_scaled(key)))))
    masked = False
    for _ in range(g.choice([0, 1, 1, 2])):
        bias, hides = attention_bias(g, scores)
        scores, masked = g.op(g.near("Add", "Sub"), *g.shuffled([scores, bias])), masked or hides
    if not masked and g.chance(0.1):
        scores = scores * 0.5
    weights = g.op("Softmax", scores, axis=g.near(-1, -2))
    if g.chance(0.8 if masked else 0.2):
        # The guard is there for rows that are masked altogether, not for those that overflow.
        require(not any(np.isposinf(array).any() or np.isnan(array).any() for array in scores.arrays))
        weights = g.op("Where", g.op("IsNaN", weights), g.near(0.0, 1.0), weights)
    if g.chance(0.3):
        return g.op("MatMul", swap(g, value), swap(g, weights) if g.near(True, False) else weights)
    return g.op("MatMul", weights, value)


def multi_head_attention(g, x):
    require(x.rank == 3)
    width, heads, depth = x.size(2), g.choice([1, 2, 3]), g.choice([4, 16, 24])
    batch, length = g.dim(x, 0), g.dim(x, 1)

    def project(order):
        y = g.op("MatMul", x, g.noise((width, heads * depth), width**-0.5)) + g.noise(heads * depth)
        return g.transpose(g.reshape(y, batch, length, g.choice([heads, -1]), depth), order)

    if g.chance(0.5):
        key = project([0, 2, 3, 1])
    else:
        flat = g.transpose(g.reshape(project([0, 2, 1, 3]), -1, length, depth), g.near([0, 2, 1], [1, 0, 2]))
        key = g.reshape(flat, batch, heads, depth, length)
    scores = g.op("MatMul", project([0, 2, 1, 3]), key) / math.sqrt(depth)
    if g.chance(0.5):
        scores += g.input([(shape[0], 1, 1, shape[1]) for shape in x.shapes])
    y = g.op("MatMul", g.op("Softmax", scores), project([0, 2, 1, 3]))
    return g.reshape(g.transpose(y, [0, 2, 1, 3]), batch, length, heads * depth)


MOTIFS = [
    gelu,
    gated,
    activation,
    layer_norm,
    layer_norm,
    softmax,
    group_norm,
    attention,
    attention,
    multi_head_attention,
]
