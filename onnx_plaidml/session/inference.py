"""InferenceSession."""

import contextlib
import copy
import dataclasses
import functools
import os
import threading
import weakref
from collections.abc import Callable, Iterator, Mapping, Sequence
from pathlib import Path
from typing import Any, cast

import numpy as np
import onnx

from onnx_plaidml import backend, stopping
from onnx_plaidml.backend.rep import prepared
from onnx_plaidml.errors import InputError, LimitError, ModelError
from onnx_plaidml.graph import ModelSource, PathLike, ValueInfo
from onnx_plaidml.graph.loading import Opened, opened
from onnx_plaidml.session import providers as provided
from onnx_plaidml.session import signature
from onnx_plaidml.session.binding import IOBinding
from onnx_plaidml.session.failures import InvalidProtobuf, NoSuchFile
from onnx_plaidml.session.options import SessionOptions, entry_of
from onnx_plaidml.session.profiling import Profiler
from onnx_plaidml.session.signature import ModelMetadata, NodeArg, node_arg
from onnx_plaidml.session.values import HOST, OrtValue, contents_of
from onnx_plaidml.toolbox import propagation

_EXTERNAL_DATA_FOLDER = "session.model_external_initializers_file_folder_path"
_MOST_THREADS = 256


class InferenceSession:
    """Stands in for `onnxruntime.InferenceSession`. Other keywords go to `prepare`.

    Programs read its private attributes too, so those that it shares with onnxruntime's have the
    same names and contents.
    """

    def __init__(
        self,
        path_or_bytes: ModelSource,
        sess_options: Any = None,
        providers: Sequence[Any] | None = None,
        provider_options: Sequence[Any] | None = None,
        **options: Any,
    ) -> None:
        is_path = isinstance(path_or_bytes, str | os.PathLike)
        self._model_path = os.fspath(cast(PathLike, path_or_bytes)) if is_path else None
        self._sess_options = settings = SessionOptions() if sess_options is None else sess_options
        self._profiler = None
        if getattr(settings, "enable_profiling", False):
            self._profiler = Profiler(settings.profile_file_prefix)
            self._profile_file = weakref.finalize(self, self._profiler.write)
        providers = providers or getattr(settings, "_providers", None)
        asked = provided.named(providers, provider_options)
        self._follows_providers = not options.get("device") and not options.get("engine")
        if self._follows_providers:
            options["device"] = provided.device_for(asked)
        options = _from_settings(settings) | options
        for only_about_speed in "disabled_optimizers", "enable_fallback", "read_config_from_model":
            options.pop(only_about_speed, None)
        with _opened(path_or_bytes, settings, options.get("external_data_dir")) as source:
            self._rep = backend.prepare(cast(ModelSource, source), **options)
        self._note_providers(asked)
        self._model_meta = signature.metadata_of(source.model)
        self._inputs_meta = list(map(node_arg, self._rep.inputs))
        is_declared = all(map(signature.is_complete, self._rep.outputs))
        self._outline = None if is_declared else propagation.hollow(source.model)
        if self._profiler:
            self._profiler.note("session_initialization")

    def run(
        self,
        output_names: Sequence[str] | None,
        input_feed: Mapping[str, Any],
        run_options: Any = None,
    ) -> list[Any]:
        """The named tensors, or all the outputs if none is named."""
        return self._run_rep(output_names, input_feed, run_options)

    def run_with_ort_values(
        self,
        output_names: Sequence[str] | None,
        input_dict_ort_values: Mapping[str, Any],
        run_options: Any = None,
    ) -> list[OrtValue]:
        results = self._run_rep(output_names, input_dict_ort_values, run_options)
        return list(map(OrtValue, results))

    def run_with_iobinding(self, iobinding: IOBinding, run_options: Any = None) -> None:
        if not iobinding._outputs:
            raise InputError("no output is bound")
        names, on_device = list(iobinding._outputs), iobinding._keeps_on_device
        iobinding._take(self._run_rep(names, iobinding._inputs, run_options, on_device))

    def run_async(
        self,
        output_names: Sequence[str] | None,
        input_feed: Mapping[str, Any],
        callback: Callable[[list[Any], Any, str], object],
        user_data: Any,
        run_options: Any = None,
    ) -> None:
        """Another thread calls back with the results, or with none and a message."""
        feeds = _unwrapped(input_feed)

        def work() -> None:
            try:
                results, message = self._run_rep(output_names, feeds, run_options), ""
            except Exception as error:
                results, message = [], str(error) or repr(error)
            callback(results, user_data, message)

        threading.Thread(target=work, name="onnx-plaidml run").start()

    def io_binding(self) -> IOBinding:
        return IOBinding(self)

    def get_inputs(self) -> list[NodeArg]:
        return list(self._inputs_meta)

    def get_outputs(self) -> list[NodeArg]:
        """With the types and sizes that ONNX's inference adds to the declared ones."""
        return list(self._outputs_meta)

    def get_overridable_initializers(self) -> list[NodeArg]:
        return list(map(node_arg, self._rep._feeder.overridable))

    def get_modelmeta(self) -> ModelMetadata:
        return copy.deepcopy(self._model_meta)

    def get_session_options(self) -> Any:
        return self._sess_options

    def get_providers(self) -> list[str]:
        return list(self._providers)

    def get_provider_options(self) -> provided.Providers:
        return copy.deepcopy(self._provider_options)

    def set_providers(
        self, providers: Sequence[Any] | None = None, provider_options: Sequence[Any] | None = None
    ) -> None:
        """Moves the model, if they ask for another GPU."""
        asked, request = provided.named(providers, provider_options), self._rep._request
        device = provided.device_for(asked) if self._follows_providers else request.device
        if device != request.device:
            self._rep = prepared(self._rep._graph, dataclasses.replace(request, device=device))
        self._note_providers(asked)

    def end_profiling(self) -> str:
        """The name of the profile's file, which is empty without `enable_profiling`."""
        profiler, self._profiler = self._profiler, None
        return (profiler and self._profile_file()) or ""

    def get_profiling_start_time_ns(self) -> int:
        return self._profiler.start_ns if self._profiler else 0

    def disable_fallback(self) -> None:
        """Has no effect: a run that fails is never tried on another device."""

    enable_fallback = disable_fallback

    def create_ortvalue_from_shape_and_type(
        self, shape: Sequence[int], element_type: Any, device_type: str = HOST, *ids: int
    ) -> OrtValue:
        return OrtValue.ortvalue_from_shape_and_type(shape, element_type, device_type)

    def _note_providers(self, asked: provided.Providers) -> None:
        is_on_gpu = self._rep._runtime.engine.device.kind == "GPU"
        self._provider_options = provided.in_use(asked, is_on_gpu)
        self._providers = list(self._provider_options)

    @functools.cached_property
    def _outputs_meta(self) -> list[NodeArg]:
        return list(map(node_arg, self._completed_outputs()))

    def _completed_outputs(self) -> Sequence[ValueInfo]:
        if self._outline is None:
            return self._rep.outputs
        propagation.hide_invalid(self._outline, set())
        try:
            inferred = (info.type for info in propagation.propagated(self._outline).graph.output)
        except (ModelError, ValueError):  # the latter for names that are not UTF-8
            return self._rep.outputs
        return list(map(signature.completed, self._rep.outputs, inferred))

    def _run_rep(
        self, names: Sequence[str] | None, feeds: Any, run_options: Any, on_device: bool = False
    ) -> list[Any]:
        run, outputs = self._rep.run, names if names is not None and len(names) else None
        if run_options is None and self._profiler is None:
            return list(run(_unwrapped(feeds), outputs=outputs, on_device=on_device))
        call = functools.partial(run, _unwrapped(feeds), outputs=outputs, on_device=on_device)
        with stopping.when(lambda: getattr(run_options, "terminate", False)):
            profiler, executables = self._profiler, self._rep._runtime.executables
            return list(profiler.timed(call, executables) if profiler else call())


