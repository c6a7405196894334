"""The steps from a Tile program to a module, in order."""

import dataclasses

from onnx_plaidml.compiler.assembling import LARGEST_32_BIT_BUFFER, assemble
from onnx_plaidml.compiler.ir.expressions import expression_of
from onnx_plaidml.compiler.ir.module import Guard, Module
from onnx_plaidml.compiler.ir.stages import Step
from onnx_plaidml.compiler.ir.values import Buffer
from onnx_plaidml.compiler.lower import caches
from onnx_plaidml.compiler.lower.attention import fuse_attention
from onnx_plaidml.compiler.lower.elementary import inline_functions
from onnx_plaidml.compiler.lower.formulas import stages_for
from onnx_plaidml.compiler.lower.narrowing import narrow_operands
from onnx_plaidml.compiler.lower.places import Place
from onnx_plaidml.compiler.lower.projections import join_projections
from onnx_plaidml.compiler.lower.stored_codes import keep_codes
from onnx_plaidml.compiler.printing import Printer
from onnx_plaidml.compiler.schedules import problems_in, schedule
from onnx_plaidml.compiler.schedules.common.problems import Problem
from onnx_plaidml.compiler.target import Target
from onnx_plaidml.tile import Program, Size, memos
from onnx_plaidml.tile import tensors as t
from onnx_plaidml.tile.algebra import bounds
from onnx_plaidml.tile.sizes import recorded_guards


def generate(program: Program, target: Target, printer: Printer) -> Module:
    with memos.compiling(), recorded_guards() as asked:
        stages, inputs, outputs = _stages(program, target)
        kernels = schedule(stages, outputs, target)
        shapes = dict(zip(outputs, (tensor.shape for tensor in program.outputs), strict=True))
        if not target.has_long_indexes and _counts_far(program):
            target = dataclasses.replace(target, has_long_indexes=True)
        module = assemble(kernels, inputs, shapes, target, printer)
    guards = tuple(Guard(expression_of(g.size), g.relation, g.answer) for g in asked)
    return dataclasses.replace(module, guards=guards, caches=tuple(caches.caches_in(program)))


def problems_of(program: Program, target: Target) -> list[Problem]:
    stages, _, outputs = _stages(program, target)
    return problems_in(stages, outputs, target)


def _stages(program: Program, target: Target) -> tuple[list[Step], list[Buffer], list[Buffer]]:
    """The steps, and the buffers of the inputs and of the outputs."""
    sources = [Place.new(tensor) for tensor in program.inputs]
    results = [Place.new(tensor, is_output=True) for tensor in program.outputs]
    continued = caches.caches_in(program)
    for source, result, axis in continued:
        sources[source] = results[result] = caches.place_for(program.outputs[result], axis)
    program = caches.with_rounded_rows(program, continued)
    stages = stages_for(program, sources, results, target.rewrites)
    stages = caches.without_idle_copies(stages, {sources[c.input].buffer for c in continued})
    inputs, outputs = ([place.buffer for place in places] for places in (sources, results))
    ports = {*inputs, *outputs}
    stages = fuse_attention(stages, ports, target.rewrites.inline_functions)
    if target.options.stores_half:
        stages = narrow_operands(stages, ports)
    stages = join_projections(stages, ports)
    stages = keep_codes(stages, ports, target)
    if target.rewrites.inline_functions:
        stages = inline_functions(stages, target.rewrites.rounds_vectors)
    return stages, inputs, outputs


def _counts_far(program: Program) -> bool:
    """Whether a position may pass 32 bits in a tensor that is never stored, or in padding."""
    reach: set[Size | None] = set()
    for tensor in program.all_tensors:
        match tensor:
            case t.Reshape():
                reach.add(tensor.size)
            case t.View() | t.Contraction():
                reads = (tensor.read,) if isinstance(tensor, t.View) else tensor.reads
                reach.update(end for read in reads for p in read.positions for end in bounds(p))
            case t.Gather():
                reach.update(tensor.source.shape)
            case t.Scatter():
                reach.update((tensor.size, tensor.updates.size))
            case t.Scan() if tensor.is_counted:
                reach.add(tensor.trips)
    limit = LARGEST_32_BIT_BUFFER
    return any(
        end > limit or (isinstance(end, int) and end < -limit) for end in reach if end is not None
    )
