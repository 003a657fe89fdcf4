"""Loading, describing and running a model from Python."""

import _thread
import gc
import json
import pickle
import queue
import signal
import subprocess
import sys
import threading
from concurrent.futures import ThreadPoolExecutor

import numpy as np
import onnx
import pytest
from support import AS_WRITTEN, assert_same, load, parse_model

import tercel
from tercel import errors

ADD = """g (float[N,3] x, float[3] b) => (float[N,3] sum, float[N,3] negated) {
    sum = Add(x, b) negated = Neg(x) }"""
ENDLESS = """g (float x) => (float y) <bool yes = {1}> {
    y = Loop("", yes, x) <body = b (int64 i, bool go, float a) => (bool again, float c) {
        again = Identity(go) c = Sin(a) }> }"""
X = np.arange(6, dtype=np.float32).reshape(2, 3)
B = np.array([10, 20, 30], np.float32)


@pytest.fixture
def path(tmp_path):
    onnx.save(parse_model(ADD), tmp_path / "modèle.onnx")
    return tmp_path / "modèle.onnx"


@pytest.mark.parametrize(
    "form", [str, lambda p: p, lambda p: p.read_bytes(), lambda p: bytearray(p.read_bytes())]
)
def test_loads_from_a_path_or_bytes(path, form):
    session = tercel.InferenceSession(form(path), providers=["CPUExecutionProvider"])
    assert_same(session.run(None, {"x": X, "b": B}), [X + B, -X])


def test_chooses_outputs_by_name():
    session = load(ADD)
    assert_same(session.run(["negated", "sum"], {"b": B, "x": X}), [-X, X + B])
    assert_same(session.run(output_names=[], input_feed={"x": X, "b": B}, run_options=None), [X + B, -X])


def test_describes_the_model():
    model = parse_model("g (float[N,3,?] x, seq(int64[]) s) => (y) { y = Shape(x) }")
    model.producer_name, model.model_version, model.doc_string = "maker", 7, "text"
    onnx.helper.set_model_props(model, {"names": "{0: 'cat'}"})
    session = load(model)
    described = [(i.name, i.type, i.shape) for i in session.get_inputs() + session.get_outputs()]
    assert described == [
        ("x", "tensor(float)", ["N", 3, None]),
        ("s", "seq(tensor(int64))", []),
        ("y", "tensor(int64)", [3]),
    ]
    meta = session.get_modelmeta()
    assert (meta.producer_name, meta.graph_name, meta.version, meta.description) == ("maker", "g", 7, "text")
    assert meta.custom_metadata_map == {"names": "{0: 'cat'}"}


@pytest.mark.parametrize(
    ("feeds", "message"),
    [
        ({"x": X}, 'input "b" is missing: expected float32[3]'),
        ({"x": X, "b": B, "c": B}, 'the model has no input "c"; its inputs are: "x", "b"'),
        (
            {"x": X.astype(float), "b": B},
            'input "x": expected float32[N,3], got float64[2,3]; convert it to float32',
        ),
        ({"x": B, "b": B}, 'input "x": expected float32[N,3], got float32[3]; is the batch axis missing?'),
        ({"x": X.T, "b": B}, 'input "x": expected float32[N,3], got float32[3,2]'),
        ({"x": object(), "b": B}, 'input "x": expected an array, got object'),
        ({"x": X.astype("m8[s]"), "b": B}, 'input "x": ONNX has no element type for NumPy\'s timedelta64[s]'),
    ],
)
def test_names_the_wrong_input(feeds, message):
    with pytest.raises(errors.InvalidArgument) as raised:
        load(ADD).run(None, feeds)
    assert str(raised.value) == message


def test_suspects_a_picture_with_channels_last():
    session = load("g (float[batch,3,8,8] images) => (y) { y = Neg(images) }")
    with pytest.raises(ValueError, match=r"got uint8\[8,8,3\]; is it still height x width x channel\?"):
        session.run(None, {"images": np.zeros((8, 8, 3), np.uint8)})


def test_refuses_wrong_calls():
    with pytest.raises(errors.InvalidArgument, match='no output "z"; its outputs are: "sum", "negated"'):
        load(ADD).run(["z"], {"x": X, "b": B})
    with pytest.raises(TypeError, match="list of names"):
        load(ADD).run("sum", {"x": X, "b": B})
    with pytest.raises(errors.InvalidArgument, match="precision"):
        load(ADD, precision="quick")
    with pytest.raises(AttributeError, match="intra_op_threads"):
        load(ADD, intra_op_threads=1)


