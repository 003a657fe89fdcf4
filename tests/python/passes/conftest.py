import re

import numpy as np
import pytest
from support import check, load, parse_model


@pytest.fixture
def optimized(capfd, monkeypatch):
    """Checks that optimizing a graph keeps its results, and gives the operators that are left, in order.

    Keyword arguments are arrays, or the shapes of random ones. Those that name no input are weights.
    """

    def operators(text, opset=21, tolerance=1e-4, **arrays):
        random = np.random.default_rng(0)
        arrays = {
            name: np.asarray(random.standard_normal(value), np.float32) if isinstance(value, tuple) else value
            for name, value in arrays.items()
        }
        inputs = {info.name for info in parse_model(text).graph.input}
        model = parse_model(
            text, {name: array for name, array in arrays.items() if name not in inputs}, opset
        )
        check(model, {name: arrays[name] for name in inputs}, rtol=tolerance, atol=tolerance / 10)
        capfd.readouterr()
        with monkeypatch.context() as patch:
            patch.setenv("TERCEL_DUMP", "1")
            load(model)
        return " ".join(re.findall(r" = (\w+)\(", capfd.readouterr().err))

    return operators
