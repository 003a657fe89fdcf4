"""The exporters' Python environments, kept apart from the project's and made on first use."""

import shutil
import subprocess
import sys
from collections.abc import Callable
from pathlib import Path

from bench.store import ROOT

CACHE = ROOT / ".cache"


def run(*command: str | Path) -> None:
    subprocess.run(command, check=True)


def pip_install(folder: Path, *arguments: str | Path) -> None:
    run(folder / "bin" / "python", "-m", "pip", "install", "--quiet", *arguments)


def create_pytorch(folder: Path) -> None:
    if shutil.which("micromamba"):  # PyPI's PyTorch brings gigabytes of CUDA; conda-forge's not.
        packages = ["python=3.12", "pip", "pytorch-cpu", "torchvision=*=cpu*", "timm", "transformers"]
        run("micromamba", "create", "-qy", "-p", folder, "-c", "conda-forge", *packages)
    else:
        run(sys.executable, "-m", "venv", folder)
        pip_install(folder, "torch", "torchvision", "timm", "transformers")
    pip_install(folder, "-r", Path(__file__).with_name("requirements.txt"))
    # Only their exporters are used, which need little of what the packages depend on.
    pip_install(folder, "--no-deps", "ultralytics==8.4.190", "onnxruntime-genai==0.18.0")


def create_keras(folder: Path) -> None:
    run(sys.executable, "-m", "venv", folder)
    pip_install(folder, "tensorflow-cpu", "tf2onnx", "numpy<2.4")  # TensorFlow 2.22 fails on 2.6.


def ready(name: str, create: Callable[[Path], None]) -> Path:
    folder = CACHE / name
    stamp = folder / ".installed"
    if not stamp.exists():
        print(f"Installing the exporters in {folder}", file=sys.stderr)
        shutil.rmtree(folder, ignore_errors=True)
        create(folder)
        stamp.touch()
    return folder / "bin" / "python"


def python_for(recipe_module: str) -> Path:
    if recipe_module == "trees":  # Pickled here, so that they load here.
        return Path(sys.executable)
    if recipe_module == "keras_models":
        return ready("keras", create_keras)
    return ready("exporters", create_pytorch)
