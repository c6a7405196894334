"""Which stage writes the cell that a load reads, and who else reads it."""

import collections
import dataclasses
from collections.abc import Collection, Sequence

from onnx_plaidml import dtypes
from onnx_plaidml.compiler.ir import values as v
from onnx_plaidml.compiler.ir.stages import Stage, Step, stages_in
from onnx_plaidml.compiler.ir.values import Buffer, Value, is_call
from onnx_plaidml.tile import Function, Index, Size, total
from onnx_plaidml.tile.algebra import Remainder, bounds, coefficient
from onnx_plaidml.tile.integers import Poly, as_poly, indexes_in
from onnx_plaidml.tile.sizes import agree, estimate


class Dataflow:
    """For one list of steps: the whole program, or the body of a Repeat in it."""

    def __init__(
        self, steps: Sequence[Step], program: Sequence[Step], ports: Collection[Buffer]
    ) -> None:
        self._ports = ports
        self._readers: dict[Buffer, list[Stage]] = collections.defaultdict(list)
        writes: collections.Counter[Buffer] = collections.Counter()
        for stage in stages_in(program):
            writes[stage.buffer] += 1
            for buffer in stage.buffers_read:
                self._readers[buffer].append(stage)
        self.writers = {
            s.buffer: s for s in steps if isinstance(s, Stage) and writes[s.buffer] == 1
        }
        """For the buffers that one plain stage writes, in the order of the steps."""

    def readers(self, buffer: Buffer) -> list[Stage] | None:
        """None if the caller reads it too."""
        return None if buffer in self._ports else self._readers[buffer]

    def only_reader(self, buffer: Buffer) -> Stage | None:
        readers = self.readers(buffer)
        return readers[0] if readers and len(readers) == 1 else None

    def source(self, value: Value, along: Index | None = None) -> Stage | None:
        """If `value` is a load, the stage for that one cell, with the value that memory gets.

        It may have a reduction only if `along` is given, which then counts the terms.
        """
        if not isinstance(value, v.Load) or not (stage := self.writers.get(value.buffer)):
            return None
        reduction = stage.reduction
        if reduction and (along is None or len(reduction.axes) > 1):
            return None
        cell = cell_at(value.address, stage.axes, stage.address, stage.buffer.size)
        if cell is None:
            return None
        if reduction and along is not None:
            if not agree(reduction.axes[0].extent if reduction.axes else 1, along.extent):
                return None
            cell |= dict.fromkeys(reduction.axes, along)
        stage = stage.at(cell)
        return dataclasses.replace(stage, value=as_stored(stage.value, stage.buffer))


def as_stored(value: Value, buffer: Buffer) -> Value:
    """A store rounds a 16-bit float."""
    is_rounded = isinstance(value, v.Load | v.Literal) or is_call(value, Function.CAST)
    if dtypes.widened(buffer.dtype) == buffer.dtype or is_rounded:
        return v.cast(value, buffer.dtype)
    return v.Call(Function.CAST, buffer.dtype, (value,))


def cell_at(
    wanted: Size, axes: Sequence[Index], address: Size, size: Size
) -> dict[Index, Size] | None:
    """The positions at which `address` is `wanted`, if it visits each of `size` cells once."""
    strides = {axis: step for axis in axes if (step := coefficient(address, axis)) is not None}
    if len(strides) < len(axes) or address != total(a * step for a, step in strides.items()):
        return None
    # While an open size is 1, two strides tie. That size's axis is the inner one.
    order = sorted(axes, key=lambda a: (estimate(strides[a]), estimate(a.extent), -axes.index(a)))
    steps = [*(strides[axis] for axis in order), size]
    if steps[0] != 1 or 0 in steps:
        return None
    cell: dict[Index, Size] = {}
    for axis, step, following in zip(order, steps, steps[1:], strict=False):
        base = following // step
        if base * step != following or not agree(base, axis.extent):
            return None
        cell[axis], wanted = (wanted, 0) if axis is order[-1] else _last_digit(wanted, base)
    return cell


def _last_digit(number: Size, base: Size) -> tuple[Size, Size]:
    """And the other digits."""
    digit = number % base
    atom = next(digit.atoms()) if isinstance(digit, Poly) else None
    if isinstance(atom, Remainder) and digit == as_poly(atom) and atom.right == base:
        low, high = bounds(atom.left)
        if low == 0 and high is not None and not indexes_in(high) and agree(high + 1, base):
            return atom.left, (number - atom.left) // base
    return digit, number // base
