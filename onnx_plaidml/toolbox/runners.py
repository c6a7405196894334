"""Run a model, or a part of it, on one of our devices or on onnxruntime."""

import contextlib
import os
from collections.abc import Callable, Iterator, Mapping, Sequence
from typing import Any, TypeAlias

import onnx

from onnx_plaidml import ops
from onnx_plaidml.backend import PlaidMLBackendRep
from onnx_plaidml.backend.request import Request
from onnx_plaidml.errors import Error
from onnx_plaidml.graph import Graph
from onnx_plaidml.plan import Runtime
from onnx_plaidml.toolbox import protos
from onnx_plaidml.toolbox.files import ModelFile
from onnx_plaidml.toolbox.formats import format_of

Fetch: TypeAlias = Callable[[Sequence[str]], Mapping[str, Any]]
"""Runs a model on fixed inputs, and gives the tensors with these names."""


def prepared(graph: Graph, request: Request) -> tuple[PlaidMLBackendRep, Runtime]:
    ops.check_supported(graph)
    runtime = Runtime(request.open(), show_progress=True)
    return PlaidMLBackendRep(graph, runtime, request), runtime


def fetcher(rep: PlaidMLBackendRep, feeds: Mapping[str, Any]) -> Fetch:
    return lambda names: dict(zip(names, rep.run(feeds, outputs=names), strict=True))


def onnxruntime_module() -> Any:
    try:
        import onnxruntime
    except ImportError as error:
        raise Error("onnxruntime is not installed; run `pip install onnxruntime`") from error
    if hasattr(onnxruntime, "__onnx_plaidml__"):
        raise Error("onnxruntime has been replaced by onnx-plaidml in this process")
    return onnxruntime


class OnnxRuntime:
    """onnxruntime's CPU provider."""

    def __init__(self, file: ModelFile) -> None:
        self._library, self._file = onnxruntime_module(), file

    def runner(self, feeds: Mapping[str, Any]) -> Callable[[], object]:
        """Runs the model as fast as onnxruntime can."""
        file = self._file
        is_binary = format_of(file.path) == "protobuf"
        source = os.fspath(file.path) if is_binary else file.proto.SerializeToString()
        with _explained():
            session = self._session(source, optimised=True)

        def run() -> object:
            with _explained():
                return session.run(None, feeds)

        return run

    def fetch(self, feeds: Mapping[str, Any], names: Sequence[str]) -> dict[str, Any]:
        """The named tensors, with every node run as the model states it."""
        outputs = self._file.proto.graph.output
        original = list(outputs)
        present = {info.name for info in original}
        outputs.extend(onnx.ValueInfoProto(name=name) for name in names if name not in present)
        try:
            with _explained():
                session = self._session(self._file.proto.SerializeToString(), optimised=False)
                return dict(zip(names, session.run(list(names), feeds), strict=True))
        finally:
            protos.replace(outputs, original)

    def _session(self, source: str | bytes, optimised: bool) -> Any:
        options = self._library.SessionOptions()
        options.log_severity_level = 4
        if not optimised:
            options.graph_optimization_level = self._library.GraphOptimizationLevel.ORT_DISABLE_ALL
        if isinstance(source, bytes):
            key = "session.model_external_initializers_file_folder_path"
            options.add_session_config_entry(key, os.fspath(self._file.path.parent.absolute()))
        return self._library.InferenceSession(source, options, ["CPUExecutionProvider"])


@contextlib.contextmanager
def _explained() -> Iterator[None]:
    try:
        yield
    except Exception as error:  # its exceptions have no base of their own
        reason = " ".join(str(error).split())
        raise Error(f"onnxruntime cannot run this model: {reason}") from error
