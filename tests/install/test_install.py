"""The installed library and the wheel work outside the checkout. Run by `make test-install`."""

import os
import re
import shutil
import subprocess
import sys
from pathlib import Path

import pytest
from picture_models import pose_model

ROOT = Path(__file__).parents[2]
DIGITS = ROOT / "examples" / "digits"
SYSTEM_LIBRARIES = r"lib(stdc\+\+|m|c|z|gcc_s|pthread|dl)\.so.*|ld-linux.*"


def run(*command, **variables):
    environment = {name: value for name, value in os.environ.items() if name != "PYTHONPATH"} | variables
    return subprocess.check_output(command, cwd="/", env=environment, text=True)


def test_find_package(tmp_path):
    run("cmake", "--install", ROOT / "build", "--prefix", tmp_path / "first")
    prefix = (tmp_path / "first").rename(tmp_path / "moved")
    example = shutil.copytree(ROOT / "examples" / "cpp", tmp_path / "example")
    run("cmake", "-S", example, "-B", example / "build", f"-DCMAKE_PREFIX_PATH={prefix}")
    run("cmake", "--build", example / "build")
    assert run(example / "build" / "classify", DIGITS / "digits.onnx").startswith("7 ")
    assert "probabilities" in run(prefix / "bin" / "tercel", "inspect", DIGITS / "digits.onnx")


@pytest.fixture(scope="module")
def unpacked(tmp_path_factory):
    folder = tmp_path_factory.mktemp("archive")
    run("cpack", "--config", ROOT / "build" / "CPackConfig.cmake", "-G", "TGZ", "-B", folder)
    run("tar", "-C", folder, "--strip-components=1", "-xf", *folder.glob("tercel-*.tar.gz"))
    return folder


@pytest.mark.parametrize("static", [False, True])
def test_c_program_from_the_archive(unpacked, static, tmp_path):
    (config,) = unpacked.glob("lib*/**/tercel.pc")
    flags = run("pkg-config", "--cflags", "--libs", *["--static"] * static, config).split()
    if static:
        flags[flags.index("-ltercel")] = "-l:libtercel.a"
    program = tmp_path / "detect"
    run("cc", "-std=c99", "-pedantic-errors", ROOT / "examples" / "c" / "detect.c", "-o", program, *flags)
    assert ("libtercel" in run("ldd", program)) != static
    (tmp_path / "model.onnx").write_bytes(pose_model())
    found = subprocess.check_output(
        [program, tmp_path / "model.onnx", "128", "64"],
        input=bytes(128 * 64 * 3),
        env={"LD_LIBRARY_PATH": config.parents[1]},
    )
    assert found == b"frame 0: class 0 person 0.75 at 44,24 to 84,40\n"


def test_wheel_from_git_with_gcc(tmp_path):
    """Builds the last commit, with the compiler that every Debian 12 machine has."""
    run(sys.executable, "-m", "venv", tmp_path / "venv")
    python = tmp_path / "venv" / "bin" / "python"
    run(python, "-m", "pip", "wheel", "--no-deps", "-w", tmp_path, f"git+{ROOT.as_uri()}", CXX="g++")
    run(python, "-m", "pip", "install", *tmp_path.glob("tercel-*.whl"))

    assert "of 450 held-out digits right" in run(python, DIGITS / "classify.py")
    assert "probabilities" in run(python.with_name("tercel"), "inspect", DIGITS / "digits.onnx")
    (tmp_path / "app.py").write_text("import onnxruntime; print(onnxruntime.get_build_info())")
    assert run(python, "-m", "tercel", tmp_path / "app.py").startswith("Tercel")
    (package,) = tmp_path.glob("venv/lib/*/site-packages/tercel")
    assert (package / "py.typed").exists() and (package / "_tercel.pyi").exists()
    for binary in [*package.glob("*.so"), package / "bin" / "tercel"]:
        for name, found in re.findall(r"(\S+) => (\S+)", run("ldd", binary)):
            assert re.fullmatch(SYSTEM_LIBRARIES, name) or Path(found).resolve().parent == package
