"""A session inside a service: its threads, forks, limits on memory, and files that change."""

import sys
from pathlib import Path

import numpy as np
import onnx
import pytest
from new_process import measures_memory, run_in_new_process
from support import assert_same, load, parse_model

pytestmark = pytest.mark.skipif(sys.platform != "linux", reason="reads /proc")

RNG = np.random.default_rng(0)
NETWORK = parse_model(
    """g (float[N,16,H,W] x) => (y, rows) {
        a = Conv<pads = [1,1,1,1]>(x, w) b = Relu(a) c = Conv<pads = [1,1,1,1], group = 32>(b, d)
        e = Concat<axis = 1>(c, b) f = MaxPool<kernel_shape = [2,2]>(e) t = Transpose<perm = [0,2,3,1]>(f)
        p = MatMul(t, m) y = Softmax(p) large = Greater(y, half) rows = NonZero(large) }""",
    {
        "w": RNG.standard_normal((32, 16, 3, 3), np.float32) / 12,
        "d": RNG.standard_normal((32, 1, 3, 3), np.float32),
        "m": RNG.standard_normal((64, 40), np.float32),
        "half": np.float32(0.5),
    },
)


@pytest.fixture
def in_new_process(tmp_path):
    return lambda program, model=NETWORK: run_in_new_process(program, model, tmp_path)


def test_sessions_share_their_threads(in_new_process):
    in_new_process("""
        before = status("Threads")
        sessions = [load(threads=3) for _ in range(20)]
        for session in sessions:
            session.run(None, image(48))
        assert status("Threads") == before + 2
    """)


def test_a_forked_child_runs_on_threads_of_its_own(in_new_process):
    in_new_process("""
        session = load(threads=2)
        expected = session.run(None, image(48))[0]
        if os.fork() == 0:
            same = [np.array_equal(s.run(None, image(48))[0], expected) for s in (session, load(threads=2))]
            os._exit(0 if all(same) and status("Threads") == 2 else 1)
        assert os.wait()[1] == 0
        assert np.array_equal(session.run(None, image(48))[0], expected)
    """)


def test_a_child_that_is_given_one_core_starts_no_thread(in_new_process):
    in_new_process("""
        session = load()
        session.run(None, image(48))
        if os.fork() == 0:
            os.sched_setaffinity(0, [min(os.sched_getaffinity(0))])
            session.run(None, image(48))
            os._exit(status("Threads") - 1)
        assert os.wait()[1] == 0
    """)


def test_multiprocessing_forks_while_the_pool_is_warm(in_new_process):
    in_new_process("""
        import multiprocessing
        session = load(threads=2)
        def answer(side):
            return session.run(None, image(side))[0]
        expected = [answer(side) for side in range(40, 46)]
        with multiprocessing.get_context("fork").Pool(2, maxtasksperchild=1) as pool:
            assert all(map(np.array_equal, pool.map(answer, range(40, 46)), expected))
    """)


@measures_memory
def test_memory_stays_flat(in_new_process):
    """The margin is five bytes a run, or 500 a load."""
    in_new_process("""
        session, images = load(), [image(side) for side in range(2, 5)]
        def work(runs, loads):
            for i in range(runs):
                session.run(None, images[i % 3])
            for i in range(loads):
                load().run(None, images[i % 3])
            return megabytes()
        before = work(1000, 50)
        assert work(100_000, 1000) < before + 0.5
    """)


@measures_memory
@pytest.mark.parametrize(
    "body",
    [
        "a = Neg(x) b = CumSum(a, zero) y = Abs(b)",
        "a = Expand(one, n) b = CumSum(a, zero) y = Abs(b)",
        "a = Unsqueeze(x, axes) y = MaxPool<kernel_shape = [1]>(a)",
        "a = Unsqueeze(x, axes) y = AveragePool<kernel_shape = [2]>(a)",
    ],
    ids=["arena", "sized_by_data", "result", "scratch"],
)
def test_memory_comes_back_after_a_huge_input(in_new_process, body):
    text = f"""g (float[N] x, int64[1] n) => (y)
        <float one = {{1}}, int64 zero = {{0}}, int64[2] axes = {{0, 1}}> {{ {body} }}"""
    program = """
        session, data = load(), np.ones(20_000_000, np.float32)
        def run(size):
            for _ in range(2):
                session.run(None, {"x": data[: size if %s else 9], "n": np.array([size])})
            return megabytes()
        before = run(9)
        run(data.size)
        run(9)
        deadline = time.time() + 30  # A worker frees its scratch as it falls asleep.
        while megabytes() > before + 10:
            assert time.time() < deadline, (before, megabytes())
            time.sleep(0.05)
    """
    in_new_process(program % ("Expand" not in body), parse_model(text))


