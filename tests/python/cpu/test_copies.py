"""Both paths share the loops that copy, convert and broadcast, so NumPy is the oracle here."""

import numpy as np
import pytest
from harness import Net, pick
from onnx.helper import np_dtype_to_tensor_dtype
from support import assert_same, run


@pytest.mark.parametrize("dtype", [np.uint8, np.int16, np.float32, np.int64, np.complex128, object])
@pytest.mark.parametrize("seed", range(20))
def test_transposed_and_stepped(dtype, seed):
    net = Net(seed)
    rng = net.rng
    shape = [pick(rng, 1, 2, 3, 4, 5, 9, 16, 35) for _ in range(rng.integers(1, 4))]
    shape.insert(rng.integers(len(shape) + 1), pick(rng, 3, 32, 131, 300) if dtype is not object else 6)
    numbers = rng.integers(250, size=shape)
    array = numbers.astype(str).astype(object) if dtype is object else numbers.astype(dtype)
    x = net.input(array)
    outputs, expected = [], []
    for _ in range(4):
        steps = [pick(rng, 1, 1, 1, 1, -1, 2, 3, 4) for _ in shape]
        starts = [-1 if step < 0 else pick(rng, 0, 0, 1) for step in steps]
        sliced = net(
            "Slice", x, np.array(starts), np.sign(steps) * 999, np.arange(len(shape)), np.array(steps)
        )
        part = array[tuple(slice(start, None, step) for start, step in zip(starts, steps, strict=True))]
        order, axis = rng.permutation(len(shape)).tolist(), int(rng.integers(len(shape)))
        outputs += [sliced, net("Transpose", x, perm=order), net("Transpose", sliced, perm=order)]
        outputs.append(net("Concat", sliced, sliced, axis=axis))
        expected += [part, array.transpose(order), part.transpose(order), np.concatenate([part, part], axis)]
    assert_same(run(net.model(*outputs), net.feeds, intra_op_num_threads=3), expected, 0, 0)


COMMON = [np.bool_, np.uint8, np.int8, np.int32, np.int64, np.float16, np.float32, np.float64]


def truncated(x, dtype):
    """A float saturates at 32 or 64 bits, and then wraps. NaN counts as the lowest."""
    wide = np.iinfo(np.int64 if dtype == np.int64 else np.int32)
    numbers = np.nan_to_num(x.astype(np.float64), nan=-1e30).tolist()
    return np.array([min(max(int(number), wide.min), wide.max) for number in numbers]).astype(dtype)


@pytest.mark.parametrize("source", COMMON)
@pytest.mark.filterwarnings("ignore::RuntimeWarning")
def test_conversions(source):
    net = Net(0)
    limits = [0, 2**-25, 1.5 * 2**-24, 2049, 2051, 65519.99, 65520, 2**31, 2**63, np.inf, np.nan]
    chosen = np.concatenate([limits, np.negative(limits), net.rng.normal(0, 200, 300)]).astype(source)
    bits = net.rng.integers(0, 2 if source == np.bool_ else 256, chosen.itemsize * 999, np.uint8)
    array = net.rng.permutation(np.concatenate([chosen, bits.view(source)]))
    x = net.input(array)
    outputs = [net("Cast", x, to=np_dtype_to_tensor_dtype(np.dtype(target))) for target in COMMON]
    expected = [
        truncated(array, target)
        if array.dtype.kind == "f" and np.issubdtype(target, np.integer)
        else array.astype(target)
        for target in COMMON
    ]
    assert_same(run(net.model(*outputs), net.feeds), expected, 0, 0)


