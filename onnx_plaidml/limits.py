"""How much a model may ask for. Past a limit it is refused before the work starts."""

import contextlib
import contextvars
import dataclasses
import functools
import math
import numbers
import os
import sys
from collections.abc import Sequence
from dataclasses import dataclass
from pathlib import Path
from types import TracebackType

from onnx_plaidml.dtypes import DType, name_of
from onnx_plaidml.errors import InputError, LimitError

_VARIABLE = "ONNX_PLAIDML_LIMITS"
_UNKNOWN_MEMORY = 2**40
_CONTAINER_LIMITS = ("/sys/fs/cgroup/memory.max", "/sys/fs/cgroup/memory/memory.limit_in_bytes")


@functools.cache
def host_memory() -> int:
    """The bytes that this process can have at most."""
    if sys.platform == "win32":
        return _UNKNOWN_MEMORY  # Windows promises no memory that it lacks, so allocations just fail
    import resource

    bounds = [
        os.sysconf("SC_PHYS_PAGES") * os.sysconf("SC_PAGE_SIZE"),
        resource.getrlimit(resource.RLIMIT_AS)[0],
    ]
    for path in _CONTAINER_LIMITS:
        with contextlib.suppress(OSError, ValueError):
            bounds.append(int(Path(path).read_bytes()))
    return min((bound for bound in bounds if bound > 0), default=_UNKNOWN_MEMORY)


@dataclass(frozen=True, kw_only=True)
class Limits:
    """The limits of one prepared model."""

    tensor_bytes: int | None = None
    """In one tensor. None is the machine's memory. The device's own limits hold as well."""
    folded_bytes: int = 2**31
    """In the constants that folding makes, on top of an allowance for each byte of weights."""
    folded_terms: int = 2 * 10**10
    """In the sums of one product or reduction of constants."""
    nesting_depth: int = 64
    """Of functions and subgraphs within each other."""
    function_nodes: int = 250_000
    """That the model's functions expand to. A few that each call the next twice make any number."""

    def __post_init__(self) -> None:
        for field in dataclasses.fields(self):
            value = getattr(self, field.name)
            if value is None and field.default is None:
                continue
            is_number = isinstance(value, numbers.Real) and not isinstance(value, bool)
            if not (is_number and 0 <= value < math.inf):
                raise InputError(f"the limit {field.name} is a number, 0 or more, not {value!r}")
            object.__setattr__(self, field.name, int(value))


_applied: contextvars.ContextVar[Limits | None] = contextvars.ContextVar("limits", default=None)


def current() -> Limits:
    """Those of the model that this thread is working on, or else the environment's."""
    return _applied.get() or _parsed(os.environ.get(_VARIABLE, ""))


class Applied:
    """A `with` block in which `limits` are current, and Python's own limits raise our error."""

    def __init__(self, limits: Limits) -> None:
        self._limits = limits

    def __enter__(self) -> None:
        self._token = _applied.set(self._limits)

    def __exit__(self, kind: object, error: BaseException | None, _: TracebackType | None) -> None:
        _applied.reset(self._token)
        if error is None:
            return
        if isinstance(error, MemoryError):
            raise LimitError(f"the machine is out of memory: {error}") from error
        if isinstance(error, RecursionError):
            raise LimitError("the model is nested past Python's recursion limit") from None


def exceeded(problem: str, limit: str) -> LimitError:
    """The error for the field `limit`, which says how to raise it."""
    return LimitError(f"{problem}; to allow more, raise {limit} in `limits` or {_VARIABLE}")


def most_bytes() -> int:
    """In one tensor."""
    limit = current().tensor_bytes
    return host_memory() if limit is None else limit


def require_room(shape: Sequence[int], dtype: DType) -> None:
    """Refuse a tensor that is too large to make."""
    size, limit = math.prod(map(int, shape)) * dtype.itemsize, current().tensor_bytes
    if size > (host_memory() if limit is None else limit):
        need = f"a {name_of(dtype)} tensor of shape {list(map(int, shape))} needs {size:,} bytes"
        if limit is None:
            raise LimitError(f"{need}, but the machine's memory holds {host_memory():,}")
        raise exceeded(f"{need}, over the limit of {limit:,}", "tensor_bytes")


@functools.lru_cache(4)
def _parsed(text: str) -> Limits:
    try:
        pairs = (entry.split("=") for entry in text.split(",") if entry.strip())
        return Limits(**{name.strip(): int(float(number)) for name, number in pairs})
    except (ValueError, TypeError, OverflowError):
        names = ", ".join(field.name for field in dataclasses.fields(Limits))
        raise InputError(
            f"{_VARIABLE} is {text!r}, but takes entries such as 'tensor_bytes=1e9,"
            f"nesting_depth=8'; the limits are {names}"
        ) from None
