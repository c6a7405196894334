"""Recognise a factor of a product as the softmax of another product.

The stages before it are opened one by one, at the very cell that is read. Values are interned, so
the maximum and the sum are over the right terms exactly if those turn out to be the same objects.
"""

from collections.abc import Callable, Mapping
from typing import NamedTuple

from onnx_plaidml import dtypes
from onnx_plaidml.compiler.ir import values as v
from onnx_plaidml.compiler.ir.stages import LEAST_TOP, MIXED, PRODUCT, TOP, TOTAL, Stage
from onnx_plaidml.compiler.ir.values import Buffer, Value, is_call
from onnx_plaidml.compiler.lower.dataflow import Dataflow
from onnx_plaidml.dtypes import FLOAT32
from onnx_plaidml.tile import Aggregate, Index, Size, product
from onnx_plaidml.tile import Function as F
from onnx_plaidml.tile.sizes import present, same

_MOST_CHANNELS = 1024
"""A schedule keeps a few rows and keys at hand, whole."""
_MOST_OPENED = 32
"""Formulas are walked by recursion, so they must stay shallow."""
_SUM = v.Variable("sum", FLOAT32, 1)


class NoMatch(Exception):
    pass


class Softmax(NamedTuple):
    channel: Index
    queries: Value
    keys: Value
    score: Value
    result: Value
    """The second product's whole formula, in the terms of an `Attention`."""
    scores: set[Buffer]
    """The buffers that hold the scores, or anything made of them."""
    opened: list[Stage]


def softmax_in(stage: Stage, weights: Value, key: Index, flow: Dataflow) -> Softmax:
    """`weights` is a factor of the stage's sum along `key`. Raises NoMatch."""
    return _Reader(key, flow).softmax(stage, weights)


def require(condition: object) -> None:
    if not condition:
        raise NoMatch


def head_axis(name: str, width: Size, key: Index) -> Index:
    """An axis within one head, whose width a kernel must know. Raises NoMatch.

    A model that leaves even the number of keys open is compiled for each width. If that number is
    fixed, the open size is more likely the length, as in attention across channels.
    """
    known = present(width)
    require(known <= _MOST_CHANNELS)
    if not isinstance(width, int):
        require(known > 1 and not isinstance(key.extent, int) and same(width, known))
    return Index(name, known, is_axis=False)


