"""Where a stage would store `(codes - zero) * scale`, store the codes, and let its readers decode.

That quarters the memory traffic between the layers of a quantised network, and shows each product
that its factors are bytes. No value changes.
"""

import collections
import dataclasses
from collections.abc import Collection, Iterator, Sequence
from typing import NamedTuple

from onnx_plaidml.compiler.ir import values as v
from onnx_plaidml.compiler.ir.constants import is_constant
from onnx_plaidml.compiler.ir.decodings import BYTES, Affine, affine, flipped
from onnx_plaidml.compiler.ir.stages import Repeat, Stage, Step, stages_in
from onnx_plaidml.compiler.ir.values import Buffer, Value
from onnx_plaidml.compiler.lower.dataflow import Dataflow, cell_at
from onnx_plaidml.compiler.lower.integer_products import (
    as_integers,
    data_and_weights,
    with_plain_weights,
)
from onnx_plaidml.compiler.target import Target
from onnx_plaidml.dtypes import INT32

_LONGEST_PARAMETER = 8


class _Coded(NamedTuple):
    """A buffer whose cells are now codes in another."""

    writer: Stage
    form: Affine
    codes: Buffer

    def read(self, load: v.Load) -> Value | None:
        """None if the cell's own scale or zero point cannot be found."""
        form, writer = self.form, self.writer
        if any(parameter.indexes for parameter in form.parameters):
            cell = cell_at(load.address, writer.axes, writer.address, writer.buffer.size)
            if cell is None:
                return None
            scale = form.scale and v.substitute(form.scale, cell)
            form = form._replace(zero=v.substitute(form.zero, cell), scale=scale)
        return form._replace(codes=v.load(self.codes, load.address)).value

    def decoding(self) -> Stage:
        """The stage that fills the old buffer after all."""
        form = self.form._replace(codes=v.load(self.codes, self.writer.address))
        return dataclasses.replace(self.writer, value=form.value, reduction=None)


def keep_codes(steps: Sequence[Step], ports: Collection[Buffer], target: Target) -> list[Step]:
    """The steps on codes, with integer products wherever both factors are codes."""
    return list(_Pass(steps, steps, ports, target).steps())


def _is_slight(parameter: Value, stage: Stage) -> bool:
    """Whether it is as a scale or a zero point is: cheap, and shared by many cells."""
    is_shared = not stage.axes or not parameter.indexes.issuperset(stage.axes)
    return is_shared and len(v.subvalues(parameter)) <= _LONGEST_PARAMETER


