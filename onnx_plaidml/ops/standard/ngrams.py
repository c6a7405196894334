"""Counting n-grams."""

import itertools
from collections.abc import Sequence
from typing import Any

import numpy as np

from onnx_plaidml.dtypes import FLOAT32, INT64, STRING, Array
from onnx_plaidml.errors import ModelError
from onnx_plaidml.limits import require_room
from onnx_plaidml.ops.common.checks import require, require_one_of
from onnx_plaidml.ops.registry import host_step

_CROWDED = -2
_SPREAD = np.uint64(0x9E3779B97F4A7C15)


@host_step("TfIdfVectorizer", since=9)
def tf_idf_vectorizer(
    x: Array,
    *,
    max_gram_length: int,
    max_skip_count: int,
    min_gram_length: int,
    mode: str,
    ngram_counts: Sequence[int],
    ngram_indexes: Sequence[int],
    pool_int64s: Sequence[int] = (),
    pool_strings: Sequence[str] = (),
    weights: Sequence[float] = (),
    memo: dict[Any, Any],
) -> Array:
    require_one_of("mode", mode, ("TF", "IDF", "TFIDF"))
    require(x.ndim <= 2, f"X has rank {x.ndim}; expected 1 or 2")
    require(0 < min_gram_length <= max_gram_length, "the gram lengths must be positive, in order")
    require(max_skip_count >= 0, f"max_skip_count is {max_skip_count}; it cannot be negative")
    pool = pool_strings if x.dtype == STRING else pool_int64s
    require(pool, f"this input needs {'pool_strings' if x.dtype == STRING else 'pool_int64s'}")
    if not (is_text := x.dtype == STRING) and x.dtype.kind not in "iu":
        raise ModelError(f"X is {x.dtype}; expected text or integers")
    if is_text not in memo:
        memo[is_text] = _Pool(pool, ngram_counts, ngram_indexes, weights, is_text)
    grams: _Pool = memo[is_text]

    rows = np.atleast_2d(x)
    require_room((len(rows) or 1, grams.width), FLOAT32)
    counts = np.zeros(len(rows) * grams.width, FLOAT32)
    cells = grams.cells(rows, range(min_gram_length, max_gram_length + 1), max_skip_count)
    if mode == "IDF":
        counts[cells] = 1
    else:
        np.add.at(counts, cells, np.float32(1))
    if mode != "TF" and weights:
        counts[cells] *= grams.weights[cells % grams.width]
    return counts.reshape(*x.shape[:-1], grams.width)


class _Pool:
    """The n-grams as a tree. Each level is a sorted array of a parent's number and a token's."""

    def __init__(
        self,
        pool: Sequence[Any],
        starts: Sequence[int],
        columns: Sequence[int],
        weights: Sequence[float],
        is_text: bool,
    ) -> None:
        self._words = {word: n for n, word in enumerate(dict.fromkeys(pool))} if is_text else None
        self._integers = _Table(np.unique(np.array(() if is_text else pool, INT64)))
        tokens = self._numbered(np.array(pool, STRING if is_text else INT64))
        self._base = int(tokens.max()) + 2  # a token that is not in the pool, -1, is a digit too
        grams = []
        for n, (start, stop) in enumerate(itertools.pairwise((*starts, len(pool))), start=1):
            fits = 0 <= start <= stop <= len(pool) and (stop - start) % n == 0
            require(fits, "ngram_counts does not fit the pool")
            grams.append(tokens[start:stop].reshape(-1, n))
        total = sum(map(len, grams))
        require(len(columns) == total, f"ngram_indexes must have {total} values")
        require(min(columns, default=-1) >= 0, "ngram_indexes is empty or has a negative value")
        require(len(weights) in (0, total), f"weights must have {total} values")
        self.width = max(columns) + 1
        require_room([self.width], FLOAT32)
        self.weights = np.ones(self.width if weights else 0, FLOAT32)
        self.weights[list(columns[: len(weights)])] = weights

        self._levels: list[tuple[_Table, Array]] = []
        """With the column of the n-gram that ends at each node, or -1."""
        nodes, done = [np.zeros(len(each), INT64) for each in grams], 0
        for depth in range(max(n for n, each in enumerate(grams, 1) if len(each))):
            pairs = zip(nodes[depth:], grams[depth:], strict=True)
            keys = [node * self._base + each[:, depth] for node, each in pairs]
            table = _Table(np.unique(np.concatenate(keys)) if depth else np.arange(self._base - 1))
            nodes[depth:] = map(table.find, keys)
            ends = np.full(len(table.keys) + 1, -1)
            ends[nodes[depth]] = columns[done : (done := done + len(grams[depth]))]
            self._levels.append((table, ends))

    def cells(self, rows: Array, lengths: range, skips: int) -> Array:
        """The cell of the result for each occurrence of a pooled n-gram."""
        tokens, count, found = self._numbered(rows), rows.shape[1], [np.empty(0, INT64)]
        starts = np.arange(0, len(rows) * self.width, self.width)[:, None]
        for step in range(1, min(skips + 1, count) + 1):
            nodes = tokens
            for n, (table, ends) in enumerate(self._levels[: lengths.stop - 1]):
                if n:
                    nodes = table.find(nodes[:, :-step] * self._base + tokens[:, n * step :])
                if n + 1 in lengths and (n or step == 1):
                    columns = ends.take(nodes)
                    found.append((starts + columns)[columns >= 0])
        return np.concatenate(found)

    def _numbered(self, tokens: Array) -> Array:
        if self._words is None:
            return self._integers.find(tokens.astype(INT64, copy=False))
        numbers = map(self._words.get, tokens.ravel().tolist(), itertools.repeat(-1))
        return np.fromiter(numbers, INT64, tokens.size).reshape(tokens.shape)


class _Table:
    """Finds the positions of integers among sorted keys, or -1."""

    def __init__(self, keys: Array) -> None:
        self.keys = keys
        self._is_dense = bool(len(keys) and keys[0] >= 0 and keys[-1] < 8 * len(keys) + 65536)
        # A search mispredicts its branches, so most are answered by a hash table with no chains.
        self._shift = np.uint64(64 - (8 * len(keys) + 1).bit_length())
        slots = self._slots(keys)
        self._places = np.full(keys[-1] + 3 if self._is_dense else 1 << 64 - int(self._shift), -1)
        self._places[slots] = np.arange(len(keys))
        self._places[slots[self._places[slots] != np.arange(len(keys))]] = _CROWDED

    def find(self, wanted: Array) -> Array:
        places = self._places.take(self._slots(wanted), mode="clip")
        if not self._is_dense:
            is_crowded = places == _CROWDED
            places[is_crowded] = self.keys.searchsorted(wanted[is_crowded])
            places[self.keys.take(places, mode="clip") != wanted] = -1
        return places

    def _slots(self, keys: Array) -> Array:
        if self._is_dense:
            return keys + 1
        return (keys.view(np.uint64) * _SPREAD >> self._shift).view(INT64)
