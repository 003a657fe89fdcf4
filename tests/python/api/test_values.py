"""Every kind of value, on its way in and out."""

import numpy as np
import pytest
from onnx import TensorProto, helper
from support import assert_same, load, make_model, run

from tercel import errors

NUMBERS = [n for n in TensorProto.DataType.values() if n not in (TensorProto.UNDEFINED, TensorProto.STRING)]
FLOATS = helper.make_tensor_type_proto(TensorProto.FLOAT, None)
GRID = np.arange(24, dtype=np.float32).reshape(4, 6)


def round_trip(value, declared):
    return run(
        make_model([helper.make_node("Identity", ["x"], ["y"])], {"x": declared}, ["y"]), {"x": value}
    )[0]


@pytest.mark.parametrize("number", NUMBERS, ids=TensorProto.DataType.Name)
def test_element_types(number):
    array = np.array([[1, 0, 1], [1, 1, 0]], np.float32).astype(helper.tensor_dtype_to_np_dtype(number))
    assert_same(round_trip(array, array), array, rtol=0, atol=0)
    assert_same(round_trip(array.T, array.T), array.T, rtol=0, atol=0)


@pytest.mark.parametrize(
    "array",
    [
        GRID[::2, 1::2],
        GRID[::-1, ::-2],
        np.asfortranarray(GRID),
        np.broadcast_to(GRID[0], (3, 6)),
        GRID.astype(GRID.dtype.newbyteorder()),
        np.frombuffer(b"\0" + GRID.tobytes(), np.float32, offset=1),
        np.array([(1, 2.5), (3, 4.5)], "u1,f4")["f1"],
        GRID[:0, ::2],
        np.float32(3),
    ],
    ids="strided reversed columns broadcast swapped unaligned field empty scalar".split(),
)
def test_layouts(array):
    assert_same(round_trip(array, FLOATS), np.array(array, np.float32), rtol=0, atol=0)


def test_long_long_is_int64():
    assert_same(round_trip(np.array([5], np.longlong), (np.int64, [1])), np.array([5]))


def test_lists_take_the_declared_type():
    assert_same(round_trip([[1, 2]], (np.int32, [1, 2])), np.array([[1, 2]], np.int32))
    assert_same(round_trip([1, 2.5], FLOATS), np.array([1, 2.5], np.float32))
    assert_same(round_trip([2**64 - 1], (np.uint64, [1])), np.array([2**64 - 1], np.uint64))
    assert_same(round_trip([], (np.int8, [None])), np.zeros(0, np.int8))
    assert_same(round_trip(16000, (np.int64, [])), np.array(16000))


@pytest.mark.parametrize("items", [[1.5], [300], [np.array(300)], [[1], [1, 2]], ["1"]])
def test_lists_that_would_lose_something_are_refused(items):
    with pytest.raises(errors.InvalidArgument, match='input "x"'):
        round_trip(items, (np.uint8, None))


def test_one_element_may_stand_for_a_scalar():
    assert_same(round_trip(np.array([7]), (np.int64, [])), np.array(7))


@pytest.mark.parametrize("make", [list, np.array, lambda texts: np.array(texts, object)])
def test_strings(make):
    texts = ["", "naïve 🦅", "a\0b"]
    result = round_trip(make(texts), (object, [3]))
    assert result.dtype == object and result.tolist() == texts


def test_bytes_that_are_no_text_survive():
    result = round_trip(np.array([b"ok", b"\xff"]), (object, [2]))
    assert [text.encode(errors="surrogateescape") for text in result] == [b"ok", b"\xff"]


def test_sequences_and_optionals():
    sequence = helper.make_sequence_type_proto(FLOATS)
    for items in ([], [GRID, GRID[::2, 0]]):
        assert_same(round_trip(items, sequence), items)
    optional = helper.make_optional_type_proto(sequence)
    assert round_trip(None, optional) is None
    assert_same(round_trip([GRID], optional), [GRID])
    with pytest.raises(errors.InvalidArgument, match="expected sequence of float32.*got sequence of int64"):
        round_trip([np.arange(2)], sequence)


@pytest.mark.parametrize(
    ("key", "value", "entries"),
    [
        (TensorProto.STRING, TensorProto.FLOAT, {"b": 1.5, "a": 2}),
        (TensorProto.INT64, TensorProto.STRING, {4: "four"}),
        (TensorProto.STRING, TensorProto.INT64, {}),
    ],
)
def test_maps(key, value, entries):
    declared = helper.make_map_type_proto(key, helper.make_tensor_type_proto(value, []))
    assert round_trip(entries, declared) == entries
    assert round_trip([entries, {}], helper.make_sequence_type_proto(declared)) == [entries, {}]


def test_the_arrays_of_sequences_share_no_memory():
    session = load("""g (float[2] x) => (a, b, c, t) <int64 one = {1}> {
        t = Neg(x)
        a = SequenceConstruct(t)
        b = SequenceInsert(a, x)
        u = SequenceAt(b, one)
        c = SequenceInsert(b, u)
    }""")
    x = np.ones(2, np.float32)
    for names in (None, ["a", "a", "c", "t"]):
        *sequences, last = session.run(names, {"x": x})
        arrays = [x, last, *(array for sequence in sequences for array in sequence)]
        assert not any(np.shares_memory(a, b) for i, a in enumerate(arrays) for b in arrays[:i])
