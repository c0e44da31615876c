"""Models that run on ONNX Runtime in this process."""
