"""Integer expressions: the sizes of tensors and the positions read from them.

An expression is a plain `int` or a polynomial over atoms. An atom is a named dimension, a loop
index, or an operation that does not multiply out (`//`, `%`, least, greatest). Polynomials are
kept in a normal form, so `==` tells whether two are the same formula.
"""

from __future__ import annotations

import functools
import math
import operator
from collections.abc import Callable, Iterable, Iterator, Mapping, Sequence
from typing import TYPE_CHECKING, Any, Protocol, Self, TypeAlias, TypeVar

from onnx_plaidml.tile.memos import remembered

if TYPE_CHECKING:
    from onnx_plaidml.tile.conditions import Computation, Condition

Monomial: TypeAlias = "tuple[Atom, ...]"
Bounds: TypeAlias = "tuple[Size | None, Size | None]"

T = TypeVar("T")

SMALLEST_SYMBOLIC = 2
"""Sizes 0 and 1 are plain ints, so that `size == 1` is a complete test.

`Judge.smallest` lowers this for the operators that are reviewed for it.
"""


class Judge(Protocol):
    """Answers questions about named dimensions, and remembers that it did."""

    examples: dict[str, int]
    smallest: int
    from_data: set[str]

    @property
    def has_cache(self) -> bool: ...
    def example(self, size: Size) -> int: ...
    def estimate(self, size: Size) -> int: ...
    def nonempty_examples(self) -> Mapping[str, int]: ...
    def is_nonnegative(self, size: Poly) -> bool: ...
    def is_zero(self, size: Poly) -> bool: ...
    def probes(self) -> Sequence[Mapping[str, int]]: ...
    def passes(self, condition: Condition) -> bool: ...
    def derive(self, compute: Computation) -> Shape: ...


class Atom(str):
    """An indivisible factor. It is its own description, which makes hashing and sorting fast."""

    indexes: frozenset[Index] = frozenset()
    judge: Judge | None = None

    def bounds(self) -> Bounds:
        """The least and greatest value over all values of the indexes."""
        return as_poly(self), as_poly(self)

    @functools.cached_property
    def known_bounds(self) -> Bounds:
        return self.bounds()

    def numeric_bounds(self) -> tuple[float, float]:
        """The range over all values of the named dimensions."""
        return -math.inf, math.inf

    def substitute(self, values: Mapping[Index, Size]) -> Size:
        return as_poly(self)

    def evaluate(self, sizes: Mapping[str, int]) -> int:
        raise NotImplementedError

    def spell(self, spell_atom: Callable[[Atom], str]) -> str:
        return str(self)


class Symbol(Atom):
    """A named dimension, at least `lowest`."""

    name: str
    lowest: float

    def __new__(cls, name: str, judge: Judge, lowest: float = SMALLEST_SYMBOLIC) -> Self:
        self = super().__new__(cls, f"{name}@{id(judge)}")
        self.name, self.judge, self.lowest = name, judge, lowest
        return self

    def numeric_bounds(self) -> tuple[float, float]:
        return self.lowest, math.inf

    def evaluate(self, sizes: Mapping[str, int]) -> int:
        return sizes[self.name]

    def spell(self, spell_atom: Callable[[Atom], str]) -> str:
        return self.name


class Counter(Atom):
    """The atom inside an Index."""

    owner: Index

    def bounds(self) -> Bounds:
        return 0, self.owner.extent - 1

    def substitute(self, values: Mapping[Index, Size]) -> Size:
        return values.get(self.owner, self.owner)

    def evaluate(self, sizes: Mapping[str, int]) -> int:
        return sizes[self.owner.name]

    def spell(self, spell_atom: Callable[[Atom], str]) -> str:
        return self.owner.name


class Operation(Atom):
    """An operation on two expressions; `algebra` has the kinds."""

    left: Size
    right: Size

    def __new__(cls, left: Size, right: Size) -> Self:
        self = super().__new__(cls, f"{cls.__name__}({_key(left)},{_key(right)})")
        self.left, self.right = left, right
        self.indexes = indexes_in(left) | indexes_in(right)
        self.judge = judge_of(left) or judge_of(right)
        return self

    @staticmethod
    def combine(left: Size, right: Size) -> Size:
        """The simplified result of this operation."""
        raise NotImplementedError

    def substitute(self, values: Mapping[Index, Size]) -> Size:
        if self.indexes.isdisjoint(values):
            return as_poly(self)
        return self.combine(substitute(self.left, values), substitute(self.right, values))

    def evaluate(self, sizes: Mapping[str, int]) -> int:
        return int(self.combine(evaluate(self.left, sizes), evaluate(self.right, sizes)))


def _for_sizes(method: Callable[[Poly, Size], T]) -> Callable[[Poly, Size], T]:
    """Leave an operation with anything but a size, such as a tensor, to that operand."""
    return lambda self, other: (
        method(self, other) if hasattr(other, "__index__") else NotImplemented
    )


