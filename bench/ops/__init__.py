"""Times single operators against ONNX Runtime."""