@pytest.mark.parametrize("seed", range(30))
def test_short_rows_broadcast(seed):
    net = Net(seed)
    rng = net.rng
    shape = [3, pick(rng, 2, 700, 3000), pick(rng, 1, 2), pick(rng, 2, 3, 24, 25)]
    dtype = pick(rng, np.uint8, np.int16, np.int32, np.int64)
    mask, a, b = (rng.integers(100, size=[pick(rng, size, size, 1) for size in shape]) for _ in range(3))
    mask, a, b = mask < 50, a.astype(dtype), b.astype(dtype)
    x, y = net.input(a), net.input(b)
    outputs = net("Where", net.input(mask), x, y), net("Less", x, y), net("Sub", x, y)
    assert_same(
        run(net.model(*outputs), net.feeds, intra_op_num_threads=3), [np.where(mask, a, b), a < b, a - b]
    )


@pytest.mark.parametrize("seed", range(30))
def test_stacks_of_matrices(seed):
    net = Net(seed)
    rng = net.rng
    shape = [pick(rng, 1, 3, 300), pick(rng, 1, 2, 5, 7, 8, 40), pick(rng, 1, 3, 5, 7, 8, 17, 70)]
    array = rng.integers(1, 250, shape).astype(pick(rng, np.uint8, np.float32, np.float32, np.int64))
    x, k, axis = net.input(array), rng.integers(-9, 9), int(rng.integers(3))
    picks = rng.integers(-shape[axis], shape[axis], [*shape[:axis], 2, *shape[axis + 1 :]])
    pairs = {
        net("Trilu", x, np.array(k)): np.triu(array, k),
        net("Trilu", x, np.array(k), upper=0): np.tril(array, k),
        net("Transpose", x, perm=[0, 2, 1]): array.transpose(0, 2, 1),
        net("GatherElements", x, picks, axis=axis): np.take_along_axis(array, picks, axis),
    }
    assert_same(run(net.model(*pairs), net.feeds, intra_op_num_threads=3), list(pairs.values()), 0, 0)


@pytest.mark.parametrize("k", [-301, -250, -1, 0, 7, 199, 200])
def test_diagonals_and_borders_shared_among_threads(k):
    net = Net(0)
    array = net.rng.integers(250, size=(1, 300, 10, 20)).astype(np.float32)
    x, sides = net.input(array), np.array([[0, 0], [0, 0], [2, 1], [k % 4, 3]])
    pairs = {net("EyeLike", net.input(array.reshape(300, 200)), k=k): np.eye(300, 200, k, np.float32)}
    for mode in ("constant", "reflect", "edge", "wrap"):
        pairs[net("Pad", x, sides.T.ravel(), mode=mode)] = np.pad(array, sides, mode)
    assert_same(run(net.model(*pairs), net.feeds, intra_op_num_threads=3), list(pairs.values()), 0, 0)


@pytest.mark.parametrize("dtype", [np.uint8, np.int32, np.int64, np.float64])
@pytest.mark.parametrize("length", [9, 31, 32, 47, 127, 128, 200, 1000])
def test_long_rows_of_plain_kernels(dtype, length):
    net = Net(length)
    rng = net.rng
    array = rng.integers(250, size=(40, length)).astype(dtype)
    array[:2].sort()
    if dtype == np.float64:
        array[np.arange(2, 30), rng.integers(length, size=28)] = rng.choice([np.nan, np.inf, -np.inf], 28)
    x, axes, k = net.input(array), np.array([1]), min(length, pick(rng, 1, 5, 16))
    pairs = {
        net("ReduceMax", x, axes, keepdims=0): array.max(1),
        net("ReduceMin", x, axes, keepdims=0): array.min(1),
        net("Greater", x, dtype(99)): array > 99,
    }
    if dtype != np.uint8:
        pairs[net("ReduceSum", x, axes, keepdims=0)] = array.sum(1, dtype)
    keys = np.nan_to_num(array.astype(np.float64), nan=1e9, posinf=1e6, neginf=-1e6)
    for largest in (0, 1):
        order = np.argsort(-keys if largest else keys, kind="stable")[:, :k]
        pairs[net("TopK", x, np.array([k]), largest=largest, outputs=2)[1]] = order
    assert_same(run(net.model(*pairs), net.feeds), list(pairs.values()), 0, 0)
