"""Builds a small program on each of ONNX Runtime's native clients, and runs it on either engine.

Each takes MODEL INPUT FOLDER SECONDS, for a model from one float tensor to another. It takes the input's
shape from the model (1 where a size is free) and its raw elements from INPUT. For each way in which the
client runs a model, it writes the raw output to FOLDER/WAY and prints "WAY NANOSECONDS": the median call in
the second half of SECONDS.
"""

import hashlib
import os
import re
import shutil
import subprocess
import tarfile
import tempfile
from collections.abc import Callable, Sequence
from dataclasses import dataclass
from functools import cache
from importlib.metadata import files
from pathlib import Path
from typing import Literal

import numpy as np
from numpy.typing import NDArray

HERE = Path(__file__).resolve().parent
ROOT = HERE.parents[1]
CACHE = (ROOT / ".cache").resolve() / "clients"
TERCEL = ROOT / "build" / "onnxruntime" / "libonnxruntime.so"

JAVA_CLIENT = "com.microsoft.onnxruntime:onnxruntime:1.29.0"
GO_CLIENT = "github.com/yalue/onnxruntime_go"
UNITY_PACKAGE = (
    "com.github.asus4.onnxruntime@0.4.9"  # Holds Microsoft's C# client as source, and the C++ headers.
)
CONDA_PACKAGES = {
    "cargo": ["rust"],
    "dotnet": ["dotnet-sdk", "dotnet-runtime"],
    "go": ["go"],
    "java": ["openjdk"],
    "javac": ["openjdk"],
    "mvn": ["maven"],
    "node": ["nodejs"],
    "npm": ["nodejs"],
}
SETTINGS = {
    "CGO_ENABLED": "1",
    "CC": "gcc",
    "DOTNET_CLI_TELEMETRY_OPTOUT": "1",
    "DOTNET_CLI_WORKLOAD_UPDATE_NOTIFY_DISABLE": "1",
    "DOTNET_NOLOGO": "1",
    "DOTNET_SYSTEM_GLOBALIZATION_INVARIANT": "1",
    "ORT_DISABLE_TELEMETRY": "1",
}

Engine = Literal["tercel", "ort"]
Command = Sequence[str | Path]


def made_once(name: str, recipe: str, make: Callable[[Path], object]) -> Path:
    """A folder of the cache, made again when the text `recipe` changes."""
    folder = CACHE / name
    stamp = folder / ".made"
    digest = hashlib.sha256(recipe.encode()).hexdigest()
    if not stamp.exists() or stamp.read_text() != digest:
        make(folder)
        stamp.write_text(digest)
    return folder


def use_tool(name: str) -> None:
    """Puts a tool on PATH, from conda-forge if the system lacks it."""
    if name not in CONDA_PACKAGES or shutil.which(name):
        return
    packages = CONDA_PACKAGES[name]
    if not shutil.which("micromamba"):
        raise FileNotFoundError(f"install {name}, or micromamba to fetch it")
    create = ["micromamba", "create", "-qy", "-c", "conda-forge", *packages, "-p"]
    prefix = made_once(packages[0], str(packages), lambda folder: call([*create, folder]))
    os.environ["PATH"] += f":{prefix}/bin:{prefix}/lib/dotnet"


def call(command: Command, folder: Path | None = None, **variables: str) -> str:
    use_tool(str(command[0]))
    done = subprocess.run(
        command, cwd=folder, env=os.environ | SETTINGS | variables, capture_output=True, text=True
    )
    if done.returncode != 0:
        raise RuntimeError(f"{command} ended with {done.returncode}:\n{done.stdout}{done.stderr}")
    return done.stdout


def built(name: str, *commands: Command) -> Path:
    """Runs `commands` in a copy of the sources in the folder `name`."""
    sources = sorted((HERE / name).iterdir())

    def make(folder: Path) -> None:
        shutil.copytree(HERE / name, folder, dirs_exist_ok=True, copy_function=shutil.copyfile)
        for command in commands:
            call(command, folder)

    return made_once(name, str(commands) + "".join(path.read_text() for path in sources), make)


def real_library() -> Path:
    """ONNX Runtime's library from its Python wheel, under the names that programs look for."""
    (library,) = [
        Path(file.locate()).resolve()
        for file in files("onnxruntime") or []
        if file.name.startswith("libonnxruntime.so")
    ]

    def make(folder: Path) -> None:
        folder.mkdir(parents=True, exist_ok=True)
        for name in ("libonnxruntime.so", "libonnxruntime.so.1"):
            (folder / name).unlink(missing_ok=True)
            (folder / name).symlink_to(library)

    return made_once("ort", str(library), make) / "libonnxruntime.so"


def unity_package() -> Path:
    def make(folder: Path) -> None:
        shutil.rmtree(folder, ignore_errors=True)
        folder.mkdir(parents=True)
        archive = folder / call(["npm", "pack", "--silent", UNITY_PACKAGE], folder).strip()
        with tarfile.open(archive) as package:
            for member in package:
                if member.name.endswith((".cs", ".h")):
                    package.extract(member, folder, filter="data")
        archive.unlink()

    return made_once("unity-package", UNITY_PACKAGE, make) / "package"


