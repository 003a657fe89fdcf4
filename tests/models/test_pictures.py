"""Trained models, with the preprocessing that is assumed for them, recognize a photograph of a cat."""

import numpy as np
import pytest

from bench import export, store
from tercel.vision import Picture, VisionModel

COCO_CAT = 15
IMAGENET_CATS = range(281, 286)


@pytest.fixture(scope="module")
def cat():
    """scikit-image's Chelsea, from the padded BGR input that is stored for YOLOX."""
    if not export.ensure(["yolox_nano"]):
        pytest.skip(export.NO_YOLOX)
    pixels = store.load_inputs("yolox_nano")["images"][0].transpose(1, 2, 0).astype(np.uint8)
    return pixels[(pixels != 114).any((1, 2))]


@pytest.mark.parametrize("turns", range(4))
def test_yolox(cat, turns):
    large = cat.repeat(3, 0).repeat(3, 1)
    picture = Picture(np.rot90(large, turns), "bgr", rotation=90 * turns)
    best = VisionModel(store.model_path("yolox_nano")).detect(picture)[0]
    left, top, right, bottom = best.box
    assert best.index == COCO_CAT and best.score > 0.5
    assert 0.6 * large.shape[1] < right - left <= large.shape[1]
    assert 0.8 * large.shape[0] < bottom - top <= large.shape[0]


def test_resnet(cat):
    export.ensure(["resnet50"])
    best = VisionModel(store.model_path("resnet50")).classify(Picture(cat, "bgr"))[0]
    assert best.index in IMAGENET_CATS and best.score > 0.3
