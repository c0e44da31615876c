"""Every ONNX Runtime call. Only `export` imports torch, and it runs in its own process."""