class _Pass:
    def __init__(
        self,
        steps: Sequence[Step],
        program: Sequence[Step],
        ports: Collection[Buffer],
        target: Target,
    ) -> None:
        self._steps, self._program, self._ports, self._target = steps, program, ports, target
        self._flow = Dataflow(steps, program, ports)
        self._plain = {id(step) for step in steps if isinstance(step, Stage)}
        writes = collections.Counter(stage.buffer for stage in stages_in(program))
        self._changing = {
            buffer for buffer, count in writes.items() if count > (buffer not in ports)
        }
        self._coded: dict[Buffer, _Coded] = {}
        self._flipped: dict[Buffer, Buffer] = {}
        self._decoded: set[Buffer] = set()

    def steps(self) -> Iterator[Step]:
        for step in self._steps:
            if isinstance(step, Repeat):
                body = _Pass(step.body, self._program, self._ports, self._target).steps()
                yield step.with_body(body)
            elif isinstance(step, Stage):
                is_flipped = not self._flipped.keys().isdisjoint(step.buffers_read)
                stage = step.with_loads(self._unflipped) if is_flipped else step
                *before, stage = self._reading_codes(stage)
                yield from before
                yield from self._writing_codes(stage)
            else:
                yield step

    def _reading_codes(self, stage: Stage) -> list[Stage]:
        """A product of floats reads each cell too often to decode it every time."""
        read = [b for b in dict.fromkeys(x.buffer for x in stage.loads) if b in self._coded]
        decoding = self._decoding(stage, read)
        if not (factors := data_and_weights(stage)):
            return [with_plain_weights(decoding, self._target)]
        if integers := as_integers(decoding, self._flow.writers, self._target):
            return integers
        multiplied = {x.buffer for x in v.loads_in(*factors)}
        missing = [b for b in read if b in multiplied and b not in self._decoded]
        self._decoded.update(missing)
        stage = self._decoding(stage, [buffer for buffer in read if buffer not in multiplied])
        fillings = [self._coded[buffer].decoding() for buffer in missing]
        return [*fillings, with_plain_weights(stage, self._target)]

    def _decoding(self, stage: Stage, buffers: Collection[Buffer]) -> Stage:
        if not buffers:
            return stage
        return stage.with_loads(
            lambda x: (x.buffer in buffers and self._coded[x.buffer].read(x)) or x
        )

    def _writing_codes(self, stage: Stage) -> list[Stage]:
        old, readers = stage.buffer, self._free_readers(stage.buffer)
        if readers and old.dtype in BYTES:
            return [self._with_the_right_sign(stage, readers)]
        form = affine(stage.value)
        if not form or not readers or form.dtype != old.dtype or not self._lasts(form.parameters):
            return [stage]
        if not all(_is_slight(parameter, stage) for parameter in form.parameters):
            return [stage]
        others = self._multipliers(old)
        if others and not any(map(self._may_be_codes, others)):
            return [stage]
        if others:
            form = form.with_codes_as(self._target.rewrites.dot_operand)
        codes = form.codes
        is_there = isinstance(codes, v.Load) and not stage.reduction and self._lasts([codes])
        is_there = is_there and codes.sizes == (stage.address,)
        buffer = codes.buffer if is_there and isinstance(codes, v.Load) else None
        coded = _Coded(stage, form, buffer or Buffer(codes.dtype, old.size))
        if not all(coded.read(x) for reader in readers for x in reader.loads if x.buffer is old):
            return [stage]
        self._coded[old] = coded
        return [] if buffer else [dataclasses.replace(stage, buffer=coded.codes, value=codes)]

    def _with_the_right_sign(self, stage: Stage, readers: Sequence[Stage]) -> Stage:
        """Codes that products will take are stored as those want them, which saves a copy."""
        old, wanted = stage.buffer, self._target.rewrites.dot_operand
        decoders = (reader for reader in readers if affine(reader.value))
        others = (other for reader in decoders for other in self._multipliers(reader.buffer))
        if old.dtype == wanted or not any(map(self._may_be_codes, others)):
            return stage
        new = self._flipped[old] = Buffer(wanted, old.size)
        return dataclasses.replace(stage, buffer=new, value=flipped(stage.value, wanted))

    def _unflipped(self, load: v.Load) -> Value:
        new = self._flipped.get(load.buffer)
        return flipped(v.load(new, load.address), load.dtype) if new else load

    def _free_readers(self, buffer: Buffer) -> Sequence[Stage]:
        """None at all, unless each can be given another formula for the buffer's cells."""
        readers = self._flow.readers(buffer) if buffer in self._flow.writers else None
        are_free = all(id(x) in self._plain and buffer not in x.tables for x in readers or ())
        return readers if readers and are_free else ()

    def _multipliers(self, buffer: Buffer) -> list[Value]:
        """The other factors of the products that read it."""
        pairs = filter(None, map(data_and_weights, self._flow.readers(buffer) or ()))
        return [
            other
            for pair in pairs
            for factor, other in (pair, pair[::-1])
            if any(x.buffer is buffer for x in v.loads_in(factor))
        ]

    def _lasts(self, values: Sequence[Value]) -> bool:
        """Whether a later stage gets the same from these formulas."""
        is_fixed = self._changing.isdisjoint(load.buffer for load in v.loads_in(*values))
        return is_fixed and not any(value.is_variable for value in values)

    def _may_be_codes(self, factor: Value) -> bool:
        inside = factor.inside if isinstance(factor, v.Guarded) else factor
        if isinstance(inside, v.Load) and inside.buffer in self._flow.writers:
            inside = self._flow.writers[inside.buffer].value
        is_whole = inside.dtype == INT32 and is_constant(inside)
        return is_whole or affine(inside) is not None
