"""Compute an output in the memory of an input that the caller has given up.

That pays where the output is the input with rows appended, or with a few cells overwritten. Both
then have one place, with spare rows, and the copy from the one to the other disappears.
"""

import dataclasses
from collections.abc import Collection, Sequence

from onnx_plaidml.compiler.ir import values as v
from onnx_plaidml.compiler.ir.module import Cache
from onnx_plaidml.compiler.ir.stages import Stage, Step
from onnx_plaidml.compiler.ir.values import Buffer
from onnx_plaidml.compiler.lower.places import Place
from onnx_plaidml.tile import Function, Program, ceil_divide, product
from onnx_plaidml.tile import tensors as t
from onnx_plaidml.tile.precision import is_narrow
from onnx_plaidml.tile.program import label
from onnx_plaidml.tile.sizes import estimate, strides_of

_MOST_SPARE_ROWS = 256
_MOST_SPARE_BYTES = 4 * 1024 * 1024


def caches_in(program: Program) -> list[Cache]:
    positions = {x: n for n, x in enumerate(program.inputs) if x.is_given_up}
    found: list[Cache] = []
    for number, output in enumerate(program.outputs if positions else ()):
        chain = [output]
        if isinstance(output, t.Scatter):
            chain.append(output.base)
        axis = None
        if isinstance(grown := chain[-1], t.Concat):
            axis = grown.axis
            chain.append(grown.pieces[0])
        *_, source = chain
        if not isinstance(source, t.Input) or source is output or source not in positions:
            continue
        # Appending leaves the old cells as they are, so only then may others read them.
        if isinstance(output, t.Concat) or all(_is_read_once(x, program) for x in chain[1:]):
            found.append(Cache(positions.pop(source), number, axis))
    return found


def _is_read_once(tensor: t.Tensor, program: Program) -> bool:
    reads = sum(user.operands.count(tensor) for user in program.users[tensor])
    return reads == 1 and tensor not in program.outputs


def place_for(output: t.Tensor, axis: int | None) -> Place:
    """Its room follows from the output's size, so most runs find the input laid out so."""
    shape = list(output.shape)
    if axis is not None:
        row = estimate(product(shape[:axis] + shape[axis + 1 :])) * output.dtype.itemsize
        rows = min(_MOST_SPARE_ROWS, 1 << (_MOST_SPARE_BYTES // max(row, 1) >> 1).bit_length())
        shape[axis] = ceil_divide(shape[axis], rows) * rows
    return Place(Buffer(output.dtype, product(shape)), 0, strides_of(tuple(shape)))


def with_rounded_rows(program: Program, caches: Sequence[Cache]) -> Program:
    """Round what enters a 16-bit cache, or its readers would need a float32 copy of all of it."""
    narrow = [cache.output for cache in caches if is_narrow(program.outputs[cache.output])]
    if not narrow:
        return program
    # The rule meets statements that are rebuilt on new operands, so it knows them by their source.
    sources = {program.inputs[cache.input] for cache in caches if cache.output in narrow}

    def rounded(x: t.Tensor) -> t.Tensor:
        return label(t.Elementwise(x.shape, x.dtype, Function.CAST, (x,)), x.origin)

    def rule(tensor: t.Tensor) -> t.Tensor:
        if isinstance(tensor, t.Concat) and tensor.pieces[0] in sources:
            return tensor.with_operands([tensor.pieces[0], *map(rounded, tensor.pieces[1:])])
        if isinstance(tensor, t.Scatter) and not sources.isdisjoint(
            [tensor.base, *tensor.base.operands[:1]]
        ):
            return dataclasses.replace(tensor, updates=rounded(tensor.updates))
        return tensor

    return program.rewritten(rule)


def without_idle_copies(steps: Sequence[Step], buffers: Collection[Buffer]) -> list[Step]:
    def is_idle(stage: Stage) -> bool:
        return stage.buffer in buffers and stage.value is v.load(stage.buffer, stage.address)

    return [step for step in steps if not (isinstance(step, Stage) and is_idle(step))]
