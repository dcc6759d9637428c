"""Writes ONNX graphs and opens them in onnxruntime, without the `onnx` package."""