def _unwrapped(feeds: Any) -> dict[str, Any]:
    if not isinstance(feeds, dict | Mapping):
        raise InputError("input_feed must be a dict from input names to arrays")
    return {k: x if type(x) is np.ndarray else contents_of(x) for k, x in feeds.items()}


def _from_settings(settings: Any) -> dict[str, Any]:
    """As options of `prepare`."""
    options: dict[str, Any] = {"check_dimensions": False}
    if (threads := getattr(settings, "intra_op_num_threads", 0)) > 0:
        options["threads"] = min(threads, _MOST_THREADS)
    if getattr(settings, "use_deterministic_compute", False):
        options["specialise"] = False
    if folder := entry_of(settings, _EXTERNAL_DATA_FOLDER):
        options["external_data_dir"] = folder
    return options


@contextlib.contextmanager
def _opened(source: ModelSource, settings: Any, folder: PathLike | None) -> Iterator[Opened]:
    target = getattr(settings, "optimized_model_filepath", "")
    is_edited = target or (isinstance(settings, SessionOptions) and settings._edits_the_model)
    with contextlib.ExitStack() as stack:
        try:
            model = stack.enter_context(opened(source, folder, to_run=not is_edited))
        except ModelError as error:
            if isinstance(error, LimitError):
                raise
            is_missing = isinstance(error.__cause__, FileNotFoundError)
            raise (NoSuchFile if is_missing else InvalidProtobuf)(*error.args) from error.__cause__
        if is_edited:
            from onnx_plaidml.session import editing

            if isinstance(source, onnx.ModelProto):
                model = model._replace(model=copy.deepcopy(source))
            editing.apply(settings, model.model)
            if target:
                editing.save_optimised(model, source, Path(target))
        yield model
