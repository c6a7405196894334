"""The options of a session and of a run."""

import enum
from collections.abc import Sequence
from typing import Any

import numpy as np

from onnx_plaidml.dtypes import Array
from onnx_plaidml.errors import InputError, UnsupportedError
from onnx_plaidml.session.failures import MissingEntry
from onnx_plaidml.session.values import contents_of


class GraphOptimizationLevel(enum.IntEnum):
    ORT_DISABLE_ALL = 0
    ORT_ENABLE_BASIC = 1
    ORT_ENABLE_EXTENDED = 2
    ORT_ENABLE_LAYOUT = 3
    ORT_ENABLE_ALL = 99


class ExecutionMode(enum.IntEnum):
    ORT_SEQUENTIAL = 0
    ORT_PARALLEL = 1


class ExecutionOrder(enum.IntEnum):
    DEFAULT = 0
    PRIORITY_BASED = 1
    MEMORY_EFFICIENT = 2


class _Logged:
    log_severity_level = -1
    log_verbosity_level = 0
    logid = ""

    def __init__(self) -> None:
        self._entries: dict[str, str] = {}

    def _entry(self, key: str) -> str:
        if key not in self._entries:
            raise MissingEntry(f"the options have no entry {key!r}")
        return self._entries[key]


class SessionOptions(_Logged):
    """Those that concern only onnxruntime's own speed can be set and read, and have no effect."""

    intra_op_num_threads = 0
    enable_profiling = False
    profile_file_prefix = "onnxruntime_profile_"
    optimized_model_filepath = ""
    use_deterministic_compute = False

    enable_cpu_mem_arena = enable_mem_pattern = enable_mem_reuse = use_per_session_threads = True
    execution_mode = ExecutionMode.ORT_SEQUENTIAL
    execution_order = ExecutionOrder.DEFAULT
    graph_optimization_level = GraphOptimizationLevel.ORT_ENABLE_ALL
    inter_op_num_threads = 0

    def __init__(self) -> None:
        super().__init__()
        self._by_name: dict[str, int] = {}
        self._by_denotation: dict[str, int] = {}
        self._initializers: dict[str, Array] = {}
        self._files: dict[str, memoryview] = {}
        self._providers: list[tuple[str, Any]] = []

    def add_session_config_entry(self, key: str, value: str) -> None:
        self._entries[key] = value

    def get_session_config_entry(self, key: str) -> str:
        return self._entry(key)

    def add_free_dimension_override_by_name(self, name: str, size: int) -> None:
        self._by_name[name] = size

    def add_free_dimension_override_by_denotation(self, denotation: str, size: int) -> None:
        self._by_denotation[denotation.lower()] = size

    def add_initializer(self, name: str, value: Any) -> None:
        """The value takes the place of the model's weight with that name."""
        if name in self._initializers:
            raise InputError(f"the initializer {name!r} has been added already")
        self._initializers[name] = np.asarray(contents_of(value))

    def add_external_initializers(self, names: Sequence[str], values: Sequence[Any]) -> None:
        for name, value in _pairs(names, values):
            self.add_initializer(name, value)

    def add_external_initializers_from_files_in_memory(
        self, names: Sequence[str], buffers: Sequence[Any], lengths: Sequence[int]
    ) -> None:
        for (name, buffer), length in _pairs(_pairs(names, buffers), lengths):
            self._files[name] = memoryview(buffer).cast("B")[:length]

    def add_provider(self, name: str, options: Any) -> None:
        self._providers.append((name, options))

    def has_providers(self) -> bool:
        return bool(self._providers)

    def set_provider_selection_policy(self, policy: Any) -> None:
        """Has no effect: the best device is the default."""

    def register_custom_ops_library(self, path: Any) -> None:
        """The library is not loaded, so a model that needs it is refused by its operators."""

    @property
    def _edits_the_model(self) -> bool:
        return bool(self._by_name or self._by_denotation or self._initializers or self._files)


class RunOptions(_Logged):
    terminate = False
    """Ends the runs that have these options, soon after it is set."""
    only_execute_path_to_fetches = False

    def add_run_config_entry(self, key: str, value: str) -> None:
        self._entries[key] = value

    def get_run_config_entry(self, key: str) -> str:
        return self._entry(key)

    def add_active_adapter(self, adapter: Any) -> None:
        raise UnsupportedError("LoRA adapters are not implemented; feed their weights as inputs")


def entry_of(options: Any, key: str) -> str | None:
    """From our options or onnxruntime's own."""
    try:
        return options.get_session_config_entry(key)
    except (AttributeError, RuntimeError):
        return None


def _pairs(first: Sequence[Any], second: Sequence[Any]) -> list[tuple[Any, Any]]:
    if len(first) != len(second):
        raise InputError(f"the lists differ in length: {len(first)} and {len(second)}")
    return list(zip(first, second, strict=True))
