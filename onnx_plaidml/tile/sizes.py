"""Named dimensions, the conditions that a program relies on, and arithmetic on shapes."""

import contextlib
import itertools
from collections.abc import Collection, Iterable, Iterator, Mapping, Sequence
from contextvars import ContextVar

from onnx_plaidml.errors import LimitError, ModelError
from onnx_plaidml.tile import memos
from onnx_plaidml.tile.conditions import Computation, Condition, Derivation, Guard, Scaled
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
    names_in,
    product,
    total,
)

_PROBING_STEPS = ((3, 2), (32, 32), (32, 0))
"""How far the first dimension is moved from its example, and how much further each next one.

Multiples of 32 keep what a network's strides divide, and equal steps keep equal sizes equal.
"""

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
        self.smallest = SMALLEST_SYMBOLIC
        """The least value at which a size stays an expression. Below it, it is a plain int."""
        self.from_data: set[str] = set()
        """The dimensions that data decides."""
        self._lowest: dict[str, float] = {}
        self._typical: dict[str, int] = {}
        self._derived: set[str] = set()
        self._conditions: dict[Condition, None] = {}
        """In order: each may take the earlier ones for granted, and may add a derived size."""
        self._probes: list[dict[str, int]] = []
        self._probed = 0
        """How many of the conditions the probes have met."""

    def new(
        self,
        example: int,
        lowest: float = SMALLEST_SYMBOLIC,
        *,
        name: str | None = None,
        from_data: bool = False,
    ) -> Size:
        """A new dimension that is never below `lowest`, or the example itself if that is."""
        if example < lowest:
            return example
        names = (f"N{number}" for number in itertools.count(len(self.examples)))
        name = name or next(name for name in names if name not in self.examples)
        self.examples[name], self._lowest[name] = example, lowest
        if from_data:
            self.from_data.add(name)
        return self.symbol(name)

    def symbol(self, name: str) -> Poly:
        return as_poly(Symbol(name, self, self._lowest[name]))

    @property
    def has_cache(self) -> bool:
        return any(not low and name not in self.from_data for name, low in self._lowest.items())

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
        self._typical = admitted or (trials[0] if self.from_data else {})

    def nonempty_examples(self) -> Mapping[str, int]:
        """The examples, with each 0 raised if the program holds for that too."""
        raised = {name: example or 1 for name, example in self.examples.items()}
        return self.completed(raised) or self.examples

    def probes(self) -> Sequence[Mapping[str, int]]:
        """Other sizes that the program holds for so far. They tell a coincidence from a rule."""
        if not self._probed:
            free = [name for name in self.examples if name not in self._derived]
            self._probes = [
                {name: self.examples[name] + first + n * further for n, name in enumerate(free)}
                for first, further in _PROBING_STEPS
            ]
        unmet = list(itertools.islice(self._conditions, self._probed, None))
        self._probes = [sizes for sizes in self._probes if _meets(unmet, sizes)]
        self._probed += len(unmet)
        return self._probes

    def equalities(self, start: int = 0) -> list[Poly]:
        """The expressions that the program relies on being 0, from condition `start` on."""
        conditions = itertools.islice(self._conditions, start, None)
        return [c.size for c in conditions if isinstance(c, Guard) and c[1:] == ("==", True)]

    @property
    def condition_count(self) -> int:
        return len(self._conditions)

    def forget_since(self, count: int) -> None:
        """Take back the conditions after the first `count`. Nothing that relied on them is kept."""
        while len(self._conditions) > count:
            condition, _ = self._conditions.popitem()
            for name, *_ in condition.added if isinstance(condition, Derivation) else ():
                del self.examples[name], self._lowest[name]
                self._derived.remove(name)
                self.from_data.discard(name)
        self._probed = 0
        memos.forget()  # a name may now come back with another lowest value

    def is_nonnegative(self, size: Poly) -> bool:
        return self._answer(Guard(size, ">=", self.example(size) >= 0))

    def is_zero(self, size: Poly) -> bool:
        return self._answer(Guard(size, "==", self.example(size) == 0))

    def _answer(self, guard: Guard) -> bool:
        self._conditions[guard] = None
        if (asked := _asked.get()) is not None:
            asked[guard] = None
        return guard.answer

    def passes(self, condition: Condition) -> bool:
        """Whether the examples meet the condition. If they do, any other sizes must too."""
        if passed := condition.holds(dict(self.examples)):
            self._conditions[condition] = None
        return passed

    def derive(self, compute: Computation) -> Shape:
        """Sizes for integers that follow from the dimensions so far, but by no formula.

        One that equals a dimension is taken to be that dimension, so that shapes agree.
        """
        lowest = max(self.smallest, 1)
        others = self._results_elsewhere(compute)
        results: list[Size] = []
        added: list[tuple[str, int, int]] = []
        for position, value in enumerate(compute(self.examples)):
            sign = -1 if value < 0 else 1
            seen = [(sizes, values[position] * sign) for sizes, values in others]
            twins = (
                name
                for name, example in self.examples.items()
                if example == abs(value) and all(sizes[name] == n for sizes, n in seen)
            )
            if abs(value) < SMALLEST_SYMBOLIC and all(n == abs(value) for _, n in seen):
                size: Size = abs(value)
            elif twin := next(twins, None):
                size = self.symbol(twin)
            elif isinstance(size := self.new(abs(value), lowest), Poly):
                added.append((repr(size), position, sign))
                for sizes, n in seen:
                    sizes[repr(size)] = n
            results.append(size * sign)
        self._derived.update(name for name, *_ in added)
        if self.from_data:
            self.from_data.update(name for name, *_ in added)
        self._conditions[Derivation(compute, tuple(results), tuple(added), lowest)] = None
        return tuple(results)

    def _results_elsewhere(
        self, compute: Computation
    ) -> list[tuple[dict[str, int], Sequence[int]]]:
        found = []
        for sizes in self.probes():
            with contextlib.suppress(*_FAILURES):
                found.append((dict(sizes), compute(sizes)))
        return found

    def completed(self, sizes: Mapping[str, int]) -> dict[str, int] | None:
        """`sizes` and those derived from them, or None if an answer given so far is wrong there."""
        known = dict(sizes)
        if any(size < self._lowest[name] for name, size in known.items()):
            return None
        return known if _meets(self._conditions, known) else None


