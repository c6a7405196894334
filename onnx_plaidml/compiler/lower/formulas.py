"""Turn a Tile program into stages, folding whatever is not stored into its reader's formula."""

from __future__ import annotations

import dataclasses
from collections.abc import Iterator, Mapping, Sequence
from typing import Any

from onnx_plaidml import dtypes
from onnx_plaidml.compiler.ir import values as v
from onnx_plaidml.compiler.ir.stages import (
    OrderedStage,
    Ranking,
    Reduction,
    Repeat,
    Scattering,
    Stage,
    Step,
)
from onnx_plaidml.compiler.ir.values import Buffer, Value
from onnx_plaidml.compiler.lower.exactness import sensitive_tensors
from onnx_plaidml.compiler.lower.fusion import fuse
from onnx_plaidml.compiler.lower.loop_states import home_of, with_verdict
from onnx_plaidml.compiler.lower.places import Place
from onnx_plaidml.compiler.lower.thin_inputs import pad_thin_inputs
from onnx_plaidml.compiler.lower.wide_floats import widen_floats, with_more_digits
from onnx_plaidml.compiler.target import Rewrites
from onnx_plaidml.dtypes import DType
from onnx_plaidml.tile import Function, Index, Program, Shape, Size, broadcast_cell, product
from onnx_plaidml.tile import tensors as t
from onnx_plaidml.tile.algebra import recombined
from onnx_plaidml.tile.integers import as_poly, indexes_in, substitute
from onnx_plaidml.tile.layout import choose_layouts
from onnx_plaidml.tile.precision import rounds_operands
from onnx_plaidml.tile.program import label
from onnx_plaidml.tile.sizes import indexes, ravel, reshape_groups, strides_of, unravel

_MAX_PIECES_WITH_OWN_KERNELS = 64
"""More pieces of a Concat get their offsets as arguments, so that they can share a kernel."""


def stages_for(
    program: Program,
    inputs: Sequence[Place | Value],
    outputs: Sequence[Place],
    rewrites: Rewrites,
    depth: int = 0,
) -> list[Step]:
    """Stages that read the inputs from, and write the outputs to, the given places."""
    program = choose_layouts(widen_floats(program) if rewrites.wide_floats else program)
    program, padded = pad_thin_inputs(program)
    return _Stager(program, padded, inputs, rewrites, depth).stages(outputs)