class Poly:
    """A polynomial with at least one atom.

    `<`, `bool()` and `int()` answer for the sizes now at hand and record the answer as a
    condition of the plan. `==` records nothing: it compares formulas (see `sizes.same`).
    """

    __array_ufunc__ = None  # NumPy scalars defer to our reflected operators
    # Kept by hand: in Python 3.11, cached_property takes a lock, and these are used a lot.
    _indexes: frozenset[Index] | None = None
    _hash: int | None = None
    is_recombined = False
    """Set once `algebra.recombined` has found nothing to do."""

    def __init__(self, terms: dict[Monomial, int]) -> None:
        self.terms = terms

    @property
    def indexes(self) -> frozenset[Index]:
        if self._indexes is None:
            self._indexes = frozenset().union(*[a.indexes for m in self.terms for a in m])
        return self._indexes

    def atoms(self) -> Iterator[Atom]:
        return (atom for monomial in self.terms for atom in monomial)

    def __hash__(self) -> int:
        if self._hash is None:
            self._hash = hash(frozenset(self.terms.items()))
        return self._hash

    def __eq__(self, other: object) -> bool:
        return isinstance(other, Poly) and self.terms == other.terms

    def __repr__(self) -> str:
        return spell(self)

    # The next few are most of a compilation's calls, so they are written out for speed.
    def __add__(self, other: Size) -> Size:
        return self._plus(other, 1)

    __radd__ = __add__

    def __neg__(self) -> Size:
        return self * -1

    def __abs__(self) -> Size:
        return self if self >= 0 else -self

    def __sub__(self, other: Size) -> Size:
        return self._plus(other, -1)

    def __rsub__(self, other: Size) -> Size:
        return total((-self, other))

    def _plus(self, other: Size, sign: int) -> Size:
        if isinstance(other, Poly):
            added = other.terms
        elif not hasattr(other, "__index__"):
            return NotImplemented
        elif not other:
            return self
        else:
            added = {(): operator.index(other)}
        terms = self.terms.copy()
        for monomial, coefficient in added.items():
            if coefficient := terms.get(monomial, 0) + coefficient * sign:
                terms[monomial] = coefficient
            else:
                del terms[monomial]
        return _normal(terms)

    def __mul__(self, other: Size) -> Size:
        if not isinstance(other, Poly):
            if not hasattr(other, "__index__"):
                return NotImplemented
            if (factor := operator.index(other)) in (0, 1):
                return factor and self
            return _normal({m: c * factor for m, c in self.terms.items()})
        terms: dict[Monomial, int] = {}
        for left, a in self.terms.items():
            for right, b in other.terms.items():
                monomial = tuple(sorted(left + right)) if left and right else left or right
                terms[monomial] = terms.get(monomial, 0) + a * b
        return from_terms(terms)

    __rmul__ = __mul__

    def __floordiv__(self, other: Size) -> Size:
        return algebra.floor_divide(self, other)

    def __rfloordiv__(self, other: Size) -> Size:
        return algebra.floor_divide(other, self)

    def __mod__(self, other: Size) -> Size:
        return algebra.modulo(self, other)

    def __rmod__(self, other: Size) -> Size:
        return algebra.modulo(other, self)

    @_for_sizes
    def __ge__(self, other: Size) -> bool:
        return _decide_nonnegative(self - other)

    @_for_sizes
    def __gt__(self, other: Size) -> bool:
        return _decide_nonnegative(self - other - 1)

    @_for_sizes
    def __le__(self, other: Size) -> bool:
        return _decide_nonnegative(other - self)

    @_for_sizes
    def __lt__(self, other: Size) -> bool:
        return _decide_nonnegative(other - self - 1)

    def __bool__(self) -> bool:
        return algebra.proves_nonnegative(self - 1) or not _judge(self).is_zero(self)

    def __index__(self) -> int:
        value = _judge(self).example(self)
        bool(self - value)  # records that the size has this value
        return value


class Index(Poly):
    """A variable that runs from 0 to `extent - 1`. Equal names and extents mean one variable."""

    def __init__(self, name: str, extent: Size, *, is_axis: bool = True) -> None:
        """An axis of a tensor has a settled extent. A mere loop records no such condition."""
        self.name, self.extent = name, settle(extent) if is_axis else extent
        self.atom = Counter(f"{name}<{_key(self.extent)}>")
        super().__init__({(self.atom,): 1})
        self.atom.owner = self
        self.atom.indexes = frozenset((self,))


Size: TypeAlias = int | Poly
Shape: TypeAlias = tuple[Size, ...]


def as_poly(atom: Atom) -> Poly:
    return atom.owner if isinstance(atom, Counter) else Poly({(atom,): 1})


def from_terms(terms: Mapping[Monomial, int]) -> Size:
    """The normal form of a sum of monomials."""
    if 0 in terms.values():
        return _normal({monomial: c for monomial, c in terms.items() if c})
    return _normal(dict(terms))


