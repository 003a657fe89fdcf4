"""Repeats this folder's tests at each lower instruction set, which a process chooses once."""

import os
import platform
import subprocess
import sys
from pathlib import Path

import pytest

IS_X86 = platform.machine() in ("x86_64", "AMD64")
X86 = ("avx2", "avxvnni", "avx512")
ARM = ("neondot",)


@pytest.mark.skipif("TERCEL_ISA" in os.environ, reason="the instruction set is chosen already")
@pytest.mark.parametrize("isa", ["baseline", *(X86 if IS_X86 else ARM)])
def test_lower_instruction_set(isa):
    command = [sys.executable, "-m", "pytest", "-x", Path(__file__).parent]
    subprocess.run(command, env=os.environ | {"TERCEL_ISA": isa}, check=True)
