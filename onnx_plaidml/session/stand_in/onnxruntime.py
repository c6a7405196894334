"""Found in place of onnxruntime by a process that has this folder on its path."""

import onnx_plaidml

onnx_plaidml.replace_onnxruntime()