def _normal(terms: dict[Monomial, int]) -> Size:
    """For terms of which none is 0, and which the caller gives up."""
    if len(terms) > 1:
        return Poly(terms)
    for monomial, coefficient in terms.items():
        if not monomial:
            return coefficient
        return as_poly(monomial[0]) if coefficient == 1 and len(monomial) == 1 else Poly(terms)
    return 0


def terms_of(size: Size) -> Mapping[Monomial, int]:
    return size.terms if isinstance(size, Poly) else {(): operator.index(size)}


def total(sizes: Iterable[Size]) -> Size:
    terms: dict[Monomial, int] = {}
    for size in sizes:
        for monomial, coefficient in terms_of(size).items():
            terms[monomial] = terms.get(monomial, 0) + coefficient
    return from_terms(terms)


def product(sizes: Iterable[Size]) -> Size:
    result: Size = 1
    for size in sizes:
        result = result * size
    return result


def indexes_in(size: Size) -> frozenset[Index]:
    return size.indexes if isinstance(size, Poly) else frozenset()


def judge_of(size: Size) -> Judge | None:
    if not isinstance(size, Poly):
        return None
    return next((atom.judge for atom in size.atoms() if atom.judge), None)


def names_in(size: Size) -> Iterator[str]:
    """The named dimensions that an expression uses."""
    for atom in size.atoms() if isinstance(size, Poly) else ():
        if isinstance(atom, Symbol):
            yield atom.name
        elif isinstance(atom, Operation):
            yield from (*names_in(atom.left), *names_in(atom.right))


def map_atoms(size: Size, replace: Callable[[Atom], Size]) -> Size:
    return total(product(map(replace, m)) * c for m, c in terms_of(size).items())


class Substitution(dict["Index", "Size"]):
    """Values for indexes. It remembers its results, since formulas repeat their parts."""

    @staticmethod
    def of(values: Mapping[Index, Size]) -> Substitution:
        return values if isinstance(values, Substitution) else Substitution(values)

    def __init__(self, values: Mapping[Index, Size]) -> None:
        super().__init__(values)
        self.indexes = frozenset(values)
        self.results: dict[Any, Any] = {}


def substitute(size: Size, values: Mapping[Index, Size]) -> Size:
    """Replace indexes by expressions."""
    if not isinstance(size, Poly):
        return size
    values = Substitution.of(values)
    if size.indexes.isdisjoint(values.indexes):
        return size
    if (result := values.results.get(size)) is None:
        result = values.results[size] = _substituted(size, values)
    return result


def _substituted(size: Poly, values: Substitution) -> Size:
    terms: dict[Monomial, int] = {}
    for monomial, coefficient in size.terms.items():
        kept: Monomial = ()
        changed: Size = 1
        for atom in monomial:
            if atom.indexes.isdisjoint(values.indexes):
                kept += (atom,)
            else:
                changed = changed * atom.substitute(values)
        for new, factor in terms_of(changed).items():
            joined = tuple(sorted(kept + new)) if kept and new else kept or new
            terms[joined] = terms.get(joined, 0) + factor * coefficient
    return from_terms(terms)


def evaluate(size: Size, sizes: Mapping[str, int]) -> int:
    """The value of an expression without indexes, given the named dimensions."""
    if not isinstance(size, Poly):
        return size
    value = 0
    for monomial, term in size.terms.items():
        for atom in monomial:
            term *= atom.evaluate(sizes)
        value += term
    return value


def settle(size: Size) -> Size:
    """A size fit for a shape: a plain int if it is now below its judge's smallest."""
    if isinstance(size, Poly) and size >= _judge(size).smallest:
        return size
    return operator.index(size)


def spell(size: Size, spell_atom: Callable[[Atom], str] | None = None) -> str:
    """The expression as text, in the syntax that Tile and C share."""

    def plainly(atom: Atom) -> str:
        return atom.spell(plainly)

    text = ""
    ordered = sorted(terms_of(size).items(), key=lambda t: (not t[0], t[1] < 0, -abs(t[1]), t[0]))
    for monomial, coefficient in ordered:
        factors = [(spell_atom or plainly)(atom) for atom in monomial]
        if abs(coefficient) != 1 or not factors:
            factors.insert(0, str(abs(coefficient)))
        signs = (" + ", " - ") if text else ("", "-")
        text += signs[coefficient < 0] + "*".join(factors)
    return text


@remembered
def _key(size: Size) -> str:
    return spell(size, str.__str__)


def _judge(size: Poly) -> Judge:
    judge = judge_of(size)
    if judge is None or size.indexes:
        raise TypeError(f"{size} depends on an index, so it has no single value")
    return judge


def _decide_nonnegative(size: Size) -> bool:
    if not isinstance(size, Poly):
        return size >= 0
    if algebra.proves_nonnegative(size):
        return True
    judge = _judge(size)
    return algebra.numeric_bounds(size)[1] >= 0 and judge.is_nonnegative(size)


from onnx_plaidml.tile import algebra  # noqa: E402  (the operators above simplify through it)
