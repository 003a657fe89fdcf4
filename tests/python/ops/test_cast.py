"""Conversion between element types, against ml_dtypes and exact arithmetic."""

import itertools

import ml_dtypes as ml
import numpy as np
import pytest
from onnx import TensorProto, helper, numpy_helper
from support import assert_same, check, node_model, run

import tercel

FLOAT8S = [ml.float8_e4m3fn, ml.float8_e4m3fnuz, ml.float8_e5m2, ml.float8_e5m2fnuz]
MINIFLOATS = [np.float16, ml.bfloat16, *FLOAT8S, ml.float6_e2m3fn, ml.float6_e3m2fn, ml.float4_e2m1fn]
INTEGERS = [np.int8, np.uint8, np.int16, np.uint16, np.int32, np.uint32, np.int64, np.uint64]
SMALL_INTEGERS = [ml.int4, ml.uint4, ml.int2, ml.uint2]

pytestmark = pytest.mark.filterwarnings("ignore::RuntimeWarning")


def cast(x, dtype, op="Cast", **attributes):
    to = helper.np_dtype_to_tensor_dtype(np.dtype(dtype))
    return run(*node_model(op, [x], to=to, **attributes))[0]


def assert_identical(actual, expected):
    assert_same(actual, expected, rtol=0, atol=0)
    actual, expected = actual.astype(np.float64), expected.astype(np.float64)
    numbers = ~np.isnan(expected)
    np.testing.assert_array_equal(np.signbit(actual[numbers]), np.signbit(expected[numbers]))


def every_value(dtype):
    return np.arange(2 ** ml.finfo(dtype).bits, dtype=f"u{np.dtype(dtype).itemsize}").view(dtype)


def neighbours(dtype):
    """Each finite value that is not negative, and the next one up."""
    values = every_value(dtype).astype(np.float64)
    values = np.unique(np.abs(values[np.isfinite(values)]))
    return values[:-1], values[1:]


@pytest.mark.parametrize("dtype", [*MINIFLOATS, ml.float8_e8m0fnu])
@pytest.mark.parametrize("wide", [np.float32, np.float64])
def test_every_code_widens(dtype, wide):
    x = every_value(dtype)
    assert_identical(cast(x, wide), x.astype(wide))


@pytest.mark.parametrize("dtype", MINIFLOATS)
def test_float32_narrows_as_in_ml_dtypes(dtype):
    low, high = neighbours(dtype)
    ties = np.append((low + high) / 2, high[-1] + (high[-1] - low[-1]) / 2).astype(np.float32)
    noise = np.random.default_rng(0).integers(0, 0x7F800000, 5000, np.uint32).view(np.float32)
    parts = [low, ties, np.nextafter(ties, 0), np.nextafter(ties, np.inf), noise, [np.inf]]
    x = np.concatenate(parts).astype(np.float32)
    x = np.concatenate([x, -x, np.float32([np.nan])])
    assert_identical(cast(x, dtype, saturate=0), x.astype(dtype))
    if dtype in FLOAT8S:
        assert_identical(cast(x, dtype), numpy_helper.saturate_cast(x, dtype))


@pytest.mark.parametrize("dtype", MINIFLOATS)
def test_float64_is_rounded_once(dtype):
    low, high = neighbours(dtype)
    ties = (low + high) / 2
    assert_identical(cast(np.nextafter(ties, 0), dtype), low.astype(dtype))
    assert_identical(cast(-np.nextafter(ties, np.inf), dtype), (-high).astype(dtype))


@pytest.mark.parametrize("source", [np.int32, np.uint32, np.int64, np.uint64])
@pytest.mark.parametrize(("dtype", "digits"), [(ml.bfloat16, 8), (np.float32, 24)])
def test_integers_are_rounded_once(source, dtype, digits):
    power = 2 ** (np.iinfo(source).bits - 2)
    step = power >> (digits - 1)
    x = np.array([power + step // 2 + nudge for nudge in (-1, 0, 1)], source)
    assert cast(x, dtype).astype(np.float64).tolist() == [power, power, power + step]


@pytest.mark.parametrize("mode", ["up", "down", "nearest"])
def test_exponents(mode):
    x = np.ldexp(np.float32([1, 1.25, 1.5, 1.75]), np.arange(-140, 128, dtype=np.int32)[:, None])
    expected = numpy_helper.to_float8e8m0(x, True, mode)
    assert_identical(cast(x, ml.float8_e8m0fnu, round_mode=mode), expected)


def test_exponents_out_of_range_follow_the_table_in_the_spec():
    x = np.float32([0, 2.0**-130, np.inf, np.nan])
    assert cast(x, ml.float8_e8m0fnu).view(np.uint8).tolist() == [0, 0, 254, 255]
    assert cast(x, ml.float8_e8m0fnu, saturate=0, round_mode="nearest").view(np.uint8).tolist() == [255] * 4


def test_integers_wrap():
    seeds = np.random.default_rng(1).integers(-(2**63), 2**63, 600) >> (np.arange(600) % 64)
    for source, target in itertools.product([*INTEGERS, *SMALL_INTEGERS, np.bool_], repeat=2):
        x = seeds.astype(source)
        assert_same(cast(x, target), x.astype(np.int64).astype(target), where=f"{source} to {target}")


@pytest.mark.parametrize("source", [np.float16, np.float32, np.float64])
def test_floats_truncate_and_saturate(source):
    x = np.array([-1.9, -0.5, 0.5, 126.9, np.inf, -np.inf, np.nan], source)
    for target in (np.int32, np.int64):
        limits = np.iinfo(target)
        assert cast(x, target).tolist() == [-1, 0, 0, 126, limits.max, limits.min, limits.min]
    assert cast(x[:5], np.uint64).tolist() == [2**64 - 1, 0, 0, 126, 2**64 - 1]
    assert cast(x[:4], np.uint8).tolist() == [255, 0, 0, 126]
    assert cast(np.array([0, -0.0, 1e-7, np.nan], source), np.bool_).tolist() == [False, False, True, True]


@pytest.mark.parametrize("dtype", [np.float16, np.float32, np.float64, np.int64, np.uint64, np.int8])
def test_strings_read_back(dtype):
    x = np.frombuffer(np.random.default_rng(2).bytes(4000), dtype)
    assert_identical(cast(cast(x, object), dtype), x)


def test_strings():
    assert (
        cast(np.float32([0.1, -3, np.inf, -np.inf, np.nan]), object).tolist() == "0.1 -3 INF -INF NaN".split()
    )
    text = np.array(["+INF", "-inf", "nAn", " 1E3 ", "1e999", "-1e-999", ".5"], object)
    for dtype in (np.float32, np.float64):
        assert_identical(
            cast(text, dtype), np.array([np.inf, -np.inf, np.nan, 1e3, np.inf, -0.0, 0.5], dtype)
        )
    assert cast(np.array(["100.5", "-7", "1e2"], object), np.int32).tolist() == [100, -7, 100]


@pytest.mark.parametrize("text", ["", " ", "+", "hello", "1.5x"])
def test_a_string_that_is_no_number(text):
    with pytest.raises(tercel.TercelError, match="is not a number"):
        cast(np.array([text], object), np.int64)


def test_opset_1_names_the_type():
    check(*node_model("Cast", [np.float32([1.5])], opset=1, to="INT32"), np.int32([1]))


def test_bit_cast_needs_equal_widths():
    assert cast(np.float32([1]), np.int32, "BitCast").tolist() == [0x3F800000]
    with pytest.raises(tercel.TercelError, match="has 64 bits"):
        run(*node_model("BitCast", [np.float32([1])], to=TensorProto.INT64))
