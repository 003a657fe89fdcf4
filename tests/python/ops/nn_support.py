"""What the tests of the neural network operators share."""

import functools
import inspect

import numpy as np
import pytest
from support import check, node_model, run, run_ort

import tercel


def seeds(count):
    """Gives a test `count` differently seeded generators, as `rng`."""

    def decorate(test):
        @functools.wraps(test)
        def seeded(seed, **arguments):
            test(np.random.default_rng(seed), **arguments)

        names = list(inspect.signature(test).parameters.values())
        seeded.__signature__ = inspect.Signature([names[0].replace(name="seed"), *names[1:]])
        return pytest.mark.parametrize("seed", range(count))(seeded)

    return decorate


def normal(rng, *shape, dtype=np.float32):
    return rng.standard_normal(shape).astype(dtype)


def integers(rng, low, high, count=None):
    """Python integers from `low` to `high` inclusive."""
    return rng.integers(low, high + 1, count).tolist()


def pick(rng, *choices):
    return choices[rng.integers(len(choices))]


def floats(*values):
    return np.array(values, np.float32)


def expect(op, inputs, expected=run_ort, *, rtol=1e-4, atol=1e-5, opset=22, **settings):
    """Checks one node, declared with fixed and with unknown sizes, against arrays or another runner."""
    model, feeds = node_model(op, inputs, opset=opset, **settings)
    if callable(expected):
        expected = expected(model, feeds)
    check(model, feeds, expected, rtol, atol)
    weights = range(1, len(inputs))
    symbolic = node_model(op, inputs, opset=opset, symbolic=True, constants=weights, **settings)
    check(*symbolic, expected, rtol, atol)


def expect_error(message, op, inputs, opset=22, **settings):
    for optimize in (False, True):
        with pytest.raises(tercel.TercelError, match=message):
            run(*node_model(op, inputs, opset=opset, **settings), optimize)
