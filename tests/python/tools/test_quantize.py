import os
import pty
import subprocess

import numpy as np
import onnxruntime
import pytest
from command import COMMAND, WRONG_USAGE, report, saved, tercel_command
from onnx import numpy_helper
from PIL import Image
from support import parse_model, run, run_ort

import tercel
from tercel import tools

RANDOM = np.random.default_rng(1)


def noise(*shape):
    return RANDOM.standard_normal(shape).astype(np.float32)


def distance(actual, expected):
    return np.linalg.norm(actual - expected) / np.linalg.norm(expected)


# The channels of the first weight differ a hundredfold, and one is dead but for its bias.
UNEVEN = np.float32([1, 0.01, 0, 1, 0.1, 1, 1, 1])[:, None, None, None]
NETWORK = parse_model(
    """g (float[N,3,8,8] x) => (float[N,5] y) {
        [first] a = Conv<pads=[1,1,1,1]>(x, w1, b1) r = Relu(a)
        [second] b = Conv(r, w2) s = Sigmoid(b) m = Mul(b, s) sum = Add(m, r)
        p = MaxPool<kernel_shape=[2,2], strides=[2,2]>(sum) [up] u = ConvTranspose(p, w3) f = Flatten(u)
        [last] y = Gemm<transB=1>(f, w4, b4) }""",
    {"w1": noise(8, 3, 3, 3) * UNEVEN / 5, "b1": noise(8), "w2": noise(8, 8, 1, 1) / 3}
    | {"w3": noise(8, 2, 2, 2), "w4": noise(5, 50), "b4": noise(5)},
    13,
)
SAMPLES = [{"x": noise(4, 3, 8, 8)} for _ in range(3)]
ENCODER = parse_model(
    """g (int64[N,T] ids) => (float[N,T,7] y) {
        e = Gather(table, ids) a = MatMul(e, w1) b = MatMul(e, w2)
        t = Tanh(a) s = Add(t, b) y = MatMul(s, w3) }""",
    {"table": noise(300, 70), "w1": noise(70, 100) / 9, "w2": noise(70, 100) / 9, "w3": noise(100, 7)},
    17,
)
TOKENS = [{"ids": RANDOM.integers(0, 300, (2, 40))}]


@pytest.mark.parametrize(
    ("model", "samples", "options", "bound", "operator"),
    [
        (NETWORK, SAMPLES, {}, 0.03, "QuantizeLinear"),
        (NETWORK, SAMPLES, {"symmetric": True}, 0.05, "QuantizeLinear"),
        (NETWORK, SAMPLES, {"per_channel": False}, 0.04, "QuantizeLinear"),
        (NETWORK, SAMPLES, {"mode": "dynamic"}, 0.02, "ConvInteger"),
        (NETWORK, SAMPLES, {"mode": "int4", "block_size": 16}, 0.15, "MatMulNBits"),
        (ENCODER, TOKENS, {}, 0.03, "QuantizeLinear"),
        (ENCODER, TOKENS, {"mode": "dynamic"}, 0.03, "MatMulInteger"),
        (ENCODER, TOKENS, {"mode": "dynamic", "per_channel": False}, 0.03, "MatMulInteger"),
        (ENCODER, TOKENS, {"mode": "int4"}, 0.15, "MatMulNBits"),
    ],
)
def test_each_mode_is_close_and_reports_its_true_error(rewrite, model, samples, options, bound, operator):
    result, found = rewrite(tools.quantize, model, calibration=samples, **options)
    assert operator in [node.op_type for node in result.graph.node]
    errors = [distance(run_ort(result, feeds)[0], run_ort(model, feeds)[0]) for feeds in samples]
    assert 0 < max(errors) < bound
    assert found["error"] == pytest.approx(np.mean(errors), rel=0.05)
    assert found["layers"][-1]["error"] == pytest.approx(errors[0], rel=0.05)
    assert distance(run(result, samples[0])[0], run_ort(result, samples[0])[0]) < bound / 5
    if model is ENCODER:
        assert found["weight_bytes_after"] < 0.3 * found["weight_bytes_before"]


def test_onnx_runtime_runs_the_layers_on_integers(rewrite, tmp_path):
    result, _ = rewrite(tools.quantize, NETWORK, calibration=SAMPLES)
    options = onnxruntime.SessionOptions()
    options.graph_optimization_level = onnxruntime.GraphOptimizationLevel.ORT_ENABLE_EXTENDED
    options.optimized_model_filepath = str(tmp_path / "fused.onnx")
    onnxruntime.InferenceSession(result.SerializeToString(), options)
    fused = tools.inspect(tmp_path / "fused.onnx")["operators"]
    assert fused["QLinearConv"] == 2 and fused["com.microsoft.QLinearAdd"] == 1 and "Relu" not in fused


def test_symmetric_has_no_zero_points(rewrite):
    result, _ = rewrite(tools.quantize, NETWORK, calibration=SAMPLES, symmetric=True)
    constants = {item.name: numpy_helper.to_array(item) for item in result.graph.initializer}
    zeros = [constants[node.input[2]] for node in result.graph.node if node.op_type.endswith("izeLinear")]
    assert len(zeros) > 10 and all(zero.dtype.kind == "i" and not zero.any() for zero in zeros)


