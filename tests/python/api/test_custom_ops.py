"""Operators written in Python."""

import gc
import itertools

import numpy as np
import pytest
from support import assert_same, parse_model

import tercel
from tercel import errors

X = np.array([3, -1, 2], np.float32)


@pytest.fixture(params=[True, False], ids=["off", "on"])
def session_with(request):
    def make(text, run, infer=None, domain="mine", name="Op"):
        options = tercel.SessionOptions()
        options.reference_kernels = request.param
        options.register_custom_op(domain, name, run, infer)
        return tercel.InferenceSession(parse_model(text, opset={"mine": 1}).SerializeToString(), options)

    return make


def test_gets_attributes_and_inputs_that_are_left_out(session_with):
    text = """g (float[N] x) => (z) {
        y = mine.Op<gain=2.0, order=[2, 1, 0], mode="up", offset=float[1] {5}>(x, "", x) z = Neg(y) }"""

    def run(a, absent, b, gain, order, mode, offset):
        assert absent is None and mode == "up"
        return (a * gain + b)[order] + offset

    session = session_with(text, run)
    gc.collect()
    assert_same(session.run(None, {"x": X}), [-(3 * X[::-1] + 5)])


def test_outputs_take_declared_types(session_with):
    text = "g (float[N] x) => (bool[M] mask, z) <int64[M] at> { mask, at = mine.Op(x) z = Gather(x, at) }"
    session = session_with(text, lambda x: (x > 0, np.flatnonzero(x > 0)))
    assert_same(session.run(None, {"x": X}), [X > 0, X[X > 0]])


def test_outputs_take_the_rules_types(session_with):
    def infer(x, copies):
        assert x[0] == np.float32
        return np.int32, [copies, *x[1]]

    text = "g (float[N] x) => (y) { y = mine.Op<copies=2>(x) }"
    session = session_with(text, lambda x, copies: np.stack([x] * copies).astype(np.int32), infer)
    assert (session.get_outputs()[0].type, session.get_outputs()[0].shape) == ("tensor(int32)", [2, None])
    assert_same(session.run(None, {"x": X}), [np.stack([X, X]).astype(np.int32)])


def test_runs_every_time_inside_a_subgraph(session_with):
    text = """g (int64 n) => (y) { y = Loop(n, "") <body = b (int64 i, bool go) => (bool again, int64 t) {
        again = Identity(go) t = mine.Op() }> }"""
    counter = itertools.count()
    session = session_with(text, lambda: np.int64(next(counter)))
    assert_same(session.run(None, {"n": 3}), [np.arange(3)])


def test_replaces_a_built_in_operator(session_with):
    session = session_with(
        "g (float[3] x) => (z) { y = Add(x, x) z = Relu(y) }", np.abs, domain="", name="Relu"
    )
    assert_same(session.run(None, {"x": X}), [2 * np.abs(X)])


def test_a_wrong_result_is_refused(session_with):
    text = "g (float[3] x) => (float[3] y) { y = mine.Op(x) }"
    for run in (lambda x: x[:2], lambda x: x.astype(np.int8), lambda x: None):
        with pytest.raises(errors.InvalidArgument, match=r"Op.*should be float32\[3\]"):
            session_with(text, run).run(None, {"x": X})


def test_an_exception_reaches_the_caller_and_the_session_lives_on(session_with):
    session = session_with("g (float[3] x) => (y) { y = mine.Op(x) }", lambda x: x * (1 / float(x[0])))
    with pytest.raises(ZeroDivisionError):
        session.run(None, {"x": 0 * X})
    assert_same(session.run(None, {"x": X}), [X / 3])


@pytest.mark.parametrize("name", ["DequantizeLinear", "Transpose"])
def test_a_product_does_not_see_through_a_replaced_operator(name):
    text = "g (float[1,32] x) => (y) { w = DequantizeLinear(q, s) t = Transpose(w) y = MatMul(x, t) }"
    model = parse_model(text, {"q": np.ones((32, 32), np.int8), "s": np.float32(1)})
    options = tercel.SessionOptions()
    threes = np.full((32, 32), 3, np.float32)
    options.register_custom_op("", name, lambda *_: threes, lambda *_: (np.float32, [32, 32]))
    session = tercel.InferenceSession(model.SerializeToString(), options)
    assert_same(session.run(None, {"x": np.ones((1, 32), np.float32)}), [np.full((1, 32), 96, np.float32)])


def test_a_concat_does_not_undo_a_replaced_split():
    text = "g (float[3,1] x) => (y) { a, b = Split <num_outputs = 2> (x) y = Concat <axis = 0> (a, b) }"
    options = tercel.SessionOptions()
    options.register_custom_op(
        "", "Split", lambda x, **_: (x[1:], x[:1]), lambda *_, **__: [("f", [None, 1])] * 2
    )
    session = tercel.InferenceSession(parse_model(text).SerializeToString(), options)
    assert_same(session.run(None, {"x": X[:, None]}), [np.roll(X, -1)[:, None]])