@measures_memory
def test_a_session_outlives_a_lack_of_memory(in_new_process):
    in_new_process("""
        session, huge = load(threads=2), image(600)
        expected = session.run(None, image(48))[0]
        refusals = 0
        for spare in range(0, 200, 20):
            allow_megabytes(spare)
            try:
                session.run(None, huge)
            except MemoryError:
                refusals += 1
            allow_megabytes(None)
            assert np.array_equal(session.run(None, image(48))[0], expected)
        assert refusals > 3
    """)


@measures_memory
def test_a_load_that_lacks_memory_is_an_error(in_new_process):
    text = "g (float[1,1024] x) => (y) { a = MatMul(x, w) t = Transpose(w) y = MatMul(a, t) }"
    program = """
        refusals = 0
        for spare in range(0, 60, 3):
            allow_megabytes(spare)
            try:
                load(threads=2)
            except MemoryError:
                refusals += 1
            allow_megabytes(None)
        assert refusals > 3
        assert load().run(None, {"x": np.ones((1, 1024), np.float32)})[0].min() == 2**21
    """
    in_new_process(program, parse_model(text, {"w": np.ones((1024, 2048), np.float32)}))


def test_a_signal_ends_an_endless_loop_and_leaves_the_session_usable(in_new_process):
    text = """g (int64 trips, float x) => (y) {
        y = Loop(trips, "", x) <body = b (int64 i, bool go, float a) => (go, c) { c = Neg(a) }> }"""
    program = """
        import signal, threading
        signal.signal(signal.SIGINT, signal.default_int_handler)
        session = load()
        try:
            threading.Timer(0.1, os.kill, [os.getpid(), signal.SIGINT]).start()
            session.run(None, {"trips": 2**62, "x": 1.0})
        except KeyboardInterrupt:
            assert session.run(None, {"trips": 3, "x": 1.0}) == [-1]
    """
    in_new_process(program, parse_model(text))


@measures_memory
def test_folding_does_not_copy_one_constant_without_end(in_new_process):
    shifted = " ".join(
        f"c{i} = Constant<value_float = {i}.5>() d{i} = Add(large, c{i}) y{i} = Gather(d{i}, x)"
        for i in range(100)
    )
    outputs = ", ".join(f"y{i}" for i in range(100))
    text = (
        f"g (int64[2] x) => ({outputs}) <int64[1] n = {{3000000}}> {{ large = ConstantOfShape(n) {shifted} }}"
    )
    program = """
        session = load()
        assert status("VmHWM") < 600 * 1024
        assert session.run(None, {"x": np.array([7, 8])})[-1].tolist() == [99.5, 99.5]
    """
    in_new_process(program, parse_model(text))


@pytest.mark.parametrize("optimize", [False, True])
@pytest.mark.parametrize("external", [False, True])
@pytest.mark.parametrize("kept_share", [0, 1], ids=["truncated", "overwritten"])
def test_a_session_needs_nothing_of_its_files(tmp_path, optimize, external, kept_share):
    model = onnx.ModelProto.FromString(NETWORK.SerializeToString())
    onnx.save(model, tmp_path / "model.onnx", save_as_external_data=external, location="weights")
    feeds = {"x": RNG.standard_normal((1, 16, 9, 9), np.float32)}
    session = load(tmp_path / "model.onnx", optimize)
    assert str(tmp_path) not in Path("/proc/self/maps").read_text()
    for path in tmp_path.iterdir():
        path.write_bytes(b"\x7f" * path.stat().st_size * kept_share)
    assert_same(session.run(None, feeds), load(NETWORK, optimize).run(None, feeds), 0, 0)
