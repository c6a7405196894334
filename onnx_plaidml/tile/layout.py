"""Choose the order of every tensor's axes in memory, for the whole program.

The result is plain Tile in which row-major order is the fast order. A product puts the axes that
only its weights have last, which for a convolution is "channels last". Every other statement
follows its operands, so a transposition remains only where two orders really meet, and one that
the model wrote costs nothing.
"""

import dataclasses
from collections.abc import Iterable, Sequence
from typing import NamedTuple, TypeVar

from onnx_plaidml.tile import build, codes, idioms
from onnx_plaidml.tile import tensors as t
from onnx_plaidml.tile.integers import Index, indexes_in
from onnx_plaidml.tile.program import Program, label
from onnx_plaidml.tile.sizes import estimate, reshape_groups

T = TypeVar("T")
Order = tuple[int, ...]
_MANY_READS = 0.5
_FEWEST_CHANNELS = 8


class _Stored(NamedTuple):
    """Axis `k` of `tensor` is axis `order[k]` of the tensor that it stands for."""

    tensor: t.Tensor
    order: Order


def choose_layouts(program: Program) -> Program:
    """An equal program. Inputs and outputs keep their own order."""
    chooser = _Chooser(program)
    for tensor in program.tensors:
        chooser.add(tensor)
    return Program(program.inputs, tuple(map(chooser.plain, program.outputs)))


def data_and_weights(product: t.Contraction) -> tuple[t.Read, t.Read]:
    """The two reads of a product. The weights are the second, unless only the first is constant."""
    first, second = product.reads
    swap = codes.is_weights(first.tensor) and not codes.is_weights(second.tensor)
    return (second, first) if swap else (first, second)


def is_windowed(contraction: t.Contraction) -> bool:
    """Whether a read slides: one of its positions combines an axis that the other read lacks."""
    shared = set.intersection(*(set(read.indexes) for read in contraction.reads))
    own = set(contraction.axes) - (shared if len(contraction.reads) > 1 else set())
    used = (indexes_in(p) for read in contraction.reads for p in read.positions)
    return any(indexes & own and indexes - set(contraction.axes) for indexes in used)


