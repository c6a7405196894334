"""Random integer expressions, simplified, mean what Python's integers say."""

import operator
import random
from collections.abc import Callable
from typing import NamedTuple

import pytest

from onnx_plaidml.tile import Index, Size, algebra
from onnx_plaidml.tile.integers import evaluate, indexes_in, spell, substitute
from onnx_plaidml.tile.sizes import Dimensions, ravel, unravel

EXPRESSIONS_PER_SEED = 100
SEEDS = [*range(3), *(pytest.param(seed, marks=pytest.mark.slow) for seed in range(3, 100))]


class Expression(NamedTuple):
    size: Size
    """As the algebra has it."""
    value: Callable[[dict[str, int]], int]
    """Computed step by step, with no simplifying."""
    text: str


def number(n):
    return Expression(n, lambda _: n, str(n))


def variable(size):
    return Expression(size, operator.itemgetter(spell(size)), spell(size))


def combined(function, left, right, on_sizes=None):
    size = (on_sizes or function)(left.size, right.size)
    text = f"{function.__name__}({left.text}, {right.text})"
    return Expression(size, lambda at: function(left.value(at), right.value(at)), text)


class World:
    """Named dimensions, indexes over them, and points at which all of those have values."""

    def __init__(self, seed):
        self.rng, dimensions = random.Random(seed), Dimensions()
        self.lowest = {"N0": 2, "N1": 2, "N2": 0}
        n, m, small = (variable(dimensions.new(5, lowest)) for lowest in self.lowest.values())
        self.symbols, self.positive_symbols = [n, m, small], [n, m]
        self.extents = {name: self.positive() for name in "ijk"}
        self.indexes = [Index(name, e.size, is_axis=False) for name, e in self.extents.items()]
        self.points = [self._point() for _ in range(12)]

    def _point(self):
        """Often at an end of each range, where bounds are tight."""
        pick = self.rng.choice
        at = {k: low + pick([0, 0, 1, 2, 3, 7, 30, 2**40]) for k, low in self.lowest.items()}
        for name, extent in self.extents.items():
            last = extent.value(at) - 1
            at[name] = pick([0, last, self.rng.randint(0, last)])
        return at

    def positive(self):
        """What may be an extent or a divisor."""
        pick = self.rng.choice
        plain, named = number(pick([1, 2, 2, 3, 4, 4, 6, 8, 12, 16])), pick(self.positive_symbols)
        return pick(
            [
                *(plain, plain, plain, plain, named, named),
                combined(operator.mul, named, plain),
                combined(operator.mul, named, pick(self.positive_symbols)),
                combined(operator.add, pick(self.symbols), plain),
                combined(operator.sub, named, number(1)),
                combined(operator.floordiv, named, number(2)),
                combined(min, named, plain, algebra.least),
            ]
        )

    def expression(self, depth, has_indexes=True):
        pick = self.rng.choice
        if not depth:
            leaves = [number(self.rng.randint(-9, 9)), pick(self.symbols)]
            return pick(leaves + [*map(variable, self.indexes)] * has_indexes)
        left = self.expression(depth - 1, has_indexes)
        right = self.expression(self.rng.randrange(depth), has_indexes)
        by = self.positive()
        return pick(
            [
                lambda: combined(pick([operator.add, operator.sub, operator.mul]), left, right),
                lambda: combined(operator.add, combined(operator.mul, left, by), right),
                lambda: combined(operator.mul, left, number(pick([-4, -1, 2, 3, 4, 8]))),
                lambda: combined(operator.floordiv, left, by),
                lambda: combined(operator.floordiv, left, by),
                lambda: combined(operator.mod, left, by),
                lambda: combined(ceiling, left, by, algebra.ceil_divide),
                lambda: combined(min, left, right, algebra.least),
                lambda: combined(max, left, right, algebra.greatest),
            ]
        )()


def ceiling(dividend, divisor):
    return -(-dividend // divisor)


def cases(seed, has_indexes=True):
    for n in range(seed * EXPRESSIONS_PER_SEED, (seed + 1) * EXPRESSIONS_PER_SEED):
        world = World(n)
        yield world, world.expression(1 + n % 4, has_indexes)


@pytest.mark.parametrize("seed", SEEDS)
def test_simplifying_and_recombining_keep_the_value(seed):
    for world, x in cases(seed):
        for at in world.points:
            assert evaluate(x.size, at) == x.value(at), (x.text, at)
            assert evaluate(algebra.recombined(x.size), at) == x.value(at), (x.text, at)


@pytest.mark.parametrize("seed", SEEDS)
def test_bounds_and_proofs_hold(seed):
    bounded = proved = 0
    for world, x in cases(seed):
        low, high = algebra.bounds(x.size)
        assert not indexes_in(low or 0) | indexes_in(high or 0), x.text
        limit = world.positive()
        is_nonnegative = algebra.proves_nonnegative(x.size)
        is_below = algebra.is_below(x.size, limit.size)
        bounded += low is not None and high is not None
        proved += is_nonnegative
        for at in world.points:
            value = x.value(at)
            assert low is None or evaluate(low, at) <= value, (x.text, at)
            assert high is None or value <= evaluate(high, at), (x.text, at)
            assert not is_nonnegative or value >= 0, (x.text, at)
            assert not is_below or 0 <= value < limit.value(at), (x.text, at)
    assert bounded > 0.8 * EXPRESSIONS_PER_SEED and proved > 0.3 * EXPRESSIONS_PER_SEED


@pytest.mark.parametrize("seed", SEEDS)
def test_numeric_bounds_hold_for_all_dimensions(seed):
    for world, x in cases(seed, has_indexes=False):
        low, high = algebra.numeric_bounds(x.size)
        assert all(low <= x.value(at) <= high for at in world.points), x.text


@pytest.mark.parametrize("seed", SEEDS)
def test_a_coefficient_is_the_step(seed):
    steps = set()
    for world, x in cases(seed):
        index = world.indexes[0]
        if (step := algebra.coefficient(x.size, index)) is not None:
            steps.add(step)
            for at in world.points:
                rise = x.value(at) - x.value(at | {index.name: 0})
                assert rise == evaluate(step, at) * at[index.name], (x.text, at)
    assert len(steps) > 1


@pytest.mark.parametrize("seed", SEEDS)
def test_substituting_a_position_in_range(seed):
    for world, x in cases(seed):
        index = world.indexes[0]
        position = combined(operator.mod, world.expression(1), world.extents[index.name])
        result = substitute(x.size, {index: position.size})
        for at in world.points:
            want = x.value(at | {index.name: position.value(at)})
            assert evaluate(result, at) == want, (x.text, position.text, at)


@pytest.mark.parametrize("seed", SEEDS)
def test_digits_come_apart_and_go_back_together(seed):
    """A reshape relies on this to need no division."""
    rng, dimensions = random.Random(seed), Dimensions()
    choices = [2, 3, 4, 5, 8, 12, dimensions.new(5), dimensions.new(7)]
    for _ in range(20):
        shape = rng.choices(choices, k=rng.randint(2, 3))
        cell = [Index(f"i{axis}", size) for axis, size in enumerate(shape)]
        assert list(unravel(ravel(cell, shape), shape)) == cell, shape
        offset = Index("offset", ravel([size - 1 for size in shape], shape) + 1)
        assert algebra.recombined(ravel(unravel(offset, shape), shape)) == offset, shape
