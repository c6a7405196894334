"""Counting n-grams."""

import itertools
from collections.abc import Iterator, Mapping, Sequence
from typing import Any

import numpy as np

from onnx_plaidml.dtypes import FLOAT32, STRING, Array
from onnx_plaidml.limits import require_room
from onnx_plaidml.ops.common.checks import require, require_one_of
from onnx_plaidml.ops.registry import host_step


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
) -> Array:
    require_one_of("mode", mode, ("TF", "IDF", "TFIDF"))
    require(x.ndim <= 2, f"X has rank {x.ndim}; expected 1 or 2")
    require(0 < min_gram_length <= max_gram_length, "the gram lengths must be positive, in order")
    require(max_skip_count >= 0, f"max_skip_count is {max_skip_count}; it cannot be negative")
    pool = pool_strings if x.dtype == STRING else pool_int64s
    require(pool, f"this input needs {'pool_strings' if x.dtype == STRING else 'pool_int64s'}")
    grams = _pooled_grams(pool, ngram_counts)
    require(len(ngram_indexes) == len(grams), f"ngram_indexes must have {len(grams)} values")
    require(min(ngram_indexes, default=-1) >= 0, "ngram_indexes is empty or has a negative value")
    require(x.dtype == STRING or x.dtype.kind in "iu", f"X is {x.dtype}; expected text or integers")
    require(len(weights) in (0, len(grams)), f"weights must have {len(grams)} values")

    columns = dict(zip(grams, ngram_indexes, strict=True))
    lengths = range(min_gram_length, min(max_gram_length, len(ngram_counts)) + 1)
    rows = np.atleast_2d(x).tolist()
    require_room((len(rows) or 1, max(ngram_indexes) + 1), FLOAT32)
    counts = np.zeros((len(rows), max(ngram_indexes) + 1), np.float32)
    for row, tokens in zip(counts, rows, strict=True):
        np.add.at(row, np.fromiter(_found(tokens, columns, lengths, max_skip_count), np.int64), 1)
    if mode == "IDF":
        counts = np.minimum(counts, 1)
    if mode != "TF" and weights:
        counts[:, ngram_indexes] *= np.array(weights, np.float32)
    return counts if x.ndim == 2 else counts[0]


def _pooled_grams(pool: Sequence[Any], starts: Sequence[int]) -> list[tuple[Any, ...]]:
    """The pool holds all 1-grams from `starts[0]`, all 2-grams from `starts[1]`, and so on."""
    grams = []
    for n, (start, stop) in enumerate(itertools.pairwise((*starts, len(pool))), start=1):
        fits = 0 <= start <= stop <= len(pool) and (stop - start) % n == 0
        require(fits, "ngram_counts does not fit the pool")
        grams += [tuple(pool[first : first + n]) for first in range(start, stop, n)]
    return grams


def _found(
    tokens: Sequence[Any], columns: Mapping[tuple[Any, ...], int], lengths: range, skips: int
) -> Iterator[int]:
    """The column of each pooled n-gram among the tokens, once for each occurrence."""
    for n in lengths:
        widest = 1 if n == 1 else min(skips + 1, len(tokens))
        for step in range(1, widest + 1):
            grams = zip(*(tokens[k * step :] for k in range(n)), strict=False)
            yield from (columns[gram] for gram in grams if gram in columns)
