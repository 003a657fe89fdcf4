"""Benchmarks of Tercel against ONNX Runtime and OpenVINO."""

import os

os.environ["ORT_DISABLE_TELEMETRY"] = "1"
