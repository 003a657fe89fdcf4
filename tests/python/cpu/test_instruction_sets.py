"""Repeats this folder's tests at each lower instruction set, which a process chooses once."""

import os
import subprocess
import sys
from pathlib import Path

import pytest


@pytest.mark.skipif("TERCEL_ISA" in os.environ, reason="the instruction set is chosen already")
@pytest.mark.parametrize("isa", ["baseline", "avx2", "avxvnni", "avx512"])
def test_lower_instruction_set(isa):
    command = [sys.executable, "-m", "pytest", "-x", Path(__file__).parent]
    subprocess.run(command, env=os.environ | {"TERCEL_ISA": isa}, check=True)
