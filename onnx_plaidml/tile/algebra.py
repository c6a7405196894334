"""Division, least and greatest on integer expressions, simplified by what is provably true.

Nothing here records a condition: every rule holds for all sizes. Divisors must be positive.
"""

from __future__ import annotations

import math
from collections.abc import Callable

from onnx_plaidml.tile.integers import (
    Atom,
    Bounds,
    Index,
    Monomial,
    Operation,
    Poly,
    Size,
    as_poly,
    from_terms,
    indexes_in,
    map_atoms,
    spell,
    terms_of,
    total,
)
from onnx_plaidml.tile.memos import remembered


class Quotient(Operation):
    """`left // right`, rounded down."""

    @staticmethod
    def combine(left: Size, right: Size) -> Size:
        return floor_divide(left, right)

    def bounds(self) -> Bounds:
        low, high = bounds(self.left)
        if low is not None:
            low = 0 if isinstance(low, Poly) and proves_nonnegative(low) else low // self.right
        if high is not None:
            high = high // self.right
        return low, high

    def numeric_bounds(self) -> tuple[float, float]:
        low, high = numeric_bounds(self.left)
        if isinstance(self.right, Poly):
            return min(low, 0), max(high, 0)
        divisor = self.right
        return (
            low if math.isinf(low) else low // divisor,
            high if math.isinf(high) else high // divisor,
        )

    def spell(self, spell_atom: Callable[[Atom], str]) -> str:
        return f"(({spell(self.left, spell_atom)}) / ({spell(self.right, spell_atom)}))"


class Remainder(Operation):
    """`left % right`, never negative."""

    @staticmethod
    def combine(left: Size, right: Size) -> Size:
        return modulo(left, right)

    def bounds(self) -> Bounds:
        return 0, self.right - 1

    def numeric_bounds(self) -> tuple[float, float]:
        return 0, numeric_bounds(self.right)[1] - 1

    def spell(self, spell_atom: Callable[[Atom], str]) -> str:
        return f"(({spell(self.left, spell_atom)}) % ({spell(self.right, spell_atom)}))"


class Least(Operation):
    """The smaller of `left` and `right`."""

    @staticmethod
    def combine(left: Size, right: Size) -> Size:
        return least(left, right)

    def bounds(self) -> Bounds:
        (a, b), (c, d) = bounds(self.left), bounds(self.right)
        low = None if a is None or c is None else least(a, c)
        if b is None or d is None:
            return low, d if b is None else b
        # Either is a bound. A clamp's limit is on the right, and is the useful one.
        return low, b if proves_nonnegative(d - b) else d

    def numeric_bounds(self) -> tuple[float, float]:
        (a, b), (c, d) = numeric_bounds(self.left), numeric_bounds(self.right)
        return min(a, c), min(b, d)

    def spell(self, spell_atom: Callable[[Atom], str]) -> str:
        return f"min({spell(self.left, spell_atom)}, {spell(self.right, spell_atom)})"


def least(left: Size, right: Size) -> Size:
    """The smaller expression, as a formula. (The built-in `min` decides now, and records it.)"""
    if isinstance(left, int) and isinstance(right, int):
        return min(left, right)
    return _least(left, right)


@remembered
def _least(left: Size, right: Size) -> Size:
    if proves_nonnegative(right - left):
        return left
    if proves_nonnegative(left - right):
        return right
    return as_poly(Least(left, right))


def greatest(left: Size, right: Size) -> Size:
    """The larger expression, as a formula."""
    return -least(-left, -right)


def ceil_divide(dividend: Size, divisor: Size) -> Size:
    return (dividend + divisor - 1) // divisor


def floor_divide(dividend: Size, divisor: Size) -> Size:
    if not isinstance(dividend, Poly) and not isinstance(divisor, Poly):
        return dividend // divisor
    return _quotient(dividend, divisor)


