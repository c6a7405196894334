"""Named dimensions, the conditions that a program relies on, and arithmetic on shapes."""

import contextlib
import operator
from collections.abc import Callable, Collection, Hashable, Iterable, Iterator, Mapping, Sequence
from contextvars import ContextVar
from typing import NamedTuple

from onnx_plaidml.errors import ModelError
from onnx_plaidml.tile.integers import (
    SMALLEST_SYMBOLIC,
    Index,
    Poly,
    Shape,
    Size,
    Symbol,
    as_poly,
    evaluate,
    judge_of,
    product,
    total,
)


class Guard(NamedTuple):
    """The answer to a question about a size, which a program relies on."""

    size: Poly
    relation: str
    """How the size compares with 0: '>=' or '=='."""
    answer: bool

    def holds(self, sizes: Mapping[str, int]) -> bool:
        return _RELATIONS[self.relation](evaluate(self.size, sizes), 0) == self.answer


_RELATIONS = {">=": operator.ge, "==": operator.eq}
_asked: ContextVar[dict[Guard, None] | None] = ContextVar("asked", default=None)


@contextlib.contextmanager
def recorded_guards() -> Iterator[Collection[Guard]]:
    """Collects the answers that this thread is given meanwhile."""
    guards: dict[Guard, None] = {}
    token = _asked.set(guards)
    try:
        yield guards
    finally:
        _asked.reset(token)


class Dimensions:
    """The named dimensions of one program.

    Each has an example value. A question about a size is answered for the examples, and the
    answer is kept: the program is right for any other sizes that give the same answers.
    """

    def __init__(self) -> None:
        self.examples: dict[str, int] = {}
        self.allows_small = False
        """Whether a size stays an expression while it is 0 or 1, so that one program serves all."""
        self._lowest: dict[str, float] = {}
        self._typical: dict[str, int] = {}
        self._conditions: dict[Hashable, Callable[[dict[str, int]], bool]] = {}
        """In order: each may take the earlier ones for granted, and may add a derived size."""

    def new(self, example: int, lowest: float = SMALLEST_SYMBOLIC) -> Size:
        """A new dimension that is never below `lowest`, or the example itself if that is."""
        if example < lowest:
            return example
        name = f"N{len(self.examples)}"
        self.examples[name], self._lowest[name] = example, lowest
        self.allows_small |= lowest < SMALLEST_SYMBOLIC
        return self.symbol(name)

    def symbol(self, name: str) -> Poly:
        return as_poly(Symbol(name, self, self._lowest[name]))

    def example(self, size: Size) -> int:
        return evaluate(size, self.examples)

    def estimate(self, size: Size) -> int:
        return evaluate(size, self.examples | self._typical) or 1

    def tune_for(self, floors: Mapping[str, int]) -> None:
        """From now on, estimate with each of these dimensions raised to its floor.

        Sizes that the program holds for come first: under those, equal sizes stay equal.
        """
        gaps = {name: max(floor - self.examples[name], 0) for name, floor in floors.items()}
        alike = dict.fromkeys(gaps, max(gaps.values(), default=0))
        trials = [
            {name: value + raises.get(name, 0) for name, value in self.examples.items()}
            for raises in (gaps, alike)
        ]
        admitted = next(filter(None, map(self.completed, trials)), None)
        self._typical = admitted or (trials[0] if self.allows_small else {})

    def nonempty_examples(self) -> Mapping[str, int]:
        """The examples, with each 0 raised if the program holds for that too."""
        raised = {name: example or 1 for name, example in self.examples.items()}
        return self.completed(raised) or self.examples

    def must_be_equal(self, left: Size, right: Size) -> bool:
        """Whether the program relies on these two having one value."""
        asked = any((d, "==") in self._conditions for d in (left - right, right - left))
        return asked and self.example(left) == self.example(right)

    def is_nonnegative(self, size: Poly) -> bool:
        return self._answer(size, ">=")

    def is_zero(self, size: Poly) -> bool:
        return self._answer(size, "==")

    def _answer(self, size: Poly, relation: str) -> bool:
        guard = Guard(size, relation, _RELATIONS[relation](self.example(size), 0))
        self._conditions[size, relation] = guard.holds
        if (asked := _asked.get()) is not None:
            asked[guard] = None
        return guard.answer

    def passes(self, test: Callable[[Mapping[str, int]], bool]) -> bool:
        """Whether the examples pass. If they do, any other sizes must too."""
        if passed := test(self.examples):
            self._conditions[test] = test
        return passed

    def derive(self, compute: Callable[[Mapping[str, int]], Sequence[int]]) -> Shape:
        """Sizes for integers that follow from the dimensions so far, but by no formula.

        One that now equals a dimension is taken to be that dimension, so that shapes agree.
        """
        results: list[Size] = []
        added: dict[str, tuple[int, int]] = {}
        for position, value in enumerate(compute(self.examples)):
            sign = -1 if value < 0 else 1
            twins = [name for name, example in self.examples.items() if example == abs(value)]
            size = self.symbol(twins[0]) if twins else self.new(abs(value))
            if not twins and isinstance(size, Poly):
                added[repr(size)] = position, sign
            results.append(size * sign)

        def holds(sizes: dict[str, int]) -> bool:
            values = list(compute(sizes))
            sizes.update({name: values[n] * sign for name, (n, sign) in added.items()})
            large = all(sizes[name] >= SMALLEST_SYMBOLIC for name in added)
            return large and values == [evaluate(size, sizes) for size in results]

        self._conditions[holds] = holds
        return tuple(results)

    def completed(self, sizes: Mapping[str, int]) -> dict[str, int] | None:
        """`sizes` and those derived from them, or None if an answer given so far is wrong there."""
        known = dict(sizes)
        if any(size < self._lowest[name] for name, size in known.items()):
            return None
        try:
            return known if all(holds(known) for holds in self._conditions.values()) else None
        except ZeroDivisionError:
            return None


