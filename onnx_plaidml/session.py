"""The part of onnxruntime's interface that scripts use."""

import copy
import enum
from collections.abc import Mapping, Sequence
from dataclasses import dataclass
from typing import Any, cast

import onnx

from onnx_plaidml import backend
from onnx_plaidml.errors import InputError
from onnx_plaidml.graph import ModelSource, ValueInfo
from onnx_plaidml.graph.loading import opened
from onnx_plaidml.graph.scopes import text

_PROVIDER = "PlaidMLExecutionProvider"


@dataclass(frozen=True)
class NodeArg:
    """An input or output."""

    name: str
    type: str
    """Such as 'tensor(float)'."""
    shape: list[int | str | None]


@dataclass(frozen=True)
class ModelMetadata:
    producer_name: str
    graph_name: str
    graph_description: str
    domain: str
    description: str
    version: int
    custom_metadata_map: dict[str, str]


class GraphOptimizationLevel(enum.IntEnum):
    ORT_DISABLE_ALL = 0
    ORT_ENABLE_BASIC = 1
    ORT_ENABLE_EXTENDED = 2
    ORT_ENABLE_LAYOUT = 3
    ORT_ENABLE_ALL = 99


class ExecutionMode(enum.IntEnum):
    ORT_SEQUENTIAL = 0
    ORT_PARALLEL = 1


class SessionOptions:
    """Takes any of onnxruntime's settings. None of them has an effect."""

    def __init__(self) -> None:
        self._entries: dict[str, str] = {}

    def add_session_config_entry(self, key: str, value: str) -> None:
        self._entries[key] = value

    def get_session_config_entry(self, key: str) -> str:
        return self._entries[key]


def get_available_providers() -> list[str]:
    """The one provider, which stands for whichever device is chosen."""
    return [_PROVIDER]


class InferenceSession:
    """Stands in for `onnxruntime.InferenceSession`.

    Session options and providers are accepted and have no effect, so a script that names
    onnxruntime's CPU provider still gets the best device. Other keywords go to `prepare`.
    """

    def __init__(
        self,
        path_or_bytes: ModelSource,
        sess_options: Any = None,
        providers: Sequence[Any] | None = None,
        provider_options: Sequence[Any] | None = None,
        **options: Any,
    ) -> None:
        with opened(path_or_bytes, options.get("external_data_dir")) as source:
            self._rep = backend.prepare(cast(ModelSource, source), **options)
        model = source.model
        self._metadata = ModelMetadata(
            text(model.producer_name),
            text(model.graph.name),
            text(model.graph.doc_string),
            text(model.domain),
            text(model.doc_string),
            model.model_version,
            {text(entry.key): text(entry.value) for entry in model.metadata_props},
        )

    def run(
        self,
        output_names: Sequence[str] | None,
        input_feed: Mapping[str, Any],
        run_options: Any = None,
    ) -> list[Any]:
        """The named tensors, or all the outputs if none is named."""
        if not isinstance(input_feed, Mapping):
            raise InputError("input_feed must be a dict from input names to arrays")
        return list(self._rep.run(input_feed, outputs=output_names or None))

    def get_inputs(self) -> list[NodeArg]:
        return list(map(_node_arg, self._rep.inputs))

    def get_outputs(self) -> list[NodeArg]:
        return list(map(_node_arg, self._rep.outputs))

    def get_modelmeta(self) -> ModelMetadata:
        return copy.deepcopy(self._metadata)

    def get_providers(self) -> list[str]:
        return get_available_providers()

    def set_providers(
        self, providers: Sequence[Any] | None = None, provider_options: Sequence[Any] | None = None
    ) -> None:
        """Has no effect, like the constructor's `providers`."""


def _node_arg(info: ValueInfo) -> NodeArg:
    number = 0 if info.dtype is None else onnx.helper.np_dtype_to_tensor_dtype(info.dtype)
    kind = f"tensor({onnx.TensorProto.DataType.Name(number).lower()})"
    for container in reversed(info.containers):
        kind = f"{'seq' if container == 'sequence' else container}({kind})"
    return NodeArg(info.name, kind, [] if "sequence" in info.containers else list(info.shape or ()))
