"""Keep what folding makes of a graph."""

import contextlib
import logging
from collections.abc import Callable, Collection, Sequence
from typing import Any

from onnx_plaidml import cache
from onnx_plaidml.graph import Node
from onnx_plaidml.plan.stored import records, release
from onnx_plaidml.plan.stored.keys import Keys, nodes_within

_log = logging.getLogger(__name__)


def unfolded(
    keys: Keys,
    nodes: Sequence[Node],
    outputs: Collection[str],
    constants: dict[str, Any],
    fold: Callable[[Node], bool],
) -> list[Node]:
    """The nodes that `fold` leaves. It adds to `constants`, and so does a stored result."""
    key, known = None, nodes_within(nodes)
    if keys.engine is not None:
        with contextlib.suppress(records.Unstorable):
            parts = keys.of_graph(nodes, constants)
            key = repr(("folded", parts, keys.of_engine()["device"], list(outputs)))
    if key and (data := cache.read(key)):
        with contextlib.suppress(records.Unreadable):
            left, made = records.loaded(data, known, keys.sound)
            constants.update(made)
            return left
    given = set(constants)
    left = [node for node in nodes if not fold(node)]
    if key and len(left) < len(nodes) and release.is_unchanged():
        read = dict.fromkeys([*(name for node in left for name in node.needs), *outputs])
        made = {name: constants[name] for name in read if name in constants and name not in given}
        try:
            cache.write(key, records.dumped((left, made), known))
        except records.Unstorable as error:
            _log.info("The folded constants are not stored, because %s", error)
    return left
