"""Runs every model of a folder in ONNX's test-data layout: $TERCEL_CASES, or ../shared/cases if it exists."""

import os
from pathlib import Path

import pytest
from support import assert_same, by_name, load, read_data_sets

FOLDER = Path(os.environ.get("TERCEL_CASES", Path(__file__).parents[3] / "shared" / "cases"))


@pytest.mark.parametrize("optimize", [False, True], ids=["off", "on"])
@pytest.mark.parametrize("name", sorted(path.parent.name for path in FOLDER.glob("*/model.onnx")))
def test_case(name, optimize):
    session = load(FOLDER / name / "model.onnx", optimize)
    data_sets = read_data_sets(FOLDER / name)
    assert data_sets
    for inputs, expected in data_sets:
        assert_same(session.run(None, by_name(session, inputs)), expected)
