"""Turns PyTorch networks into ONNX files."""

import shutil
import tempfile
from collections.abc import Iterable, Mapping, Sequence
from pathlib import Path
from typing import Any

import timm
import torch

from bench.export.samples import imagenet_images, unit_images
from bench.store import Array, Feed

OPSET = 18


def calibrate(network: torch.nn.Module, images: Array) -> None:
    """Sets the batch norms from real images, so that random weights give a trained range."""
    norms = [m for m in network.modules() if isinstance(m, torch.nn.modules.batchnorm._BatchNorm)]
    network.eval()
    if not norms:
        return
    with torch.no_grad():
        for norm in norms:
            norm.train()
            norm.momentum = 1.0
            # A positive shift keeps a deep random network from amplifying rounding errors.
            norm.weight.uniform_(0.4, 0.8)
            norm.bias.normal_(0.4, 0.2)
        network(torch.from_numpy(images))
        for norm in norms:
            norm.running_var.clamp_(min=0.1 * float(norm.running_var.mean()))
    network.eval()


class Named(torch.nn.Module):
    """Takes inputs in order, gives them to a network by name, and returns the chosen outputs."""

    def __init__(self, network: torch.nn.Module, inputs: Iterable[str], outputs: Iterable[str]):
        super().__init__()
        self.network, self.inputs, self.outputs = network, list(inputs), list(outputs)

    def forward(self, *tensors: torch.Tensor) -> tuple[torch.Tensor, ...]:
        result = self.network(**dict(zip(self.inputs, tensors, strict=True)))
        return tuple(result[name] for name in self.outputs)


def randomize_zeros(network: torch.nn.Module) -> None:
    """Biases and some heads start at zero: exporters would drop them, and checks be blind."""
    with torch.no_grad():
        for parameter in network.parameters():
            if not parameter.any():
                parameter.normal_(0, 0.02)


def export(
    network: torch.nn.Module,
    path: Path,
    feed: Feed,
    outputs: Sequence[str],
    axes: Mapping[str, Mapping[int, str]] | None = None,
    dynamo: bool = False,
) -> None:
    """The default is the TorchScript exporter, which made most of the files in use."""
    options: dict[str, Any] = {"dynamic_axes": axes}
    tensors = tuple(torch.from_numpy(array) for array in feed.values())
    if dynamo:
        shapes = torch.export.ShapesCollection()
        for name, tensor in zip(feed, tensors, strict=True):
            shapes[tensor] = dict.fromkeys((axes or {}).get(name, {}), torch.export.Dim.DYNAMIC)
        options = {"dynamic_shapes": shapes.dynamic_shapes(network, tensors), "verbose": False}
    with torch.no_grad():
        torch.onnx.export(
            network.eval(),
            tensors,
            path,
            input_names=list(feed),
            output_names=outputs,
            opset_version=OPSET,
            external_data=False,
            dynamo=dynamo,
            **options,
        )


def timm_network(architecture: str, pretrained: bool = False, **options: Any) -> torch.nn.Module:
    network = timm.create_model(architecture, pretrained=pretrained, exportable=True, **options)
    if not pretrained:
        randomize_zeros(network)
        calibrate(network, imagenet_images(8, 160, 160))
    return timm.utils.reparameterize_model(network.eval())


def export_ultralytics(config: str, path: Path, **options: Any) -> None:
    """Builds the network from its configuration, with no download, and uses its own exporter."""
    from ultralytics import YOLO  # Late, since importing it patches PyTorch.

    yolo = YOLO(config)
    # Untrained scores all nearly tie at about 0.0001, where fast sigmoids keep only three digits.
    for name, layer in yolo.model.model[-1].named_modules():
        if "cv3." in name and isinstance(layer, torch.nn.Conv2d) and layer.bias is not None:
            torch.nn.init.normal_(layer.weight, std=0.1)
            torch.nn.init.constant_(layer.bias, -5)
    calibrate(yolo.model, unit_images(4, 320, 320))
    with tempfile.TemporaryDirectory() as folder:
        yolo.model.pt_path = str(Path(folder) / "model.pt")
        shutil.move(yolo.export(format="onnx", opset=OPSET, **options), path)
