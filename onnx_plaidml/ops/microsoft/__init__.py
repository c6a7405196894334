"""onnxruntime's operators, written on top of the standard ones."""
