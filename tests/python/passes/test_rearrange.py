"""Chains of Reshape and Transpose, whose axes may or may not have common factors."""

import numpy as np
import pytest
from onnx.helper import make_node
from support import check, load, make_model


def chain(x, steps):
    """`steps` are pairs of a shape and the order to put it in."""
    nodes, shapes, name = [], {"last": np.array([-1])}, "x"
    for i, (shape, order) in enumerate(steps):
        shapes[f"s{i}"] = np.array(shape)
        nodes.append(make_node("Reshape", [name, f"s{i}"], [f"r{i}"]))
        nodes.append(make_node("Transpose", [f"r{i}"], [name := f"t{i}"], perm=order))
    nodes.append(make_node("Reshape", [name, "last"], ["y"]))
    expected = x
    for shape, order in steps:
        expected = expected.reshape(shape).transpose(order)
    return make_model(nodes, {"x": x}, ["y"], shapes), expected.ravel()


@pytest.mark.parametrize("seed", range(60))
def test_random_chain(seed):
    rng = np.random.default_rng(seed)
    primes = [2, 2, 2, 2, 2 + seed % 2, 1]
    steps = []
    for _ in range(rng.integers(2, 5)):
        cuts = np.sort(rng.integers(0, 7, rng.integers(1, 4)))
        shape = [int(part.prod()) for part in np.split(rng.permutation(primes), cuts)]
        steps.append((shape, rng.permutation(len(shape)).tolist()))
    x = np.arange(np.prod(primes), dtype=np.float32)
    model, expected = chain(x, steps)
    check(model, {"x": x}, expected)


def test_unfolding_into_patches_copies_once():
    x = np.arange(8 * 6 * 10, dtype=np.float32).reshape(1, 8, 6, 10)
    model, expected = chain(x, [([24, 2, 5, 2], [0, 2, 1, 3]), ([1, 8, 15, 4], [0, 3, 2, 1])])
    check(model, {"x": x}, expected)
    assert len(load(model).profile({"x": x})) == 1