_FAILURES = ArithmeticError, LookupError, ValueError, LimitError


def _meets(conditions: Iterable[Condition], sizes: dict[str, int]) -> bool:
    try:
        return all(condition.holds(sizes) for condition in conditions)
    except _FAILURES:
        return False


def same(left: Size, right: Size) -> bool:
    """Whether two sizes have the same value, which the program then relies on."""
    return not left - right


def same_shape(left: Sequence[Size], right: Sequence[Size]) -> bool:
    return len(left) == len(right) and all(map(same, left, right))


def agree(left: Size, right: Size) -> bool:
    """Whether two formulas state one size, and not by chance. Only a yes becomes a guard."""
    judge = judge_of(left - right)
    if judge is None or present(left - right):
        return left == right
    try:
        is_rule = not any(evaluate(left - right, sizes) for sizes in judge.probes())
    except ZeroDivisionError:
        is_rule = False
    return is_rule and same(left, right)


def derived(exact: Scaled) -> Size:
    """A length that has no formula."""
    judge = next(filter(None, map(judge_of, exact.operands)), None)
    return (judge.derive(exact) if judge else exact({}))[0]


def confirmed(formula: Size, exact: Scaled) -> Size:
    """The same, for one that usually equals `formula`. If it does, the program relies on that."""
    judge = next(filter(None, map(judge_of, exact.operands)), None)
    return formula if judge and judge.passes(Derivation(exact, (formula,))) else derived(exact)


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
    return judge is not None and not judge.from_data.isdisjoint(names_in(size))


def has_cache(size: Size) -> bool:
    """Whether this size is open, in a program with an input that may start empty and grow."""
    judge = judge_of(size)
    return judge is not None and judge.has_cache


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