@remembered
def _quotient(dividend: Size, divisor: Size) -> Size:
    whole, rest = _split(dividend, divisor)
    if rest == 0 or is_below(rest, divisor):
        return whole
    if coarser := _coarsen(rest, divisor):
        return whole + coarser[0] // (divisor // coarser[2])
    inner = _sole_atom(rest - terms_of(rest).get((), 0))
    if isinstance(inner, Quotient):
        offset = rest - as_poly(inner)
        return whole + (inner.left + offset * inner.right) // (inner.right * divisor)
    return whole + as_poly(Quotient(rest, divisor))


def modulo(dividend: Size, divisor: Size) -> Size:
    if not isinstance(dividend, Poly) and not isinstance(divisor, Poly):
        return dividend % divisor
    return _remainder(dividend, divisor)


@remembered
def _remainder(dividend: Size, divisor: Size) -> Size:
    rest = _split(dividend, divisor)[1]
    if rest == 0 or is_below(rest, divisor):
        return rest
    if coarser := _coarsen(rest, divisor):
        coarse, fine, unit = coarser
        return coarse % (divisor // unit) * unit + fine
    return as_poly(Remainder(rest, divisor))


def recombined(size: Size) -> Size:
    """Put digits back together: `8*(i // 8) + i % 8` becomes `i`."""
    if not isinstance(size, Poly) or size.is_recombined:
        return size
    for monomial in size.terms:
        for atom in monomial:
            if isinstance(atom, Remainder):
                return _recombined(size)
    size.is_recombined = True
    return size


@remembered
def _recombined(size: Size) -> Size:
    while isinstance(size, Poly) and not size.is_recombined:
        for remainder in sorted({a for a in size.atoms() if isinstance(a, Remainder)}):
            expanded = _expand(size, remainder)
            if _operation_count(expanded) < _operation_count(size):
                size = expanded
                break
        else:
            size.is_recombined = True
    return size


def coefficient(size: Size, index: Index) -> Size | None:
    """How much `size` grows with each step of `index`, or None if that varies."""
    steps: dict[Monomial, int] = {}
    for monomial, factor in terms_of(size).items():
        varying = [atom for atom in monomial if atom.indexes]
        if any(index in atom.indexes for atom in varying):
            if varying != [index.atom]:
                return None
            steps[tuple(atom for atom in monomial if not atom.indexes)] = factor
    return from_terms(steps)


@remembered
def is_below(size: Size, limit: Size) -> bool:
    """Whether `0 <= size < limit` always holds."""
    return proves_nonnegative(size) and proves_nonnegative(limit - 1 - size)


def proves_nonnegative(size: Size) -> bool:
    """Whether `size >= 0` for all indexes and all named dimensions. False means "not known"."""
    if not isinstance(size, Poly):
        return size >= 0
    return _is_proven(size)


@remembered
def _is_proven(size: Poly) -> bool:
    low = bounds(size)[0]
    return low is not None and (low if isinstance(low, int) else numeric_bounds(low)[0]) >= 0


def bounds(size: Size) -> Bounds:
    """The least and greatest value over all indexes, in terms of the named dimensions."""
    if not indexes_in(size):
        return size, size
    return _bounds(size)


@remembered
def _bounds(size: Size) -> Bounds:
    if (numbers := _plain_bounds(size)) is not None:
        return numbers
    lows: list[Size | None] = []
    highs: list[Size | None] = []
    for varying, factor in _by_varying_part(size).items():
        low, high = varying[0].known_bounds if varying else (1, 1)
        smallest, largest = numeric_bounds(factor) if varying else (0, 0)
        if len(varying) > 1 or smallest < 0 < largest:
            return None, None
        if smallest < 0:
            low, high = high, low
        lows.append(None if low is None else low * factor)
        highs.append(None if high is None else high * factor)
    return _sum_if_known(lows), _sum_if_known(highs)


def _plain_bounds(size: Size) -> tuple[int, int] | None:
    """The bounds, quickly, in the usual case that no named dimension is involved."""
    low = high = 0
    for monomial, factor in terms_of(size).items():
        a, b = monomial[0].known_bounds if monomial else (1, 1)
        if len(monomial) > 1 or not isinstance(a, int) or not isinstance(b, int):
            return None
        low += (a if factor > 0 else b) * factor
        high += (b if factor > 0 else a) * factor
    return low, high


@remembered
def numeric_bounds(size: Size) -> tuple[float, float]:
    """The range of an expression without indexes over all named dimensions."""
    low: float = 0
    high: float = 0
    for monomial, factor in terms_of(size).items():
        span: tuple[float, float] = (factor, factor)
        for atom in monomial:
            ends = [a * b if a and b else 0 for a in span for b in atom.numeric_bounds()]
            span = min(ends), max(ends)
        low, high = low + span[0], high + span[1]
    return low, high


def _sum_if_known(sizes: list[Size | None]) -> Size | None:
    known = [size for size in sizes if size is not None]
    return total(known) if len(known) == len(sizes) else None


def _by_varying_part(size: Size) -> dict[Monomial, Size]:
    """`size` as a sum of (atoms with indexes) times (an expression without)."""
    groups: dict[Monomial, dict[Monomial, int]] = {}
    for monomial, factor in terms_of(size).items():
        varying = tuple(atom for atom in monomial if atom.indexes)
        groups.setdefault(varying, {})[tuple(a for a in monomial if not a.indexes)] = factor
    return {varying: from_terms(terms) for varying, terms in groups.items()}


def _split(dividend: Size, divisor: Size) -> tuple[Size, Size]:
    """`whole` and `rest` with `dividend == whole*divisor + rest`."""
    if not isinstance(divisor, Poly):
        terms = terms_of(dividend)
        whole = from_terms({m: c // divisor for m, c in terms.items() if not m or c % divisor == 0})
    else:
        parts = []
        for varying, factor in _by_varying_part(dividend).items():
            quotient, rest = _long_division(factor, divisor)
            if rest == 0 or not varying:
                parts.append(quotient * from_terms({varying: 1}))
        whole = total(parts)
        # A negative remainder, as in (n*d - 1) // d, is more useful as (n - 1) and (d - 1).
        if terms_of(dividend - whole * divisor).get((), 0) == -1 and not indexes_in(dividend):
            whole -= 1
    return whole, dividend - whole * divisor


def _long_division(dividend: Size, divisor: Poly) -> tuple[Size, Size]:
    def leading(size: Poly) -> tuple[Monomial, int]:
        return max(size.terms.items(), key=lambda term: (len(term[0]), term[0]))

    head, head_factor = leading(divisor)
    quotient: Size = 0
    while isinstance(dividend, Poly):
        monomial, factor = leading(dividend)
        atoms = list(monomial)
        for atom in head:
            if atom in atoms:
                atoms.remove(atom)
        if factor % head_factor or len(atoms) + len(head) != len(monomial):
            break
        step = from_terms({tuple(atoms): factor // head_factor})
        quotient, dividend = quotient + step, dividend - step * divisor
    return quotient, dividend


def _coarsen(size: Size, divisor: Size) -> tuple[Size, Size, int] | None:
    """`size` as `coarse*unit + fine`, where `unit` divides the divisor and `fine < unit`."""
    common = math.gcd(*terms_of(divisor).values())
    units = {math.gcd(c, common) for m, c in terms_of(size).items() if m}
    for unit in sorted(units - {1}, reverse=True):
        coarse, fine = _split(size, unit)
        if is_below(fine, unit):
            return coarse, fine, unit
    return None


def _sole_atom(size: Size) -> Atom | None:
    (monomial, factor), *others = terms_of(size).items()
    return monomial[0] if not others and factor == 1 and len(monomial) == 1 else None


def _expand(size: Size, remainder: Remainder) -> Size:
    definition = remainder.left - remainder.left // remainder.right * remainder.right
    return map_atoms(size, lambda atom: definition if atom == remainder else as_poly(atom))


def _operation_count(size: Size) -> int:
    atoms = {atom for monomial in terms_of(size) for atom in monomial}
    return sum(1 + _operation_count(atom.left) for atom in atoms if isinstance(atom, Operation))
