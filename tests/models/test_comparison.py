"""The measures of agreement forgive what they should, and nothing else."""

import numpy as np
import pytest

from bench import compare


@pytest.fixture
def detections():
    random = np.random.default_rng(0)
    rows = random.uniform(0, 640, (1, 50, 6))
    rows[..., 4] = np.linspace(0.9, 0.1, 50)
    rows[..., 5] = random.integers(0, 80, 50)
    rows[0, 11, 4] = rows[0, 10, 4]
    return rows


def test_tied_boxes_may_swap_and_the_last_may_change(detections):
    found = detections.copy()
    found[0, [10, 11]] = found[0, [11, 10]]
    found[0, -1, :4] += 100
    assert compare.detection_error(found, detections, near_tie=1e-3) == 0


@pytest.mark.parametrize("column", range(6))
@pytest.mark.parametrize("change", [2, np.nan])
def test_any_wrong_field_of_a_box_counts(detections, column, change):
    found = detections.copy()
    found[0, 20, column] += change
    assert compare.detection_error(found, detections, near_tie=1e-3) > compare.FLOAT32_TOLERANCE


def test_boxes_out_of_order_count(detections):
    assert compare.detection_error(detections[:, ::-1], detections, near_tie=1e-3) > 0.1


@pytest.mark.parametrize("wrong", [np.ones((1, 3)), np.array([1, np.nan, 1]), np.full(3, np.inf)])
def test_no_tolerance_covers_another_shape_or_a_missing_number(wrong):
    right = np.ones(3)
    assert compare.error("any", [right, wrong], [right, right], 1) == np.inf
