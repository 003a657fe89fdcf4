"""Functions, unsupported operators and arities."""

import numpy as np
import pytest
from support import check, load

from tercel import TercelError

HEADER = '<ir_version: 10, opset_import: ["": 21, "f": 1]>\n'
X = np.float32([[-2, 1], [0, 3]])


def with_functions(body, *functions, inputs="float[2, 2] x"):
    return f"{HEADER} g ({inputs}) => (y) {{ {body} }}\n" + "\n".join(functions)


def function(text, opset=21, extra=""):
    return f'<domain: "f", {extra} opset_import: ["": {opset}, "f": 1]> {text}'


def test_attributes_pass_through_nested_calls_and_have_defaults():
    inner = function("Inner <a: float = 0.5> (x) => (y) { y = LeakyRelu<alpha: float = @a>(x) }")
    outer = function("Outer <b> (x) => (y) { y = f.Inner<a: float = @b>(x) }")
    check(with_functions("y = f.Outer<b=3.0>(x)", inner, outer), {"x": X}, np.where(X < 0, 3 * X, X))
    check(with_functions("y = f.Outer(x)", inner, outer), {"x": X}, np.where(X < 0, X / 2, X))


def test_overloads():
    first = function("F (x) => (y) { y = Neg(x) }", extra='overload: "a",')
    second = function("F (x) => (y) { y = Abs(x) }", extra='overload: "b",')
    check(with_functions("t = f.F:b(x) y = f.F:a(t)", first, second), {"x": X}, -np.abs(X))


def test_a_function_has_its_own_opset():
    old = function("F (x) => (y) { y = Softmax<axis=0>(x) }", opset=11)
    check(with_functions("y = f.F(x)", old), {"x": X}, np.exp(X) / np.exp(X).sum())


def test_an_argument_that_is_left_out_is_left_out_of_subgraphs_too():
    clip = function("""F (c, x, low) => (y) { y = If(c) <then_branch = t () => (a) { a = Clip(x, low) },
                                                          else_branch = e () => (b) { b = Neg(x) }> }""")
    check(
        with_functions("y = f.F(c, x)", clip, inputs="bool c, float[2, 2] x"),
        {"c": np.array(True), "x": X},
        X,
    )


def test_a_graph_that_is_passed_as_an_attribute_keeps_its_captures():
    choose = function("""F <given> (c, z) => (y) { y = If(c) <then_branch: graph = @given,
                                                              else_branch = e () => (b) { b = Neg(z) }> }""")
    text = with_functions(
        "z = Abs(x) y = f.F<given = t () => (a) { a = Relu(x) }>(c, z)",
        choose,
        inputs="bool c, float[2, 2] x",
    )
    check(text, {"c": np.array(True), "x": X}, np.maximum(X, 0))
    check(text, {"c": np.array(False), "x": X}, -np.abs(X))


def test_all_unsupported_operators_are_listed():
    body = """a = Nothing(x) b = Nothing(a)
              y = If(c) <then_branch = t () => (p) { p = f.Missing(b) },
                         else_branch = e () => (q) { q = Neg(b) }>"""
    with pytest.raises(NotImplementedError, match=r"(?s)2 unsupported.*Nothing: .* and 1 more.*f\.Missing"):
        load(with_functions(body, inputs="bool c, float[2, 2] x"))


def test_a_future_opset_loads():
    check('<ir_version: 10, opset_import: ["": 99]> g (float[2, 2] x) => (y) { y = Neg(x) }', {"x": X}, -X)


@pytest.mark.parametrize(
    ("body", "message"),
    [
        ("y = Neg(x, x)", "has 2 inputs, but must have 1"),
        ('y = MatMul("", x)', "input 0 is required"),
        ("y, z = Neg(x)", "has 2 outputs"),
    ],
)
def test_arity(body, message):
    with pytest.raises(TercelError, match=message):
        load(with_functions(body))


def test_declared_types_of_inner_values_are_not_trusted():
    check("g (float[2, 2] x) => (y) <int8[7] a> { a = Neg(x) y = Shape(a) }", {"x": X}, np.array([2, 2]))


def test_a_branch_that_is_not_taken_may_be_wrong():
    text = """g (bool c, float[2, 2] x) => (y) {
        y = If(c) <then_branch = t () => (a) { a = Neg(x) },
                   else_branch = e () => (b) { b = Transpose<perm=[2, 1, 0]>(x) }> }"""
    check(text, {"c": np.array(True), "x": X}, -X)
    with pytest.raises(TercelError, match="Transpose"):
        load(text).run(None, {"c": np.array(False), "x": X})
