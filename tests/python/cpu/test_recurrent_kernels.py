"""RNN, GRU and LSTM on packed weights."""

import numpy as np
import pytest
from harness import Net, floats, pick

import tercel

GATES = {"RNN": 1, "GRU": 3, "LSTM": 4}


def network(net, op, steps, batch, hidden, lengths=None, unusual=False):
    rng = net.rng
    direction, layout = pick(rng, "forward", "reverse", "bidirectional"), pick(rng, 0, 0, 1)
    directions, width, depth = 1 + (direction == "bidirectional"), GATES[op] * hidden, pick(rng, 3, 130)
    x = floats(rng, *((batch, steps) if layout else (steps, batch)), depth)
    x = (
        net.input(x)
        if rng.random() < 0.5
        else net("Transpose", net.input(x.swapaxes(0, 1).copy()), perm=[1, 0, 2])
    )
    state = (batch, directions, hidden) if layout else (directions, batch, hidden)
    inputs = [
        floats(rng, directions, width, depth) / np.float32(depth**0.5),
        floats(rng, directions, width, hidden) / np.float32(hidden**0.5),
        pick(rng, None, floats(rng, directions, 2 * width)),
        None if lengths is None else net.input(lengths.astype(np.int32)),
        *(net.input(floats(rng, *state)) if rng.random() < 0.6 else None for _ in range(1 + (op == "LSTM"))),
    ]
    settings = {"linear_before_reset": pick(rng, 0, 1)} if op == "GRU" else {}
    settings |= {"hidden_size": hidden, "direction": direction, "layout": layout}
    if unusual:
        functions = ["Sigmoid", "HardSigmoid"], ["Tanh", "Relu", "LeakyRelu"], ["Tanh", "Relu"]
        functions = {"RNN": functions[1:2], "GRU": functions[:2], "LSTM": functions}[op] * directions
        settings |= {"activations": [pick(rng, *names) for names in functions], "clip": pick(rng, None, 0.8)}
        if op == "LSTM":
            inputs.append(pick(rng, None, floats(rng, directions, 3 * hidden)))
            settings["input_forget"] = pick(rng, 0, 1)
    return net(op, x, *inputs, outputs=2 + (op == "LSTM"), **settings)


@pytest.mark.parametrize("seed", range(15))
@pytest.mark.parametrize("op", GATES)
def test_random_network(op, seed):
    net = Net([seed, GATES[op]])
    rng = net.rng
    steps, batch = pick(rng, 0, 1, 6, 11), pick(rng, 1, 2, 3, 14)
    lengths = pick(rng, None, rng.integers(0, steps + 1, batch))
    net.check(*network(net, op, steps, batch, pick(rng, 1, 16, 37, 70, 128), lengths))


@pytest.mark.parametrize("seed", range(10))
@pytest.mark.parametrize("op", GATES)
def test_clips_peepholes_and_other_activations(op, seed):
    net = Net([seed, GATES[op]])
    net.check(*network(net, op, 4, 3, pick(net.rng, 1, 37), unusual=True))


@pytest.mark.parametrize("hidden", [640, 730])
@pytest.mark.parametrize("op", GATES)
def test_a_step_that_threads_share(op, hidden):
    net = Net(GATES[op])
    net.check(*network(net, op, 3, 1, hidden))


@pytest.mark.parametrize("length", [-1, 5])
def test_lengths_are_checked(length):
    net = Net(0)
    model = net.model(*network(net, "LSTM", 4, 2, 8, np.array([1, length])))
    with pytest.raises(Exception, match="sequence_lens"):
        tercel.InferenceSession(model.SerializeToString()).run(None, net.feeds)


def test_a_quantized_lstm_rounds_to_sixteen_bits_at_worst():
    net = Net(0)
    weights = net.rng.integers(-127, 128, (2, 1, 128, 512)).astype(np.int8)
    coding = [np.array([0.001], np.float32), np.zeros(1, np.int8)] * 2
    inputs = net.input(floats(net.rng, 20, 2, 128)), *weights, *[None] * 5, *coding
    net.check(net("DynamicQuantizeLSTM", *inputs, hidden_size=128, domain="com.microsoft"), atol=2**-12)
