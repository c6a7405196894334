"""Give a program's named dimensions fixed values."""

import dataclasses
from collections.abc import Callable, Mapping
from typing import Any

from onnx_plaidml.tile import tensors as t
from onnx_plaidml.tile.integers import (
    Atom,
    Counter,
    Index,
    Operation,
    Poly,
    Size,
    Symbol,
    as_poly,
    map_atoms,
)
from onnx_plaidml.tile.program import Program
from onnx_plaidml.tile.sizes import present


def specialise(program: Program, sizes: Mapping[str, int]) -> Program:
    """The same program with a plain int for every size."""
    if not sizes:
        return program
    return _Specialiser(lambda atom: atom.evaluate(sizes)).fixed(program)


def example_sizes(program: Program) -> dict[str, int]:
    """The named dimensions that a program uses, with the values that it was lowered for."""
    found: dict[str, int] = {}

    def note(atom: Atom) -> int:
        if isinstance(atom, Symbol):
            found[atom.name] = present(as_poly(atom))
        elif isinstance(atom, Operation):
            map_atoms(atom.left, note), map_atoms(atom.right, note)
        return present(as_poly(atom))

    _Specialiser(note).fixed(program)
    return found


class _Specialiser:
    def __init__(self, value_of: Callable[[Atom], int]) -> None:
        self._value_of = value_of
        self._tensors: dict[t.Tensor, t.Tensor] = {}
        self._indexes: dict[Index, Index] = {}

    def fixed(self, value: Any) -> Any:
        """A program or any field of a statement, with its sizes and tensors replaced."""
        match value:
            case Program():
                for tensor in (*value.inputs, *value.tensors):
                    if tensor not in self._tensors:
                        self._tensors[tensor] = self._statement(tensor)
                return Program(self.fixed(value.inputs), self.fixed(value.outputs))
            case t.Tensor():
                return self._tensors[value]
            case t.Read():
                return t.Read(self.fixed(value.tensor), self.fixed(value.positions))
            case Poly():
                return map_atoms(value, self._atom)
            case tuple():
                return tuple(map(self.fixed, value))
        return value

    def _statement(self, tensor: t.Tensor) -> t.Tensor:
        names = (field.name for field in dataclasses.fields(tensor) if field.name != "origin")
        return dataclasses.replace(tensor, **{n: self.fixed(getattr(tensor, n)) for n in names})

    def _atom(self, atom: Atom) -> Size:
        if not isinstance(atom, Counter):
            return self._value_of(atom)
        index = atom.owner
        if index not in self._indexes:
            # Two indexes of one name may differ only in extents that now become equal.
            name = f"{index.name}_{len(self._indexes)}"
            self._indexes[index] = Index(name, self.fixed(index.extent))
        return self._indexes[index]
