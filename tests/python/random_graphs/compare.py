"""Makes the graph of a seed, and checks that every way of running it gives its values."""

import numpy as np
from support import AS_WRITTEN, load

from . import formulas, layers, memory, views
from .graph import CASES, Graph, Unsuitable, require

MIXES = [
    formulas.MOTIFS,
    layers.MOTIFS,
    layers.MOTIFS,
    views.MOTIFS,
    formulas.MOTIFS + layers.MOTIFS + views.MOTIFS * 2,
]
STRAINED_MIXES = [layers.MOTIFS + memory.MOTIFS * 3, layers.MOTIFS + views.MOTIFS + memory.MOTIFS * 4]
TOLERANCE = 1e-4


def first_input(g):
    def sizes(choices, changes):
        if not g.chance(changes):
            return [g.choice(choices)] * CASES
        return [0 if g.chance(0.04) else g.choice(choices) for _ in range(CASES)]

    changes = g.choice([0, 0.8])
    batch, channels = sizes([1, 1, 2, 3], changes), sizes(layers.CHANNELS, changes / 20)
    height, width, depth = (sizes([1, 2, 4, 5, 7, 8, 12, 14, 19], changes) for _ in range(3))
    image, tokens = [batch, channels, height, width], [batch, width, channels]
    axes = g.choice([*[image] * 6, *[tokens] * 3, image[:3], image[:2], [*image, depth], [channels]])
    return g.input(list(zip(*axes, strict=True)))


def generate(seed, strained=False):
    """The graph and its outputs."""
    g = Graph(seed)
    mix = g.choice(STRAINED_MIXES if strained else MIXES)
    results = [first_input(g)]
    wanted = g.randint(2, 7)
    for _ in range(50):
        before = len(g.nodes), len(g.values)
        motif = g.choice(mix if g.chance(0.85) else MIXES[-1])
        try:
            result = motif(g, results[-1] if g.chance(0.8) else g.choice(results))
            require(layers.is_tame(result) and (result.arrays[0].size > 0 or g.chance(0.2)))
            results.append(result)
        except Unsuitable:
            del g.nodes[before[0] :], g.values[before[1] :]
        if len(results) > wanted:
            break
    outputs = [g.op("Identity", results[-1])] + [x for x in results[1:] if g.chance(0.3)]
    # A value from inside a motif must survive its fusion; and each shape checks the algebra of sizes.
    outputs += g.sample(g.values, min(g.choice([0, 0, 1, 3]), len(g.values)))
    outputs += [g.op("Shape", x) for x in results if g.chance(0.5)]
    return g, list(dict.fromkeys(outputs))


def finite_largest(array):
    array = np.asarray(array, np.float64)
    return np.abs(array[np.isfinite(array) & (np.abs(array) < 1e30)]).max(initial=0)


def agrees(actual, expected, slack=0.0):
    if actual.shape != expected.shape or actual.dtype != expected.dtype:
        return False
    if expected.dtype.kind != "f":
        return np.array_equal(actual, expected)
    bound = TOLERANCE * max(finite_largest(expected), 0.1) + slack
    return np.allclose(actual, expected, rtol=TOLERANCE, atol=bound, equal_nan=True)


def sensitivity(g, reference, feeds):
    """How far each output moves when the inputs move by a few units in their last place."""
    shaken = {
        name: x * (1 + g.noise(x.shape, 1e-6)) if x.dtype == np.float32 else x for name, x in feeds.items()
    }
    results = reference.run(None, {name: np.asarray(x) for name, x in shaken.items()})
    expected = reference.run(None, feeds)
    with np.errstate(invalid="ignore", over="ignore"):
        return [
            finite_largest(a - b) if a.dtype.kind == "f" else 0
            for a, b in zip(results, expected, strict=True)
        ]


def check_seed(seed, providers=None, strained=False):
    """Returns the optimized session."""
    g, outputs = generate(seed, strained)
    model = g.model(outputs)
    reference, optimized = load(model, optimize=False), load(model, providers=providers)
    paths = {"reference": reference, "optimized": optimized}
    if not providers and seed % 2:
        paths["as written"] = load(model, graph_optimization_level=AS_WRITTEN)
    # The first case runs again after the others have changed every shape; then into buffers, and strided.
    for turn, case in enumerate([*range(CASES), *[0] * (3 if strained else 1)]):
        feeds = {name: arrays[case] for name, arrays in g.feeds.items()}
        expected = [x.arrays[case] for x in outputs]
        if turn == CASES + 2:
            feeds = {name: memory.scattered(g, array) for name, array in feeds.items()}
        for path, session in paths.items():
            for i, actual in enumerate(
                memory.run_into_buffers(g, session, feeds, expected)
                if turn == CASES + 1
                else session.run(None, feeds)
            ):
                wanted = expected[i]
                if agrees(actual, wanted):
                    continue
                assert agrees(actual, wanted, 10 * sensitivity(g, reference, feeds)[i]), (
                    f"seed {seed}, case {case}, {path} path: {outputs[i].name} is "
                    f"{actual.dtype}{list(actual.shape)}\n{actual}\n"
                    f"expected {wanted.dtype}{list(wanted.shape)}\n{wanted}"
                )
    return optimized
