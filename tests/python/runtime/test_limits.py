"""Small files that ask for too much, loaded under a cap on memory and CPU time."""

import sys

import numpy as np
import onnx
import pytest
from new_process import measures_memory, run_in_new_process
from onnx import helper, numpy_helper
from support import load, make_model, parse_model

from tercel import TercelError

pytestmark = [pytest.mark.skipif(sys.platform != "linux", reason="reads /proc"), measures_memory]

# What is tested would need hours or terabytes without its limit, so the caps need not be tight.
CAPPED_LOAD = """
    allow_megabytes(2000)
    resource.setrlimit(resource.RLIMIT_CPU, (60, 60))
    try:
        load(threads=1)
        print("loaded")
    except tercel.TercelError as error:
        print(error)
"""
X = np.float32([1])


def wrapped(tag, payload):
    """A protobuf field. The protobuf library refuses to nest as deeply as these tests do."""
    length, size = b"", len(payload)
    while size > 127:
        length, size = length + bytes([size & 127 | 128]), size >> 7
    return bytes([tag << 3 | 2]) + length + bytes([size]) + payload


def model_of(graph):
    header = onnx.ModelProto(ir_version=10, opset_import=[helper.make_opsetid("", 21)])
    return header.SerializeToString() + wrapped(7, graph)


def branches(depth, graph=b""):
    for _ in range(depth):
        graph = wrapped(1, wrapped(4, b"If") + wrapped(5, wrapped(1, b"then_branch") + wrapped(6, graph)))
    return model_of(graph)


def sequences(depth):
    sequence = b""
    for _ in range(depth):
        sequence = wrapped(4, wrapped(1, sequence))
    return model_of(wrapped(11, wrapped(1, b"x") + wrapped(2, sequence)))


def functions(*bodies):
    """Each may call the others as f.F0, f.F1 and so on."""
    imports = 'opset_import: ["": 21, "f": 1]'
    texts = [f'<domain: "f", {imports}> F{i} (x) => (y) {{ {body} }}' for i, body in enumerate(bodies)]
    return parse_model(f"<ir_version: 10, {imports}> g (float x) => (y) {{ y = f.F0(x) }} {' '.join(texts)}")


def doubling_calls(last):
    return functions(*(f"t = f.F{i + 1}(x) y = f.F{i + 1}(t)" for i in range(60)), last)


def captures():
    """Each subgraph of a node is given all that any of them reads."""
    reader = helper.make_graph([helper.make_node("Sum", [f"v{i}" for i in range(5000)], ["s"])], "g", [], [])
    graphs = {f"g{i}": onnx.GraphProto() for i in range(1000)}
    return make_model([helper.make_node("If", ["x"], ["y"], reader=reader, **graphs)], {"x": X}, ["y"])


def sparse():
    model = make_model([], {}, ["w"])
    values, indices = numpy_helper.from_array(X, "w"), numpy_helper.from_array(np.array([0]))
    model.graph.sparse_initializer.append(helper.make_sparse_tensor(values, indices, [2**30]))
    return model


def constants(body, **shapes):
    """Each keyword names a tensor of zeros of that shape."""
    fills = " ".join(f"{name} = ConstantOfShape({name}_shape)" for name in shapes)
    sizes = {f"{name}_shape": np.array(shape) for name, shape in shapes.items()}
    return parse_model(f"g () => (y) {{ {fills} {body} }}", sizes)


def repeated(step, count):
    """Makes y of v0; "{0}" in `step` is the value so far."""
    return " ".join(f"v{i + 1} = {step.format(f'v{i}')}" for i in range(count)) + f" y = Identity(v{count})"


def strings(body, length):
    return parse_model(f"g () => (y) {{ {body} }}", {"v0": np.array(["x" * length], object), "n": [400_000]})