def test_refuses_what_is_no_model(path):
    with pytest.raises(errors.NoSuchFile, match="absent.onnx"):
        load(path.with_name("absent.onnx"))
    for damaged in (b"plain text, not a model", path.read_bytes()[:40]):
        with pytest.raises(errors.InvalidProtobuf):
            load(damaged)
    with pytest.raises(errors.NotImplemented, match=r"(?s)(?=.*Foo)(?=.*Bar)"):
        load("g (float x) => (z) { y = Foo(x) z = Bar(y) }")


def test_a_size_beyond_memory_is_an_error():
    session = load("g (int64[1] n) => (y) { y = ConstantOfShape(n) }")
    with pytest.raises(MemoryError):
        session.run(None, {"n": np.array([2**46])})
    assert_same(session.run(None, {"n": np.array([2])}), [np.zeros(2, np.float32)])


@pytest.mark.parametrize("optimize", [False, True])
def test_a_default_can_be_overridden_even_once_its_file_has_changed(path, optimize):
    text = "g (float[K] w, float[N,K] x, float[K] b) => (y) { t = Mul(x, w) y = Add(t, b) }"
    onnx.save(parse_model(text, {"w": np.full(3000, 2, np.float32), "b": np.ones(3000, np.float32)}), path)
    session = load(path, optimize)
    path.write_bytes(b"")
    assert [i.name for i in session.get_inputs()] == ["x"]
    assert [i.name for i in session.get_overridable_initializers()] == ["w", "b"]
    x = np.arange(3000, dtype=np.float32)[None]
    assert_same(session.run(None, {"x": x, "b": x[0]}), [3 * x])
    assert_same(session.run(None, {"x": X, "b": B, "w": B}), [X * B + B])
    assert_same(session.run(None, {"x": x}), [2 * x + 1])


def test_fixes_a_named_size():
    options = tercel.SessionOptions()
    options.add_free_dimension_override_by_name("N", 2)
    session = tercel.InferenceSession(parse_model(ADD).SerializeToString(), options)
    assert session.get_inputs()[0].shape == session.get_outputs()[0].shape == [2, 3]


def test_a_missing_provider_warns_and_falls_back(path):
    with pytest.warns(UserWarning, match="CUDAExecutionProvider"):
        session = tercel.InferenceSession(
            path, providers=[("CUDAExecutionProvider", {}), "CPUExecutionProvider"]
        )
    assert session.get_providers() == tercel.get_available_providers() == ["CPUExecutionProvider"]


def test_results_are_the_callers_own():
    session = load("g (float[3] x) => (x, c, y) <float[3] c = {1, 2, 3}> { y = Neg(x) }")
    first = session.run(None, {"x": B})
    assert not np.shares_memory(first[0], B)
    first[1][:] = 0
    assert session.run(None, {"x": 2 * B})[1].tolist() == [1, 2, 3]
    del session
    gc.collect()
    assert_same(first[2], -B)


def test_threads_share_a_session():
    session = load(ADD)
    batches = [np.full((rows, 3), rows, np.float32) for rows in range(200)]
    with ThreadPoolExecutor(4) as pool:
        results = list(pool.map(lambda x: session.run(["sum"], {"x": x, "b": B})[0], batches))
    assert_same(results, [x + B for x in batches])


def test_terminate_ends_a_run_from_another_thread():
    session, options, replies = load(ENDLESS), tercel.RunOptions(), queue.Queue()
    session.run_async(None, {"x": 1.0}, lambda *reply: replies.put(reply), "tag", options)
    options.terminate = True
    outputs, tag, error = replies.get(timeout=300)
    assert (outputs, tag) == ([], "tag") and error
    with pytest.raises(errors.Cancelled):
        session.run(None, {"x": 1.0}, options)


def test_ctrl_c_ends_a_run():
    signal.signal(signal.SIGINT, signal.default_int_handler)  # A background job starts with it ignored.
    session = load(ENDLESS)
    with pytest.raises(KeyboardInterrupt):
        threading.Timer(0.1, _thread.interrupt_main).start()  # It fires only if the run has released the GIL.
        session.run(None, {"x": 1.0})


