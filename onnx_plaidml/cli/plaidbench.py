"""`plaidbench onnx`: the ONNX frontend for plaidbench 0.7.0."""

import os
from collections.abc import Sequence
from pathlib import Path
from typing import Any

import click
import numpy as np
import onnx
from plaidbench import core

from onnx_plaidml import backend, zoo
from onnx_plaidml.backend.random_inputs import random_inputs
from onnx_plaidml.cli import options
from onnx_plaidml.cli.failures import plain_messages
from onnx_plaidml.cli.tensor_files import read_data_set
from onnx_plaidml.dtypes import Array
from onnx_plaidml.engines import choice
from onnx_plaidml.errors import InputError, ModelError

_BACKEND_NAME = "onnx_plaidml"  # for "plaid", plaidbench would load PlaidML into this process


class _Network(core.Model):
    def __init__(self, params: Any, device: str | None, engine: str | None) -> None:
        self._params, self._device, self._engine = params, device, engine
        self._model: Path | onnx.ModelProto

    def setup(self) -> None:
        name = self._params.network_name
        self._model = _stored_model(name) or zoo.light_model(name)
        if isinstance(self._model, onnx.ModelProto) and self._params.batch_size != 1:
            raise InputError(f"the built-in {name} takes only a batch size of 1")

    def compile(self) -> None:
        self._rep = backend.prepare(
            self._model, self._device, engine=self._engine, check_dimensions=False
        )
        self._feeds = self._stored_inputs() or random_inputs(self._rep.inputs, {}, {})
        sizes = {array.shape[0] if array.ndim else 1 for array in self._feeds.values()}
        if self._params.batch_size != 1 and sizes == {1}:
            repeated = self._params.batch_size
            self._feeds = {k: np.repeat(v, repeated, 0) for k, v in self._feeds.items()}
        elif self._params.batch_size not in sizes:
            raise InputError(f"the stored inputs do not have batch size {self._params.batch_size}")
        self._rep.specialise(self._feeds)

    def run(self, once: bool = False, warmup: bool = False) -> tuple[Array, dict[str, Any]]:
        examples = 1 if once else self._params.warmups if warmup else self._params.examples
        for _ in range(max(1, examples // self._params.batch_size)):
            outputs = self._rep.run(self._feeds)
        return _flat(outputs), {}

    def golden_output(self) -> tuple[Array, Any]:
        try:
            import onnxruntime
        except ImportError as error:
            raise core.ExtrasNeeded(["onnxruntime"]) from error
        settings = onnxruntime.SessionOptions()
        settings.log_severity_level = 3
        model = self._model
        source = os.fspath(model) if isinstance(model, Path) else model.SerializeToString()
        session = onnxruntime.InferenceSession(source, settings, ["CPUExecutionProvider"])
        return _flat(session.run(None, self._feeds)), core.Precision.INFERENCE

    def _stored_inputs(self) -> dict[str, Array]:
        if not isinstance(self._model, Path):
            return {}
        folder = self._model.with_name("test_data_set_0")
        stored = read_data_set(folder, "input", self._rep.inputs)
        return stored if len(stored) == len(self._rep.inputs) else {}


class _Frontend(core.Frontend):
    name = "onnx"

    def __init__(self, device: str | None, engine: str | None) -> None:
        super().__init__(zoo.NAMES)
        self._device, self._engine = device, engine

    def model(self, params: Any) -> _Network:
        return _Network(params, self._device, self._engine)


def _stored_model(name: str) -> Path | None:
    folder = os.environ.get("ONNX_MODELS")
    path = Path(folder, name, "model.onnx").expanduser() if folder else None
    return path if path and path.is_file() else None


def _flat(outputs: Sequence[Array]) -> Array:
    """plaidbench compares one array."""
    return outputs[0] if len(outputs) == 1 else np.concatenate([np.ravel(o) for o in outputs])


@click.command(cls=core.FrontendCommand, networks=zoo.NAMES)
@options.device
@options.engine
@click.argument("networks", nargs=-1)
@click.pass_context
def cli(
    context: click.Context, device: str | None, engine: str | None, networks: list[str]
) -> None:
    """Benchmark ONNX networks on onnx-plaidml.

    A network is read from $ONNX_MODELS/NAME/model.onnx if that exists. Nothing is downloaded.
    """
    runner = context.ensure_object(core.Runner)
    with plain_messages():
        for name in networks:
            if name not in zoo.NAMES and not _stored_model(name):
                known = ", ".join(zoo.NAMES)
                raise ModelError(f"{name!r} is neither in $ONNX_MODELS nor one of {known}")
        chosen = choice.open_engine(device, engine).device
        click.echo(f"Device: {chosen.id} ({chosen.description})")
        runner.reporter.configuration["device"] = chosen.id
        runner.run(_Frontend(chosen.id, chosen.engine), _BACKEND_NAME, networks)
