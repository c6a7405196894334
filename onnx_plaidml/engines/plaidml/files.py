"""Write `.tile` files, PlaidML's own format for a function with its weights."""

import os
import zipfile
from collections.abc import Sequence
from pathlib import Path

from onnx_plaidml import dtypes, tile
from onnx_plaidml.drafts import replacing
from onnx_plaidml.engines.plaidml.connection import CPU_ID, WORKER
from onnx_plaidml.engines.plaidml.legalise import legalise, needs_host, storage
from onnx_plaidml.errors import DeviceError, UnsupportedError
from onnx_plaidml.tile import Program, Tensor
from onnx_plaidml.tile import tensors as t
from onnx_plaidml.tile.program import replace_operands
from onnx_plaidml.tile.text import program_text

_MAX_UNROLLED_TRIPS = 256


def save(program: Program, inputs: Sequence[str], outputs: Sequence[str], path: Path) -> None:
    """Write a program of fixed sizes, with these Tile names. `path` is whole or left as it was."""
    legal = _legal(program, [*inputs, *outputs])
    text = program_text(legal, inputs, outputs, check_shapes=True)
    weights = {name: constant.array for name, constant in text.weights.items()}
    ranks = {name: tensor.rank for name, tensor in zip(inputs, program.inputs, strict=True)}
    with replacing(path, make_folder=False) as draft:
        WORKER.call("save", os.fspath(draft.absolute()), CPU_ID, text.code, weights, ranks, outputs)
        _verify(draft, path)


def _legal(program: Program, names: Sequence[str]) -> Program:
    for name, tensor in zip(names, (*program.inputs, *program.outputs), strict=True):
        if 0 in tensor.shape or not storage.can_hold(tensor.dtype):
            what = "an empty tensor" if 0 in tensor.shape else dtypes.name_of(tensor.dtype)
            raise UnsupportedError(
                f"a Tile file cannot hold {name}: PlaidML has no form for {what}"
            )
    _refuse([tensor for tensor in program.tensors if not storage.can_hold(tensor.dtype)])
    legal = legalise(_unrolled(program))
    _refuse(
        [tensor for tensor in legal.tensors if isinstance(tensor, t.Scan) or needs_host(tensor)]
    )
    # A float16 input is computed with as float32, and may be fed as either.
    parameters = tuple(
        declared if declared.dtype == dtypes.FLOAT16 else stored
        for declared, stored in zip(program.inputs, legal.inputs, strict=True)
    )
    widened: dict[Tensor, Tensor] = {
        stored: tile.cast(parameter, stored.dtype)
        for parameter, stored in zip(parameters, legal.inputs, strict=True)
    }
    return Program(parameters, legal.rewritten(lambda x: widened.get(x, x)).outputs)


def _refuse(statements: Sequence[Tensor]) -> None:
    if statements:
        origins = dict.fromkeys(tensor.origin for tensor in statements if tensor.operands)
        nodes = "".join(f"\n  {origin}" for origin in origins)
        raise UnsupportedError(f"a Tile file cannot hold nodes that need the host:{nodes}")


def _unrolled(program: Program) -> Program:
    """A file has no loops."""
    passes: dict[t.Scan, list[Sequence[Tensor]]] = {}

    def rule(tensor: Tensor) -> Tensor:
        if not isinstance(tensor, t.Outcome):
            return tensor
        scan = tensor.scan
        if not scan.is_counted or scan.trips > _MAX_UNROLLED_TRIPS:
            return tensor
        if scan not in passes:
            passes[scan] = _all_states(scan)
        is_stack = tensor.number >= len(scan.initial)
        history = [results[tensor.number] for results in passes[scan][is_stack:]]
        if not is_stack and not scan.recorded[tensor.number]:
            return history[-1]
        return tile.concat([tile.reshape(state, (1, *state.shape)) for state in history], 0)

    return program.rewritten(rule)


def _all_states(scan: t.Scan) -> list[Sequence[Tensor]]:
    body = _unrolled(scan.body)
    states: list[Sequence[Tensor]] = [scan.initial]
    for step in range(scan.trips):
        arguments = (
            tile.constant(step, dtypes.INT64),
            *states[-1][: len(scan.initial)],
            *scan.captured,
        )
        bound: dict[Tensor, Tensor] = dict(zip(body.inputs, arguments, strict=True))
        for statement in body.tensors:
            if statement not in bound:
                bound[statement] = replace_operands(statement, bound)
        states.append([bound[output] for output in body.outputs])
    return states


def _verify(draft: Path, path: Path) -> None:
    """PlaidML reports no failure to write, such as a full disk."""
    try:
        with zipfile.ZipFile(draft) as archive:
            if archive.testzip() is None and "code" in archive.namelist():
                return
    except (OSError, zipfile.BadZipFile):
        pass
    raise DeviceError(f"PlaidML could not write {str(path)!r}; is the disk full?")