REFUSED = {
    "rank of an input": (lambda: make_model([], {"x": (np.float32, [1] * 33)}, ["x"]), "limit of 32"),
    "rank of a result": (lambda: constants("y = Neg(x)", x=[1] * 33), "32"),
    "subgraphs": (lambda: branches(3000), "nest deeper than the limit of 64"),
    "types": (lambda: sequences(3000), "nest deeper than the limit of 64"),
    "types that nodes make": (lambda: constants(repeated("Optional({0})", 100_000), v0=[1]), "limit of 64"),
    "operands": (
        lambda: constants(f'y = Einsum<equation = "{"i," * 30_000}i">({"x," * 30_000}x)', x=[1]),
        "1024",
    ),
    "recursion": (lambda: functions("y = f.F1(x)", "y = f.F0(x)"), "does one call itself"),
    "calls": (lambda: doubling_calls("y = Neg(x)"), "pass the limit"),
    "calls with long attributes": (
        lambda: doubling_calls(f"y = Neg<a = {[1] * 50_000}>(x)"),
        "pass the limit",
    ),
    "calls with long names": (lambda: doubling_calls(f"[{'n' * 400_000}] y = Neg(x)"), "pass the limit"),
    "calls with large constants": (
        lambda: doubling_calls(f"y = Constant<value = float[50000] {{{str([1] * 50_000)[1:-1]}}}>()"),
        "pass the limit",
    ),
    "attributes": (
        lambda: parse_model(
            f"g (float x) => (y) {{ y = Neg<{', '.join(f'a{i} = 1' for i in range(1025))}>(x) }}"
        ),
        "limit of 1024",
    ),
    "samples": (
        lambda: constants("y = RoiAlign<sampling_ratio = 65536>(x, r, i)", x=[1] * 4, r=[1, 4], i=[1]),
        "limit of 256",
    ),
    "captures": (captures, "limit of 4194304"),
    "sparse": (sparse, "limit"),
}
LEFT_TO_THE_RUN = {
    "a huge constant": lambda: constants("y = Neg(x)", x=[2**40]),
    "a constant that doubles": lambda: constants(repeated("Concat<axis = 0>({0}, {0})", 40), v0=[1]),
    "a string that doubles": lambda: strings(repeated("StringConcat({0}, {0})", 50), 1),
    "copies of a long string": lambda: strings("y = Tile(v0, n)", 100_000),
    "a wide convolution": lambda: constants("y = Conv(x, w)", x=[1, 1, 2000, 2000], w=[1, 1, 1000, 1000]),
    "a wide pool": lambda: constants("y = LpPool<kernel_shape = [2000000]>(x)", x=[1, 1, 4_000_000]),
    "many products": lambda: constants(repeated("MatMul({0}, {0})", 3000), v0=[2000, 2000]),
    "many passes over a tensor": lambda: constants(repeated("Sin({0})", 10_000), v0=[4_000_000]),
    "a determinant": lambda: constants(repeated("Det(x)", 3000), x=[2000, 2000]),
    "dense sampling": lambda: constants(
        "i = Cast<to = 7>(b) y = RoiAlign<sampling_ratio = 256>(x, r, i)",
        x=[1, 4000000, 1, 1],
        r=[1, 4],
        b=[1],
    ),
    "a long empty axis": lambda: constants("y = ReduceSum(x)", x=[2**50, 0]),
}


@pytest.mark.parametrize("name", REFUSED)
def test_a_load_refuses(tmp_path, name):
    make, message = REFUSED[name]
    error = run_in_new_process(CAPPED_LOAD, make(), tmp_path)
    assert message in error and len(error) < 300, error[:1000]


@pytest.mark.parametrize("name", LEFT_TO_THE_RUN)
def test_a_load_does_not_compute(tmp_path, name):
    assert run_in_new_process(CAPPED_LOAD, LEFT_TO_THE_RUN[name](), tmp_path) == "loaded\n"


@pytest.mark.parametrize(
    "step",
    [
        "SequenceConstruct(first, deep)",
        "SequenceInsert(pair, deep)",
        "SequenceMap(first) <body = m (item) => (kept) { kept = Identity(deep) }>",
    ],
)
def test_a_loop_cannot_nest_sequences(step):
    text = f"""g (first, pair) => (y) <int64 trips = {{1000000}}> {{
        y = Loop(trips, "", pair) <body = b (i, go, deep) => (go, deeper) {{ deeper = {step} }}> }}"""
    with pytest.raises(TercelError, match="a sequence cannot be put|cannot be both"):
        load(text).run(None, {"first": [X], "pair": [X, X]})


def test_concats_inside_each_other_need_little_stack(tmp_path):
    steps = " ".join(f"a{i} = Add(v0, c{i}) v{i + 1} = Concat<axis = 1>(v{i}, a{i})" for i in range(3000))
    addends = {f"c{i}": np.float32(i + 1) for i in range(3000)}
    program = """
        import threading
        from concurrent.futures import ThreadPoolExecutor
        threading.stack_size(256 << 10)
        (y,) = ThreadPoolExecutor().submit(load().run, None, {"v0": [[0.0], [1.0]]}).result()
        assert np.array_equal(y, np.arange(3001) + [[0], [1]])
    """
    run_in_new_process(program, parse_model(f"g (float[2,1] v0) => (v3000) {{ {steps} }}", addends), tmp_path)


@pytest.mark.parametrize("op", ["Conv", "ConvTranspose"])
def test_a_run_does_not_visit_every_tap_of_filters_that_it_cannot_hold(tmp_path, op):
    text = f"""g (float[1,8,1000,2] x) => (y) <int64[4] s = {{8, 8, 2000000000, 1}}> {{
        w = ConstantOfShape(s) y = {op}<auto_pad = "SAME_UPPER">(x, w) }}"""
    program = CAPPED_LOAD.replace("load(threads=1)", "load().run(None, {'x': np.ones((1, 8, 1000, 2), 'f')})")
    assert "out of memory" in run_in_new_process(program, parse_model(text), tmp_path)
