import subprocess

import numpy as np
import pytest
from command import COMMAND, WRONG_USAGE, report, saved, tercel_command
from support import load, parse_model

import tercel
from tercel import tools

X = np.float32([[-1, 2, 3]])


def chain(factor):
    text = "g (float[N,3] x) => (float[N,3] y) { [one] a = Relu(x) [two] b = Mul(a, k) [three] y = Neg(b) }"
    return parse_model(text, {"k": np.float32(factor)}, 18)


def test_any_tensor_can_be_asked_for(tmp_path):
    session = load(chain(2), extra_outputs=["a", "y", "k"])
    assert [item.name for item in session.get_outputs()] == ["y", "a", "k"]
    assert [x.tolist() for x in session.run(None, {"x": X})] == [[[0, -4, -6]], [[0, 2, 3]], 2]
    with pytest.raises(tercel.TercelError, match='no tensor "c"'):
        load(chain(2), extra_outputs=["c"])
    np.save(tmp_path / "x.npy", X)
    printed = report("run", saved(chain(2), tmp_path / "m.onnx"), tmp_path / "x.npy", "--output", "b")
    assert list(printed) == ["b"] and printed["b"]["values"] == [0, 4, 6]


@pytest.mark.parametrize(("factor", "error"), [(2.5, 0.25), (np.nan, "Infinity")])
def test_the_first_node_that_parts_is_named(tmp_path, factor, error):
    first, second = saved(chain(2), tmp_path / "a.onnx"), saved(chain(factor), tmp_path / "b.onnx")
    found = tools.compare(first, second, {"x": X})
    assert not found["agree"] and found["parting"]["node"].startswith('node "two"')
    assert [item["error"] for item in found["tensors"] + found["outputs"]] == [0, error, error, error]
    done = subprocess.run([COMMAND, "compare", first, "--with", second], capture_output=True, text=True)
    assert done.returncode == 1 and 'part at node "two"' in done.stdout


def test_one_model_on_two_paths(tmp_path):
    path = saved(chain(2), tmp_path / "a.onnx")
    found = report("compare", path, "--with-reference", "--size", "N=4")
    assert found["agree"] and found["parting"] is None and len(found["tensors"]) == 3
    assert "the same" in tercel_command("compare", path, code=WRONG_USAGE)
    assert len(tools.bench(path, runs=4)) == 4
    assert "two" in [name for step in tools.profile(path, {"x": X}, runs=2) for name in step["origins"]]