class _Stager:
    def __init__(
        self,
        program: Program,
        also_stored: set[t.Tensor],
        inputs: Sequence[Place | Value],
        rewrites: Rewrites,
        depth: int,
    ) -> None:
        self._program, self._rewrites, self._depth = program, rewrites, depth
        self._fusion = fuse(program, also_stored)
        self._sensitive = sensitive_tensors(program)
        self._wide = with_more_digits(program)
        self._places: dict[t.Tensor, Place | Value] = dict(zip(program.inputs, inputs, strict=True))
        self._formulas: dict[tuple[t.Tensor, Shape], Value] = {}
        self._results: dict[t.Tensor, Value] = {}
        self._origins: dict[Any, None] = {}
        self._root: t.Tensor | None = None

    def stages(self, outputs: Sequence[Place]) -> list[Step]:
        stored = [tensor for tensor in self._program.tensors if tensor in self._fusion.stored]
        wanted = zip(self._program.outputs, outputs, strict=True)
        copies = [(tensor, place) for tensor, place in wanted if not self._claim(tensor, place)]
        pieces: dict[t.Tensor, list[tuple[t.Tensor, Place]]] = {}
        overwritten: set[t.Tensor] = set()
        for tensor in reversed(stored):
            self._claim(tensor, self._new_place(tensor))
            if isinstance(tensor, t.Concat):  # the pieces are computed straight into the whole
                placed = zip(tensor.pieces, _piece_places(tensor, self._place(tensor)), strict=True)
                spared = self._read_elsewhere(tensor) if tensor in overwritten else ()
                pieces[tensor] = [p for p in placed if p[0] in spared or not self._claim(*p)]
                overwritten.update(tensor.pieces if tensor in overwritten else ())
            elif isinstance(tensor, t.Scatter) and self._may_overwrite(tensor):
                self._claim(tensor.base, self._place(tensor))
                overwritten.add(tensor.base)
        steps: list[Step] = []
        for tensor in stored:
            self._begin(tensor)
            if isinstance(tensor, t.Concat):
                steps += [self._copy(*piece) for piece in pieces[tensor]]
            else:
                steps += self._compute(tensor, self._place(tensor))
        self._begin(None)
        return steps + [self._copy(*copy) for copy in copies]

    def _read_elsewhere(self, concat: t.Concat) -> set[t.Tensor]:
        return {piece for piece in concat.pieces if len(self._program.users[piece]) > 1}

    def _may_overwrite(self, scatter: t.Scatter) -> bool:
        base = scatter.base
        is_private = len(self._program.users[base]) == 1 and base not in self._program.outputs
        return is_private and isinstance(base, t.Concat) and base not in scatter.operands[1:]

    def _new_place(self, tensor: t.Tensor) -> Place:
        dtype = dtypes.FLOAT32 if tensor in self._wide else tensor.dtype
        return Place(Buffer(dtype, tensor.size), 0, strides_of(tensor.shape))

    def _claim(self, tensor: t.Tensor, place: Place) -> bool:
        """Have a tensor computed into `place`, unless it is elsewhere already or would round."""
        if tensor in self._wide and place.buffer.dtype != dtypes.FLOAT32:
            return False
        return tensor in self._fusion.stored and self._places.setdefault(tensor, place) is place

    def _place(self, tensor: t.Tensor) -> Place:
        if tensor not in self._places:
            self._places[tensor] = Place.new(tensor)
        place = self._places[tensor]
        assert isinstance(place, Place)
        return place

    def _begin(self, root: t.Tensor | None) -> None:
        self._root, self._formulas = root, {}
        self._origins = {root.origin: None} if root is not None else {}

    def _stage(self, axes: Sequence[Index], place: Place, cell: Shape, value: Value) -> Stage:
        origins = tuple(origin for origin in reversed(self._origins) if origin is not None)
        real = tuple(axis for axis in axes if axis.extent != 1)
        return Stage(origins, real, place.buffer, place.address(cell), value).at({})

    def _copy(self, tensor: t.Tensor, place: Place) -> Stage:
        axes = indexes("i", tensor.shape)
        return self._stage(axes, place, _cell(axes), self._at(tensor, _cell(axes)))

    def _compute(self, tensor: t.Tensor, place: Place) -> list[Step]:
        if tensor in self._fusion.contraction_in:
            return [self._contraction(tensor, self._fusion.contraction_in[tensor], place)]
        match tensor:
            case t.Scatter() if self._places.get(tensor.base) == place:
                return [self._scatter(tensor, place)]
            case t.Scatter():
                return [self._copy(tensor.base, place), self._scatter(tensor, place)]
            case t.Cumulate():
                source = self._copy(tensor.source, place)
                along = indexes("i", tensor.shape)[tensor.axis]
                running = Reduction(tensor.aggregate, (), (source.value,))
                stage = dataclasses.replace(source, value=running.result, reduction=running)
                return [OrderedStage(stage, (along,))]
            case t.TopK():
                *rows, along = indexes("i", tensor.source.shape)
                rank = Index("place", tensor.shape[-1])
                value = self._at(tensor.source, _cell([*rows, along]))
                value = _rounded(value, tensor.source.dtype)
                stage = self._stage(rows, place, (*_cell(rows), rank), value)
                return [Ranking(stage, along, rank, tensor.largest)]
            case t.Scan():
                return self._scan(tensor)
            case t.Outcome():
                return []  # its Scan has written it
        return [self._copy(tensor, place)]

    def _contraction(self, root: t.Tensor, contraction: t.Contraction, place: Place) -> Stage:
        axes, terms = _set_apart(contraction.axes), _set_apart(contraction.reduced)
        cell = dict(zip(contraction.axes + contraction.reduced, _cell(axes + terms), strict=True))
        identity = v.literal(contraction.aggregate.identity(contraction.dtype), contraction.dtype)
        factors = tuple(self._read(read, cell, identity) for read in contraction.reads)
        reduced = tuple(index for index in terms if index.extent != 1)
        traits = contraction in self._sensitive, contraction.may_round_data
        reduction = Reduction(contraction.aggregate, reduced, factors, *traits)
        inner = dict(self._origins)
        self._origins = {}
        self._results[contraction] = reduction.result
        position = _reshaped(_cell(axes), contraction.shape, root.shape)
        value = self._at(root, position)
        del self._results[contraction]
        self._origins |= {contraction.origin: None} | {o: None for o in inner if o != root.origin}
        stage = self._stage(axes, place, position, value)
        return dataclasses.replace(stage, reduction=reduction)

    def _scatter(self, scatter: t.Scatter, place: Place) -> Scattering:
        axes = _set_apart(scatter.axes)
        cell = dict(zip(scatter.axes, _cell(axes), strict=True))
        target = self._positions(scatter.positions, cell, scatter.shape)
        value = update = self._at(scatter.updates, _cell(axes))
        if scatter.aggregate is not None:
            old = v.load(place.buffer, place.address(target))
            value = v.call(scatter.aggregate.function, old, value)
        stage = self._stage(axes, place, target, value)
        # Updates cannot meet if they differ in an index that has a position to itself.
        alone = [indexes_in(position) for position in target]
        ordered = tuple(axis for axis in stage.axes if {axis} not in alone)
        free = [{axis} for axis in stage.axes if axis not in ordered]
        shared = [n for n, used in enumerate(alone) if used and used not in free]
        shape = [scatter.shape[n] for n in shared]
        slot = ravel([target[n] for n in shared], shape)
        return Scattering(stage, ordered, update, scatter.aggregate, slot, product(shape))

    def _scan(self, scan: t.Scan) -> list[Step]:
        step = Index(f"step{self._depth}", scan.trips, is_axis=False)
        outcomes = {
            user.number: self._place(user)
            for user in self._program.users[scan]
            if isinstance(user, t.Outcome)
        }
        homes = [home_of(scan, number, outcomes.get(number)) for number in range(scan.results)]
        states = homes[: len(scan.initial)]
        starts = zip(scan.initial, states, strict=True)
        steps: list[Step] = [self._copy(initial, home.at(0)) for initial, home in starts]
        limit = None
        made: Value = v.Integer(scan.trips)
        if not scan.is_counted:
            limit = Buffer(dtypes.INT64, 1)
            if scan.limit is not None:
                made = v.call(Function.MAX, v.call(Function.MIN, self._at(scan.limit, ()), made), 0)
            steps.append(self._stage((), Place(limit, 0, ()), (), made))
            made = v.load(limit, 0)

        captured = [self._places.get(tensor) or self._place(tensor) for tensor in scan.captured]
        inputs = [v.Integer(step), *(home.at(step) for home in states), *captured]
        verdict = [Place.new(x, is_output=True) for x in scan.body.outputs[len(homes) :]]
        outputs = [*(home.at(step + 1) for home in homes), *verdict]
        for tensor in scan.body.outputs:
            label(tensor, scan.origin)
        body = stages_for(scan.body, inputs, outputs, self._rewrites, self._depth + 1)
        if limit and verdict:
            body = with_verdict(body, verdict[0].buffer, limit, step, (scan.origin,))
        steps.append(Repeat(step, body, limit))

        turn = as_poly(v.Lookup(made & 1, 2)) if limit else scan.trips
        for number, place in outcomes.items():
            if number == len(homes):
                steps.append(self._stage((), place, (), made))
            elif homes[number].rows == 2:
                last, axes = homes[number].at(turn), indexes("i", scan.initial[number].shape)
                value = v.load(last.buffer, last.address(_cell(axes)))
                steps.append(self._stage(axes, place, _cell(axes), value))
        return steps

    def _at(self, tensor: t.Tensor, cell: Shape) -> Value:
        """The formula for one cell."""
        if (tensor, cell) not in self._formulas:
            self._formulas[tensor, cell] = self._formula(tensor, cell)
        return self._formulas[tensor, cell]

    def _formula(self, tensor: t.Tensor, cell: Shape) -> Value:
        if tensor in self._results:
            return self._results[tensor]
        if isinstance(tensor, t.Constant) and tensor.size == 1:
            return v.literal(tensor.array.reshape(()), tensor.dtype)
        if tensor is not self._root and (tensor in self._places or not tensor.operands):
            place = self._places.get(tensor) or self._place(tensor)
            return place if isinstance(place, Value) else v.load(place.buffer, place.address(cell))
        self._origins[tensor.origin] = None
        match tensor:
            case t.Elementwise():
                cells = (tuple(broadcast_cell(a.shape, cell)) for a in tensor.arguments)
                arguments = tuple(map(self._at, tensor.arguments, cells))
                if rounds_operands(tensor):
                    types = (argument.dtype for argument in tensor.arguments)
                    arguments = tuple(map(_rounded, arguments, types))
                elif tensor.function in (Function.CAST, Function.DEMOTE):
                    return v.cast(arguments[0], dtypes.widened(tensor.dtype))
                return v.Call(tensor.function, tensor.dtype, arguments)
            case t.Reshape():
                return self._at(tensor.source, _reshaped(cell, tensor.shape, tensor.source.shape))
            case t.View():
                fill = None if tensor.fill is None else self._at(tensor.fill, ())
                at = dict(zip(tensor.axes, cell, strict=True))
                return self._read(tensor.read, at, fill, is_padding=True)
            case t.Gather():
                at = dict(zip(tensor.axes, cell, strict=True))
                return self._at(
                    tensor.source, self._positions(tensor.positions, at, tensor.source.shape)
                )
        raise AssertionError(f"{tensor} cannot be inlined")

    def _read(
        self,
        read: t.Read,
        at: Mapping[Index, Size],
        outside: Value | None,
        is_padding: bool = False,
    ) -> Value:
        """Whether padding is needed may change with the sizes, so it is not decided for them."""
        cell = tuple(substitute(position, at) for position in read.positions)
        if outside is None:
            return self._at(read.tensor, cell)
        conditions: list[Size] = []
        for written, position, size in zip(read.positions, cell, read.tensor.shape, strict=True):
            if is_padding or not (isinstance(written, Index) and written.extent <= size):
                conditions += [position, size - 1 - position]
        inside = self._at(read.tensor, cell)
        if isinstance(outside, v.Literal) and outside.dtype != inside.dtype:  # it has more digits
            outside = v.literal(outside.number, inside.dtype)
        return v.guarded(conditions, inside, outside)

    def _positions(
        self, positions: Sequence[t.Position], at: Mapping[Index, Size], shape: Shape
    ) -> Shape:
        return tuple(
            as_poly(v.Lookup(self._read(position, at, None), size))
            if isinstance(position, t.Read)
            else substitute(position, at)
            for position, size in zip(positions, shape, strict=True)
        )


