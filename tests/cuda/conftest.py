"""These tests run on an NVIDIA GPU (`make test-cuda`), or on the stand-in for one (`make check-cuda`)."""

import os
import sys
from pathlib import Path

import pytest

sys.path.append(str(Path(__file__).parents[1] / "providers"))
pytest.register_assert_rewrite("on_provider", "on_cuda")
os.environ.setdefault("TERCEL_VERIFY", "1")


@pytest.fixture
def log(tmp_path, monkeypatch):
    """Gives the lines of cuda.log so far. A call that an earlier test has made leaves no line."""
    monkeypatch.setenv("TERCEL_DUMP_KERNELS", str(tmp_path))
    path = tmp_path / "cuda.log"
    path.touch()
    return lambda: [line for line in path.read_text().splitlines() if not line.startswith("passed over")]
