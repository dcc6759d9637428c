"""Recurrent networks: trained with torch, stored as ONNX, run by onnxruntime."""
