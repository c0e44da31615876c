"""Writes a model's ONNX graphs straight from its safetensors weights, without torch."""
