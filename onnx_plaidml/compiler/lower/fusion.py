"""Decide which tensors are stored in memory. All others are computed where they are read.

A view is index arithmetic, so it is stored only when reading through it would be slow. Other
work is inlined when one kernel needs each of its cells once. A contraction joins the kernel of
the elementwise work that follows it. Quantised weights are decoded where they are read.
"""

import collections
import itertools
from dataclasses import dataclass, field
from typing import NamedTuple

from onnx_plaidml.compiler.lower.elementary import FORMS
from onnx_plaidml.tile import Function, Program, product
from onnx_plaidml.tile import tensors as t
from onnx_plaidml.tile.codes import decodings_in
from onnx_plaidml.tile.integers import indexes_in
from onnx_plaidml.tile.precision import function_of
from onnx_plaidml.tile.sizes import estimate, reshape_groups

# Keeps kernels quick to compile, and within OpenCL's least limit of 128 arguments.
_MAX_STATEMENTS = 40
_MAX_DEPTH = 48
"""Formulas are walked by recursion, at a few frames for each level."""
_DEPTH_OF_A_POLYNOMIAL = 8
_MAX_UNRAVELLINGS = 3
"""Each position that a reshape divides out holds the whole offset, so formulas multiply in size."""
_ALIGNED = 0


class _Use(NamedTuple):
    """One way in which a kernel reads a tensor."""

    root: t.Tensor
    """The stored tensor that the kernel computes."""
    path: int = _ALIGNED
    """Equal paths read equal cells. An aligned one reads cell `n` for the root's cell `n`."""
    repeats: bool = False
    """Whether a cell is read many times."""
    depth: int = 0
    unravellings: int = 0


@dataclass
class Fusion:
    stored: set[t.Tensor] = field(default_factory=set)
    contraction_in: dict[t.Tensor, t.Contraction] = field(default_factory=dict)
    """For a stored tensor, the contraction that its kernel starts with."""


def fuse(program: Program, also_stored: set[t.Tensor]) -> Fusion:
    fusion, decodings = Fusion(), decodings_in(program)
    forced = {*program.outputs, *also_stored, *_slow_views(program, also_stored | decodings)}
    follows_contraction = _following_contractions(program)
    uses: dict[t.Tensor, dict[_Use, None]] = collections.defaultdict(dict)
    statements: collections.Counter[t.Tensor] = collections.Counter()
    paths = itertools.count(_ALIGNED + 1)
    for tensor in reversed(program.tensors):
        if not tensor.operands and not isinstance(tensor, t.Scan):
            continue
        own = _merged(list(uses.pop(tensor, {})))
        unravels = _unravels(tensor)
        if tensor in decodings:
            inlined = tensor not in forced
        elif tensor in forced or any(_is_too_deep(use, unravels) for use in own):
            inlined = False
        elif isinstance(tensor, t.View | t.Reshape):
            inlined = True
        else:
            use = own[0]
            repeats = use.repeats and not _is_scaled_constant(tensor, program)
            inlined = len(own) == 1 and not repeats and statements[use.root] < _MAX_STATEMENTS
            if isinstance(tensor, t.Contraction):
                inlined &= use.path == _ALIGNED and use.root not in fusion.contraction_in
            elif isinstance(tensor, t.Elementwise):
                # Something must be stored after a contraction, so let it be the last thing.
                inlined &= use.path == _ALIGNED or tensor not in follows_contraction
            else:
                inlined &= isinstance(tensor, t.Gather)
        if not inlined:
            fusion.stored.add(tensor)
            own = [_Use(tensor)]
        if isinstance(tensor, t.Contraction):
            fusion.contraction_in[own[0].root] = tensor
        if isinstance(tensor, t.Concat | t.Scan):
            forced.update(tensor.captured if isinstance(tensor, t.Scan) else tensor.pieces)
        for use in own:
            statements[use.root] += not (
                isinstance(tensor, t.View | t.Reshape) or tensor in decodings
            )
            path_of: dict[object, int] = collections.defaultdict(paths.__next__)
            for number, operand in enumerate(tensor.operands):
                keeps_cells, repeats = _access(tensor, number)
                how = (
                    tensor.reads[number].positions if isinstance(tensor, t.Contraction) else number
                )
                path = use.path if keeps_cells else path_of[how]
                depths = use.depth + _depth(tensor), use.unravellings + unravels
                uses[operand][_Use(use.root, path, use.repeats or repeats, *depths)] = None
    return fusion