def test_a_loud_channel_leaves_the_others_their_levels(rewrite):
    loudness = np.float32([40] + [1] * 7)[:, None, None]
    model = parse_model(
        """g (float[N,3,8,8] x) => (float[N,4,4,4] y) { a = Conv(x, w1, b) r = Relu(a)
            p = MaxPool<kernel_shape=[2,2], strides=[2,2]>(r) y = Conv(p, w2) }""",
        {"w1": noise(8, 3, 1, 1) * loudness[:, None], "b": noise(8), "w2": noise(4, 8, 1, 1) / loudness},
        13,
    )
    result, found = rewrite(tools.quantize, model, calibration=SAMPLES)
    assert distance(run_ort(result, SAMPLES[0])[0], run_ort(model, SAMPLES[0])[0]) < 0.025
    assert found["layers"][0]["error"] < 0.025


def test_the_worst_layer_stays_in_float(rewrite):
    # One huge feature, which the second layer ignores, leaves the others no levels.
    spike, blind = np.float32([300] + [0] * 15), noise(16, 16) * (np.arange(16) > 0)[:, None]
    model = parse_model(
        """g (float[N,16] x) => (float[N,16] y) { [fine] a = MatMul(x, w) t = Tanh(a) s = Sub(t, spike)
            [fragile] b = MatMul(s, blind) u = Softsign(b) [last] y = MatMul(u, w) }""",
        {"w": noise(16, 16) / 4, "spike": spike, "blind": blind},
        13,
    )
    samples = [{"x": noise(50, 16)}]
    assert rewrite(tools.quantize, model, calibration=samples)[1]["error"] > 0.3
    for options in ({"max_error": 0.05}, {"exclude": ["fragile"]}):
        result, found = rewrite(tools.quantize, model, calibration=samples, **options)
        assert [layer["quantized"] for layer in found["layers"]] == [True, False, True]
        assert distance(run_ort(result, samples[0])[0], run_ort(model, samples[0])[0]) <= 0.05
    with pytest.raises(tercel.TercelError, match="no layer can be quantized"):
        rewrite(tools.quantize, model, calibration=samples, max_error=1e-6)
    with pytest.raises(tercel.TercelError, match='no layer is called "frail"'):
        rewrite(tools.quantize, model, calibration=samples, exclude=["frail"])


@pytest.mark.parametrize(
    ("opset", "body"),
    [
        (9, "u = Upsample(c, scales) p = Pad<pads=[0,0,1,0,0,0,0,1], value=0.5>(u) y = Clip<min=-1.0>(p)"),
        (
            7,
            'u = Upsample<mode="linear", scales=[1.0,1.0,2.0,1.5]>(c)'
            " y = Slice<starts=[1], ends=[5], axes=[2]>(u)",
        ),
        (11, "u = Resize(c, none, scales) s = Softmax<axis=2>(u) y = Softmax<axis=3>(s)"),
        (
            12,
            "a, b = Split<axis=1, split=[1,3]>(c) s = ReduceSum<axes=[1], keepdims=0>(b)"
            " y = Unsqueeze<axes=[0]>(s)",
        ),
    ],
)
def test_older_opsets_are_raised(rewrite, opset, body):
    constants = {"w": noise(4, 3, 1, 1) / 2, "scales": np.float32([1, 1, 2, 2]), "none": np.float32([])}
    model = parse_model(
        f"g (float[N,3,8,8] x) => (float[?,?,?,?] y) {{ c = Conv(x, w) {body} }}", constants, opset
    )
    result, _ = rewrite(tools.quantize, model, calibration=SAMPLES)
    assert result.opset_import[0].version == 13
    assert distance(run_ort(result, SAMPLES[0])[0], run_ort(model, SAMPLES[0])[0]) < 0.03


def test_the_command_calibrates_on_a_folder_and_draws_a_bar(tmp_path):
    model, out, folder = saved(NETWORK, tmp_path / "m.onnx"), tmp_path / "q.onnx", tmp_path / "samples"
    assert "needs samples" in tercel_command("quantize", model, "-o", out, code=WRONG_USAGE)
    folder.mkdir()
    (folder / "notes.txt").write_text("not a sample")
    arguments = ["quantize", model, "-o", out, "--calibration", folder]
    assert "holds no picture" in tercel_command(*arguments, code=WRONG_USAGE)
    Image.fromarray(RANDOM.integers(0, 256, (8, 8, 3), np.uint8)).save(folder / "a.PNG", "png")
    np.save(folder / "b.npy", SAMPLES[0]["x"])
    found = report(*arguments, "--mean", "128")
    assert 0 < found["error"] < 0.05 and "[128, 128, 128]" in found["preprocessing"]

    ours, terminal = pty.openpty()
    subprocess.run([COMMAND, *arguments], stdout=subprocess.DEVNULL, stderr=terminal, check=True)
    assert b"] calibrating 1/2" in os.read(ours, 4096)
    np.save(folder / "c.npy", SAMPLES[0]["x"] * np.nan)
    assert "c.npy" in tercel_command(*arguments, code=WRONG_USAGE)
