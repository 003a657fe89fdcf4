"""The networks of bench/cuda.py, with random weights, so that nothing is downloaded."""

import sys
from pathlib import Path

import numpy as np
import torch
import transformers

from bench.cuda import NETWORKS, inputs_of
from bench.export import networks


def build(name: str) -> torch.nn.Module:
    if name != "minilm":
        return networks.timm_network(NETWORKS[name])
    sizes = {"hidden_size": 384, "num_hidden_layers": 6, "num_attention_heads": 12, "intermediate_size": 1536}
    encoder = transformers.BertModel(transformers.BertConfig(**sizes), add_pooling_layer=False)
    networks.randomize_zeros(encoder)
    return networks.Named(encoder, inputs_of(name, 1), ["last_hidden_state"]).eval()


def main(folder: Path, names: list[str]) -> None:
    folder.mkdir(parents=True, exist_ok=True)
    for name in names or NETWORKS:
        torch.manual_seed(0)
        network, feed = build(name), inputs_of(name, 2)
        axes = {key: {0: "batch"} for key in [*feed, "output"]}
        networks.export(network, folder / f"{name}.onnx", feed, ["output"], axes)
        torch.save(network, folder / f"{name}.pt")
        with torch.no_grad():
            output = network(*map(torch.from_numpy, inputs_of(name, 1).values()))
        np.save(folder / f"{name}.npy", (output[0] if isinstance(output, tuple) else output).numpy())


if __name__ == "__main__":
    main(Path(sys.argv[1]), sys.argv[2:])
