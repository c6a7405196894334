"""Express dimensions by others, where lowering found that it must be so.

Shapes that agree as formulas need no divisions in kernels.
"""

import collections
from collections.abc import Callable, Iterable, Mapping
from typing import TypeAlias

from onnx_plaidml.tile import Size, total
from onnx_plaidml.tile.integers import Poly, Symbol, as_poly

_Linear: TypeAlias = dict[str, int]
"""The factor of each dimension. That of the empty name is the constant."""


class Solutions:
    def __init__(self, lowest: Mapping[str, float]) -> None:
        """`lowest` has the dimensions that may be replaced."""
        self._lowest = lowest
        self._found: dict[str, _Linear] = {}

    def __contains__(self, name: str) -> bool:
        return name in self._found

    def size(self, name: str, symbol: Callable[[str], Size]) -> Size:
        terms = self._reduced({name: 1}).items()
        return total(factor * symbol(other) if other else factor for other, factor in terms)

    def add(self, zeros: Iterable[Poly]) -> bool:
        """Take in expressions that are 0. Whether that replaces any dimension."""
        before = len(self._found)
        for zero in zeros:
            if terms := self._linear(zero):
                self._solve(self._reduced(terms))
        return len(self._found) > before

    def _solve(self, terms: _Linear) -> None:
        """Only for a sum of the others, so that the result is known not to be negative."""
        names = sorted(filter(None, terms), key=lambda n: (self._lowest[n], -int(n[1:])))
        for name in names:
            others = {other: factor for other, factor in terms.items() if other != name}
            divisor = -terms[name]
            if all(factor % divisor == 0 and factor * divisor > 0 for factor in others.values()):
                self._found[name] = {other: factor // divisor for other, factor in others.items()}
                return

    def _linear(self, size: Poly) -> _Linear | None:
        """Without a factor that all the terms have, and that is never 0."""
        first = next(iter(size.terms))
        shared = (atom for atom in first if all(atom in monomial for monomial in size.terms))
        if common := next((atom for atom in shared if atom.numeric_bounds()[0] > 0), None):
            rest = size // as_poly(common)
            return self._linear(rest) if isinstance(rest, Poly) else None
        terms = {}
        for monomial, factor in size.terms.items():
            match monomial:
                case ():
                    terms[""] = factor
                case (Symbol(name=name),) if name in self._lowest:
                    terms[name] = factor
                case _:
                    return None
        return terms

    def _reduced(self, terms: _Linear) -> _Linear:
        result: _Linear = collections.defaultdict(int)
        for name, factor in terms.items():
            parts = self._reduced(self._found[name]) if name in self._found else {name: 1}
            for other, inner in parts.items():
                result[other] += factor * inner
        return {name: factor for name, factor in result.items() if factor}
