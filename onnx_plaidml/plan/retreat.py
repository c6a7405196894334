"""What a plan does when a loop that it has inlined turns out to need the host.

Lowering may find that a shape changes between trips, and a run that a slice does. A run has no
effects, so it starts again with a plan in which that loop is a host step.
"""

import logging
from collections.abc import Callable, Collection, Iterable
from typing import Any, Generic, TypeVar

from onnx_plaidml import ops
from onnx_plaidml.errors import ModelError, UnsupportedError
from onnx_plaidml.graph import Node

_log = logging.getLogger(__name__)

P = TypeVar("P")
T = TypeVar("T")
_MOST_CREDIT = 8
_COST_OF_A_MISS = 2


class Retreat(Generic[P]):
    def __init__(self, inlined: Collection[Node], replan: Callable[[set[Node]], P]) -> None:
        """`replan` gives the plan in which some more of the nodes are left to the host."""
        self._inlined, self._replan = inlined, replan
        self._fallback: P | None = None
        self._credit = _COST_OF_A_MISS + 1
        """An odd input does not decide for all others, but a plan that keeps missing is dropped."""

    @staticmethod
    def of(nodes: Iterable[Node], replan: Callable[[set[Node]], P]) -> "Retreat[P] | None":
        stages = (node for node in nodes if isinstance(node, ops.Inlined))
        inlined = {stage.original for stage in stages if not ops.resolve(stage).on_host}
        return Retreat(inlined, replan) if inlined else None

    def run(self, attempt: Callable[..., T], otherwise: Callable[..., T], *arguments: Any) -> T:
        """`otherwise` gets the other plan before the arguments."""
        if self._credit <= 0 and self._fallback:
            return otherwise(self._fallback, *arguments)
        try:
            result = attempt(*arguments)
        except (ModelError, UnsupportedError) as error:
            # Every failure names its node first.
            culprits = {node for node in self._inlined if str(error).startswith(f"{node}: ")}
            if not culprits:
                raise
            _log.info("Steering from the host, because of %s", error)
        else:
            self._credit = min(self._credit + 1, _MOST_CREDIT)
            return result
        self._fallback = self._fallback or self._replan(culprits)
        result = otherwise(self._fallback, *arguments)
        self._credit -= _COST_OF_A_MISS
        return result
