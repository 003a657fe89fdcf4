"""Sets fast kernels against the reference path. test_instruction_sets.py repeats that at each set."""

import os

import numpy as np
from onnx.helper import make_node
from support import OPSET, assert_same, load, make_model, run

THREADS = int(os.environ.get("TEST_THREADS", "3"))


def floats(rng, *shape):
    return rng.standard_normal(shape).astype(np.float32)


def pick(rng, *choices):
    return choices[rng.integers(len(choices))]


def sizes(rng, count, low, high):
    """Both ends may come."""
    return rng.integers(low, high + 1, count).tolist()


def kernels_of(model, feeds):
    return [step["kernel"] for step in load(model).profile(feeds)]


class Net:
    """Builds a graph and its feeds. Values are names; an array stands for a constant, None for no input."""

    def __init__(self, seed, opset=OPSET):
        self.rng = np.random.default_rng(seed)
        self.opset = opset
        self.nodes, self.feeds, self.declared, self.constants = [], {}, {}, {}

    def __call__(self, op, *inputs, outputs=1, **attributes):
        names = [f"v{len(self.nodes)}_{i}" for i in range(outputs)]
        self.nodes.append(make_node(op, [self._name(value) for value in inputs], names, **attributes))
        return names if outputs > 1 else names[0]

    def _name(self, value):
        if value is None or isinstance(value, str):
            return value or ""
        name = f"c{len(self.constants)}"
        self.constants[name] = value
        return name

    def input(self, array, symbolic=False):
        name = f"x{len(self.feeds)}"
        self.feeds[name] = array
        self.declared[name] = (array.dtype, [None] * array.ndim) if symbolic else array
        return name

    def image(self, array, layout=None):
        """An input [N, C, ...] that lies "planar", channels "last", or "sliced" out of wider pixels."""
        layout = layout or pick(self.rng, "planar", "last", "sliced")
        if layout == "planar":
            return self.input(array)
        pixels = np.moveaxis(array, 1, -1)
        spare = np.full((*pixels.shape[:-1], 3 if layout == "sliced" else 0), np.nan, array.dtype)
        x = self.input(np.concatenate([spare, pixels], -1))
        if layout == "sliced":
            x = self("Slice", x, np.array([3]), np.array([3 + array.shape[1]]), np.array([-1]))
        return self("Transpose", x, perm=[0, array.ndim - 1, *range(1, array.ndim - 1)])

    def silu(self, x):
        return self("Mul", x, self("Sigmoid", x))

    def finish(self, y, shape):
        """Adds a random choice of what kernels fuse after their sums, then perhaps a Concat to write into."""
        rng = self.rng
        if rng.random() < 0.4:
            y = self("Mul", y, floats(rng, shape[1], *[1] * (len(shape) - 2)))
        if rng.random() < 0.3:
            y = self("Add", y, self("Neg", self.image(floats(rng, *shape))))
        if activation := pick(rng, None, "Relu", "Sigmoid", "LeakyRelu", "Silu", "HardSwish"):
            y = self.silu(y) if activation == "Silu" else self(activation, y)
        if last := pick(rng, None, None, "Add", "Mul"):
            y = self(last, y, self("Neg", self.image(floats(rng, *shape))))
        if rng.random() < 0.3:
            y = self("Concat", self.image(floats(rng, shape[0], 5, *shape[2:]), "last"), y, axis=1)
        return y

    def model(self, *outputs):
        return make_model(self.nodes, self.declared, outputs, self.constants, self.opset)

    def expected(self, *outputs):
        return run(self.model(*outputs), self.feeds, optimize=False)

    def check(self, *outputs, kernel=None, rtol=1e-4, atol=1e-5):
        """The answers must be the reference path's, on any number of threads, from a step named `kernel`."""
        model = self.model(*outputs)
        session = load(model, intra_op_num_threads=1)
        actual = session.run(None, self.feeds)
        assert_same(actual, self.expected(*outputs), rtol, atol)
        assert_same(run(model, self.feeds, intra_op_num_threads=THREADS), actual, 0, 0, "on more threads")
        if kernel:
            used = [step["kernel"] for step in session.profile(self.feeds)]
            assert any(kernel in name for name in used), used
        return actual
