"""The Unity package under Mono and .NET, with stand-ins for the few classes of the engine that it names."""

import shutil

import pytest
from picture_models import mean_colour, pose_model, with_metadata
from programs import HERE, ROOT, call
from support import parse_model

SUM = """g (float[N,2] x) => (float[N,2] y, int64[2] shape) <float[2] step = {1, 2}> {
    y = Add(x, step) shape = Shape(x) }"""


def with_mono(folder):
    call([ROOT / "requirements" / "install-debian", "mono-mcs", "mono-runtime"])
    call(["mcs", "-unsafe", "-optimize", "-out:Checks.exe", *folder.rglob("*.cs")], folder)
    return ["mono", "Checks.exe"]


def with_dotnet(folder):
    call(["dotnet", "build", "-c", "Release", "-o", "bin", "-m:1", "--disable-build-servers"], folder)
    return ["dotnet", "bin/Checks.dll"]


@pytest.mark.parametrize("build", [with_mono, with_dotnet])
def test_unity_package(build, tmp_path):
    shutil.copytree(HERE / "unity", tmp_path, dirs_exist_ok=True)
    shutil.copytree(ROOT / "bindings" / "unity", tmp_path / "package")
    (tmp_path / "sum.onnx").write_bytes(with_metadata(parse_model(SUM), clé="猫"))
    (tmp_path / "colour.onnx").write_bytes(mean_colour(names="['red', 'green', 'blå']"))
    (tmp_path / "pose.onnx").write_bytes(pose_model())
    assert call(build(tmp_path), tmp_path, LD_LIBRARY_PATH=str(ROOT / "build" / "lib")) == "passed\n"
