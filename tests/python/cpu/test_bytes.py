"""Networks in eight bits against the reference path: sums exactly, a requantized layer within one step."""

import json
import re
from pathlib import Path

import numpy as np
import pytest
from onnx import TensorProto, helper
from support import assert_same, load, make_model, run

import tercel

BYTES = (np.uint8, np.int8)


class Net:
    """Builds a random model. Names stand for edges, and arrays for constants."""

    def __init__(self, seed):
        self.rng = np.random.default_rng(seed)
        self.nodes, self.constants, self.feeds = [], {}, {}
        self.dtype = self.pick(*BYTES)

    def pick(self, *choices):
        return choices[self.rng.integers(len(choices))]

    def bytes(self, shape, dtype):
        """A quarter of the tensors hold nothing but extremes, which is where 16-bit sums saturate."""
        limits = np.iinfo(dtype)
        if self.rng.random() < 0.25:
            return self.rng.choice(np.array([limits.min, limits.max], dtype), shape)
        return self.rng.integers(limits.min, limits.max, shape, dtype, endpoint=True)

    def feed(self, array):
        self.feeds[name := f"input{len(self.feeds)}"] = np.asarray(array)
        return name

    def name(self, value):
        if value is None or isinstance(value, str):
            return value or ""
        self.constants[name := f"constant{len(self.constants)}"] = value
        return name

    def __call__(self, op, *inputs, outputs=1, **attributes):
        names = [f"{op}{len(self.nodes)}_{i}" for i in range(outputs)]
        self.nodes.append(helper.make_node(op, [self.name(x) for x in inputs], names, **attributes))
        return names[0] if outputs == 1 else names

    def coding(self, scale=0.03):
        return np.float32(scale * self.rng.uniform(0.7, 1.4)), self.bytes((), self.dtype)

    def real_input(self, shape, coding=None):
        return self("DequantizeLinear", self.feed(self.bytes(shape, self.dtype)), *(coding or self.coding()))

    def rounded(self, x, coding=None):
        coding = coding or self.coding()
        return self("DequantizeLinear", self("QuantizeLinear", x, *coding), *coding)

    def weights(self, shape, axis):
        """Values, scales and zero points, of a size that keeps a layer's outputs like its inputs."""
        dtype, count = self.pick(*BYTES), self.pick((), (shape[axis],))
        scales = self.rng.uniform(0.5, 1, count) / 100 / np.sqrt(np.prod(shape) / shape[axis])
        middle = np.full(count, 128 if dtype == np.uint8 else 0, dtype)
        return self.bytes(shape, dtype), np.float32(scales), self.pick(middle, self.bytes(count, dtype))

    def convolution(self):
        """The shapes of an input and of weights, and the attributes."""
        rank = self.pick(1, 2, 2, 2, 2, 3)
        groups, channels, filters = self.pick(
            *[(1, self.pick(1, 3, 4, 16, 22, 72), self.pick(1, 5, 16, 32, 40, 64, 100))] * 3,
            *[(self.pick(3, 16, 24, 48, 64, 72, 150), 1, 1)] * 2,
            (self.pick(2, 3, 8), self.pick(1, 4, 6), self.pick(2, 4, 17)),
        )
        kernel = [self.pick(1, 1, 2, 3, 3, 5 if rank < 3 else 1) for _ in range(rank)]
        dilations = [self.pick(1, 1, 1, 2) for _ in kernel]
        room = {1: 150, 2: self.pick(6, 20, 70), 3: 5}[rank]
        sizes = [(k - 1) * d + 1 + self.rng.integers(room) for k, d in zip(kernel, dilations, strict=True)]
        attributes = {
            "group": groups,
            "dilations": dilations,
            "strides": [self.pick(1, 1, 2) for _ in kernel],
            "pads": [self.pick(0, k // 2, k // 2, k) for k in kernel * 2],
        }
        shape = (self.pick(1, 1, 2), groups * channels, *sizes)
        return shape, (groups * filters, channels, *kernel), attributes

    def product(self):
        depth = self.pick(1, 7, 32, 130, 4500)
        rows = self.pick((), (1,), (9,), (2, 33), (120,), (0,))
        return (*rows, depth), (depth, self.pick(1, 15, 48, 70, 200)), {}

    def compare(self, outputs, kernels, tmp_path, steps=0, rtol=0.0, atol=0.0):
        """`kernels` may run, beside views. Each is the first word of a name, or "int8", which runs once."""
        declared = {name: (array.dtype, list(array.shape)) for name, array in self.feeds.items()}
        if self.pick(False, True):
            for dtype, shape in declared.values():
                shape[:] = [n if i == 1 or dtype == np.int32 else f"n{n}" for i, n in enumerate(shape)]
        model = make_model(self.nodes, declared, outputs, self.constants, opset=21)
        session = load(model, enable_profiling=True, profile_file_prefix=str(tmp_path / "profile"))
        results = session.run(None, self.feeds)
        for actual, expected in zip(results, run(model, self.feeds, optimize=False), strict=True):
            if steps:
                assert (actual.dtype, actual.shape) == (expected.dtype, expected.shape)
                difference = np.abs(actual.astype(int) - expected)
                assert difference.max(initial=0) <= steps
                assert np.count_nonzero(difference) <= 2 + 0.02 * difference.size
            else:
                assert_same(actual, expected, rtol, atol)
        if results[0].size:
            events = json.loads(Path(session.end_profiling()).read_text())
            ran = [re.findall(r"int8|^\w+", event["args"]["op_name"])[-1] for event in events]
            assert ran.count("int8") == kernels.count("int8")
            assert set(ran) <= {*kernels, "Lookup", "Transpose", "Reshape", "Split", "Concat"}


@pytest.mark.parametrize("seed", range(120))
def test_integer_layers_are_exact(seed, tmp_path):
    net = Net(seed)
    is_conv = seed % 3 > 0
    shape, weight_shape, attributes = net.convolution() if is_conv else net.product()
    weights, _, zeros = net.weights(weight_shape, 0 if is_conv else 1)
    zero = net.pick(lambda _: None, lambda zero: zero, net.feed)(net.bytes((), net.dtype))
    x = net.feed(net.bytes(shape, net.dtype))
    y = net("ConvInteger" if is_conv else "MatMulInteger", x, weights, zero, zeros, **attributes)
    net.compare([y], ["int8"], tmp_path)


@pytest.mark.parametrize("seed", range(100))
def test_requantized_layers(seed, tmp_path):
    net = Net(seed)
    op = net.pick("Conv", "Conv", "Conv", "MatMul", "Gemm")
    shape, weight_shape, attributes = net.convolution() if op == "Conv" else net.product()
    axis = 0 if op == "Conv" else 1
    if op == "Gemm":
        attributes = {"transA": net.pick(0, 1), "transB": net.pick(0, 1), "alpha": 0.5, "beta": 2.0}
        shape = (5, shape[-1])[:: -1 if attributes["transA"] else 1]
        weight_shape, axis = (weight_shape[::-1], 0) if attributes["transB"] else (weight_shape, 1)
    weights = net.weights(weight_shape, axis)
    bias = net.rng.integers(-3000, 3000, weight_shape[axis], np.int32)
    if op != "Gemm" and net.pick(False, True):
        x = net.feed(net.bytes(shape, net.dtype))
        y = net(
            f"QLinear{op}", x, *net.coding(), *weights, *net.coding(), *[bias][: op == "Conv"], **attributes
        )
    else:
        inputs = [net.real_input(shape), net("DequantizeLinear", *weights, axis=axis)]
        if op != "MatMul":
            inputs.append(net("DequantizeLinear", bias, np.float32(3e-4)))
        y = net(op, *inputs, **attributes)
        y = net(net.pick("Identity", "Identity", "Relu", "HardSwish", "Gelu", "LeakyRelu"), y)
        y = net("QuantizeLinear", y, *net.coding())
    net.compare([y], ["int8"], tmp_path, steps=1)


@pytest.mark.parametrize("seed", range(30))
def test_activation_and_residual_join_the_layer(seed, tmp_path):
    net = Net(seed)
    channels = net.pick(8, 16, 32, 48, 64, 88)
    groups = net.pick(1, channels)
    x = net.real_input((net.pick(1, 2) if seed else 0, channels, 9, net.pick(7, 60)))
    weights = net("DequantizeLinear", *net.weights((channels, channels // groups, 3, 3), 0), axis=0)
    y = net.rounded(net("Conv", x, weights, pads=[1] * 4, group=groups))
    gate = net.rounded(net(net.pick("Sigmoid", "HardSigmoid"), y), net.coding(1 / 200))
    y = net.rounded(net("Mul", y, gate), net.coding(0.1))
    y = net.rounded(net(net.pick("Add", "Sub"), *net.pick((x, y), (y, x))), net.coding(0.2))
    y = net("QuantizeLinear", net("Concat", y, x, axis=1), *net.coding(0.5))
    net.compare([y], ["int8"], tmp_path, steps=1)


@pytest.mark.parametrize("seed", range(30))
def test_product_of_two_activations(seed, tmp_path):
    net = Net(seed)
    batch, rows, columns = net.pick((), (3,), (2, 2)), net.pick(1, 7, 100), net.pick(1, 20, 64, 150)
    depth = net.pick(0, 3, 32, 32, 70, 70)
    if seed == 0:
        batch, rows, columns, depth = (), 2, 3, 40_000
    a, b = (
        net.real_input((*net.pick(batch, batch[1:], (4, *[1] * len(batch))), rows, depth)),
        net.real_input((*batch, depth, columns)),
    )
    if net.pick(False, True):
        order = [*range(len(batch)), len(batch) + 1, len(batch)]
        coding = net.coding()
        b = net.rounded(
            net("Transpose", net.real_input((*batch, columns, depth), coding), perm=order), coding
        )
    y = net("QuantizeLinear", net("MatMul", a, b), *net.coding(0.1 + depth / 20))
    net.compare([y], ["MatMulInteger"] if depth in (0, 40_000) else ["int8"], tmp_path, steps=1)


@pytest.mark.parametrize("seed", range(12))
def test_padding_and_a_quantized_bias_join_the_layer(seed, tmp_path):
    net = Net(seed)
    channels, filters = net.pick(3, 20), net.pick(6, 64, 80)
    coding = net.coding()
    x = net("Pad", net.real_input((1, channels, 12, 9), coding), np.array([0, 0, 0, 1, 0, 0, 1, 2]))
    weights = net("DequantizeLinear", *net.weights((filters, channels, 3, 3), 0), axis=0)
    y = net.rounded(net("Conv", net.rounded(x, coding), weights, strides=[2, 2]))
    bias = net("DequantizeLinear", net.bytes((filters, 1, 1), net.dtype), *net.coding())
    y = net("QuantizeLinear", net(net.pick("Add", "Mul"), bias, y), *net.coding(0.3))
    net.compare([y], ["int8"], tmp_path, steps=1)


@pytest.mark.parametrize("activations", [np.uint16, np.float32])
def test_other_activations_take_the_float_kernels(activations, tmp_path):
    net = Net(0)
    x = net.feed(net.rng.integers(0, 999, (1, 24, 8, 8)).astype(activations))
    if activations == np.uint16:
        x = net("DequantizeLinear", x, np.float32(0.001))
    y = net("Conv", x, net("DequantizeLinear", *net.weights((64, 24, 1, 1), 0), axis=0))
    kernels = ["Conv", "DequantizeLinear"] if activations == np.uint16 else ["Conv"]
    net.compare([y], kernels, tmp_path, rtol=1e-4, atol=1e-2 if activations == np.float32 else 1e-5)


def test_a_sum_beyond_int32_wraps_only_in_integer_operators():
    net = Net(0)
    depth = 40_000
    x, weights = net.feed(np.full((2, depth), 255, np.uint8)), np.full((depth, 3), 255, np.uint8)
    one = np.float32(1)
    real = net("MatMul", net("DequantizeLinear", x, one), net("DequantizeLinear", weights, one))
    outputs = [real, net("MatMulInteger", x, weights)]
    model = make_model(net.nodes, net.feeds, outputs, net.constants, 21)
    exact = np.full((2, 3), depth * 255 * 255)
    assert_same(run(model, net.feeds), [np.float32(exact), exact.astype(np.int32)], rtol=1e-3)


@pytest.mark.parametrize("seed", range(50))
def test_dynamic_quantization(seed, tmp_path):
    net = Net(seed)
    is_conv = seed % 2 > 0
    shape, weight_shape, attributes = net.convolution() if is_conv else net.product()
    weights, scales, zeros = net.weights(weight_shape, 0 if is_conv else 1)
    by_filter = (-1,) + (1,) * (len(shape) - 2) * is_conv
    filters = weight_shape[0 if is_conv else 1]
    x = net.feed(np.float32(net.rng.normal(net.pick(0, 3, -3), 1, shape)))
    x, scale, zero = net("DynamicQuantizeLinear", x, outputs=3)
    y = net("ConvInteger" if is_conv else "MatMulInteger", x, weights, zero, zeros, **attributes)
    if net.pick(False, True):
        y = net("Add", y, net.feed(net.rng.integers(-999, 999, filters, np.int32).reshape(by_filter)))
    y = net("Mul", net("Cast", y, to=TensorProto.FLOAT), net("Mul", scale, scales.reshape(by_filter)))
    y = net("Add", np.float32(net.rng.normal(0, 1, filters)).reshape(by_filter), y)
    activation = net.pick("Relu", "Gelu", "Identity", "Silu")
    y = net("Mul", y, net("Sigmoid", y)) if activation == "Silu" else net(activation, y)
    net.compare([y], ["int8", "DynamicQuantizeLinear"], tmp_path, rtol=1e-5, atol=1e-5)


@pytest.mark.parametrize("seed", range(30))
def test_coders_are_exact_in_any_layout(seed, tmp_path):
    net = Net(seed)
    shape = [net.pick(1, 3, 16, 70) for _ in range(3)]
    x = np.float32(net.rng.integers(-600, 600, shape) / 2)
    x.flat[:: net.pick(7, 11)] = net.pick(np.nan, np.inf, -np.inf, 1e30, 0)
    x = net("Transpose", net.feed(x), perm=net.rng.permutation(3).tolist())
    x = net("Slice", x, *(np.array([n]) for n in (0, net.pick(2, 99), net.pick(0, 1, 2), net.pick(1, 2))))
    y = net.rounded(x, (np.float32(net.pick(1, 0.3, 2)), net.bytes((), net.dtype)))
    kernels = ["QuantizeLinear", "DequantizeLinear", "DynamicQuantizeLinear", "Slice"]
    net.compare([y, *net("DynamicQuantizeLinear", x, outputs=3)], kernels, tmp_path)


@pytest.mark.parametrize("seed", range(30))
def test_tables_and_moves_are_exact(seed, tmp_path):
    net = Net(seed)
    coding = net.coding()
    x = net("Transpose", net.real_input((2, 9, 11, net.pick(2, 16, 70, 128)), coding), perm=[0, 3, 1, 2])
    x = net(
        "MaxPool",
        net.rounded(x, coding),
        kernel_shape=[3, 2],
        pads=[1, 1, 1, 0],
        strides=[net.pick(1, 2)] * 2,
    )
    x = net.rounded(net("Resize", net.rounded(x, coding), None, np.float32([1, 1, 2, 3])))
    a, b = (net.rounded(part) for part in net("Split", x, axis=1, num_outputs=2, outputs=2))
    a = net("Mul", a, net(net.pick("Tanh", "LeakyRelu", "Softplus"), net("Sub", a, np.float32(0.25))))
    y = net("QuantizeLinear", net("Concat", b, net.rounded(a), axis=net.pick(1, 3)), *net.coding())
    net.compare([y], ["MaxPool", "Resize"], tmp_path)


@pytest.mark.parametrize("seed", range(8))
def test_max_pool_of_bytes_as_they_are(seed):
    net = Net(seed)
    x = net("Transpose", net.feed(net.bytes((2, 9, 11, net.pick(16, 70)), net.dtype)), perm=[0, 3, 1, 2])
    real = net("DequantizeLinear", net("MaxPool", x, kernel_shape=[3, 2], pads=[1, 1, 1, 0]), *net.coding())
    model = make_model(net.nodes, net.feeds, [real], net.constants, opset=21)
    assert_same(run(model, net.feeds), run(model, net.feeds, optimize=False), 0, 0)


@pytest.mark.parametrize("seed", range(20))
def test_pairs_in_different_layouts(seed, tmp_path):
    net = Net(seed)
    shape, coding = [net.pick(2, 5, 70) for _ in range(3)], net.coding()
    order = net.pick([1, 0], [0, 2, 1], [2, 0, 1], [2, 1, 0])
    stored = [shape[order.index(axis) - len(order)] for axis in range(len(order))]
    turned = net("Transpose", net.feed(net.bytes(stored, net.dtype)), perm=order)
    pair = [net.real_input(shape), net("DequantizeLinear", turned, *coding)][:: net.pick(1, -1)]
    y = net("QuantizeLinear", net(net.pick("Add", "Sub", "Mul"), *pair), *net.coding(0.1))
    net.compare([y], ["int8"], tmp_path, steps=1)


@pytest.mark.parametrize("seed", range(40))
def test_pairs_broadcast(seed, tmp_path):
    net = Net(seed)
    shape = [net.pick(1, 2, 5, 70) for _ in range(3)]
    a, b = (net.real_input([net.pick(n, n, 1) for n in shape[net.pick(0, 0, 1, 3) :]]) for _ in range(2))
    y = net("QuantizeLinear", net(net.pick("Add", "Sub", "Mul"), a, b), *net.coding(0.1))
    net.compare([y], ["int8"], tmp_path, steps=1)


@pytest.mark.parametrize("seed", range(8))
def test_global_average(seed, tmp_path):
    net = Net(seed)
    y = net("GlobalAveragePool", net.real_input((net.pick(1, 5), net.pick(3, 72, 200), 7, net.pick(1, 9))))
    net.compare([y], ["GlobalAveragePool"], tmp_path, rtol=1e-5, atol=1e-5)


@pytest.mark.parametrize("seed", range(10))
def test_one_session_over_sizes_and_threads_with_every_value_an_output(seed):
    net = Net(seed)
    coding = net.coding()
    x = net("DequantizeLinear", "x", *coding)
    weights = net("DequantizeLinear", *net.weights((24, 24, 3, 3), 0), axis=0)
    y = net("Relu", net("Conv", x, weights, pads=[1] * 4))
    net("QuantizeLinear", net("MaxPool", net.rounded(y, coding), kernel_shape=[1, 1]), *coding)
    outputs = [node.output[0] for node in net.nodes if net.pick(False, True)] + [y]
    model = make_model(net.nodes, {"x": (net.dtype, ["n", 24, "h", "w"])}, set(outputs), net.constants, 21)
    one, two = (load(model, intra_op_num_threads=threads) for threads in (1, 2))
    for batch, height, width in (1, 40, 33), (3, 1, 2), (0, 5, 5), (1, 40, 33):
        feeds = {"x": net.bytes((batch, 24, height, width), net.dtype)}
        results = two.run(None, feeds)
        assert_same(results, one.run(None, feeds), 0, 0)
        for actual, expected in zip(results, run(model, feeds, optimize=False), strict=True):
            step = coding[0] if actual.dtype == np.float32 else 1
            assert actual.dtype == expected.dtype
            assert_same(np.float32(actual), np.float32(expected), 1e-5, step)


@pytest.mark.parametrize("seed", range(30))
def test_integer_product_of_two_activations(seed, tmp_path):
    net = Net(seed)
    batch, depth, other = net.pick((), (3,)), net.pick(0, 3, 64, 70), net.pick(*BYTES)
    a = net.feed(net.bytes((*net.pick(batch, (4, 1)), net.pick(1, 50), depth), net.dtype))
    b = net.feed(net.bytes((*batch, depth, net.pick(1, 20, 150)), other))
    zeros = [net.bytes((), dtype) for dtype in (net.dtype, other)]
    if seed % 3:
        y = net("MatMulInteger", a, b, *(net.pick(None, zero, net.feed(zero)) for zero in zeros))
    else:
        y = net("QLinearMatMul", a, *net.coding(), b, np.float32(0.02), zeros[1], *net.coding(1))
    net.compare([y], ["int8" if depth else "MatMulInteger"], tmp_path, steps=int(seed % 3 == 0))


@pytest.mark.parametrize("seed", range(40))
def test_coders_by_axis_by_block_and_of_wider_integers(seed, tmp_path):
    net = Net(seed)
    shape, axis = [net.pick(1, 3, 70) for _ in range(3)], net.pick(0, 1, 2)
    blocks = [-(-size // 16) if i == axis else size for i, size in enumerate(shape)]
    count = net.pick((), (shape[axis],), blocks)
    settings = {"axis": axis, "block_size": 16 * (count is blocks)}
    x = np.float32(net.rng.integers(-600, 600, shape) / 2)
    x.flat[::7] = net.pick(np.nan, np.inf, -np.inf, 1e30, 0)
    x = net("Transpose", net.feed(x.T.copy()))
    scales = np.float32(net.rng.choice([1, 0.3, 0.003], count))
    zeros = net.pick(None, *(net.bytes(count, dtype) for dtype in (*BYTES, np.uint16, np.int16)))
    steps = net("QuantizeLinear", x, scales, zeros, **settings)
    wide = net("DequantizeLinear", net.feed(net.bytes(shape, np.int32)), scales, **settings)
    outputs = [steps, net("DequantizeLinear", steps, scales, zeros, **settings), wide]
    net.compare(outputs, ["QuantizeLinear", "DequantizeLinear"], tmp_path)


@pytest.mark.parametrize("seed", range(8))
def test_global_average_of_many_pixels(seed, tmp_path):
    net = Net(seed)
    coding, x = net.coding(), net.feed(net.bytes((2, 70, 90, net.pick(3, 72)), net.dtype))
    x = net("Transpose", x, perm=[0, 3, 1, 2]) if seed % 2 else x
    y = net("GlobalAveragePool", net("DequantizeLinear", x, *coding))
    net.compare([y], ["GlobalAveragePool"], tmp_path, rtol=1e-5, atol=1e-5)


@pytest.mark.parametrize("seed", range(40))
def test_first_layers(seed, tmp_path):
    net = Net(seed)
    taps, stride = net.pick((3, 1), (3, 2), (4, 4), (5, 2), (6, 2), (7, 2), (7, 4))
    channels, filters = net.pick(1, 3, 3, 4), net.pick(8, 20, 64, 100)
    weights = net.weights((filters, channels, net.pick(1, 2, taps, taps), taps), 0)
    shape = (net.pick(1, 2), channels, net.pick(13, 20), net.pick(7, 32, 75))
    if seed % 4 == 0:
        x = net(
            "Transpose", net.feed(net.bytes((shape[0], *shape[2:], channels), net.dtype)), perm=[0, 3, 1, 2]
        )
    else:
        x = net.feed(net.bytes(shape, net.dtype))
    attributes = {"strides": [net.pick(1, stride), stride], "dilations": [net.pick(1, 1, 2), 1]}
    attributes["pads"] = [net.pick(0, taps // 2, taps) for _ in range(4)]
    if seed % 3:
        y = net("ConvInteger", x, weights[0], net.feed(net.bytes((), net.dtype)), weights[2], **attributes)
    else:
        y = net("QLinearConv", x, *net.coding(), *weights, *net.coding(), **attributes)
    net.compare([y], ["int8"], tmp_path, steps=int(seed % 3 == 0))


@pytest.mark.parametrize("seed", range(40))
def test_winograd_is_exact(seed, tmp_path):
    """Among these are weights so large that a tile's sums would wrap round, which must go another way."""
    net = Net(seed)
    channels, filters = net.pick(8, 31, 64, 100, 150), net.pick(8, 40, 64, 100)
    weights, _, zeros = net.weights((filters, channels, 3, 3), 0)
    x = net.bytes((net.pick(1, 2), channels, net.pick(3, 14, 29), net.pick(15, 24, 70)), net.dtype)
    zero = net.pick(lambda zero: zero, net.feed)(net.bytes((), net.dtype))
    attributes = {"pads": [net.pick(0, 1, 1, 3) for _ in range(4)], "strides": [net.pick(1, 1, 2)] * 2}
    attributes["dilations"] = [net.pick(1, 2) if x.shape[2] > 3 else 1, 1]
    net.compare([net("ConvInteger", net.feed(x), weights, zero, zeros, **attributes)], ["int8"], tmp_path)


@pytest.mark.parametrize("seed", range(60))
def test_winograd_along_one_axis_is_exact(seed, tmp_path):
    net = Net(seed)
    taps, dilation = net.pick(3, 4, 5, 7, 8, 11, 13), net.pick(1, 1, 2, 5)
    kernel, dilations, sizes = net.pick(
        *[([taps], [dilation], [net.pick(70, 301, 1000)])] * 3,
        ([taps, 1], [dilation, 1], [70, 9]),
        ([2, taps], [1, dilation], [6, 83]),
        ([3, 3], [2, dilation], [20, 50]),
    )
    channels, filters = net.pick(31, 64, 70, 128), net.pick(40, 64, 100)
    weights, _, zeros = net.weights((filters, channels, *kernel), 0)
    x = net.feed(net.bytes((net.pick(1, 2), channels, *sizes), net.dtype))
    zero = net.pick(lambda zero: zero, net.feed)(net.bytes((), net.dtype))
    pads = [net.pick(0, k // 2 * d, k) for k, d in zip(kernel * 2, dilations * 2, strict=True)]
    y = net("ConvInteger", x, weights, zero, zeros, pads=pads, dilations=dilations)
    net.compare([y], ["int8"], tmp_path)


@pytest.mark.parametrize(("channels", "fits"), [(1028, True), (1030, False)])
def test_winograd_along_one_axis_takes_sums_up_to_its_bound(channels, fits):
    """It keeps 28 bits, which 1,028 channels of eight taps fill."""
    net = Net(0)
    weights = np.full((64, channels, 8), -128, np.int8)
    weights[::2] = 127
    y = net("ConvInteger", net.feed(np.full((1, channels, 407), 255, np.uint8)), weights)
    model = make_model(net.nodes, net.feeds, [y], net.constants, 21)
    sums = 255 * weights.sum((1, 2), np.int32).reshape(1, 64, 1)
    assert_same(run(model, net.feeds), [np.broadcast_to(sums, (1, 64, 400))], 0, 0)
    # With VNNI, int8 products are too fast for one axis to pay.
    if tercel._tercel.isa() in ("avx2", "avx512"):
        assert ("winograd 1x4" in load(model).profile(net.feeds)[0]["kernel"]) == fits


@pytest.mark.parametrize(("channels", "fits"), [(114, True), (116, False)])
def test_winograd_takes_sums_up_to_its_bound(channels, fits):
    """Its larger tiles keep 26 bits, which 114 channels of the largest products fill."""
    net = Net(0)
    weights = np.full((64, channels, 3, 3), -128, np.int8)
    weights[::2] = 127
    y = net("ConvInteger", net.feed(np.full((1, channels, 34, 34), 255, np.uint8)), weights)
    model = make_model(net.nodes, net.feeds, [y], net.constants, 21)
    sums = 255 * weights.sum((1, 2, 3), np.int32, keepdims=True).reshape(1, 64, 1, 1)
    assert_same(run(model, net.feeds), [np.broadcast_to(sums, (1, 64, 32, 32))], 0, 0)
    if tercel.isa().startswith("avx"):
        assert ("winograd 4x4" in load(model).profile(net.feeds)[0]["kernel"]) == fits
