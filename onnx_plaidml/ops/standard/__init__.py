"""The operators of ONNX's own domains: one module for each family."""
