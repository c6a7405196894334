"""A Tile program, and the walks that passes are made of."""

from __future__ import annotations

import functools
from collections.abc import Callable, Iterable, Sequence
from dataclasses import dataclass
from typing import TYPE_CHECKING, Any

if TYPE_CHECKING:
    from onnx_plaidml.tile.tensors import Input, Tensor


@dataclass(frozen=True)
class Program:
    """A function from input tensors to output tensors."""

    inputs: tuple[Input, ...]
    outputs: tuple[Tensor, ...]

    @functools.cached_property
    def tensors(self) -> tuple[Tensor, ...]:
        """Everything that the outputs need, each after its operands."""
        return tuple(walk(self.outputs))

    @functools.cached_property
    def all_tensors(self) -> tuple[Tensor, ...]:
        """Those of the bodies of its loops too."""
        bodies = (tensor.body for tensor in self.tensors if hasattr(tensor, "body"))
        return (*self.tensors, *(tensor for body in bodies for tensor in body.all_tensors))

    @functools.cached_property
    def users(self) -> dict[Tensor, list[Tensor]]:
        users: dict[Tensor, list[Tensor]] = {tensor: [] for tensor in self.tensors}
        for tensor in self.tensors:
            for operand in dict.fromkeys(tensor.operands):
                users[operand].append(tensor)
        return users

    def rewritten(self, rule: Callable[[Tensor], Tensor]) -> Program:
        """Apply `rule` to each statement, operands first. It returns an equal tensor."""
        return Program(self.inputs, rewrite(self.outputs, rule))


def walk(roots: Iterable[Tensor], skip: Callable[[Tensor], bool] | None = None) -> list[Tensor]:
    """The roots and all that they need, operands first, not entering what `skip` accepts."""
    order: list[Tensor] = []
    seen: set[Tensor] = set()
    stack = [(root, False) for root in reversed(list(roots))]
    while stack:
        tensor, finished = stack.pop()
        if finished:
            order.append(tensor)
        elif tensor not in seen and not (skip and skip(tensor)):
            seen.add(tensor)
            stack.append((tensor, True))
            stack.extend((operand, False) for operand in reversed(tensor.operands))
    return order


def rewrite(
    roots: Sequence[Tensor],
    rule: Callable[[Tensor], Tensor],
    skip: Callable[[Tensor], bool] | None = None,
) -> tuple[Tensor, ...]:
    """The roots after `rule` has replaced each statement. Replacements keep their origin."""
    done: dict[Tensor, Tensor] = {}
    for tensor in walk(roots, skip):
        done[tensor] = label(rule(replace_operands(tensor, done)), tensor.origin)
    return tuple(done.get(root, root) for root in roots)


def replace_operands(tensor: Tensor, replacements: dict[Tensor, Tensor]) -> Tensor:
    operands = tuple(replacements.get(operand, operand) for operand in tensor.operands)
    return tensor if operands == tensor.operands else tensor.with_operands(operands)


def label(tensor: Tensor, origin: Any) -> Tensor:
    """Record `origin` on this tensor and on those below it that have none yet."""
    if origin is not None and tensor.origin is None:
        for new in walk([tensor], skip=lambda t: t.origin is not None):
            object.__setattr__(new, "origin", origin)
    return tensor
