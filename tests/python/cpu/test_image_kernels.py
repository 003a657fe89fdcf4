"""Normalizing, resizing and rearranging images in either layout."""

import numpy as np
import pytest
from harness import Net, floats, pick, sizes


@pytest.mark.parametrize("seed", range(30))
def test_normalization_over_pixels(seed):
    net = Net(seed)
    rng = net.rng
    rank, groups, width = pick(rng, 1, 2, 3), pick(rng, 1, 3, 17), pick(rng, 1, 2, 5)
    x = floats(rng, pick(rng, 1, 2), groups * width, *sizes(rng, rank, 1, [5000, 40, 7][rank - 1]))
    x = net.image(x + np.float32(pick(rng, 0, 3, 1e5)))
    parameters = floats(rng, 2, groups * width)
    if seed % 3 == 0:
        y = net("InstanceNormalization", x, parameters[0], net.input(parameters[1]))
    elif seed % 3 == 1:
        y = net("GroupNormalization", x, *parameters, num_groups=groups, epsilon=1e-3)
    else:
        y = net("LayerNormalization", x, np.float32(2), pick(rng, None, np.float32(-1)), axis=2)
    net.check(pick(rng, y, net("Relu", y)), kernel="Statistics")


def test_group_normalization_with_a_parameter_for_each_group():
    net = Net(0, opset=18)
    x = net.image(floats(net.rng, 2, 12, 5, 3), "last")
    net.check(net("GroupNormalization", x, *floats(net.rng, 2, 4), num_groups=4))


@pytest.mark.parametrize("seed", range(30))
def test_resize(seed):
    net = Net(seed)
    rng = net.rng
    rank = pick(rng, 1, 2, 2, 3)
    shape = pick(rng, 1, 2), pick(rng, 3, 16, 100)
    x = net.image(floats(rng, *shape, *sizes(rng, rank, 1, 9)), pick(rng, "last", "sliced"))
    size = [*shape, *sizes(rng, rank, 1, [200, 50, 8][rank - 1])]
    mode = pick(rng, "nearest", "linear", "linear", "cubic")
    transform = pick(rng, "half_pixel", "align_corners", "asymmetric")
    y = net("Resize", x, None, None, np.array(size), mode=mode, coordinate_transformation_mode=transform)
    net.check(net("Neg", net.finish(y, size)))


@pytest.mark.parametrize("layout", ["planar", "last"])
def test_features_that_grow_by_concatenation(layout):
    net = Net(0)
    features = [net("Neg", net.image(floats(net.rng, 2, 6, 5, 3), layout))]
    for channels in (6, 11, 16, 21):
        joined = net("Relu", net("Concat", *features, axis=1))
        features.append(net("Conv", joined, floats(net.rng, 5, channels, 1, 1) / 4))
    net.check(net("Concat", *features, axis=1), net("Concat", *features[:2], features[3], axis=1))
