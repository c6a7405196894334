"""The `ai.onnx.ml` domain. Where its specification is silent, onnxruntime decides."""
