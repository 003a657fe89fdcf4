"""IOBinding and OrtValue."""

import ml_dtypes
import numpy as np
import pytest
from onnx import TensorProto
from support import assert_same, load

from tercel import OrtValue, errors

MODEL = "g (float[N,3] x) => (negated, turned) { negated = Neg(x) turned = Transpose(x) }"
X = np.arange(9, dtype=np.float32).reshape(3, 3)


def test_a_value_shares_its_arrays_memory():
    array = X.copy()
    value = OrtValue.ortvalue_from_numpy(array)
    assert (value.shape(), value.data_type(), value.element_type()) == (
        [3, 3],
        "tensor(float)",
        TensorProto.FLOAT,
    )
    assert value.data_ptr() == array.ctypes.data == np.from_dlpack(value).ctypes.data
    value.update_inplace(2 * X)
    assert_same(array, 2 * X)
    with pytest.raises(errors.InvalidArgument, match="cannot fill"):
        value.update_inplace(X.astype(float))
    with pytest.raises(errors.InvalidArgument, match="cuda"):
        OrtValue.ortvalue_from_numpy(array, "cuda")


def test_types_by_onnx_number():
    bits = np.array([0x3F80], np.uint16)
    value = OrtValue.ortvalue_from_numpy_with_onnx_type(bits, TensorProto.BFLOAT16)
    assert_same(value.numpy(), np.ones(1, ml_dtypes.bfloat16))
    assert OrtValue.ortvalue_from_shape_and_type([2], TensorProto.INT32).numpy().dtype == np.int32


def test_run_with_ort_values():
    (result,) = load(MODEL).run_with_ort_values(["turned"], {"x": OrtValue.ortvalue_from_numpy(X)})
    assert_same(result.numpy(), X.T)


@pytest.mark.parametrize("optimize", [False, True])
def test_reads_and_fills_memory_by_address(optimize):
    session, source, target = load(MODEL, optimize), X.copy(), np.zeros_like(X)
    binding = session.io_binding()
    binding.bind_input("x", "cpu", 0, np.float32, source.shape, source.ctypes.data)
    binding.bind_output("turned")
    binding.bind_output("negated", "cpu", 0, TensorProto.FLOAT, target.shape, target.ctypes.data)
    for _ in range(2):
        source += 1
        session.run_with_iobinding(binding)
        assert_same(target, -source)
        assert_same(binding.copy_outputs_to_cpu(), [source.T, -source])
    assert binding.get_outputs()[1].data_ptr() == target.ctypes.data


@pytest.mark.parametrize("optimize", [False, True])
@pytest.mark.parametrize("shared", ["negated", "turned"])
def test_an_output_may_be_the_memory_of_an_input(shared, optimize):
    session, value = load(MODEL, optimize), OrtValue.ortvalue_from_numpy(X.copy())
    binding = session.io_binding()
    binding.bind_ortvalue_input("x", value)
    binding.bind_output("negated")
    binding.bind_output("turned")
    binding.bind_ortvalue_output(shared, value)
    session.run_with_iobinding(binding)
    assert_same([output.numpy() for output in binding.get_outputs()], [-X, X.T])
    assert_same(value.numpy(), -X if shared == "negated" else X.T)


def test_refuses_wrong_bindings():
    session = load(MODEL)
    binding = session.io_binding()
    with pytest.raises(errors.InvalidArgument, match='no input "y"'):
        binding.bind_cpu_input("y", X)
    binding.bind_cpu_input("x", X)
    with pytest.raises(errors.InvalidArgument, match="no output is bound"):
        session.run_with_iobinding(binding)
    frozen = np.frombuffer(X.tobytes(), np.float32).reshape(3, 3)
    for wrong in (np.zeros((2, 3), np.float32), np.zeros((3, 3), np.int8), frozen):
        binding.bind_ortvalue_output("negated", OrtValue.ortvalue_from_numpy(wrong))
        with pytest.raises(errors.InvalidArgument):
            session.run_with_iobinding(binding)