def _piece_places(concat: t.Concat, place: Place) -> Iterator[Place]:
    is_crowded = len(concat.pieces) > _MAX_PIECES_WITH_OWN_KERNELS and not indexes_in(place.offset)
    for piece in concat.pieces:
        offset = as_poly(v.Argument(place.offset)) if is_crowded else place.offset
        yield Place(place.buffer, offset, place.strides)
        place = place.shifted(concat.axis, piece.shape[concat.axis])


def _set_apart(axes: Sequence[Index]) -> tuple[Index, ...]:
    """An operator's indexes, renamed so that none can be taken for one that a schedule makes."""
    return tuple(Index(f"{axis.name}.", axis.extent, is_axis=False) for axis in axes)


def _cell(axes: Sequence[Index]) -> Shape:
    return tuple(0 if axis.extent == 1 else axis for axis in axes)


def _reshaped(cell: Shape, shape: Shape, other: Shape) -> Shape:
    """The same row-major position, in a tensor of the `other` shape."""
    result: list[Size] = [0] * len(other)
    for own, theirs in reshape_groups(shape, other):
        offset = ravel([cell[axis] for axis in own], [shape[axis] for axis in own])
        positions = unravel(recombined(offset), [other[axis] for axis in theirs])
        for axis, position in zip(theirs, positions, strict=True):
            result[axis] = position
    return tuple(result)


def _rounded(value: Value, dtype: DType) -> Value:
    """A 16-bit float without the extra digits that a kernel carries it with."""
    is_exact = isinstance(value, v.Load | v.Literal) or v.is_call(
        value, Function.CAST, Function.BITCAST
    )
    if dtypes.widened(dtype) == dtype or (is_exact and value.dtype == dtype):
        return value
    return v.Call(Function.CAST, dtype, (value,))
