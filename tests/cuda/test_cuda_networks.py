"""The benchmark's models, which `make test-cuda` does not have: it makes its own."""

import pytest
from on_cuda import CUDA, fresh, needs_stand_in
from on_provider import CPU, operators_on
from support import load
from test_networks import smallest_inputs

from bench import catalog, compare, export, store

pytestmark = needs_stand_in


def path_of(name):
    if not export.ensure([name]):
        pytest.skip(export.NO_YOLOX)
    return store.model_path(name)


@pytest.mark.parametrize("fast", [False, True])
@pytest.mark.parametrize("name", ["mobilenetv3_large", "yolo26n", "minilm"])
def test_network(name, fast):
    session = load(path_of(name), providers=[CUDA], precision="fast" if fast else "default")
    feed, allowed = smallest_inputs(name), compare.tolerance(name, fast)
    assert (
        compare.error(name, session.run(None, feed), load(path_of(name)).run(None, feed), allowed) <= allowed
    )


@pytest.mark.parametrize("fast", [False, True])
@pytest.mark.parametrize("name", [*catalog.FLOAT, *catalog.FLOAT16, *catalog.DECODER])
def test_cudnn_has_an_engine_for_every_layer(name, fast, log, monkeypatch):
    """Nothing is computed. This also leaves the model's kernels for NVRTC to compile."""
    monkeypatch.setenv("STAND_IN_MODE", "dry")
    session = load(path_of(name), providers=fresh(), precision="fast" if fast else "default")
    session.run(None, store.load_inputs(name, ""))
    assert not {"Conv", "MatMul", "Gemm", "Attention"} & set(operators_on(session, CPU))
    assert [line for line in log() if line.startswith("refused")] == []
