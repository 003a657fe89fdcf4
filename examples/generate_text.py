"""Answers a prompt with a 4-bit SmolLM2, token by token, with a key-value cache that grows in place.

pip install "tokenizers<1" huggingface_hub
python -m bench.export --models smollm2_135m_q4
python examples/generate_text.py .cache/models/smollm2_135m_q4.onnx "Why is the sky blue?"
"""

import argparse
import itertools
import json
import sys
import time
from collections.abc import Iterator
from pathlib import Path

import numpy as np
from huggingface_hub import hf_hub_download
from tokenizers import Tokenizer
from tokenizers.decoders import DecodeStream

import tercel

REPOSITORY = "HuggingFaceTB/SmolLM2-135M-Instruct"
CHAT = "<|im_start|>user\n{}<|im_end|>\n<|im_start|>assistant\n"


def generate(
    session: tercel.InferenceSession, prompt: list[int], cache_shape: tuple[int, ...]
) -> Iterator[int]:
    """Yields the likeliest next token, until the cache is full."""
    binding = session.io_binding()
    binding.bind_output("logits")
    for info in session.get_inputs():
        if info.name.startswith("past_key_values"):
            # One buffer is both past and present, so each step writes only its own rows.
            cache = tercel.OrtValue.ortvalue_from_numpy(np.zeros(cache_shape, np.float32))
            binding.bind_ortvalue_input(info.name, cache)
            binding.bind_ortvalue_output(info.name.replace("past_key_values", "present"), cache)
    new = prompt
    for length in range(len(prompt), cache_shape[2]):
        binding.bind_cpu_input("input_ids", np.array([new], np.int64))
        binding.bind_cpu_input("attention_mask", np.ones((1, length), np.int64))
        session.run_with_iobinding(binding)
        new = [int(binding.get_outputs()[0].numpy()[0, -1].argmax())]
        yield new[0]


def main() -> None:
    parser = argparse.ArgumentParser(description=__doc__, formatter_class=argparse.RawTextHelpFormatter)
    parser.add_argument("model", help="the ONNX file, as ONNX Runtime GenAI's builder makes it")
    parser.add_argument("prompt")
    parser.add_argument("--tokens", type=int, default=200, help="the most to generate (default: 200)")
    arguments = parser.parse_args()

    config = json.loads(Path(hf_hub_download(REPOSITORY, "config.json")).read_bytes())
    tokenizer = Tokenizer.from_file(hf_hub_download(REPOSITORY, "tokenizer.json"))
    prompt = tokenizer.encode(CHAT.format(arguments.prompt)).ids
    head_size = config["hidden_size"] // config["num_attention_heads"]
    cache_shape = (1, config["num_key_value_heads"], len(prompt) + arguments.tokens, head_size)
    tokens = generate(tercel.InferenceSession(arguments.model), prompt, cache_shape)

    text = DecodeStream(skip_special_tokens=True)
    start, count = time.perf_counter(), 0
    for token in itertools.takewhile(lambda token: token != config["eos_token_id"], tokens):
        print(text.step(tokenizer, token) or "", end="", flush=True)
        count += 1
    print(flush=True)
    print(f"{count} tokens, {count / (time.perf_counter() - start):.0f} a second", file=sys.stderr)


if __name__ == "__main__":
    main()
