"""Does one job with onnxslim or ONNX Runtime's quantizer, on one thread, and prints its CPU seconds.

It runs in the exporters' environment: `python -m bench.tools_peer JOB MODEL OUT [SAMPLE.npz ...]`.
"""

import logging
import sys
from collections.abc import Iterator
from pathlib import Path

import numpy as np
import onnx
import onnxruntime
import onnxslim
from onnxruntime import quantization
from onnxruntime.quantization.matmul_nbits_quantizer import MatMulNBitsQuantizer

from bench.store import Feed
from bench.timing import least_cpu_seconds


class OneThread(onnxruntime.SessionOptions):
    """The tools make their own sessions, whose spinning threads would count as work."""

    def __init__(self) -> None:
        super().__init__()
        self.intra_op_num_threads = 1


class Samples(quantization.CalibrationDataReader):
    def __init__(self, paths: list[str]) -> None:
        self.feeds: Iterator[Feed] = (dict(np.load(path)) for path in paths)

    def get_next(self) -> Feed | None:
        return next(self.feeds, None)


def work(job: str, model: str, out: str, samples: list[str]) -> None:
    if job == "optimize":
        onnxslim.slim(model, out)
    elif job == "static":
        # In an older opset, its scales for each channel make an invalid model.
        if onnx.load(model, load_external_data=False).opset_import[0].version < 13:
            onnx.save(onnx.version_converter.convert_version(onnx.load(model), 13), out)
            model = out
        quantization.quant_pre_process(model, out, skip_symbolic_shape=True)
        quantization.quantize_static(
            Path(out), out, Samples(samples), per_channel=True, activation_type=quantization.QuantType.QUInt8
        )
    elif job == "dynamic":
        quantization.quantize_dynamic(model, out, per_channel=True)
    else:
        quantizer = MatMulNBitsQuantizer(model, block_size=32)
        quantizer.process()
        quantizer.model.save_model_to_file(out)


if __name__ == "__main__":
    logging.disable(logging.WARNING)
    onnxruntime.SessionOptions = OneThread
    print(least_cpu_seconds(lambda: work(sys.argv[1], sys.argv[2], sys.argv[3], sys.argv[4:])))
