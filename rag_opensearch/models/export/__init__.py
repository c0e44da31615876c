"""Exports checkpoints to ONNX with optimum, and checks each result against torch."""
