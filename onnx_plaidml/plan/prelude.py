"""Split a program into what the device computes and a prelude on the host.

The prelude holds what follows from the sizes alone, such as shape arithmetic and the coordinates
of a Resize. Its results reach the device as tables. Masks and broadcasts are built from such
tables on the device, where they fuse into their readers.
"""

from collections.abc import Callable, Hashable
from typing import NamedTuple

from onnx_plaidml import dtypes, tile
from onnx_plaidml.dtypes import DType
from onnx_plaidml.plan.blueprint import Wiring
from onnx_plaidml.tile import Function, Program, codes
from onnx_plaidml.tile import tensors as t
from onnx_plaidml.tile.functions import COMPARISONS
from onnx_plaidml.tile.program import label, replace_operands
from onnx_plaidml.tile.sizes import ravel

_EXACT_ON_FLOATS = COMPARISONS | {Function.SELECT, Function.CAST, Function.MIN, Function.MAX}
_SMALL_TABLE = 1024


class Split(NamedTuple):
    on_device: dict[t.Tensor, t.Tensor]
    """The device's form of each tensor that depends on data."""
    tables: dict[t.Tensor, t.Input]
    """For the results of the prelude that the device reads, the inputs that stand for them."""


def wired(program: Program, supports: Callable[[DType], bool]) -> tuple[Wiring, Program]:
    """How a run's values pass through the prelude, and the program for the device."""
    program = _with_shared_bookkeeping(program)
    on_device, tables = split(program, supports)
    computed = [x for x in dict.fromkeys(program.outputs) if x in on_device and x.operands]
    from_sizes = [x for x in dict.fromkeys(program.outputs) if x not in on_device]
    outputs = tuple(on_device[tensor] for tensor in computed)
    used = set(Program((), outputs).tensors)
    offered = (*program.inputs, *tables.values())
    fed = [number for number, tensor in enumerate(offered) if tensor in used]
    numbers = {x: n for n, x in enumerate((*program.inputs, *tables, *from_sizes, *computed))}
    first_fresh = len(offered) + len(from_sizes)
    first = {tensor: position for position, tensor in reversed(list(enumerate(program.outputs)))}
    wiring = Wiring(
        Program((), (*tables, *from_sizes)),
        fed,
        [numbers[tensor] for tensor in program.outputs],
        [n for n, x in enumerate(program.outputs) if numbers[x] < first_fresh or first[x] != n],
        [first[tensor] for tensor in computed],
    )
    return wiring, Program(tuple(offered[number] for number in fed), outputs)


def _with_shared_bookkeeping(program: Program) -> Program:
    """An equal program, in which the bookkeeping that each layer repeats appears once.

    That is shape arithmetic, positions, masks, and the rows of constant tables that they select.
    """
    first: dict[object, t.Tensor] = {}
    from_sizes: set[t.Tensor] = set()

    def rule(tensor: t.Tensor) -> t.Tensor:
        if isinstance(tensor, t.Input):
            return tensor
        if from_sizes.issuperset(tensor.operands):
            tensor = _picked_sizes(tensor)
            from_sizes.add(tensor)
        elif not _is_bookkeeping(tensor):
            return tensor
        key = type(tensor), tensor.shape, tensor.dtype, tensor.operands, _definition(tensor)
        return first.setdefault(key, tensor)

    return program.rewritten(rule)


def _is_bookkeeping(tensor: t.Tensor) -> bool:
    if isinstance(tensor, t.Gather) and isinstance(tensor.source, t.Constant):
        return True
    is_exact = not any(dtypes.is_float(operand.dtype) for operand in tensor.operands)
    return is_exact and tensor.dtype in (dtypes.INT64, dtypes.BOOL)


def _picked_sizes(tensor: t.Tensor) -> t.Tensor:
    """One size of a shape, without the others. A prelude runs for each token of a decoder."""
    source = tensor.operands[0] if tensor.operands else None
    if not isinstance(source, t.Sizes):
        return tensor
    if isinstance(tensor, t.Reshape) and tile.is_static(tensor.shape):
        return t.Sizes(tensor.shape, tensor.dtype, source.values)
    if isinstance(tensor, t.View) and tensor.size == 1 and tensor.fill is None:
        position = ravel(tensor.read.positions, source.shape)
        if isinstance(position, int):
            return t.Sizes(tensor.shape, tensor.dtype, (source.values[position],))
    return tensor


def _definition(tensor: t.Tensor) -> Hashable:
    """What tells a statement from others of its kind, shape, type and operands."""
    match tensor:
        case t.Constant() if tensor.size == 1 and dtypes.is_arithmetic(tensor.dtype):
            return tensor.array.tobytes()
        case t.Sizes():
            return tensor.values
        case t.Iota() | t.Reshape():
            return None
        case t.Elementwise():
            return tensor.function
        case t.Concat():
            return tensor.axis
        case t.View():
            return tensor.axes, tensor.read.positions
        case t.Contraction(reads=[read]):
            return tensor.axes, tensor.aggregate, read.positions
        case t.Gather():
            places = ((p.positions,) if isinstance(p, t.Read) else p for p in tensor.positions)
            return tensor.axes, *places
    return tensor


def split(program: Program, supports: Callable[[DType], bool]) -> Split:
    from_data: set[t.Tensor] = set(program.inputs)
    for tensor in program.tensors:
        if isinstance(tensor, t.Scan) or not from_data.isdisjoint(tensor.operands):
            from_data.add(tensor)
    computed = from_data | codes.decodings_in(program)
    for tensor in reversed(program.tensors):
        if tensor in computed:
            computed.update(o for o in tensor.operands if _suits_the_device(o, supports))
    forms: dict[t.Tensor, t.Tensor] = {tensor: tensor for tensor in program.inputs}
    tables: dict[t.Tensor, t.Input] = {}
    for tensor in program.tensors:
        if tensor in computed and (tensor.operands or isinstance(tensor, t.Scan)):
            replacements = {}
            for operand in tensor.operands:
                if operand in forms:
                    replacements[operand] = forms[operand]
                elif not isinstance(operand, t.Constant):
                    table = tile.placeholder(f"table{len(tables)}", operand.shape, operand.dtype)
                    replacements[operand] = tables.setdefault(operand, table)
            forms[tensor] = label(replace_operands(tensor, replacements), tensor.origin)
    return Split({tensor: form for tensor, form in forms.items() if tensor in from_data}, tables)


def _suits_the_device(tensor: t.Tensor, supports: Callable[[DType], bool]) -> bool:
    """Whether a tensor may be large, and any device would give exactly what the host does."""
    long_axes = [size for size in tensor.shape if size != 1]
    if len(long_axes) < 2 or (isinstance(tensor.size, int) and tensor.size <= _SMALL_TABLE):
        return False
    types = {tensor.dtype, *(operand.dtype for operand in tensor.operands)}
    if dtypes.FLOAT64 in types or not all(map(supports, types)):
        return False
    if isinstance(tensor, t.Elementwise):
        is_float = any(map(dtypes.is_float, types))
        scales = tensor.function in (Function.MUL, Function.NEG) and tensor.dtype == dtypes.FLOAT32
        return not is_float or scales or tensor.function in _EXACT_ON_FLOATS
    return isinstance(tensor, t.View | t.Reshape | t.Concat | t.Gather)
