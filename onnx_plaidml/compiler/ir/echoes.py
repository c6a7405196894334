"""Kernels that repeat earlier ones on other buffers. A model's layers are scheduled only once."""

import dataclasses
import functools
from collections.abc import Callable, Hashable, Iterable, Sequence
from dataclasses import dataclass
from typing import Any

from onnx_plaidml.compiler.ir.kernel import Kernel
from onnx_plaidml.compiler.ir.recipes import Reads, Recipe, watching_reads
from onnx_plaidml.compiler.ir.stages import Stage
from onnx_plaidml.compiler.ir.values import Buffer, Value


class _Outline:
    """All that a schedule can see of a step, with numbers for its buffers, weights and nodes."""

    def __init__(self, step: object, tables: Iterable[Buffer]) -> None:
        self.buffers: dict[Buffer, int] = {}
        self.recipes: dict[int, tuple[int, Recipe]] = {}
        """By `id`, since comparing recipes would walk them."""
        self.origins: dict[Any, int] = {}
        self._values: dict[Value, int] = {}
        self._tokens: list[Hashable] = []
        self._add(step)
        for table in sorted(tables, key=id):
            self._add(table)
            self._tokens.append(table)
        self.key = tuple(self._tokens)

    def _add(self, thing: Any) -> None:
        tokens = self._tokens
        kind: Any = type(thing)
        if isinstance(thing, Value):
            if (number := self._values.get(thing)) is None:
                tokens.append(kind)
                self._add(thing.fields)
                self._values[thing] = len(self._values)
            else:
                tokens += Value, number
        elif isinstance(thing, tuple | list):
            tokens += tuple, len(thing)
            for item in thing:
                self._add(item)
        elif isinstance(thing, Buffer):
            number = self.buffers.setdefault(thing, len(self.buffers))
            tokens += Buffer, number, thing.dtype, thing.size, self._recipe(thing.contents)
        elif names := _field_names(kind):
            tokens.append(kind)
            for name in names:
                if name == "origins":
                    numbers = (self.origins.setdefault(o, len(self.origins)) for o in thing.origins)
                    tokens.append(tuple(numbers))
                else:
                    self._add(getattr(thing, name))
        else:
            tokens.append(thing)

    def _recipe(self, recipe: Recipe | None) -> int | None:
        if recipe is None:
            return None
        return self.recipes.setdefault(id(recipe), (len(self.recipes), recipe))[0]


class Renaming:
    """From the buffers and nodes of one step, and those that its schedule made, to another's."""

    def __init__(self, old: _Outline, new: _Outline) -> None:
        self._buffers = dict(zip(old.buffers, new.buffers, strict=True))
        self._origins = dict(zip(old.origins, new.origins, strict=True))
        pairs = zip(old.recipes, new.recipes.values(), strict=True)
        self._recipes: dict[int, Any] = {key: recipe for key, (_, recipe) in pairs}
        self._old = old  # keeps those ids alive

    def buffer(self, buffer: Buffer) -> Buffer:
        if buffer not in self._buffers:
            contents = self.recipe(buffer.contents)
            is_shared = contents is not None and contents is buffer.contents
            self._buffers[buffer] = (
                buffer if is_shared else dataclasses.replace(buffer, contents=contents)
            )
        return self._buffers[buffer]

    def origins(self, origins: Iterable[Any]) -> list[Any]:
        return [self._origins.get(origin, origin) for origin in origins]

    def recipe(self, part: Any) -> Any:
        """A recipe or any field of one. It is the same object if it has none of the weights."""
        if id(part) in self._recipes:
            return self._recipes[id(part)]
        kind: Any = type(part)
        names = _field_names(kind)
        old = part if kind is tuple else [getattr(part, name) for name in names]
        new = list(map(self.recipe, old))
        if all(a is b for a, b in zip(old, new, strict=True)):
            return part
        return kind(**dict(zip(names, new, strict=True))) if names else tuple(new)


@dataclass(frozen=True)
class Echo:
    kernel: Kernel
    renaming: Renaming


class Echoes:
    """The kernels of the steps that have been scheduled for one target."""

    def __init__(self) -> None:
        self._known: dict[Hashable, list[tuple[_Outline, Reads, Sequence[Kernel]]]] = {}

    def kernels(
        self, step: object, stages: Sequence[Stage], schedule: Callable[[], Sequence[Any]]
    ) -> Sequence[Any]:
        """What `schedule` gives for the step, or echoes of what it gave for one just like it."""
        # Tables hide in addresses, where nothing can be renamed, so they must be the very same.
        outline = _Outline(step, frozenset().union(*(stage.tables for stage in stages)))
        alike = self._known.setdefault(outline.key, [])
        for earlier, reads, kernels in alike:
            renaming = Renaming(earlier, outline)
            if all(ask(renaming.recipe(recipe)()) == said for recipe, ask, said in reads.answers):
                return [Echo(kernel, renaming) for kernel in kernels]
        with watching_reads() as reads:
            kernels = schedule()
        if not reads.has_others and all(isinstance(kernel, Kernel) for kernel in kernels):
            alike.append((outline, reads, kernels))
        return kernels


@functools.cache
def _field_names(kind: Any) -> tuple[str, ...]:
    is_record = dataclasses.is_dataclass(kind)
    return tuple(field.name for field in dataclasses.fields(kind)) if is_record else ()
