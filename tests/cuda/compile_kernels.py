"""Compiles a folder of CUDA kernels with NVRTC, which needs no GPU. Those that have passed are remembered."""

import ctypes
import hashlib
import os
import sys
from concurrent.futures import ThreadPoolExecutor
from pathlib import Path

ARCHITECTURES = ("sm_80", "sm_90")
OPTIONS = ("--std=c++17", "--fmad=false")  # As in src/providers/cuda/compiler.cpp.


def main(kernels, wheels):
    folder = wheels / "nvidia/cu13/lib"
    builtins = next(folder.glob("libnvrtc-builtins.so.*"))
    ctypes.CDLL(str(builtins))
    nvrtc = ctypes.CDLL(str(folder / "libnvrtc.so.13"))
    passed = wheels / "passed"
    passed.mkdir(exist_ok=True)

    def fault_of(job):
        path, architecture = job
        source, options = path.read_bytes(), [f"--gpu-architecture={architecture}", *OPTIONS]
        mark = passed / hashlib.sha256(source + repr([builtins.name, options]).encode()).hexdigest()
        if mark.exists():
            return None
        program, log = ctypes.c_void_p(), ctypes.create_string_buffer(1 << 20)
        nvrtc.nvrtcCreateProgram(ctypes.byref(program), source, None, 0, None, None)
        arguments = (ctypes.c_char_p * len(options))(*map(str.encode, options))
        status = nvrtc.nvrtcCompileProgram(program, len(options), arguments)
        nvrtc.nvrtcGetProgramLog(program, log)
        nvrtc.nvrtcDestroyProgram(ctypes.byref(program))
        return f"{path} for {architecture}:\n{log.value.decode()}" if status else mark.touch()

    paths = sorted(kernels.glob("*.cu"))
    with ThreadPoolExecutor(os.cpu_count()) as pool:
        results = list(pool.map(fault_of, [(path, each) for path in paths for each in ARCHITECTURES]))
    faults = [fault for fault in results if fault]
    print(*faults, f"{len(paths)} kernels for {' and '.join(ARCHITECTURES)}:", sep="\n")
    print(f"{len(results) - len(faults)} passed, {len(faults)} failed")
    return 1 if faults or not paths else 0


if __name__ == "__main__":
    sys.exit(main(*map(Path, sys.argv[1:])))
