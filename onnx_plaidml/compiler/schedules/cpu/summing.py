"""The loops over a product's terms. A long sum goes in blocks, so that it keeps its digits.

A tile's sums fill the registers, so the blocks are added up in private memory.
"""

import contextlib
from collections.abc import Iterator, Sequence
from typing import NamedTuple

from onnx_plaidml import dtypes
from onnx_plaidml.compiler.ir import values as v
from onnx_plaidml.compiler.ir.kernel import KernelBuilder
from onnx_plaidml.tile import Index, Size, ceil_divide, least, product

_MOST_TERMS_IN_A_ROW = 1024
_TERMS_IN_A_BLOCK = 256


class Run(NamedTuple):
    """Terms along the last axis, for the caller to loop over."""

    outer: Sequence[Size]
    """The positions along the other axes."""
    start: Size
    length: Size
    limit: Size
    """The greatest `length` of any run."""


@contextlib.contextmanager
def runs(
    k: KernelBuilder, axes: Sequence[Index], sums: Sequence[v.Variable], unit: int = 1
) -> Iterator[Run]:
    """The body adds a run's terms to `sums`, which start at 0 and end as the whole sums.

    Each position stands for `unit` terms.
    """
    most = max(1, _TERMS_IN_A_BLOCK // unit)
    *outer, last = axes
    if not dtypes.is_float(sums[0].dtype) or _has_at_most(axes, _MOST_TERMS_IN_A_ROW // unit):
        with k.loops(outer) as positions:
            yield Run([*positions.values()], 0, last.extent, last.extent)
        return
    lanes, zero = sums[0].lanes, v.literal(0, sums[0].dtype)
    wholes = k.private(zero.dtype, len(sums) * lanes)
    for n in range(len(sums)):
        k.store(wholes, n * lanes, zero, lanes)
    # The axes after `cut` fit in one block, and `cut` itself is split.
    cut = min(n for n in range(len(axes)) if _has_at_most(axes[n + 1 :], 2 * most))
    split, inside = axes[cut], axes[cut + 1 :]
    count = max(1, most // int(product(axis.extent for axis in inside)))
    with k.loops(axes[:cut]) as before, k.loop("block", ceil_divide(split.extent, count)) as block:
        start = block * count
        length = count if split.extent % count == 0 else least(split.extent - start, count)
        if split is last:
            yield Run([*before.values()], start, length, count)
        else:
            with k.loop(split.name, length, count) as step, k.loops(inside[:-1]) as after:
                position = k.let(split.name, start + step, split.extent)
                cell = [*before.values(), position, *after.values()]
                yield Run(cell, 0, last.extent, last.extent)
        for n, total in enumerate(sums):
            k.store(wholes, n * lanes, v.load(wholes, n * lanes, lanes) + total)
            k.assign(total, zero)
    for n, total in enumerate(sums):
        k.assign(total, v.load(wholes, n * lanes, lanes))


def _has_at_most(axes: Sequence[Index], terms: int) -> bool:
    count = product(axis.extent for axis in axes)
    return isinstance(count, int) and count <= terms
