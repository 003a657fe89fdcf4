"""Strided copies choose among many loops, which both paths share, so NumPy is the oracle here."""

import numpy as np
import pytest
from harness import Net, pick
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
