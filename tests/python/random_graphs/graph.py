"""A graph under construction, whose values are known for several sets of inputs."""

import random
from dataclasses import dataclass

import numpy as np
from onnx import helper
from support import load, make_model, value_info

from tercel.errors import InvalidArgument

CASES = 3


class Unsuitable(Exception):
    """The motif does not fit the values that it was given."""


def require(condition):
    if not condition:
        raise Unsuitable


@dataclass(eq=False)
class Value:
    graph: "Graph"
    name: str
    arrays: list  # One for each set of inputs.

    @property
    def rank(self):
        return self.arrays[0].ndim

    @property
    def shapes(self):
        return [array.shape for array in self.arrays]

    def size(self, axis):
        """The size of an axis, which must be the same for all inputs."""
        require(-self.rank <= axis < self.rank and self.is_fixed(axis) and self.shapes[0][axis] > 0)
        return self.shapes[0][axis]

    def is_fixed(self, axis):
        return len({shape[axis] for shape in self.shapes}) == 1

    def __add__(self, other):
        return self.graph.op("Add", *self.graph.shuffled([self, other]))

    def __mul__(self, other):
        return self.graph.op("Mul", *self.graph.shuffled([self, other]))

    def __sub__(self, other):
        return self.graph.op("Sub", self, other)

    def __truediv__(self, other):
        return self.graph.op("Div", self, other)


class Graph(random.Random):
    """Each node is run alone as it is added, so its result owes nothing to rewrites, views or arenas."""

    def __init__(self, seed):
        super().__init__(seed)
        self.numbers = np.random.default_rng(seed)
        self.opset = self.choice([18, 21, 23])
        self.nodes, self.values = [], []
        self.inputs, self.feeds, self.weights = {}, {}, {}
        self.names = 0

    def chance(self, probability):
        return self.random() < probability

    def near(self, usual, *others):
        """What a rewrite looks for; or, now and then, something that it must not take for that."""
        return self.choice(others) if self.chance(0.08) else usual

    def shuffled(self, items):
        return self.sample(list(items), len(items))

    def noise(self, shape, scale=1.0):
        return np.asarray(self.numbers.standard_normal(shape) * scale, np.float32)

    def new_name(self):
        self.names += 1
        return f"v{self.names}"

    def input(self, shapes, fill=None):
        """A new input with these shapes in turn. Even a size that never changes may be declared unknown."""
        value = Value(self, self.new_name(), [(fill or self.noise)(shape) for shape in shapes])
        known = [value.is_fixed(axis) and self.chance(0.93) for axis in range(value.rank)]
        declared = [
            size if fixed else self.choice([None, "n"]) for size, fixed in zip(shapes[0], known, strict=True)
        ]
        self.inputs[value.name] = (value.arrays[0].dtype, declared)
        self.feeds[value.name] = value.arrays
        return value

    def constant(self, array):
        """Python's floats become float32 and its integers int64. Now and then a float is an input instead."""
        if isinstance(array, float):
            array = np.full(self.near((), (1,), (1, 1), (1,) * 5), array, np.float32)
        array = np.asarray(array, np.int64 if isinstance(array, int | list) else None)
        if array.dtype == np.float32 and self.chance(0.02):
            return self.input([array.shape] * CASES, lambda _: array)
        value = Value(self, self.new_name(), [array] * CASES)
        self.weights[value.name] = array
        return value

    def op(self, op_type, *operands, outputs=None, **attributes):
        operands = [x if x is None or isinstance(x, Value) else self.constant(x) for x in operands]
        names = [self.new_name() for _ in range(outputs or 1)]
        node = helper.make_node(op_type, [x.name if x else "" for x in operands], names, **attributes)
        given = {x.name: x.arrays for x in operands if x}
        types = {name: (arrays[0].dtype, None) for name, arrays in given.items()}
        session = load(
            make_model([node], types, names, opset=self.opset), optimize=False, intra_op_num_threads=1
        )
        try:
            cases = [
                session.run(None, {name: arrays[i] for name, arrays in given.items()}) for i in range(CASES)
            ]
        except InvalidArgument as error:
            raise Unsuitable from error
        results = [Value(self, name, [case[i] for case in cases]) for i, name in enumerate(names)]
        most = max([100_000] + [array.size for arrays in given.values() for array in arrays])
        for result in results:
            require(all(array.size <= most and array.ndim == result.rank <= 6 for array in result.arrays))
            # The product of two long axes could fill the memory.
            require(all(size <= 1000 for shape in result.shapes for size in shape))
        self.nodes.append(node)
        self.values += results
        return results if outputs else results[0]

    def size_of(self, x, axis):
        """The size of an axis as a vector of one, read at run time as exporters do it."""
        if self.chance(0.5):
            return self.op("Shape", x, start=axis % x.rank, end=axis % x.rank + 1)
        return self.op("Unsqueeze", self.op("Gather", self.op("Shape", x), axis), [0])

    def dim(self, x, axis):
        """As size_of(), but usually just the number where that never changes."""
        return x.shapes[0][axis] if x.is_fixed(axis) and self.chance(0.8) else self.size_of(x, axis)

    def sizes(self, *sizes):
        """A list of numbers and results of dim()."""
        if all(isinstance(size, int) for size in sizes):
            return list(sizes)
        return self.op("Concat", *([size] if isinstance(size, int) else size for size in sizes), axis=0)

    def reshape(self, x, *sizes):
        return self.op("Reshape", x, self.sizes(*sizes), allowzero=self.randrange(2))

    def transpose(self, x, order):
        return self.op("Transpose", x, perm=list(order))

    def along(self, x, axis, scale=1.0, offset=0.0):
        """A constant that varies along one axis of `x`, or nearly always does."""
        require(x.rank > 0)
        axis = self.near(axis % x.rank, *range(x.rank))
        shape = [1] * self.near(self.randint(0, axis), axis + 1) + [x.size(axis)] + [1] * (x.rank - axis - 1)
        return self.noise(shape, scale) + np.float32(offset)

    def model(self, outputs):
        """Now and then the nodes are a branch of an If, whose condition is a constant or an input."""
        names = [x.name for x in outputs]
        if self.chance(0.85):
            return make_model(self.nodes, self.inputs, names, self.weights, self.opset)
        condition = np.array(True)
        taken = (
            self.constant(condition) if self.chance(0.4) else self.input([()] * CASES, lambda _: condition)
        )
        branch = helper.make_graph(self.nodes, "branch", [], [value_info(name, None) for name in names])
        results = [f"outer_{name}" for name in names]
        node = helper.make_node("If", [taken.name], results, then_branch=branch, else_branch=branch)
        return make_model([node], self.inputs, results, self.weights, self.opset)