class _Chooser:
    def __init__(self, program: Program) -> None:
        self._program = program
        self._outputs, self._decodings = set(program.outputs), codes.decodings_in(program)
        self._stored: dict[t.Tensor, _Stored] = {}
        self._arranged: dict[tuple[t.Tensor, Order], t.Tensor] = {}

    def add(self, tensor: t.Tensor) -> None:
        match tensor:
            case _ if tensor in self._decodings:  # its reader packs it
                stored = _Stored(tensor, tuple(range(tensor.rank)))
            case t.Elementwise() | t.Concat():
                stored = self._following(tensor)
            case t.Contraction():
                stored = self._contraction(tensor)
            case t.View():
                stored = self._view(tensor)
            case t.Gather():
                stored = self._gather(tensor)
            case t.Reshape():
                stored = self._reshape(tensor)
            case _:
                result = tensor.with_operands([self.plain(o) for o in tensor.operands])
                stored = _Stored(result, tuple(range(tensor.rank)))
        label(stored.tensor, tensor.origin)
        self._stored[tensor] = stored

    def plain(self, tensor: t.Tensor) -> t.Tensor:
        return self._arrange(tensor, tuple(range(tensor.rank)))

    def _arrange(self, tensor: t.Tensor, order: Order) -> t.Tensor:
        """The tensor with its axes in `order`, after adding leading axes as broadcasting does."""
        if (tensor, order) not in self._arranged:
            stored, current = self._stored[tensor]
            added = len(order) - tensor.rank
            moves = [current.index(axis - added) for axis in order if axis >= added]
            shape = [tensor.shape[axis - added] if axis >= added else 1 for axis in order]
            real_moves = [axis for axis in moves if stored.shape[axis] != 1]
            if isinstance(stored, t.Constant):
                if moves != list(range(len(order))):
                    stored = build.constant(stored.array.transpose(moves).reshape(shape))
            elif real_moves == sorted(real_moves):
                stored = build.reshape(stored, shape)
            else:
                stored = build.reshape(idioms.transpose(stored, moves), shape)
            self._arranged[tensor, order] = label(stored, tensor.origin)
        return self._arranged[tensor, order]

    def _read(self, read: t.Read, order: Order | None = None) -> t.Read:
        order = self._stored[read.tensor].order if order is None else order
        return self._arrange(read.tensor, order)[[read.positions[axis] for axis in order]]

    def _following(self, tensor: t.Elementwise | t.Concat) -> _Stored:
        """Take the order of an operand that has been rearranged, or else of the largest."""
        natural = tuple(range(tensor.rank))
        leaders = [
            self._stored[operand]
            for operand in tensor.operands
            if operand.rank == tensor.rank and not isinstance(operand, t.Constant)
        ]
        if isinstance(tensor, t.Elementwise):  # one that is broadcast has no say
            leaders = [x for x in leaders if estimate(x.tensor.size) >= estimate(tensor.size)]
        leaders.sort(key=lambda x: (not _is_rearranged(x), -estimate(x.tensor.size)))
        order = leaders[0].order if leaders else natural
        if isinstance(tensor, t.Concat) and isinstance(tensor.pieces[0], t.Input):
            order = natural if tensor in self._outputs else order  # a cache keeps its order
        operands = [self._arrange(o, order if o.rank else ()) for o in tensor.operands]
        result = dataclasses.replace(
            tensor.with_operands(operands), shape=_pick(tensor.shape, order)
        )
        if isinstance(result, t.Concat):
            result = dataclasses.replace(result, axis=order.index(result.axis))
        return _Stored(result, order)

    def _contraction(self, tensor: t.Contraction) -> _Stored:
        if len(tensor.reads) == 1:
            reads = [self._read(tensor.reads[0])]
            order = _order_like(tensor.axes, reads[0].positions)
        else:
            data, weights = data_and_weights(tensor)
            if is_windowed(tensor) or codes.is_weights(weights.tensor):
                reads, order = self._weighted(tensor, data, weights)
            else:
                reads, order = [self._read(data), self._read(weights)], tuple(range(tensor.rank))
        axes, shape = _pick(tensor.axes, order), _pick(tensor.shape, order)
        return _Stored(dataclasses.replace(tensor, shape=shape, axes=axes, reads=(*reads,)), order)

    def _weighted(
        self, tensor: t.Contraction, data: t.Read, weights: t.Read
    ) -> tuple[list[t.Read], Order]:
        in_data, in_weights = set(data.indexes), set(weights.indexes)
        data_order = self._stored[data.tensor].order
        if is_windowed(tensor):  # channels are the positions made of the weights' indexes only
            is_channel = [bool(u) and u <= in_weights for u in map(indexes_in, data.positions)]
            data_order = tuple(sorted(data_order, key=is_channel.__getitem__))
        data = self._read(data, data_order)

        def role(axis: int) -> tuple[int, int]:
            """Features keep their own order, of which the data says nothing."""
            index = tensor.axes[axis]
            is_feature = index in in_weights and index not in in_data
            return (index in in_weights) + is_feature, axis * is_feature

        order = tuple(sorted(_order_like(tensor.axes, data.positions), key=role))
        weights_order = self._stored[weights.tensor].order
        last = next((tensor.axes[a] for a in reversed(order) if tensor.shape[a] != 1), None)
        if last in in_data:  # depthwise: both reads advance together along the last axis
            # With one feature they advance together along the channels, which are summed.
            along = {last} if last in in_weights else indexes_in(data.positions[-1])
            advances = [not along.isdisjoint(indexes_in(p)) for p in weights.positions]
            weights_order = tuple(sorted(weights_order, key=advances.__getitem__))
        return [data, self._read(weights, weights_order)], order

    def _view(self, tensor: t.View) -> _Stored:
        read = self._read(tensor.read)
        order = _order_like(tensor.axes, read.positions)
        fill = None if tensor.fill is None else self.plain(tensor.fill)
        return _Stored(build.view(_pick(tensor.axes, order), read, fill), order)

    def _gather(self, tensor: t.Gather) -> _Stored:
        source_order = self._stored[tensor.source].order
        if (channel := self._channel_to_sample(tensor, source_order)) is not None:
            source_order = (*(axis for axis in source_order if axis != channel), channel)
        source = self._arrange(tensor.source, source_order)
        positions = [
            self._read(p) if isinstance(p, t.Read) else p
            for p in _pick(tensor.positions, source_order)
        ]
        order = _order_like(tensor.axes, positions)
        return _Stored(build.gather(_pick(tensor.axes, order), source, positions), order)

    def _channel_to_sample(self, tensor: t.Gather, order: Order) -> int | None:
        """An image that is sampled again and again gets its channels last, to be read together."""
        source, places = tensor.source, [tensor.positions[axis] for axis in order]
        if len(order) < 3 or not all(isinstance(place, t.Read) for place in places[-2:]):
            return None
        readers = (user for user in self._program.users[source] if isinstance(user, t.Gather))
        if sum(estimate(user.size) for user in readers) < _MANY_READS * estimate(source.size):
            return None
        looked_up = {i for place in places if isinstance(place, t.Read) for i in place.indexes}
        for axis, place in zip(order[::-1], places[::-1], strict=True):
            if isinstance(place, Index) and place not in looked_up:
                return axis if estimate(place.extent) >= _FEWEST_CHANNELS else None
        return None

    def _reshape(self, tensor: t.Reshape) -> _Stored:
        """Keep the order of the runs of axes that are split or merged; fix it only inside them."""
        source = tensor.source
        current = self._stored[source].order
        groups = reshape_groups(source.shape, tensor.shape)
        groups.sort(key=lambda group: max(map(current.index, group[0])))
        source_order = _completed((axis for group in groups for axis in group[0]), source.rank)
        order = _completed((axis for group in groups for axis in group[1]), tensor.rank)
        result = build.reshape(self._arrange(source, source_order), _pick(tensor.shape, order))
        return _Stored(result, order)


def _order_like(axes: Sequence[Index], positions: Sequence[t.Position]) -> Order:
    """The axes in the order in which a read meets them."""
    used = [set(p.indexes if isinstance(p, t.Read) else indexes_in(p)) for p in positions]
    place = {
        axis: max(k for k, indexes in enumerate(used) if index in indexes)
        for axis, index in enumerate(axes)
        if any(index in indexes for indexes in used)
    }
    return _completed(sorted(place, key=place.__getitem__), len(axes))


def _completed(axes: Iterable[int], rank: int) -> Order:
    """A whole order: each missing axis goes behind the one that it follows in the original."""
    order = list(axes)
    for axis in range(rank):
        if axis not in order:
            order.insert(order.index(axis - 1) + 1 if axis else 0, axis)
    return tuple(order)


def _is_rearranged(stored: _Stored) -> bool:
    real = [axis for axis, size in zip(stored.order, stored.tensor.shape, strict=True) if size != 1]
    return real != sorted(real)


def _pick(items: Sequence[T], order: Order) -> tuple[T, ...]:
    return tuple(items[axis] for axis in order)
