"""Keras models with random weights, through tf2onnx: channels last, and recurrence as loops."""

from pathlib import Path
from typing import Any

import keras
import numpy as np
import tensorflow as tf
import tf2onnx

from bench.export import Cases, Recipe
from bench.store import Array


def convert(network: Any, usual: Array, other: Array, path: Path) -> Cases:
    shape = [a if a == b else None for a, b in zip(usual.shape, other.shape, strict=True)]
    signature = [tf.TensorSpec(shape, usual.dtype, name="x")]
    function = tf.function(lambda x: network(x, training=False), input_signature=signature)
    tf2onnx.convert.from_function(function, signature, opset=17, output_path=str(path))
    return {"": {"x": usual}, "other": {"x": other}}


def mobilenet_v2(path: Path) -> Cases:
    keras.utils.set_random_seed(0)
    network = keras.applications.MobileNetV2((160, 160, 3), weights=None, classifier_activation=None)
    images = np.random.default_rng(0).uniform(-1, 1, (8, 160, 160, 3)).astype(np.float32)
    for layer in network.layers:
        if isinstance(layer, keras.layers.BatchNormalization):
            layer.momentum = 0.0  # One batch then sets the statistics.
            layer.beta.assign(keras.random.normal(layer.beta.shape, 1.0, 0.2))
    network(images, training=True)
    return convert(network, images[:1], images[1:4], path)


def recurrent(path: Path) -> Cases:
    keras.utils.set_random_seed(0)
    layers = keras.layers
    network = keras.Sequential(
        [
            keras.Input((None,), dtype="int32"),
            layers.Embedding(2000, 64),
            layers.Conv1D(96, 5, padding="same", activation="relu"),
            layers.MaxPooling1D(),
            layers.Bidirectional(layers.LSTM(64, return_sequences=True)),
            layers.GRU(48),
            layers.Dense(10),
        ]
    )
    ids = np.random.default_rng(0).integers(0, 2000, (3, 101), np.int32)
    return convert(network, ids[:1], ids[:, :23].copy(), path)


RECIPES: dict[str, Recipe] = {"keras_mobilenet_v2": mobilenet_v2, "keras_recurrent": recurrent}
