"""The part of ONNX Runtime's transformer tools that Optimum imports for plain inference."""
