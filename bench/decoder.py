"""Runs a language model as a generation loop does: one buffer holds both past and present."""

import itertools
from collections.abc import Callable
from typing import Any

import numpy as np

from bench.store import Array, Feed

STEPS = 16
"""Tokens decoded in a row, each with a longer mask, before the context goes back to its start."""


def present_name(past_name: str) -> str:
    return past_name.replace("past_key_values", "present")


def bind(module: Any, session: Any, feed: Feed) -> Callable[[], list[Array]]:
    """Returns a function that takes the next step, and gives its logits."""
    binding = session.io_binding()
    binding.bind_output("logits")
    ids = feed["input_ids"]
    total = feed["attention_mask"].shape[1]
    buffers = {
        name: np.pad(past, [(0, 0), (0, 0), (0, ids.shape[1] + STEPS), (0, 0)])
        for name, past in feed.items()
        if name != present_name(name)
    }
    cache = {name: module.OrtValue.ortvalue_from_numpy(array) for name, array in buffers.items()}
    for name, value in cache.items():
        binding.bind_ortvalue_input(name, value)
        binding.bind_ortvalue_output(present_name(name), value)
    is_prompt = ids.shape[1] > 1
    lengths = [total] if is_prompt else range(total, total + STEPS)
    masks = itertools.cycle([np.ones((1, length), np.int64) for length in lengths])

    def step(_keep_alive: object = (buffers, cache)) -> list[Array]:
        binding.bind_cpu_input("input_ids", ids)
        binding.bind_cpu_input("attention_mask", next(masks))
        session.run_with_iobinding(binding)
        return [binding.get_outputs()[0].numpy()]

    return step
