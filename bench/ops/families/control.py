"""Control flow, sequences and optionals."""

from bench.ops.case import Cases, Pick, const, f32, fed, graph, op

BRANCH = """g () => (y) {
  y = If(c) <then_branch = a () => (float[] t) { t = Relu(x) },
             else_branch = b () => (float[] e) { e = Neg(x) }>
}"""
COUNT = """g () => (y) {
  y = Loop(trips, "", x) <body = b (int64 i, bool c, float[] s) => (bool d, float[] t) {
    d = Identity(c)
    t = Add(s, x)
  }>
}"""
WHILE = """g () => (y) {
  y = Loop("", start, zero) <body = b (int64 i, bool c, int64 s) => (bool d, int64 t) {
    t = Add(s, i)
    d = Less(i, trips)
  }>
}"""
DECODE = """g () => (last, y) {
  last, y = Loop(trips, "", h) <body = b (int64 i, bool c, float[] s) => (bool d, float[] t, float[] u) {
    d = Identity(c)
    row = Gather(x, i)
    product = MatMul(s, w)
    sum = Add(product, row)
    t = Tanh(sum)
    u = Identity(t)
  }>
}"""
APPEND = """g () => (y) {
  empty = SequenceEmpty()
  rows = Loop(trips, "", empty) <body = b (int64 i, bool c, seq(float[]) s) => (bool d, seq(float[]) t) {
    d = Identity(c)
    row = Gather(x, i)
    t = SequenceInsert(s, row)
  }>
  y = ConcatFromSequence<axis=0, new_axis=1>(rows)
}"""
SCAN = """g () => (last, y) {
  last, y = Scan(h, x) <num_scan_inputs=1, body = b (float[] s, float[] row) => (float[] t, float[] u) {
    t = Add(s, row)
    u = Relu(t)
  }>
}"""
MAP = "y = SequenceMap(rows) <body = b (float[] row) => (float[] t) { t = Relu(row) }>"
ON_A_SEQUENCE = {
    "SequenceAt": "y = SequenceAt(rows, at)",
    "SequenceErase": "rest = SequenceErase(rows, at) \n y = ConcatFromSequence<axis=0>(rest)",
    "SequenceInsert": "more = SequenceInsert(rows, x, at) \n y = ConcatFromSequence<axis=0>(more)",
    "SequenceLength": "y = SequenceLength(rows)",
    "SequenceMap": MAP,
    "ConcatFromSequence": "y = ConcatFromSequence<axis=1>(rows)",
}


def cases(n: Pick) -> Cases:
    trips, width, rows = n((4, 16, 4), (500, 64, 128))
    x, state, table = f32(rows, 64 * width), f32(1, width), f32(trips, 1, width)
    yield graph("If", "", BRANCH, c=fed(True), x=x)
    yield graph("Loop", "counted", COUNT, trips=fed(trips), x=state)
    yield graph("Loop", "over large tensors", COUNT, trips=fed(4), x=x)
    yield graph("Loop", "while", WHILE, trips=fed(trips), start=True, zero=0)
    matrix = const(f32(width, width, low=-0.1, high=0.1))
    yield graph("Loop", "recurrent", DECODE, trips=fed(trips), x=table, h=state, w=matrix)
    yield graph("SequenceEmpty", "appended to in a Loop", APPEND, trips=fed(trips), x=table)
    yield graph("Scan", "", SCAN, h=state, x=table)
    for name, nodes in ON_A_SEQUENCE.items():
        text = f"g () => (y) {{ rows = SplitToSequence(x) \n {nodes} }}"
        yield graph(name, "after a split", text, x=x, at=fed(1))
    yield op("SplitToSequence", x)
    yield op("SplitToSequence", x, 16 * width, axis=1)
    yield op("SequenceConstruct", x, x, x)
    yield op("Optional", x)
    yield op("OptionalHasElement", x)
    yield op("OptionalGetElement", x)
