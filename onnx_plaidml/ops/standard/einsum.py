"""Einsum, as a chain of products of two operands."""

import collections
import itertools
import math
import re
from collections.abc import Collection, Sequence

from onnx_plaidml import tile
from onnx_plaidml.errors import LimitError
from onnx_plaidml.ops.common.checks import require
from onnx_plaidml.ops.common.precision import widen
from onnx_plaidml.ops.registry import operator
from onnx_plaidml.tile import Index, Read, Size, Tensor
from onnx_plaidml.tile.sizes import estimate

_TERM = re.compile(r"([A-Za-z]*)(\.\.\.)?([A-Za-z]*)")
_MOST_RIVALS = 8
"""The cheapest pair is sought among so many operands, since the search takes their square."""
_MOST_OPERANDS = 256


@operator("Einsum", since=12)
def einsum(*operands: Tensor, equation: str) -> Tensor:
    require(operands, "it has no inputs")
    if len(operands) > _MOST_OPERANDS:
        raise LimitError(f"it has {len(operands)} operands; at most {_MOST_OPERANDS} are possible")
    terms, output = _parse(equation, [x.rank for x in operands])
    indexes = _indexes(terms, operands)
    reads = [
        widen(x)[tile.broadcast_cell(x.shape, [indexes[label] for label in term])]
        for x, term in zip(operands, terms, strict=True)
    ]
    axes = [indexes[label] for label in output]
    if len(reads) > 1:
        # What only one operand has is summed before any product repeats it.
        reads = [_summed([read], _needed(axes, reads, [read])) for read in reads]
    while len(reads) > 2:
        pairs = itertools.combinations(reads[:_MOST_RIVALS], 2)
        pair = min(pairs, key=lambda pair: _cells(axes, reads, pair))
        product = _summed(pair, _needed(axes, reads, pair))
        reads = [read for read in reads if read not in pair] + [product]
    return tile.demote(_contracted(axes, reads), operands[0].dtype)


def _parse(equation: str, ranks: Sequence[int]) -> tuple[list[list[str]], list[str]]:
    """The labels of each operand's axes and of the result's. An ellipsis gets labels too."""
    left, arrow, right = equation.replace(" ", "").partition("->")
    texts = left.split(",")
    require(len(texts) == len(ranks), f"{equation!r} does not have {len(ranks)} operand(s)")
    hidden = [rank - len(text.replace("...", "")) for text, rank in zip(texts, ranks, strict=True)]
    unnamed = [f"dot{n}" for n in range(max(hidden))]
    terms = [_labels(t, unnamed[len(unnamed) - n :]) for t, n in zip(texts, hidden, strict=True)]
    for text, term, rank in zip(texts, terms, ranks, strict=True):
        require(len(term) == rank, f"the term {text!r} does not fit an operand of rank {rank}")
    uses = collections.Counter(label for term in terms for label in term)
    if not arrow:
        once = sorted(label for label, count in uses.items() if count == 1 and label not in unnamed)
        return terms, unnamed + once
    output = _labels(right, unnamed)
    require(len(set(output)) == len(output), f"the output {right!r} repeats a label")
    require(set(output) <= set(uses), f"the output {right!r} has a label that no operand has")
    return terms, output


def _labels(text: str, unnamed: Sequence[str]) -> list[str]:
    match = _TERM.fullmatch(text)
    require(match, f"{text!r} is not a term of letters with at most one ellipsis")
    assert match
    return [*match[1], *(unnamed if match[2] else ()), *match[3]]


def _indexes(terms: Sequence[Sequence[str]], operands: Sequence[Tensor]) -> dict[str, Index]:
    """An index for each label. An axis of size 1 broadcasts."""
    extents: dict[str, Size] = {}
    for term, x in zip(terms, operands, strict=True):
        for label, size in zip(term, x.shape, strict=True):
            known = extents.get(label, 1)
            sizes = tile.describe([known, size])
            require(1 in (known, size) or tile.same(known, size), f"{label!r} has sizes {sizes}")
            extents[label] = size if known == 1 else known
    return {label: Index(f"i_{label}", size) for label, size in extents.items()}


def _needed(axes: Sequence[Index], reads: Sequence[Read], group: Collection[Read]) -> list[Index]:
    """The indexes of a group of reads that the result or another read has too."""
    outside = {*axes, *(index for read in reads if read not in group for index in read.indexes)}
    return list(dict.fromkeys(i for read in group for i in read.indexes if i in outside))


def _cells(axes: Sequence[Index], reads: Sequence[Read], pair: Collection[Read]) -> int:
    return math.prod(estimate(index.extent) for index in _needed(axes, reads, pair))


def _summed(reads: Sequence[Read], kept: Sequence[Index]) -> Read:
    if len(reads) == 1 and len(kept) == len(reads[0].indexes):
        return reads[0]
    return _contracted(kept, reads)[kept]


def _contracted(axes: Sequence[Index], reads: Sequence[Read]) -> Tensor:
    if len(reads) == 2:
        return tile.sum_over(axes, reads[0] * reads[1])
    moves_only = set(reads[0].indexes) <= set(axes)
    return tile.view(axes, reads[0]) if moves_only else tile.sum_over(axes, reads[0])
