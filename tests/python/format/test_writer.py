import subprocess

import numpy as np
import onnx
import pytest
from command import COMMAND, saved, tercel_command
from onnx import TensorProto, helper, numpy_helper
from samples import ELEMENT_TYPES, sample
from support import assert_same, make_model, parse_model, run, run_ort

WEIGHTS = np.arange(5000, dtype=np.float32)


def repacked(model, folder, *options):
    tercel_command(
        "optimize", "--no-simplify", saved(model, folder / "in.onnx"), "-o", folder / "out.onnx", *options
    )
    return onnx.load(folder / "out.onnx")


def plain(message):
    """Clears the texts that are present but empty, which mean the same as absent ones."""
    for field, value in message.ListFields():
        if value == "":
            message.ClearField(field.name)
        elif field.message_type:
            for inner in [value] if hasattr(value, "ListFields") else value:
                plain(inner)
    return message


def annotate(message):
    """Gives a doc string and metadata to everything that can have them."""
    for field, value in message.ListFields():
        if field.message_type:
            for inner in [value] if hasattr(value, "ListFields") else value:
                annotate(inner)
    if hasattr(message, "doc_string"):
        message.doc_string = f"about a {type(message).__name__}"
    if hasattr(message, "metadata_props"):
        message.metadata_props.add(key="kind", value=type(message).__name__)


def test_nothing_is_lost(tmp_path):
    model = parse_model(
        """<ir_version: 10, opset_import: ["" : 21, "local" : 1], producer_name: "p", producer_version: "1",
            domain: "d", model_version: 7>
        g (float[N,3] x, bool p, seq(float[2]) s, map(int64, float) m, optional(float[?]) o, float[3] w)
            => (float[N,3] y, float[N,3] y, bool p) <float[N,3] a, float[3] bias, float[1] unused> {
          a = local.Scaled<factor = 2.0>(x)
          b = Clip(a, , bias)
          y = If(p) <then_branch = t () => (float[N,3] u) { u = Add(b, w) },
                     else_branch = e () => (float[N,3] v) { v = Identity(x) }>
        }
        <domain: "local", opset_import: ["" : 21]>
        Scaled <factor, spare: int = 3> (input) => (output) {
          k = Constant<value_float: float = @factor>()
          output = Mul(input, k)
        }""",
        {"w": np.ones(3, np.float32), "bias": np.zeros(3, np.float32)},
    )
    tensor = numpy_helper.from_array(WEIGHTS, "inner")
    sparse = helper.make_sparse_tensor(
        numpy_helper.from_array(np.float32([5, 7]), "sparse"),
        numpy_helper.from_array(np.array([1, 4])),
        [2, 3],
    )
    attributes = {"f": 0.0, "fs": [1.5, 2.5], "i": -1, "ints": [-1, 1 << 40], "s": b"\xff", "ss": ["a", ""]}
    attributes |= {"sparse": sparse, "t": tensor, "type": model.graph.input[2].type, "z_tensors": [tensor]}
    model.graph.node.append(
        helper.make_node("Any", ["b"], ["", "c"], "n", domain="local", overload="o", **attributes)
    )
    model.graph.sparse_initializer.append(sparse)
    model.graph.input[0].type.denotation = "IMAGE"
    model.graph.output[0].type.tensor_type.shape.dim[0].denotation = "DATA_BATCH"
    model.graph.output[1].CopyFrom(model.graph.output[0])
    model.graph.quantization_annotation.add(tensor_name="a")
    model.training_info.add().algorithm.name = "training"
    annotate(model)
    model.MergeFromString(b"\xf8\x07\x01")  # A field that ONNX does not have yet.
    assert plain(repacked(model, tmp_path)) == plain(model)


@pytest.mark.parametrize("options", [[], ["--external-data"]])
def test_every_type_keeps_its_bits(tmp_path, options):
    arrays = {f"w{code}": sample(code, (41, 103)) for code in ELEMENT_TYPES}
    model = make_model([], {}, [], arrays)
    for ours, theirs in zip(
        repacked(model, tmp_path, *options).graph.initializer, model.graph.initializer, strict=True
    ):
        ours.ClearField("data_location")
        assert ours == theirs
    assert (tmp_path / "out.onnx.data").exists() == bool(options)


def test_shadowing_and_disorder_come_out_valid(tmp_path):
    model = parse_model(
        """g (bool p, float[2] x) => (float[2] y) {
          y = If(p) <then_branch = t () => (float[2] a) {},
                     else_branch = e () => (float[2] b) { a = Abs(x) b = Add(a, a) }>
          a = Neg(x)
        }""",
        opset=21,
    )
    result = repacked(model, tmp_path)
    onnx.checker.check_model(result, full_check=True)
    x = np.float32([1, -2])
    for p, expected in (True, -x), (False, 2 * abs(x)):
        assert_same(run_ort(result, {"p": np.array(p), "x": x}), [expected])


def test_saving_over_the_input_harms_nothing(tmp_path):
    path = saved(make_model([], {}, ["w"], {"w": WEIGHTS}), tmp_path / "m.onnx")
    path.chmod(0o600)
    assert "m.onnx.data" in tercel_command("optimize", "--no-simplify", path, "-o", path, "--external-data")
    twin = tmp_path / "twin.onnx"
    twin.write_bytes(path.read_bytes())
    assert "m.onnx.1.data" in tercel_command("optimize", "--no-simplify", twin, "-o", path, "--external-data")
    tercel_command("optimize", "--no-simplify", path, "-o", path)
    for model in path, twin, path.read_bytes():
        assert_same(run(model, {}), [WEIGHTS], 0, 0)
    assert path.stat().st_mode & 0o777 == 0o600
    assert not list(tmp_path.glob("*.tmp"))


def test_a_failed_write_leaves_nothing(tmp_path):
    path = saved(make_model([], {}, ["w"], {"w": WEIGHTS}), tmp_path / "m.onnx")
    (tmp_path / "folder").mkdir()
    for out in "folder", "missing/m.onnx":
        assert "cannot write" in tercel_command(
            "optimize", "--no-simplify", path, "-o", tmp_path / out, "--external-data", code=1
        )
    assert sorted(item.name for item in tmp_path.iterdir()) == ["folder", "m.onnx"]


def test_a_link_to_the_standard_output_is_written_through(tmp_path):
    path = saved(make_model([], {}, ["w"], {"w": WEIGHTS}), tmp_path / "m.onnx")
    link = tmp_path / "stdout"
    link.symlink_to("captured.onnx")
    with open(tmp_path / "captured.onnx", "wb") as captured:
        subprocess.run([COMMAND, "optimize", "--no-simplify", path, "-o", link], stdout=captured, check=True)
    assert link.is_symlink()
    assert_same(run(link, {}), [WEIGHTS], 0, 0)


def test_old_ir_versions_stay_valid(tmp_path):
    model = parse_model("g (float[1] x, float[1] w) => (float[1] y) { y = Add(x, w) }", opset=7)
    model.graph.initializer.append(helper.make_tensor("w", TensorProto.FLOAT, [1], b"\0\0\0\0", raw=True))
    model.ir_version = 3
    assert plain(repacked(model, tmp_path)) == plain(model)
