"""Stored plans are data, and give back exactly what went in."""

import json
import struct

import ml_dtypes
import numpy as np
import onnx
import pytest

from onnx_plaidml import blobs, tile
from onnx_plaidml.digests import digest
from onnx_plaidml.engines.numpy import Interpreter
from onnx_plaidml.plan.stored.records import Unreadable, Unstorable, dumped, loaded
from onnx_plaidml.tile.integers import evaluate
from onnx_plaidml.tile.sizes import Dimensions
from tests.support import random

LARGE = random(300, 200)
VALUES = [
    *(0, False, 0.0, -0.0, 1, True, 1.0, "1", b"1", 2**80, float("nan"), None, "\udcff\0é"),
    *((1, 2), [2, 1], {1: 2}, {2: 1}, frozenset({1, 2}), np.float32(1), np.dtype("int8")),
    *(np.zeros((0, 5)), np.zeros((5, 0)), np.zeros(()), np.zeros(2, "int32"), np.zeros(1, "int64")),
    *(np.ones(3, ml_dtypes.bfloat16), np.ones(3, ml_dtypes.int4), np.ones(3, ml_dtypes.uint4)),
    *(np.array([["a", "b"]], object), np.broadcast_to(np.float32([1, 2]), (10**9, 2))),
    *((0.0,) * 99, (-0.0,) * 99, (0,) * 99),
    *(LARGE, LARGE.T, LARGE[:3], tile.Function.ADD, tile.Function.MUL),
]


def test_types_have_one_digest_each():
    kinds = set(map(onnx.helper.tensor_dtype_to_np_dtype, onnx.helper.get_all_tensor_dtypes()))
    assert len(set(map(digest, kinds))) == len(kinds)
    assert digest(np.dtype(np.longlong)) == digest(np.dtype(np.int64))


def test_values_come_back_and_their_digests_tell_them_apart():
    back = loaded(dumped(VALUES))
    assert list(map(type, back)) == list(map(type, VALUES))
    assert list(map(digest, back)) == list(map(digest, VALUES))
    assert len(set(map(digest, VALUES))) == len(VALUES)
    np.testing.assert_array_equal(back[-4], LARGE.T)


def test_views_of_a_blob_share_it(folder):
    whole = blobs.kept(LARGE)
    views = [whole, whole.T, whole[::-1], whole[1:], whole[:-1], whole[:2]]
    for got, want in zip(loaded(dumped(views)), views, strict=True):
        np.testing.assert_array_equal(got, want)
        assert digest(got) == digest(want)
    assert len(set(map(digest, views))) == len(views)
    assert len(list(folder.rglob("*.blob"))) == 1


def test_sizes_come_back_with_their_conditions():
    dimensions = Dimensions()
    n, m = dimensions.new(12), dimensions.new(5)
    assert n * m > 50
    assert not n % 4
    size = tile.least(n // m, 3) * n + m % 2
    other, back = loaded(dumped((dimensions, size)))
    for sizes in ({"N0": a, "N1": b} for a in range(1, 20) for b in range(1, 9)):
        assert other.completed(sizes) == dimensions.completed(sizes)
        assert evaluate(back, sizes) == evaluate(size, sizes)
    n, m = map(other.symbol, dimensions.examples)
    assert back == tile.least(n // m, 3) * n + m % 2


def test_a_program_may_be_deeper_than_the_stack():
    y = x = tile.placeholder("x", [2], np.dtype("int64"))
    for _ in range(3000):
        y = y + x
    [result] = Interpreter({}).run(loaded(dumped(tile.Program((x,), (y,)))), [np.int64([1, 2])])
    assert result.tolist() == [3001, 6002]


@pytest.mark.parametrize("value", [print, lambda: 0, object(), pytest.approx(1), Unstorable()])
def test_code_and_strange_objects_are_not_stored(value):
    with pytest.raises(Unstorable, match="not data"):
        dumped([value])


@pytest.mark.parametrize(
    "kind",
    [
        "builtins print",
        "collections OrderedDict",
        "onnx_plaidml.limits Limits tensor_bytes",
        "onnx_plaidml.plan.stored.records loaded",
        "onnx_plaidml.plan.stored.records Unstorable",
        "onnx_plaidml.tile.program Program inputs",
        "onnx_plaidml.plan.nowhere Thing",
        "array",
        "",
    ],
)
def test_data_can_name_only_the_parts_of_a_plan(kind, capsys):
    table = json.dumps([1, 0, [kind], [], ["text", [0, 0]]]).encode()
    with pytest.raises(Unreadable):
        loaded(struct.pack("<Q", len(table)) + table)
    assert not capsys.readouterr().out


def test_cut_data_is_unreadable():
    data = dumped([np.arange(4), "text"])
    for size in range(len(data)):
        with pytest.raises(Unreadable):
            loaded(data[:size])
