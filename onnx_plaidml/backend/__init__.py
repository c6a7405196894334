"""The ONNX backend interface. Importing it opens no device."""

import contextlib
import math
import numbers
from collections.abc import Mapping, Sequence
from typing import Any

import onnx
import onnx.backend.base

from onnx_plaidml import collector, graph, ops
from onnx_plaidml.backend.ahead import Compilation, Shapes, compile_ahead
from onnx_plaidml.backend.outputs import Outputs
from onnx_plaidml.backend.pinning import pinned
from onnx_plaidml.backend.rep import PlaidMLBackendRep, warn_ignored
from onnx_plaidml.backend.request import Request
from onnx_plaidml.backend.single_node import model_for
from onnx_plaidml.engines import choice
from onnx_plaidml.engines.device_tensor import DeviceTensor
from onnx_plaidml.engines.protocol import Settings
from onnx_plaidml.errors import Error, InputError
from onnx_plaidml.limits import Applied, Limits, current
from onnx_plaidml.plan import Runtime
from onnx_plaidml.plan.runtime import specialising_now

__all__ = [
    "Compilation",
    "DeviceTensor",
    "PlaidMLBackend",
    "PlaidMLBackendRep",
    "compile",
    "is_compatible",
    "prepare",
    "run_model",
    "run_node",
    "supports_device",
]

_DEFAULT_TUNING_SECONDS = 60


class PlaidMLBackend(onnx.backend.base.Backend):
    """Runs ONNX models by compiling them through Tile."""

    @classmethod
    def prepare(
        cls,
        model: graph.ModelSource,
        device: str | None = None,
        *,
        engine: str | None = None,
        external_data_dir: graph.PathLike | None = None,
        dimensions: Mapping[str, int | Sequence[int]] | None = None,
        progress: bool = False,
        winograd: bool = True,
        precision: str | None = None,
        tune: float | bool = False,
        limits: Limits | None = None,
        check_dimensions: bool = True,
        threads: int | None = None,
        specialise: bool = True,
        **kwargs: Any,
    ) -> PlaidMLBackendRep:
        """Get a model ready to run.

        model: a ModelProto, which is left unchanged, a path, or the bytes of a model file.
        device: None for the best one, 'CPU', 'GPU', 'GPU:N', or an id from `onnx-plaidml devices`.
        engine: 'native', 'opencl', 'plaidml' or 'numpy'; None lets the device decide.
        external_data_dir: where the model's external data is, if not beside its file.
        dimensions: sizes to fix now, as {dimension's name: size} or {input's name: shape}.
        progress: whether compilations show a bar on standard error, if that is a terminal.
        winograd: whether 3x3 convolutions may use a faster form that rounds a little more.
        precision: 'float16' lets a GPU store and multiply a float32 model's operands in 16 bits;
            'tf32' lets it round them to TF32 for its matrix units;
            'float32' keeps it from multiplying a float16 model's in 16 bits.
        tune: seconds to spend timing candidate kernels when the model is compiled; True for 60.
            The winners are stored, and used from then on even without this option.
        limits: how much the model may ask for; None takes ONNX_PLAIDML_LIMITS or the defaults.
        check_dimensions: whether axes of the inputs that have one name must have one size.
        threads: how many a run of the native engine uses; None or 0 takes ONNX_PLAIDML_THREADS,
            or else all the cores that the process may use.
        specialise: whether a shape that proves hot gets kernels of its own, in the background.
            They may round differently, so False keeps a repeated run identical to the bit.
        """
        if precision not in (None, "float16", "tf32", "float32"):
            raise InputError(
                f"precision is 'float16', 'tf32', 'float32' or None, not {precision!r}"
            )
        if not (isinstance(tune, numbers.Real) and 0 <= tune < math.inf):
            raise InputError(f"tune is a number of seconds, True or False, not {tune!r}")
        is_count = isinstance(threads, numbers.Integral) and not isinstance(threads, bool)
        if not (threads is None or (is_count and threads >= 0)):
            raise InputError(f"threads is a whole number, 0 or more, or None, not {threads!r}")
        if not isinstance(specialise, bool):
            raise InputError(f"specialise is True or False, not {specialise!r}")
        warn_ignored(kwargs)
        settings = Settings(winograd, precision, int(threads or 0) or None)
        request = Request(device, engine, settings, _chosen(limits), check_dimensions, specialise)
        loaded = pinned(_supported(model, external_data_dir, request.limits), dimensions or {})
        seconds = _DEFAULT_TUNING_SECONDS if tune is True else float(tune)
        runtime = Runtime(request.open(), progress, tuning_seconds=seconds)
        return PlaidMLBackendRep(loaded, runtime, request)

    @classmethod
    def run_model(
        cls, model: graph.ModelSource, inputs: Any, device: str | None = None, **kwargs: Any
    ) -> Outputs:
        """Prepare a model and run it once."""
        rep = cls.prepare(model, device, **kwargs)
        with specialising_now() if kwargs.get("specialise", True) else contextlib.nullcontext():
            return rep.run(inputs)

    @classmethod
    def run_node(
        cls,
        node: onnx.NodeProto,
        inputs: Any,
        device: str | None = None,
        outputs_info: Sequence[Any] | None = None,
        **kwargs: Any,
    ) -> Outputs:
        """Run one node, at `opset_version` if that is given and otherwise at the newest."""
        model, feeds = model_for(node, inputs, kwargs.pop("opset_version", None))
        return cls.run_model(model, feeds, device, **kwargs)

    @classmethod
    def supports_device(cls, device: str | None = None) -> bool:
        """Whether such a device is here and works."""
        return choice.exists(device)

    @classmethod
    def is_compatible(
        cls, model: graph.ModelSource, device: str | None = None, **kwargs: Any
    ) -> bool:
        """Whether the model can be read and all its operators are supported, on any device."""
        limits = _chosen(kwargs.get("limits"))
        try:
            _supported(model, kwargs.get("external_data_dir"), limits)
        except Error:
            return False
        return True


def compile(
    model: graph.ModelSource,
    device: str | None = None,
    *,
    shapes: Shapes | Sequence[Shapes] = (),
    inputs: Mapping[str, Any] | Sequence[Mapping[str, Any]] = (),
    cache_dir: graph.PathLike | None = None,
    **options: Any,
) -> Compilation:
    """Compile a model into the cache, so that `prepare` and its runs only have to load it.

    shapes: {input's name: shape}, or a list of those, to get kernels of their own as well.
    inputs: {input's name: value}, or a list of those, where made-up inputs will not do.
    cache_dir: the cache to fill; None for the usual one.
    options: those that `prepare` will be given.
    """
    return compile_ahead(lambda: prepare(model, device, **options), shapes, inputs, cache_dir)


def _chosen(limits: Limits | None) -> Limits:
    if not isinstance(limits, Limits | None):
        raise InputError(f"limits is an onnx_plaidml.Limits or None, not {limits!r}")
    return limits or current()


def _supported(
    model: graph.ModelSource, external_data_dir: graph.PathLike | None, limits: Limits
) -> graph.Graph:
    with Applied(limits), collector.seldom():
        loaded = graph.load(model, external_data_dir)
        ops.check_supported(loaded)
    return loaded


prepare = PlaidMLBackend.prepare
run_model = PlaidMLBackend.run_model
run_node = PlaidMLBackend.run_node
supports_device = PlaidMLBackend.supports_device
is_compatible = PlaidMLBackend.is_compatible
