"""A 4-bit language model, as ONNX Runtime GenAI's builder lays one out."""

import importlib.metadata
import subprocess
import sys
import tempfile
from pathlib import Path

import numpy as np
import onnx
import onnxruntime
import transformers
from huggingface_hub import snapshot_download

from bench.decoder import present_name
from bench.export import Cases, Recipe, samples
from bench.store import Array, Feed

REPOSITORY = "HuggingFaceTB/SmolLM2-135M-Instruct"
CONTEXTS = (512, 2048)


def steps(path: Path, ids: Array) -> Cases:
    """A prompt, and one token after each context, with the cache that the text leads to."""
    session = onnxruntime.InferenceSession(path)
    config = transformers.AutoConfig.from_pretrained(REPOSITORY)
    names = [value.name for value in session.get_inputs() if value.name.startswith("past")]
    empty = np.zeros((1, config.num_key_value_heads, 0, config.head_dim), np.float32)

    def step(cache: list[Array], past: int, new: int) -> Feed:
        return {
            "input_ids": ids[:, past : past + new].copy(),
            "attention_mask": np.ones((1, past + new), np.int64),
        } | {name: tensor[:, :, :past].copy() for name, tensor in zip(names, cache, strict=True)}

    cache = session.run(list(map(present_name, names)), step([empty] * len(names), 0, max(CONTEXTS)))
    return {"": step(cache, 0, 128)} | {f"token_at_{n}": step(cache, n, 1) for n in CONTEXTS}


def smollm2(path: Path) -> Cases:
    package = importlib.metadata.distribution("onnxruntime-genai")
    builder = str(package.locate_file("onnxruntime_genai/models/builder.py"))
    weights = snapshot_download(REPOSITORY, allow_patterns=["*.json", "*.txt", "*.safetensors"])
    with tempfile.TemporaryDirectory() as folder:
        places = ["-i", weights, "-o", folder, "-c", f"{folder}/cache"]
        options = ["-p", "int4", "-e", "cpu", "--extra_options", "hf_token=false", "accuracy_level=4"]
        subprocess.run([sys.executable, builder, *places, *options], check=True)
        onnx.save(onnx.load(f"{folder}/model.onnx"), path)
    text = " ".join(samples.prose(first) for first in range(4))
    return steps(path, samples.tokens(REPOSITORY, [text], max(CONTEXTS) + 1)["input_ids"])


RECIPES: dict[str, Recipe] = {"smollm2_135m_q4": smollm2}
