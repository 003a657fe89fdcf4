"""Motifs and ways of running that strain the memory plan: late sizes, slices of a Concat, shared buffers."""

import numpy as np
from onnx import helper

from tercel import OrtValue

from .formulas import activation
from .graph import require
from .layers import partner


def sized_at_run_time(g, x):
    """`x` again, but what follows is bound only as it runs."""
    require(x.rank > 0)
    form = g.randrange(3)
    if form == 0:
        sizes = iter(x.shapes)
        shape = g.input([[x.rank]] * len(x.shapes), lambda _: np.array(next(sizes)))
        return g.op("Reshape", x, shape, allowzero=1)
    if form == 1:
        return g.op("Slice", x, g.input([[1]] * len(x.shapes), lambda _: np.array([0])), [2**40], [-1])
    axis = g.randrange(x.rank)
    return g.op("Compress", x, g.input([[s[axis]] for s in x.shapes], lambda s: np.ones(s, bool)), axis=axis)


def through_a_loop(g, x):
    def untyped(*names):
        return [helper.make_empty_tensor_value_info(name) for name in names]

    trip, go, carried, result = (g.new_name() for _ in range(4))
    step = helper.make_node(g.choice(["Neg", "Identity"]), [carried], [result])
    body = helper.make_graph([step], "body", untyped(trip, go, carried), untyped(go, result))
    return g.op("Loop", g.randrange(3), None, x, body=body)


def nested_concats(g, x):
    """Parts that outlive the Concat that holds them, or are needed while it could be overwritten."""
    require(x.rank >= 2)
    axis = g.choice([1, -1])
    parts = [x]
    for _ in range(g.randint(2, 5)):
        chosen = [activation(g, y) if g.chance(0.6) else y for y in g.choices(parts, k=g.randint(1, 3))]
        parts += [*chosen, g.op("Concat", *chosen, axis=axis)]
    return activation(g, parts[-1])


def residuals(g, x):
    for _ in range(g.randint(1, 4)):
        x = activation(g, x) + partner(g, x)
        x = g.op("Softmax", x) if x.rank > 0 and g.chance(0.4) else x
    return x


def thin_convolutions(g, x):
    """Depthwise and pointwise layers in any order, of which some are chained."""
    require(x.rank == 4)
    channels = x.size(1)
    for _ in range(g.randint(2, 6)):
        size, groups = g.choice([(1, 1), (1, channels), (3, channels)])
        weights = g.noise((channels, channels // groups, size, size), (groups / channels) ** 0.5 / size)
        x = g.op("Conv", x, weights, group=groups, pads=[size // 2] * 4)
        x = g.op("Relu", x) if g.chance(0.7) else x
    return x


MOTIFS = [sized_at_run_time, sized_at_run_time, through_a_loop, nested_concats, residuals, thin_convolutions]


def scattered(g, array):
    """The same elements with their axes in another order, with gaps, or backwards."""
    order = g.shuffled(range(array.ndim))
    steps = [g.choice([1, 1, 2, -1]) for _ in order]
    room = np.zeros([array.shape[axis] * abs(steps[axis]) for axis in order], array.dtype)
    result = room.transpose(np.argsort(order))[(*(slice(None, None, step) for step in steps), ...)]
    result[...] = array
    return result


def run_into_buffers(g, session, feeds, expected):
    """Gives most outputs a buffer, which is that of an input where one fits."""
    binding = session.io_binding()
    inputs = {name: array.copy() for name, array in feeds.items()}
    for name, array in inputs.items():
        binding.bind_ortvalue_input(name, OrtValue.ortvalue_from_numpy(array))
    for output, like in zip(session.get_outputs(), expected, strict=True):
        alike = [name for name, x in inputs.items() if (x.shape, x.dtype) == (like.shape, like.dtype)]
        buffer = inputs.pop(alike[0]) if alike and g.chance(0.5) else np.full(like.shape, 77, like.dtype)
        if g.chance(0.8):
            binding.bind_ortvalue_output(output.name, OrtValue.ortvalue_from_numpy(buffer))
        else:
            binding.bind_output(output.name)
    session.run_with_iobinding(binding)
    return binding.copy_outputs_to_cpu()
