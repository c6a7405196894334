"""What a session says about its model."""

import re
from collections.abc import Iterable
from dataclasses import dataclass

import onnx

from onnx_plaidml.dtypes import DType
from onnx_plaidml.graph import ValueInfo
from onnx_plaidml.graph.conversion import value_info
from onnx_plaidml.graph.scopes import text

_INVENTED = re.compile(r"unk__\d+")


@dataclass(frozen=True, repr=False)
class NodeArg:
    """An input or output."""

    name: str
    type: str
    """Such as 'tensor(float)'."""
    _shape: tuple[int | str | None, ...]

    @property
    def shape(self) -> list[int | str | None]:
        """A new list each time, since programs fill in the open sizes."""
        return list(self._shape)

    def __repr__(self) -> str:
        return f"NodeArg(name={self.name!r}, type={self.type!r}, shape={self.shape})"


@dataclass(frozen=True)
class ModelMetadata:
    producer_name: str
    graph_name: str
    graph_description: str
    domain: str
    description: str
    version: int
    custom_metadata_map: dict[str, str]


def metadata_of(model: onnx.ModelProto) -> ModelMetadata:
    return ModelMetadata(
        text(model.producer_name),
        text(model.graph.name),
        text(model.graph.doc_string),
        text(model.domain),
        text(model.doc_string),
        model.model_version,
        {text(entry.key): text(entry.value) for entry in model.metadata_props},
    )


def type_number(dtype: DType | None) -> int:
    return 0 if dtype is None else onnx.helper.np_dtype_to_tensor_dtype(dtype)


def type_name(dtype: DType | None, containers: Iterable[str] = ()) -> str:
    name = f"tensor({onnx.TensorProto.DataType.Name(type_number(dtype)).lower()})"
    for container in reversed(list(containers)):
        opening = container.replace("sequence", "seq").replace(")", ",")
        name = f"{opening}{'(' * ('(' not in opening)}{name})"
    return name


def node_arg(info: ValueInfo) -> NodeArg:
    is_tensor = set(info.containers) <= {"optional"}
    shape = tuple(info.shape or ()) if is_tensor else ()
    return NodeArg(info.name, type_name(info.dtype, info.containers), shape)


def is_complete(info: ValueInfo) -> bool:
    sizes = (None,) if info.shape is None else info.shape
    return info.dtype is not None and all(isinstance(size, int) for size in sizes)


def completed(declared: ValueInfo, inferred: onnx.TypeProto) -> ValueInfo:
    """A number is worth more than a name, and of equals the declared one counts."""
    found = value_info(declared.name, inferred)
    if declared.dtype is None and not declared.containers:
        declared = declared._replace(dtype=found.dtype, containers=found.containers)
    if found.shape is None or (
        declared.shape is not None and len(declared.shape) != len(found.shape)
    ):
        return declared
    own = declared.shape or (None,) * len(found.shape)
    sizes = (None if _INVENTED.fullmatch(str(size)) else size for size in found.shape)
    ranks = {int: 2, str: 1, type(None): 0}
    best = (max(pair, key=lambda size: ranks[type(size)]) for pair in zip(own, sizes, strict=True))
    return declared._replace(shape=tuple(best))