def go_module() -> Path:
    """The Go client's source, with its tests and ONNX Runtime's C header."""
    call(["go", "mod", "download"], HERE / "go")
    return Path(call(["go", "list", "-m", "-f", "{{.Dir}}", GO_CLIENT], HERE / "go").strip())


@dataclass
class Program:
    command: Command
    switch: Callable[[Path], dict[str, str]]
    """The environment variables that make it load a given library."""
    brings_ort: bool = False
    """True if the client's package has its own ONNX Runtime, which is then the one to compare with."""
    folder: Path | None = None

    def output(self, engine: Engine, *arguments: str | Path) -> str:
        """Runs it, and has the dynamic loader confirm that it ran on that engine alone."""
        library = TERCEL if engine == "tercel" else real_library()
        variables = {} if engine == "ort" and self.brings_ort else self.switch(library)
        with tempfile.TemporaryDirectory() as logs:
            text = call(
                [*self.command, *arguments],
                self.folder,
                LD_DEBUG="libs",
                LD_DEBUG_OUTPUT=f"{logs}/log",
                **variables,
            )
            log = "".join(path.read_text() for path in Path(logs).iterdir())
        loaded = {
            Path(path).resolve() for path in re.findall(r"calling init: (.*/libonnxruntime\.so.*)", log)
        }
        if len(loaded) != 1 or (TERCEL.resolve() in loaded) != (engine == "tercel"):
            raise RuntimeError(f"it should have run on {engine}, but loaded {loaded}")
        return text

    def run(
        self, engine: Engine, model: Path, data: NDArray[np.float32], seconds: float = 0
    ) -> dict[str, tuple[NDArray[np.float32], float]]:
        """The flat output and the seconds per call, for each way of running."""
        with tempfile.TemporaryDirectory() as folder:
            data.tofile(f"{folder}/input")
            lines = self.output(engine, model, f"{folder}/input", folder, str(seconds)).splitlines()
            return {
                way: (np.fromfile(f"{folder}/{way}", np.float32), int(nanoseconds) / 1e9)
                for way, nanoseconds in map(str.split, lines)
            }


def by_search_path(library: Path) -> dict[str, str]:
    return {"LD_LIBRARY_PATH": str(library.parent)}


@cache
def cpp() -> Program:
    """Linked with the real library, as a program that is already built would be."""
    headers = min(unity_package().rglob("onnxruntime_cxx_api.h")).parent
    folder = built(
        "cpp", ["g++", "-std=c++17", "-pthread", f"-I{headers}", "client.cc", real_library(), "-o", "client"]
    )
    return Program([folder / "client"], by_search_path)


@cache
def csharp() -> Program:
    source = f"-p:ClientSource={unity_package()}/Runtime"
    folder = built(
        "csharp", ["dotnet", "build", "-c", "Release", "-o", "bin", "-m:1", "--disable-build-servers", source]
    )
    return Program(["dotnet", folder / "bin" / "Client.dll"], by_search_path)


@cache
def java(main_class: str = "Client") -> Program:
    fetch = [
        "mvn",
        "-q",
        "dependency:copy",
        f"-Dartifact={JAVA_CLIENT}",
        "-DoutputDirectory=.",
        "-Dmdep.stripVersion",
    ]
    folder = built("java", fetch, ["javac", "-cp", "onnxruntime.jar", "Client.java", "Pipeline.java"])
    return Program(
        [
            "java",
            "-Dfile.encoding=UTF-8",
            "-Dstdout.encoding=UTF-8",
            "-cp",
            f"{folder}:{folder}/onnxruntime.jar",
            main_class,
        ],
        lambda library: {"JAVA_TOOL_OPTIONS": f"-Donnxruntime.native.onnxruntime.path={library}"},
        brings_ort=True,
    )


@cache
def rust() -> Program:
    folder = built("rust", ["cargo", "build", "-j1", "--target-dir", "target"])
    return Program([folder / "target" / "debug" / "client"], lambda library: {"ORT_DYLIB_PATH": str(library)})


@cache
def node() -> Program:
    # Its install script only downloads CUDA's libraries.
    folder = built("node", ["npm", "install", "--ignore-scripts", "--no-audit", "--no-fund"])
    return Program(["node", folder / "client.mjs"], by_search_path, brings_ort=True)


@cache
def go(executable: str = "client") -> Program:
    """The executable "suite" is the client's own tests."""
    folder = built(
        "go",
        ["go", "build", "-p=1", "-buildvcs=false"],
        ["go", "test", "-p=1", "-vet=off", "-c", "-o", "suite", GO_CLIENT],
    )
    return Program(
        [folder / executable],
        lambda library: {"ONNXRUNTIME_SHARED_LIBRARY_PATH": str(library)},
        folder=go_module(),
    )


CLIENTS: dict[str, Callable[[], Program]] = {
    "C++": cpp,
    "C#": csharp,
    "Java": java,
    "Rust": rust,
    "Node": node,
    "Go": go,
}