def _is_scaled_constant(tensor: t.Tensor, program: Program) -> bool:
    """As the scales after a dynamic quantisation are. A launch would cost more than repeating."""
    if function_of(tensor) is not Function.MUL:
        return False
    scalar, table = sorted(tensor.operands, key=lambda operand: isinstance(operand, t.Constant))
    users = program.users[tensor]
    users = [x for u in users for x in (program.users[u] if isinstance(u, t.Reshape) else [u])]
    are_formulas = all(isinstance(user, t.Elementwise) for user in users)
    return scalar.rank == 0 and isinstance(table, t.Constant) and are_formulas


def _is_too_deep(use: _Use, unravels: bool) -> bool:
    return use.depth > _MAX_DEPTH or use.unravellings + unravels > _MAX_UNRAVELLINGS


def _depth(tensor: t.Tensor) -> int:
    is_polynomial = isinstance(tensor, t.Elementwise) and tensor.function in FORMS
    return _DEPTH_OF_A_POLYNOMIAL if is_polynomial else 1


def _unravels(tensor: t.Tensor) -> bool:
    """Whether this merges axes, so that reading through it takes divisions."""
    if not isinstance(tensor, t.Reshape):
        return False
    return any(len(axes) > 1 for axes, _ in reshape_groups(tensor.source.shape, tensor.shape))


def _merged(uses: list[_Use]) -> list[_Use]:
    """One use for each path, at its greatest depth."""
    return list({use[:3]: use for use in sorted(uses, key=lambda use: use.depth)}.values())


def _access(tensor: t.Tensor, number: int) -> tuple[bool, bool]:
    """Whether a statement reads an operand in its own order of cells, and whether repeatedly."""
    operand = tensor.operands[number]
    match tensor:
        case t.Reshape():
            return True, False
        case t.Elementwise():
            whole = _real_axes(operand) == _real_axes(tensor)
            return whole, not whole
        case t.View() if number == 0:
            return False, not set(_real(tensor.axes)) <= set(tensor.read.indexes)
        case t.Contraction():
            indexes = _real((*tensor.axes, *tensor.reduced))
            terms = estimate(product(index.extent for index in indexes))
            is_product = len({frozenset(_real(read.indexes)) for read in tensor.reads}) > 1
            return False, is_product or terms > estimate(operand.size)
        case t.Gather():
            return False, estimate(tensor.size) > estimate(operand.size)
        case t.Cumulate():
            return False, False
        case t.Scatter():
            return False, number > 1 and estimate(tensor.updates.size) > estimate(operand.size)
    return False, True


def _real(indexes: tuple[t.Index, ...]) -> list[t.Index]:
    return [index for index in indexes if index.extent != 1]


def _real_axes(tensor: t.Tensor) -> int:
    return sum(size != 1 for size in tensor.shape)


def _following_contractions(program: Program) -> set[t.Tensor]:
    """The tensors that could be computed in the kernel of a contraction."""
    found: set[t.Tensor] = set()
    for tensor in program.tensors:
        if isinstance(tensor, t.Contraction) or any(
            operand in found and len(program.users[operand]) == 1 and _access(tensor, number)[0]
            for number, operand in enumerate(tensor.operands)
        ):
            found.add(tensor)
    return found


def _slow_views(program: Program, stored: set[t.Tensor]) -> set[t.Tensor]:
    """The views that a product would read again and again with divisions or long strides."""
    slow: set[t.Tensor] = set()
    for tensor in program.tensors:
        if isinstance(tensor, t.Gather) and _is_sampled_across(tensor):
            slow.add(tensor.source)
        if not isinstance(tensor, t.Contraction) or len(tensor.reads) < 2:
            continue
        for read in tensor.reads:
            operand, is_merged = read.tensor, False
            while isinstance(operand, t.View | t.Reshape) and operand not in stored:
                if isinstance(operand, t.Reshape):
                    is_merged |= _unravels(operand)
                elif is_merged or _moves_last_axis(operand):
                    slow.add(operand)
                    break
                operand = operand.operands[0]
    return slow


def _is_sampled_across(gather: t.Gather) -> bool:
    """Whether the layout has transposed an image, so that its channels are read together."""
    source = gather.source
    is_transposed = isinstance(source, t.View) and _moves_last_axis(source)
    return is_transposed and source.rank > 2 and len(t.lookups_in(gather.positions[-3:-1])) == 2


def _moves_last_axis(view: t.View) -> bool:
    sized = zip(view.read.positions, view.read.tensor.shape, strict=True)
    positions, axes = [p for p, size in sized if size != 1], _real(view.axes)
    return bool(positions and axes) and axes[-1] not in indexes_in(positions[-1])
