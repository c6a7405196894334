"""Several values that travel together, through variables or through one buffer for each."""

from collections.abc import Mapping, Sequence

from onnx_plaidml.compiler.ir import values as v
from onnx_plaidml.compiler.ir.kernel import KernelBuilder
from onnx_plaidml.compiler.ir.values import Buffer, Value
from onnx_plaidml.tile import Index, Size


def bytes_in(record: Sequence[Value]) -> int:
    return sum(field.dtype.itemsize for field in record)


def at(record: Sequence[Value], positions: Mapping[Index, Size]) -> list[Value]:
    return [v.substitute(field, positions) for field in record]


def variables(k: KernelBuilder, name: str, record: Sequence[Value]) -> list[v.Variable]:
    return [k.variable(name, field) for field in record]


def assign(k: KernelBuilder, record: Sequence[v.Variable], new: Sequence[Value]) -> None:
    """All at once: the new fields may use the old ones."""
    if len(record) > 1 and any(field.is_variable for field in new):
        new = variables(k, "new", new)
    for variable, field in zip(record, new, strict=True):
        k.assign(variable, field)


def buffers(record: Sequence[Value], size: Size) -> list[Buffer]:
    return [Buffer(field.dtype, size) for field in record]


def shared(k: KernelBuilder, record: Sequence[Value], size: int) -> list[Buffer]:
    return [k.shared(field.dtype, size) for field in record]


def load(arrays: Sequence[Buffer], address: Size) -> list[Value]:
    return [v.load(array, address) for array in arrays]


def store(
    k: KernelBuilder, arrays: Sequence[Buffer], address: Size, record: Sequence[Value]
) -> None:
    for array, field in zip(arrays, record, strict=True):
        k.store(array, address, field)
