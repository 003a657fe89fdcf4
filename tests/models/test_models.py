"""Real models agree with ONNX Runtime, at several shapes in one session.

Each runs in a process of its own, since TERCEL_ISA is read once, at start-up. The first run
exports or downloads the models, into .cache/models.
"""

import platform
import subprocess
import sys

import pytest

from bench import catalog, export, store

ISAS = ("baseline", "avx2", "avx512") if platform.machine() in ("x86_64", "AMD64") else ("baseline",)


def check(name, *options):
    if not export.ensure([name]):
        pytest.skip(export.NO_YOLOX)
    command = [sys.executable, "-m", "bench.check", "--models", name, *options]
    result = subprocess.run(command, cwd=store.ROOT, capture_output=True, text=True, check=False)
    assert result.returncode == 0, result.stdout + result.stderr
    assert result.stdout.count(" ok\n") == len(store.cases(name))


@pytest.mark.parametrize("isa", ISAS)
@pytest.mark.parametrize("name", catalog.FLOAT)
def test_float_model_at_each_instruction_set(name, isa):
    check(name, "--isa", isa)


@pytest.mark.parametrize("name", catalog.FLOAT)
def test_float_model_at_fast_precision(name):
    check(name, "--engines", "tercel-fast")


@pytest.mark.parametrize("name", catalog.REAL)
def test_published_model(name):
    check(name)


@pytest.mark.parametrize(
    "name", catalog.QUANTIZED + catalog.FLOAT16 + catalog.DECODER + catalog.TREES + catalog.WIDE
)
def test_benchmarked_model(name):
    check(name)