def test_run_async_reports_results():
    replies = queue.Queue()
    load(ADD).run_async(["sum"], {"x": X, "b": B}, lambda *reply: replies.put(reply), 5)
    outputs, tag, error = replies.get(timeout=300)
    assert (tag, error) == (5, "")
    assert_same(outputs, [X + B])


class Labelled(tercel.InferenceSession):
    def __init__(self, source, label):
        super().__init__(source)
        self.label = label


class Reloading(tercel.InferenceSession):
    def __getstate__(self):
        return {"path": self._model_path}

    def __setstate__(self, state):
        self.__init__(state["path"])


def test_pickles(path):
    sessions = [load(path), load(ADD, intra_op_num_threads=1), Labelled(path, "cat"), Reloading(path)]
    copies = pickle.loads(pickle.dumps(sessions))
    for copy in copies:
        assert_same(copy.run(None, {"x": X, "b": B}), [X + B, -X])
    assert copies[1].get_session_options().intra_op_num_threads == 1
    assert copies[2].label == "cat"


def test_profile_lists_the_steps():
    steps = load(ADD, optimize=False).profile({"x": X, "b": B})
    assert len(steps) == 2
    assert "Add" in steps[0]["kernel"] and "Neg" in steps[1]["kernel"]
    assert steps[0]["start_nanoseconds"] + steps[0]["nanoseconds"] <= steps[1]["start_nanoseconds"]


def test_end_profiling_writes_every_run(tmp_path):
    session = load(ADD, optimize=False, enable_profiling=True, profile_file_prefix=str(tmp_path / "trace"))
    for _ in range(3):
        session.run(None, {"x": X, "b": B})
    name = session.end_profiling()
    assert name.startswith(str(tmp_path / "trace"))
    with open(name) as file:
        starts = [event["ts"] for event in json.load(file)]
    assert len(starts) == 6 and starts == sorted(starts)
    assert session.end_profiling() == ""


def test_import_is_light():
    code = "import sys; before = set(sys.modules); import tercel; print(*set(sys.modules) - before)"
    imported = subprocess.check_output([sys.executable, "-c", code], text=True).split()
    assert "tercel" in imported
    assert not {"numpy", "ml_dtypes", "onnx", "threading", "tercel.devices"}.intersection(imported)


def test_every_public_name_is_listed_and_found():
    assert all(name in dir(tercel) and hasattr(tercel, name) for name in tercel.__all__)


def test_backend_interface():
    from tercel import backend

    outputs = backend.prepare(parse_model(ADD)).run([X, B])
    assert_same([outputs[0], outputs["negated"]], [X + B, -X])
    assert_same(list(backend.run_node(onnx.helper.make_node("Sub", ["a", "b"], ["c"]), [X, B])), [X - B])
    assert backend.supports_device("CPU") and not backend.supports_device("CUDA")


def test_a_result_keeps_its_memory_until_it_is_dropped():
    session = load("g (float[N] x) => (y) { y = Neg(x) }")

    def result(value, size):
        return session.run(None, {"x": np.full(size, value, np.float32)})[0]

    result(0, 100_000)
    kept = [result(value, size) for value, size in enumerate([100_000, 100_000, 90_000, 105_000])]
    for size in (100_000, 110_000, 40_000):
        assert (result(9, size) == -9).all()
    session = None
    assert all((array == -value).all() for value, array in enumerate(kept))


@pytest.mark.parametrize("dtype", [np.float32, np.float16])
def test_disabling_optimization_keeps_the_fast_kernels(dtype):
    element = "float" if dtype == np.float32 else "float16"
    text = f"g ({element}[1,32,6,6] x) => (y) {{ a = Conv(x, w) b = Conv(x, w) y = Div(a, b) }}"
    model = parse_model(text, {"w": np.ones((32, 32, 1, 1), dtype)})
    feeds = {"x": np.ones((1, 32, 6, 6), dtype)}

    def convolutions(**options):
        session = load(model, **options)
        assert_same(session.run(None, feeds), [feeds["x"]])
        return [step["kernel"][:8] for step in session.profile(feeds) if step["kernel"].startswith("Conv")]

    assert convolutions() == ["Conv 1x1"]
    assert convolutions(graph_optimization_level=AS_WRITTEN) == ["Conv 1x1"] * 2
    assert convolutions(reference_kernels=True) == ["Conv"] * 2
