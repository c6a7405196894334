"""What a run returns."""

from collections.abc import Iterable, Sequence
from typing import Any, Self


class Outputs(tuple[Any, ...]):
    """A tuple of results that can also be indexed by output name."""

    _names: Sequence[str]

    def __new__(cls, values: Iterable[Any], names: Sequence[str] = ()) -> Self:
        self = tuple.__new__(cls, values)
        self._names = names
        return self

    def __getitem__(self, key: Any) -> Any:
        if isinstance(key, str):
            if key not in self._names:
                raise KeyError(f"no output {key!r}; the outputs are {list(self._names)}")
            key = self._names.index(key)
        return super().__getitem__(key)