class _Reader:
    def __init__(self, key: Index, flow: Dataflow) -> None:
        self._key, self._flow = key, flow
        self._opened: dict[Buffer, Stage] = {}
        self._scores: set[Buffer] = set()

    def softmax(self, stage: Stage, weights: Value) -> Softmax:
        assert stage.reduction
        weights, clears_nan = self._without_nan_test(self._bare(weights))
        power, scales = self._without_scales(weights)
        require(is_call(power, F.EXP) and is_call(gap := self._bare(power.parts[0]), F.SUB))
        score, top = gap.parts
        require(self._key in score.indexes and self._key not in top.indexes)
        channel, queries, keys, formula = self._scoring(score)
        terms = {Aggregate.MAX: (self._bare(score), TOP), Aggregate.SUM: (power, _SUM)}
        top = self._with_statistics(top, terms)
        require(_follows_the_top(top))

        rebased = self._if_any_key(_rebasing(top))
        share = rebased
        for function, scale in scales:
            scale = self._with_statistics(scale, terms)
            require(_SUM in v.subvalues(scale) or isinstance(scale, v.Literal))
            share = v.call(function, share, v.cast(scale, FLOAT32))
        share = self._if_any_key(share)
        if clears_nan:  # a row's weights are NaN all together; adding 0 makes -0 positive
            mixed = MIXED * v.select(v.call(F.EQUAL, share - share, 0), share, 0) + 0
        else:
            mixed = MIXED * share
        old = stage.reduction.result
        result = v.replace(self._with_statistics(stage.value, terms), {old: _as(mixed, old)})
        result = v.replace(result, {_SUM: TOTAL * rebased})
        opened = list(self._opened.values())
        return Softmax(channel, queries, keys, formula, result, self._scores, opened)

    def _source(self, value: Value, along: Index | None = None) -> Stage | None:
        if stage := self._flow.source(value, along):
            self._opened[stage.buffer] = stage
            require(len(self._opened) <= _MOST_OPENED)
        return stage

    def _bare(self, value: Value) -> Value:
        """What a value is, behind stores and casts. Weights are never rounded to 16 bits."""
        while True:
            if stage := self._source(value):
                value = stage.value
            elif is_call(value, F.CAST) and _is_single(value) and _is_single(value.parts[0]):
                value = value.parts[0]
            else:
                return value

    def _without_nan_test(self, weights: Value) -> tuple[Value, bool]:
        """PyTorch turns the NaN of a fully masked row into 0."""
        if not is_call(weights, F.SELECT):
            return weights, False
        test, if_nan, kept = map(self._bare, weights.parts)
        if is_call(test, F.NOT):
            test = self._bare(test.parts[0])
        else:
            if_nan, kept = kept, if_nan
        require(is_call(test, F.EQUAL) and all(self._bare(x) is kept for x in test.parts))
        require(isinstance(if_nan, v.Literal) and if_nan.number == 0)
        return kept, True

    def _without_scales(self, weights: Value) -> tuple[Value, list[tuple[F, Value]]]:
        """What is the same for all keys can be applied after the sum."""
        scales: list[tuple[F, Value]] = []
        while isinstance(weights, v.Call) and weights.function in (F.MUL, F.DIV):
            varying, scale = weights.parts
            if weights.function is F.MUL and self._key in scale.indexes:
                varying, scale = scale, varying
            require(self._key not in scale.indexes)
            scales.insert(0, (weights.function, scale))
            weights = self._bare(varying)
        require(_is_single(weights))
        return weights, scales

    def _scoring(self, score: Value) -> tuple[Index, Value, Value, Value]:
        """The first product's axis and factors, and the score in terms of it."""
        path = self._path_to_product(score, frozenset(score.indexes), _MOST_OPENED)
        require(path)
        load = path[-1]
        whole = self._flow.writers[load.buffer].reduction
        assert whole
        channel = head_axis("channel", product(axis.extent for axis in whole.axes), self._key)
        stage = self._source(load, channel)
        if not (stage and stage.reduction and stage.reduction.dtype == FLOAT32):
            raise NoMatch
        queries, keys = sorted(stage.reduction.factors, key=lambda x: self._key in x.indexes)
        require(self._key in keys.indexes and self._key not in queries.indexes)
        self._scores = {load.buffer}
        for buffer, writer in self._flow.writers.items():
            if not self._scores.isdisjoint(writer.buffers_read):
                self._scores.add(buffer)
        old = stage.reduction.result
        scored = v.replace(stage.value, {old: _as(PRODUCT, old)})

        def rule(value: Value, visit: Callable[[Value], Value]) -> Value:
            if value is load:
                return scored
            if isinstance(value, v.Load) and value.buffer in self._scores:
                return visit(_required(self._source(value)).value)
            return value.with_parts(visit)

        return channel, queries, keys, v.cast(v.transform(score, rule), FLOAT32)

    def _path_to_product(self, value: Value, indexes: frozenset[Index], depth: int) -> list[v.Load]:
        """Loads that each have a cell for every score, the last of them from a product."""
        for load in v.loads_in(value):
            if load.indexes != indexes or not depth:
                continue
            writer = self._flow.writers.get(load.buffer)
            if writer and writer.reduction and len(writer.reduction.factors) == 2:
                return [load]
            stage = self._flow.source(load)
            if stage and (path := self._path_to_product(stage.value, indexes, depth - 1)):
                return [load, *path]
        return []

    def _with_statistics(
        self, value: Value, terms: Mapping[Aggregate, tuple[Value, Value]]
    ) -> Value:
        """`terms` has each aggregate's term, and the variable that is to stand for it."""

        def rule(value: Value, visit: Callable[[Value], Value]) -> Value:
            if not isinstance(value, v.Load) or value.buffer not in self._scores:
                return value.with_parts(visit)
            stage = _required(self._source(value, self._key))
            if not (reduction := stage.reduction):
                return visit(stage.value)
            require(reduction.aggregate in terms and len(reduction.factors) == 1)
            term, variable = terms[reduction.aggregate]
            require(self._bare(reduction.factors[0]) is term)
            old = reduction.result
            return visit(v.replace(stage.value, {old: _as(variable, old)}))

        return v.transform(value, rule)

    def _if_any_key(self, factor: Value) -> Value:
        return v.guarded([self._key.extent - 1], factor, v.literal(0, FLOAT32))


def _required(stage: Stage | None) -> Stage:
    if stage is None:
        raise NoMatch
    return stage


def _is_single(value: Value) -> bool:
    return dtypes.widened(value.dtype) == FLOAT32


def _as(value: Value, like: Value) -> Value:
    """The same digits under a 16-bit type, as a sum of 16-bit terms has them."""
    return (
        value
        if value.dtype == like.dtype
        else v.Call(F.MUL, like.dtype, (value, v.literal(1, like.dtype)))
    )


def _follows_the_top(top: Value) -> bool:
    """Whether it is the top score, or a floor or a stand-in for it, so that no power overflows."""
    if is_call(top, F.CAST, F.MAX, F.SELECT) and _is_single(top):
        return _SUM not in v.subvalues(top) and any(map(_follows_the_top, top.parts))
    return top is TOP


def _rebasing(top: Value) -> Value:
    """From the kernel's weights to the model's. It is NaN for the rows in which those are."""
    own = v.call(F.MAX, TOP, LEAST_TOP)
    if top in (TOP, own):
        return top - top + 1
    return v.call(F.EXP, own - v.cast(top, FLOAT32))
