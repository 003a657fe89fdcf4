"""ONNX's suite and the random graphs, on each provider against the reference path."""

import os
import pickle
import re

import pytest
from on_provider import PROVIDERS, eager, operators_on
from random_graphs.compare import check_seed
from support import assert_same, by_name, load
from test_backend import CASES, EXCLUDED, EXCLUDED_UNOPTIMIZED

SEEDS = int(os.environ.get("PROVIDER_SEEDS", "300"))
# Whole networks with constant weights take minutes in software, and test_networks.py has better ones.
SKIPPED = "|".join([*EXCLUDED.values(), *EXCLUDED_UNOPTIMIZED.values(), "network_.*"])
SUITE = [name for name in sorted(CASES.namelist()) if not re.fullmatch(SKIPPED, name)]


@pytest.mark.parametrize("provider", PROVIDERS)
@pytest.mark.parametrize("name", SUITE)
def test_case_of_the_suite(name, provider):
    model, data_sets, rtol, atol = pickle.loads(CASES.read(name))
    session = load(model, providers=eager(provider))
    if not operators_on(session, provider):
        pytest.skip("the provider takes none of it")
    reference = load(model, optimize=False)
    for inputs, _ in data_sets:
        feeds = by_name(session, inputs)
        for actual, wanted in zip(session.run(None, feeds), reference.run(None, feeds), strict=True):
            assert_same(actual, wanted, rtol, atol)


@pytest.mark.parametrize("provider", PROVIDERS)
@pytest.mark.parametrize("seed", range(SEEDS))
def test_random_graph(seed, provider):
    # Every fourth has its islands dropped, as by default.
    session = check_seed(seed, eager(provider) if seed % 4 else [provider])
    if not operators_on(session, provider):
        pytest.skip("the provider takes none of it")