def same(left: Size, right: Size) -> bool:
    """Whether two sizes have the same value, which the program then relies on."""
    return not left - right


def same_shape(left: Sequence[Size], right: Sequence[Size]) -> bool:
    return len(left) == len(right) and all(map(same, left, right))


def confirmed(formula: Size, exact: Callable[..., int], *arguments: Size) -> Size:
    """`exact(*arguments)`, for a function that has no formula but usually equals `formula`.

    The program relies on the two being equal. Where they are not, this is a derived dimension.
    """

    def compute(sizes: Mapping[str, int]) -> list[int]:
        return [exact(*(evaluate(argument, sizes) for argument in arguments))]

    judge = next(filter(None, map(judge_of, arguments)), None)
    if judge is None:
        return compute({})[0]
    agrees = judge.passes(lambda sizes: compute(sizes) == [evaluate(formula, sizes)])
    return formula if agrees else judge.derive(compute)[0]


def present(size: Size) -> int:
    """The size's value for the inputs at hand, recording nothing."""
    judge = judge_of(size)
    return judge.example(size) if judge else int(evaluate(size, {}))


def estimate(size: Size) -> int:
    """The size's likely value, recording nothing. For choices that affect only speed."""
    judge = judge_of(size)
    return judge.estimate(size) if judge else int(size)


def may_be_small(size: Size) -> bool:
    """Whether data decides this size, so that a condition on it would soon fail."""
    judge = judge_of(size)
    return judge is not None and judge.allows_small


def is_static(sizes: Iterable[Size]) -> bool:
    return not any(isinstance(size, Poly) for size in sizes)


def describe(shape: Sequence[Size]) -> str:
    """A shape as an error message shows it."""
    return str(list(map(present, shape)))


def broadcast_shape(*shapes: Shape) -> Shape:
    """The shape that NumPy's broadcasting gives."""
    result: list[Size] = [1] * max(map(len, shapes), default=0)
    for shape in shapes:
        for axis, size in enumerate(shape, len(result) - len(shape)):
            if size != 1 and result[axis] != 1 and not same(size, result[axis]):
                raise ModelError(f"shapes {' and '.join(map(describe, shapes))} do not broadcast")
            if result[axis] == 1 or (size != 1 and isinstance(size, int)):
                result[axis] = size
    return tuple(result)


def indexes(prefix: str, shape: Iterable[Size]) -> tuple[Index, ...]:
    """One index for each axis of `shape`."""
    return tuple(Index(f"{prefix}{axis}", size) for axis, size in enumerate(shape))


def strides_of(shape: Sequence[Size]) -> Shape:
    """The distance between neighbours along each axis, in row-major order."""
    return tuple(product(shape[axis + 1 :]) for axis in range(len(shape)))


def ravel(positions: Sequence[Size], shape: Sequence[Size]) -> Size:
    """The row-major offset of a cell."""
    return total(p * stride for p, stride in zip(positions, strides_of(shape), strict=True))


def unravel(offset: Size, shape: Sequence[Size]) -> Shape:
    """The cell at a row-major offset."""
    positions = []
    for size in reversed(shape[1:]):
        positions.append(offset % size)
        offset = offset // size
    return (offset, *reversed(positions)) if shape else ()


def reshape_groups(source: Shape, target: Shape) -> list[tuple[list[int], list[int]]]:
    """The smallest runs of source and target axes that hold the same cells, without 1s."""
    left = [axis for axis, size in enumerate(source) if size != 1]
    right = [axis for axis, size in enumerate(target) if size != 1]
    groups = []
    while left and right:
        runs = (
            (i, j)
            for i in range(1, len(left))
            for j in range(1, len(right))
            if product(source[a] for a in left[:i]) == product(target[a] for a in right[:j])
        )
        i, j = next(runs, (len(left), len(right)))
        groups.append((left[:i], right[:j]))
        left, right = left[i:], right[j:]
    return groups
