"""The operators in scikit-learn's text pipelines."""

import functools
from collections.abc import Iterator, Sequence
from typing import Any

import numpy as np

from onnx_plaidml.dtypes import INT32, STRING, UINT32, Array
from onnx_plaidml.limits import require_room
from onnx_plaidml.ops.common.checks import require
from onnx_plaidml.ops.common.extras import imported
from onnx_plaidml.ops.microsoft.shared import DOMAIN
from onnx_plaidml.ops.registry import register
from onnx_plaidml.ops.standard.strings import compiled, utf8

_START, _END = "\x02", "\x03"
_CONTINUATIONS = range(0x80, 0xC0)
"""The bytes of a UTF-8 character after its first."""


@register(
    "Tokenizer",
    1,
    domain=DOMAIN,
    on_host=True,
    import_extra=lambda node: imported("re2", "google-re2"),
)
def tokenizer(
    x: Array,
    *,
    mark: int,
    mincharnum: int,
    pad_value: str,
    separators: Sequence[str] = (),
    tokenexp: str = "",
) -> Array:
    require(x.dtype == STRING and x.ndim in (1, 2), "X must be strings of shape [C] or [N, C]")
    require(bool(separators) != bool(tokenexp), "it needs either separators or tokenexp")
    if not x.size:
        return x.copy()
    if tokenexp == "." or tuple(separators) == ("",):
        require(mincharnum <= 1, f"mincharnum is {mincharnum}, but each token is one character")
        rows = list(map(list, x.flat))
    elif tokenexp:
        rows = [list(_matches(_longest(tokenexp), text, mincharnum)) for text in x.flat]
    else:
        rows = [[text] for text in x.flat]
        for pattern in map(_longest, separators):
            rows = [[p for text in row for p in _between(pattern, text)] for row in rows]
            rows = [[text for text in row if len(text) >= mincharnum] for row in rows]
    rows = [[_START, *row, _END] for row in rows] if mark and any(rows) else rows
    width = max(map(len, rows))
    require_room((*x.shape, width), STRING)
    padded = [row + [pad_value] * (width - len(row)) for row in rows]
    return np.array(padded, STRING).reshape(*x.shape, width)


@functools.lru_cache(64)
def _longest(pattern: str) -> Any:
    return compiled(pattern, longest_match=True)


def _matches(pattern: Any, text: str, fewest: int) -> Iterator[str]:
    data, position = utf8(text), 0
    while found := pattern.search(data, position):
        start, position = found.span()
        if len(token := data[start:position].decode(errors="surrogateescape")) >= max(1, fewest):
            yield token
        elif start == len(data):
            return
        else:  # the search goes on after the match's first character
            position = start + len(
                utf8(data[start : start + 4].decode(errors="surrogateescape")[0])
            )


def _between(pattern: Any, text: str) -> Iterator[str]:
    data, position = utf8(text), 0
    for found in pattern.finditer(data):
        if found.start() == found.end() < len(data) and data[found.end()] in _CONTINUATIONS:
            continue  # an empty match must not cut a character in two
        yield data[position : found.start()].decode(errors="surrogateescape")
        position = found.end()
    yield data[position:].decode(errors="surrogateescape")


@register("MurmurHash3", 1, domain=DOMAIN, on_host=True)
def murmur_hash(x: Array, *, positive: int = 1, seed: int = 0) -> Array:
    """The 32-bit form, of each string's UTF-8 or each number's bytes."""
    keys = [utf8(item) if x.dtype == STRING else item.tobytes() for item in x.flat]
    lengths = np.array(list(map(len, keys)), UINT32)
    hashes = np.empty(len(keys), UINT32)
    for length in np.unique(lengths).tolist():
        places = np.flatnonzero(lengths == length)
        padded = b"".join(keys[n] + bytes(4 - length % 4) for n in places)
        hashes[places] = _hashed(
            np.frombuffer(padded, "<u4").reshape(len(places), -1), length, seed
        )
    return hashes.view(UINT32 if positive else INT32).reshape(x.shape)


def _hashed(words: Array, length: int, seed: int) -> Array:
    """Of keys of one length. The last word of each is filled with zeros."""

    def rotated(bits: Array, count: int) -> Array:
        return bits << count | bits >> (32 - count)

    *whole, tail = (rotated(words * 0xCC9E2D51, 15) * 0x1B873593).T
    state = np.full(len(words), seed % 2**32, UINT32)
    for word in whole:
        state = rotated(state ^ word, 13) * 5 + 0xE6546B64
    state ^= tail ^ length
    for shift, factor in (16, 0x85EBCA6B), (13, 0xC2B2AE35), (16, 1):
        state = (state ^ state >> shift) * factor
    return state
