"""`make test-cuda`: builds Tercel, then tests, sanitizes and times it on an NVIDIA GPU, with no network.

Name stages to run only those: build, tests, memcheck, racecheck, export, bench. Logs go to build-cuda/logs.
"""

import os
import signal
import subprocess
import sys
import time
from concurrent.futures import ThreadPoolExecutor
from importlib.util import find_spec
from pathlib import Path

ROOT = Path(__file__).resolve().parents[2]
BUILD, KIT = ROOT / "build-cuda", ROOT / ".cache/cuda-kit"
START = time.monotonic()
# Seconds from the start, by which the checks and then the benchmark are stopped. Both keep what they printed.
CHECKS_END, BENCH_END = 360, 570

PYTEST = [sys.executable, "-m", "pytest", "-p", "no:cacheprovider"]
WITHOUT = [f"-DTERCEL_{part}=OFF" for part in ("CLI", "NPZ", "ONNXRUNTIME", "STATIC", "TEXT", "IMAGES")]
CONFIGURE = [
    "cmake",
    "-G",
    "Ninja",
    "-B",
    BUILD,
    "-DTERCEL_PYTHON=ON",
    f"-DPython_EXECUTABLE={sys.executable}",
]
# The libraries probe the driver, and some tests pass it wrong addresses on purpose.
SANITIZER = ["compute-sanitizer", "--error-exitcode", "1", "--report-api-errors", "no", "--tool"]
STAGES = {
    "build": [
        [*CONFIGURE, *WITHOUT, f"-DTERCEL_CUDA={KIT}", f"-DCMAKE_PREFIX_PATH={KIT}"],
        ["cmake", "--build", BUILD, "--target", "tercel_python", "tercel_cuda"],
        # Makes the cases of ONNX's suite once, before several processes need them.
        [*PYTEST, "--collect-only", "-qq", "tests/cuda"],
    ],
    "tests": [[*PYTEST, "tests/cuda", *(["-n", "8"] if find_spec("xdist") else [])]],
    "memcheck": [
        [
            *[*SANITIZER, "memcheck", *PYTEST, "tests/cuda", "-k"],
            "not suite and (residual or attention or stay_channels or several_elements or in_place"
            " or each_type or block_weights or test_convolution or test_matmul or out_of_range)",
        ]
    ],
    # Only the generated kernels, which are all named "run".
    "racecheck": [
        [
            *[*SANITIZER, "racecheck", "--kernel-name", "kne=run", *PYTEST, "tests/cuda", "-k"],
            "not suite and (long_rows or blocks_of_keys or with_a_mask or block_weights)",
        ]
    ],
    "export": [[sys.executable, "-m", "bench.export.cuda_models", BUILD / "models"]],
    "bench": [[sys.executable, "-m", "bench.cuda", BUILD / "models"]],
}


def run(stage, end=CHECKS_END):
    """Prints how it went and the end of its log, and returns whether it passed."""
    if sys.argv[1:] and stage not in sys.argv:
        return True
    environment = os.environ | {
        "PYTHONPATH": os.pathsep.join(filter(None, [str(BUILD / "python"), os.environ.get("PYTHONPATH")])),
        "PYTHONUNBUFFERED": "1",
        "TERCEL_PROVIDER_PATH": str(BUILD / "providers"),
        "CUDA_SANITIZED": "1" if stage.endswith("check") else "",
        "OMP_NUM_THREADS": "4",
    }
    path, began, verdict = BUILD / f"logs/{stage}.log", time.monotonic(), "passed"
    with path.open("w") as log:
        for command in STAGES[stage]:
            try:
                process = subprocess.Popen(
                    command, cwd=ROOT, env=environment, stdout=log, stderr=log, start_new_session=True
                )
                verdict = "FAILED" if process.wait(START + end - time.monotonic()) else "passed"
            except FileNotFoundError:
                verdict = f"FAILED: {command[0]} is not installed"
            except subprocess.TimeoutExpired:
                os.killpg(process.pid, signal.SIGKILL)
                verdict = "FAILED: out of time"
            if verdict != "passed":
                break
    lines = path.read_text(errors="replace").splitlines()
    shown = lines[-(25 if stage == "bench" else 1 if verdict == "passed" else 15) :]
    tail = "".join(f"\n  {line[:160]}" for line in shown)
    print(f"{stage} {verdict} after {time.monotonic() - began:.0f} s ({path}){tail}", flush=True)
    return verdict == "passed"


def main():
    if unknown := set(sys.argv[1:]) - set(STAGES):
        return f"there is no stage {', '.join(unknown)}\n{__doc__}"
    (BUILD / "logs").mkdir(parents=True, exist_ok=True)
    with ThreadPoolExecutor(4) as pool:
        exported = pool.submit(run, "export")
        if not run("build"):
            return 1
        passed = [*pool.map(run, ["tests", "memcheck", "racecheck"]), exported.result()]
    # Alone on the GPU.
    return 0 if run("bench", BENCH_END) and all(passed) else 1


if __name__ == "__main__":
    sys.exit(main())
