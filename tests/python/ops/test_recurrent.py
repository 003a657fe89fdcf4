"""RNN, GRU and LSTM."""

import numpy as np
import pytest
from nn_support import expect, expect_error, integers, normal, pick, seeds
from support import node_model, run_ort

GATES = {"RNN": 1, "GRU": 3, "LSTM": 4}
FUNCTIONS = {"RNN": 1, "GRU": 2, "LSTM": 3}
PARAMETERS = {"Sigmoid": 0, "Tanh": 0, "Relu": 0, "Softsign": 0, "Softplus": 0, "LeakyRelu": 1, "Elu": 1}
PARAMETERS |= {"ThresholdedRelu": 1, "Affine": 2, "ScaledTanh": 2, "HardSigmoid": 2}


def random_network(rng, op):
    steps, batch, width, hidden = integers(rng, 1, 5, 4)
    direction = pick(rng, "forward", "reverse", "bidirectional")
    count, rows = 2 if direction == "bidirectional" else 1, GATES[op] * hidden
    lengths = np.array(integers(rng, 0, steps, batch), np.int32)
    optional = [normal(rng, count, 2 * rows), lengths, normal(rng, count, batch, hidden)]
    attributes = {"direction": direction, "hidden_size": hidden, "outputs": 2}
    if op == "GRU":
        attributes["linear_before_reset"] = pick(rng, 0, 1)
    if op == "LSTM":
        optional += [normal(rng, count, batch, hidden), normal(rng, count, 3 * hidden)]
        attributes |= {"input_forget": pick(rng, 0, 1), "outputs": 3}
    inputs = [
        normal(rng, steps, batch, width),
        normal(rng, count, rows, width),
        normal(rng, count, rows, hidden),
    ]
    return inputs + [pick(rng, array, array, None) for array in optional], attributes


@seeds(20)
@pytest.mark.parametrize("op", GATES)
def test_network(rng, op):
    inputs, attributes = random_network(rng, op)
    expect(op, inputs, **attributes, **pick(rng, {}, {"clip": 0.8}))


@pytest.mark.parametrize("name", PARAMETERS)
@pytest.mark.parametrize("op", GATES)
def test_activations(op, name):
    inputs, attributes = random_network(np.random.default_rng(1), op)
    count = FUNCTIONS[op] * len(inputs[1])
    attributes |= {"activations": [name] * count, "clip": 1.5}
    for key in ["activation_alpha", "activation_beta"][: PARAMETERS[name]]:
        attributes[key] = np.linspace(0.3, 0.6, count).tolist()
    expect(op, inputs, **attributes)


@seeds(5)
@pytest.mark.parametrize("op", GATES)
def test_batch_first_doubles(rng, op):
    inputs, attributes = random_network(rng, op)
    y, *states = (
        output.astype(np.float64) for output in run_ort(*node_model(op, inputs, opset=22, **attributes))
    )
    for i, array in enumerate(inputs):
        if array is not None and i != 4:
            inputs[i] = (array.swapaxes(0, 1) if i in (0, 5, 6) else array).astype(np.float64, order="C")
    expected = [y.transpose(2, 0, 1, 3), *(state.swapaxes(0, 1) for state in states)]
    expect(op, inputs, expected, layout=1, **attributes)


def test_bad_networks():
    x, w = np.zeros((2, 1, 3), np.float32), np.zeros((1, 3, 3), np.float32)
    expect_error("sequence_lens holds 3", "RNN", [x, w, w, None, np.array([3], np.int32)], hidden_size=3)
    expect_error("expected the shape", "LSTM", [x, w, w], hidden_size=3)
    expect_error("no activation", "RNN", [x, w, w], hidden_size=3, activations=["Gelu"])
