import numpy as np
import pytest

from onnx_plaidml import Error
from tests.ops.microsoft.properties import like_onnxruntime, run_node
from tests.support import random


@like_onnxruntime("SimplifiedLayerNormalization")
def test_simplified_layer_normalization(draw):
    dtype, axis = draw.pick(np.float32, np.float32, np.float16), draw.pick(-1, 2, 1)
    shape = draw.size(), draw.pick(1, 3), draw.pick(1, 8, 37)
    inputs = [draw.floats(*shape, dtype=dtype), draw.weights(*shape[axis:], dtype=dtype)]
    options = {"axis": axis, "epsilon": draw.maybe(0.1), "outputs": draw.pick(1, 2)}
    return inputs, options | {"domain": "", "opset": draw.pick(14, 21)}


@like_onnxruntime("SkipSimplifiedLayerNormalization")
def test_skip_simplified_layer_normalization(draw):
    dtype, width = draw.pick(np.float32, np.float32, np.float16), draw.pick(2, 8, 37)
    batch, tokens = draw.size(), draw.size()
    shape = batch, tokens, width
    shapes = draw.pick(
        (shape, shape), (shape, (1, *shape[1:])), (shape, shape[1:]), [shape[1:]] * 2
    )
    gamma, bias = (draw.weights(width, dtype=dtype) for _ in range(2))
    inputs = [*(draw.floats(*each, dtype=dtype) for each in shapes), gamma, draw.maybe(bias)]
    return inputs, {"epsilon": draw.maybe(0.1), "outputs": draw.pick(1, 4)}


def tokens(draw):
    """Word numbers, segment numbers and a mask, of which the last two may be None."""
    shape = draw.size(), draw.size()
    segments, mask = (draw.maybe(draw.integers(0, 1, *shape)) for _ in range(2))
    return draw.integers(0, 10, *shape), segments, mask


@like_onnxruntime("EmbedLayerNormalization")
def test_embed_layer_normalization(draw):
    (ids, segments, mask), width = tokens(draw), draw.pick(4, 19)
    tables = [draw.weights(rows, width) for rows in (11, 5, 2)]
    tables[2] = None if segments is None else tables[2]
    places = draw.maybe(draw.integers(0, 4, draw.pick(1, len(ids)), ids.shape[1]))
    inputs = [ids, segments, *tables, draw.weights(width), draw.weights(width), mask, places]
    return inputs, {"epsilon": draw.maybe(0.1), "outputs": draw.pick(2, 3)}


@like_onnxruntime("QEmbedLayerNormalization")
def test_quantized_embed_layer_normalization(draw):
    (ids, segments, mask), width = tokens(draw), draw.pick(4, 19)
    dtype, shapes = (
        draw.pick(np.uint8, np.int8),
        [(11, width), (5, width), (2, width), [width], [width]],
    )
    codes = [draw.fixed_codes(dtype, *shape) for shape in shapes]
    scales, zeros = [draw.scales() for _ in shapes], [draw.fixed_codes(dtype) for _ in shapes]
    if segments is None:
        codes[2] = scales[2] = zeros[2] = None
    return [ids, segments, *codes, mask, *scales, *zeros], {"epsilon": 1e-3, "outputs": 2}


@pytest.mark.parametrize(
    ("ids", "complaint"),
    [([7], "input_ids is out of range"), ([-1], "input_ids is out"), ([0] * 4, "more tokens")],
)
def test_a_token_without_an_embedding_fails_the_run(ids, complaint, engine):
    inputs = [np.int32([ids]), None, random(7, 4), random(3, 4), None, random(4), random(4)]
    with pytest.raises(Error, match=complaint):
        run_node("EmbedLayerNormalization", inputs, engine=engine)
