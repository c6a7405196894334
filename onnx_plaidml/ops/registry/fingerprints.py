"""Tell whether an operator from outside this package is the same as in another process.

Its functions are known by their code, and by the values of all that the code refers to. One that
may depend on anything else, such as a file or an object's state, has no fingerprint.
"""

import dataclasses
import dis
import functools
import types
from collections.abc import Iterator
from typing import Any

from onnx_plaidml.digests import digest
from onnx_plaidml.ops.registry import Implementation

_STEADY_PACKAGES = {
    *("builtins", "collections", "fractions", "functools", "itertools", "math", "operator"),
    *("typing", "_functools", "_operator", "ml_dtypes", "numpy", "onnx", "onnx_plaidml"),
}
"""Their versions are part of every key."""
_UNSTEADY_NAMES = {
    *("__import__", "eval", "exec", "getattr", "globals", "hash", "id", "input", "open", "vars"),
    *("fromfile", "genfromtxt", "load", "load_model", "load_tensor", "loadtxt", "memmap", "random"),
}
_PARTS_OF_CODE = (
    *("co_code", "co_exceptiontable", "co_names", "co_varnames", "co_freevars"),
    *("co_argcount", "co_kwonlyargcount", "co_flags"),
)


class Unknowable(Exception):
    pass


def fingerprint(implementation: Implementation) -> str:
    """Raises Unknowable."""
    fields = [getattr(implementation, field.name) for field in dataclasses.fields(implementation)]
    try:
        return digest(_Walk().described(fields))
    except (TypeError, ValueError, RecursionError) as error:
        raise Unknowable("values that cannot be compared") from error


class _Walk:
    def __init__(self) -> None:
        self._seen: dict[Any, int] = {}

    def described(self, value: Any) -> Any:
        match value:
            case types.ModuleType():
                if not _is_steady(value.__name__):
                    raise Unknowable(f"the module {value.__name__}")
                return value.__name__
            case types.FunctionType() if not _is_steady(value.__globals__.get("__name__")):
                return self._again(value) or self._function(value)
            case types.FunctionType() if value.__closure__:
                return value.__qualname__, self._closure(value)
            case functools.partial():
                return self.described([value.func, value.args, value.keywords])
            case _ if type(value) in (list, tuple):
                return type(value).__name__, [self.described(item) for item in value]
            case _ if type(value) is dict:
                return "dict", self.described(list(value.items()))
            case _ if not _is_steady(type(value).__module__):
                raise Unknowable(f"an object of the class {type(value).__name__}")
            case _ if callable(value):
                return self._steady_callable(value)
            case _ if type(value).__module__.startswith("onnx_plaidml.ops"):  # a trait
                return type(value).__name__, self.described(vars(value))
        return "..." if value is ... else digest(value)

    def _steady_callable(self, value: Any) -> Any:
        if wrapped := getattr(value, "__wrapped__", None):
            return self.described(wrapped)
        name, owner = getattr(value, "__name__", None), getattr(value, "__self__", None)
        module = getattr(value, "__module__", type(value).__module__)
        is_bound = not isinstance(owner, types.ModuleType | None)
        if name is None or name in _UNSTEADY_NAMES or is_bound or not _is_steady(module):
            raise Unknowable(name or type(value).__name__)
        return module, name

    def _again(self, key: Any) -> tuple[str, int] | None:
        if key in self._seen:
            return "again", self._seen[key]
        self._seen[key] = len(self._seen)
        return None

    def _function(self, function: types.FunctionType) -> Any:
        codes = list(_codes_in(function.__code__))
        for name in sorted(_UNSTEADY_NAMES.intersection(n for c in codes for n in c.co_names)):
            raise Unknowable(name)
        referred = [value for code in codes for value in _referred(code, function.__globals__)]
        texts = [
            (
                [getattr(code, part) for part in _PARTS_OF_CODE],
                [each for each in code.co_consts if not isinstance(each, types.CodeType)],
            )
            for code in codes
        ]
        parts = [texts, referred, function.__defaults__, function.__kwdefaults__, vars(function)]
        return self.described(parts), self._closure(function)

    def _closure(self, function: types.FunctionType) -> Any:
        return [self.described(cell.cell_contents) for cell in function.__closure__ or ()]


def _referred(code: types.CodeType, scope: dict[str, Any]) -> list[Any]:
    """The globals that the code reads. Of a module, only the member that it reads at once."""
    values: list[Any] = []
    is_module = False
    for instruction in dis.get_instructions(code):
        action, name = instruction.opname, instruction.argval
        if action == "IMPORT_NAME" and not _is_steady(name):
            raise Unknowable(f"the module {name}")
        if action in ("LOAD_GLOBAL", "LOAD_NAME"):
            values.append(scope.get(name))
        elif is_module and action in ("LOAD_ATTR", "LOAD_METHOD"):
            values[-1] = getattr(values[-1], name, None)
        else:
            is_module &= action == "EXTENDED_ARG"
            continue
        is_module = isinstance(values[-1], types.ModuleType) and not _is_steady(values[-1].__name__)
    return values


def _codes_in(code: types.CodeType) -> Iterator[types.CodeType]:
    yield code
    for constant in code.co_consts:
        if isinstance(constant, types.CodeType):
            yield from _codes_in(constant)


def _is_steady(module: object) -> bool:
    return str(module).partition(".")[0] in _STEADY_PACKAGES and "random" not in str(module)
