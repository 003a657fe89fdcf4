"""float16 tensors, which stay halves on a device that has them."""

import re

import numpy as np
import pytest
from on_provider import WEBGPU, check_wholly_on, eager
from support import assert_same, load

import tercel

GPU, BASELINE = eager(WEBGPU), eager(WEBGPU, limits="baseline")
RNG = np.random.default_rng(0)
EVERY_HALF = np.arange(1 << 16, dtype=np.uint16).view(np.float16)
on_either_device = pytest.mark.parametrize("providers", [GPU, BASELINE], ids=["float16", "baseline"])


def halves(*shape):
    return RNG.normal(size=shape).astype(np.float16)


@pytest.fixture
def buffer_types(tmp_path, monkeypatch):
    """Gives the element types of the buffers that kernels have bound so far."""
    monkeypatch.setenv("TERCEL_DUMP_KERNELS", str(tmp_path))
    return lambda: {
        kind
        for path in tmp_path.glob("*.wgsl")
        for kind in re.findall(r"b\d+: array<(\w+)>", path.read_text())
    }


@pytest.mark.parametrize(("providers", "kind"), [(GPU, "f16"), (BASELINE, "f32")])
def test_a_float16_network_has_buffers_of_one_type(providers, kind, buffer_types):
    text = """g (float16[9,9] x, float16[9,9] w) => (y) {
        a = MatMul(x, w)  b = Softmax(a)  c = Concat<axis = 0>(b, x)  d = MatMul(c, w)  y = Tanh(d) }"""
    check_wholly_on(providers, text, {"x": halves(9, 9), "w": halves(9, 9)}, rtol=2e-3, atol=2e-3)
    assert buffer_types() == {kind}


@on_either_device
def test_the_float32_parts_of_a_mixed_model_keep_their_range(providers):
    text = """g (float16[8,8] x) => (y, z) { big = Constant<value = float {1e6}>()
        a = MatMul(x, x)  y = Cast<to = 1>(a)  b = Mul(y, big)  c = MatMul(b, b)  z = MatMul(c, y) }"""
    check_wholly_on(providers, text, {"x": RNG.integers(0, 4, (8, 8)).astype(np.float16)})


@on_either_device
def test_every_half_survives_a_move(providers):
    text = "g (float16[256,256] x) => (y) { t = Transpose(x)  y = Concat<axis = 0>(t, x) }"
    check_wholly_on(providers, text, {"x": EVERY_HALF.reshape(256, 256)}, rtol=0, atol=0)


@on_either_device
def test_outputs_that_start_and_end_within_a_word(providers):
    text = """g (float16[7] x) => (a, b, c) { sizes = Constant<value_ints = [1, 3, 3]>()
        n = Neg(x)  a, b, c = Split(n, sizes) }"""
    check_wholly_on(providers, text, {"x": halves(7)}, rtol=0, atol=0)


def test_a_float16_tensor_stays_on_the_device():
    session = load("g (float16[N] x) => (y, z) { y = Add(x, x)  z = Cast<to = 1>(y) }", providers=GPU)
    x = halves(7)
    state = tercel.OrtValue.ortvalue_from_numpy(x, "webgpu")
    binding = session.io_binding()
    binding.bind_ortvalue_input("x", state)
    binding.bind_ortvalue_output("y", state)
    binding.bind_output("z", "webgpu")
    for factor in (2, 4):
        session.run_with_iobinding(binding)
        assert_same(binding.copy_outputs_to_cpu(), [x * factor, np.float32(x * factor)], 0, 0)
