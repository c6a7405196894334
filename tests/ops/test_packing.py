import sys

import numpy as np
import pytest
from onnx.reference import ReferenceEvaluator

import onnx_plaidml
from onnx_plaidml import backend
from onnx_plaidml.ops.standard.gguf_blocks import _FORMATS
from tests.ops.versions import needs_all_opsets
from tests.support import assert_close, node_model, run_node


def packed_row(row, radix, size, word):
    """The whole row as one Python integer, cut into words."""
    width, stream = (radix**size - 1).bit_length(), 0
    for n, digit in enumerate(row.tolist()):
        stream += digit * radix ** (n % size) << n // size * width
    count = -(-(-(-len(row) // size) * width) // (8 * word.itemsize))
    return np.frombuffer(stream.to_bytes(count * word.itemsize, "little"), word)


def check_round_trip(x, radix, size, word, axis, engine="numpy"):
    by_bits = size == 1 and radix.bit_count() == 1
    options = {"bits": radix.bit_length() - 1} if by_bits else {"radix": radix, "group_size": size}
    options |= {"axis": axis, "engine": engine}
    (y,) = run_node("Pack", [x], 29, output_type=2 if word.itemsize == 1 else 12, **options)
    assert_close(y, np.apply_along_axis(packed_row, axis, x, radix, size, word))
    assert_close(run_node("Unpack", [y, np.int64(x.shape[axis])], 29, **options)[0], x)


@pytest.mark.parametrize("word", [np.dtype("u1"), np.dtype("<u4")], ids=str)
@pytest.mark.parametrize(
    ("radix", "size"),
    [*((2**bits, 1) for bits in range(1, 9)), (3, 5), (5, 3), (256, 4), (7, 12), (3, 39), (2, 62)],
)
def test_pack_and_unpack(radix, size, word):
    rng = np.random.default_rng([radix, size])
    for axis in (0, -1):
        x = rng.integers(0, radix, rng.integers(1, 90, 2), np.uint8)
        check_round_trip(x, radix, size, word, axis)


@pytest.mark.parametrize(("radix", "size"), [(8, 1), (3, 39)])
def test_codes_span_words(engine, radix, size):
    x = np.random.default_rng(0).integers(0, radix, (3, 101), np.uint8)
    check_round_trip(x, radix, size, np.dtype("<u4"), 1, engine)


def test_changing_lengths_share_a_compilation():
    rep = backend.prepare(node_model("Pack", [np.uint8([1])], 29, bits=3)[0], engine="numpy")
    for length in (50, 61, 77, 94):
        x = np.arange(length, dtype=np.uint8) % 7
        assert_close(rep.run([x])[0], packed_row(x, 8, 1, np.dtype("u1")))
    assert rep._runtime.compilations == 1


@pytest.mark.parametrize(
    ("options", "complaint"),
    [
        ({}, "either bits"),
        ({"bits": 2, "radix": 3}, "either bits"),
        ({"bits": 9}, "bits is 9"),
        ({"radix": 3, "group_size": 40}, "no int64"),
        ({"bits": 8}, "do not hold"),
    ],
)
def test_bad_attributes_are_refused(options, complaint):
    with pytest.raises(onnx_plaidml.ModelError, match=complaint):
        run_node("Unpack", [np.uint8([1]), np.int64(2)], 29, **options)


def random_blocks(format):
    values, size, _ = _FORMATS[format]
    x = np.random.default_rng(0).integers(0, 256, 12 * size, np.uint8)
    return node_model("DequantizePacked", [x], 29, format=format, shape=[3, 4 * values])


def check_blocks(format, engine):
    model, feeds = random_blocks(format)
    with np.errstate(all="ignore"):
        (want,) = ReferenceEvaluator(model).run(None, feeds)
    (got,) = backend.run_model(model, feeds, engine=engine)
    np.testing.assert_allclose(got, want, rtol=1e-6, atol=1e-37, strict=True)


@pytest.mark.parametrize("format", _FORMATS)
@needs_all_opsets
def test_gguf_formats_match_the_reference(format):
    check_blocks(format, "numpy")


@needs_all_opsets
def test_gguf_blocks_on_each_engine(engine):
    check_blocks("gguf:iq2_xxs", engine)


def test_without_a_codebook_prepare_says_what_to_install(monkeypatch):
    payload = np.zeros(50, np.uint8)
    model, _ = node_model("DequantizePacked", [payload], 29, format="gguf:iq1_s", shape=[256])
    monkeypatch.setitem(sys.modules, "gguf", None)
    with pytest.raises(onnx_plaidml.UnsupportedError, match="pip install gguf"):
        backend.prepare(model, engine="numpy")


def test_a_payload_of_the_wrong_length_is_refused():
    with pytest.raises(onnx_plaidml.ModelError, match="18 bytes"):
        run_node("DequantizePacked", [np.zeros(17, np.uint8)], 29, format="gguf:q4_0", shape=[32])
