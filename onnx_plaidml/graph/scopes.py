"""The names of values, where inlined functions and subgraphs may reuse a name."""

from collections import ChainMap
from collections.abc import Iterable, Iterator, Mapping
from dataclasses import dataclass, field
from typing import Self

import onnx


class UnusedNames:
    """Makes up names that differ from each other and from all in a graph and its subgraphs."""

    def __init__(self, graph: onnx.GraphProto) -> None:
        self._unread = _names_in(graph)
        self._taken: dict[str, int] = {}

    def like(self, stem: str) -> str:
        self._taken.update((name, 1) for name in self._unread)
        name = stem
        while name in self._taken:
            self._taken[stem] += 1
            name = f"{stem}#{self._taken[stem]}"
        self._taken[name] = 1
        return name


@dataclass(frozen=True)
class Scope:
    """For each name as the model writes it, the name of that value in the converted graph."""

    unused: UnusedNames
    prefix: str = ""
    """Inside a function, the path of calls that leads to it. Every value there gets a new name."""
    defined: ChainMap[str, str] = field(default_factory=ChainMap)
    upcoming: ChainMap[str, str] = field(default_factory=ChainMap)
    """The results of all nodes, also of those not reached yet: they may come in any order."""

    def of_subgraph(self) -> Self:
        defined, upcoming = self.defined.new_child(), self.upcoming.new_child()
        return type(self)(self.unused, self.prefix, defined, upcoming)

    def of_call(self, name: str, arguments: Mapping[str, str]) -> Self:
        return type(self)(self.unused, f"{name}/", ChainMap(dict(arguments)))

    def expect(self, names: Iterable[str]) -> None:
        self.upcoming.update((name, self._new(name)) for name in names if name)

    def define(self, name: str) -> str:
        here = self.defined.maps[0]
        if name and name not in here:
            here[name] = self.upcoming.maps[0].get(name) or self._new(name)
        return here.get(name, "")

    def read(self, name: str) -> str:
        if name in self.defined:
            return self.defined[name]
        # A name that a function does not define must not reach one of its caller's values.
        return name and (self.upcoming.get(name) or self._new(name))

    def _new(self, name: str) -> str:
        return self.unused.like(self.prefix + name) if self.prefix or name in self.defined else name


def text(name: str | bytes) -> str:
    """Protobuf gives bytes for a name that is not UTF-8."""
    return name if isinstance(name, str) else name.decode(errors="backslashreplace")


def _names_in(graph: onnx.GraphProto) -> Iterator[str]:
    sparse = (tensor.values for tensor in graph.sparse_initializer)
    for group in (graph.input, graph.output, graph.initializer, sparse):
        yield from (text(each.name) for each in group)
    for node in graph.node:
        yield from map(text, (*node.input, *node.output))
        for attribute in node.attribute:
            yield from _names_in(attribute.g) if attribute.HasField("g") else ()
