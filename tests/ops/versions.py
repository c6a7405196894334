"""For tests whose oracle is onnx itself."""

import onnx
import pytest

from onnx_plaidml.ops.registry import REVIEWED_OPSETS

needs_all_opsets = pytest.mark.skipif(
    onnx.defs.onnx_opset_version() < REVIEWED_OPSETS[""],
    reason="this onnx lacks the newest operators, or their corrected reference",
)
