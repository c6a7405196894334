"""Names for onnxruntime's own machinery, which only the replacement has.

What tunes its allocators and threads is accepted. What we lack can be imported, as programs do for
their annotations, and is refused when it is used.
"""

import enum
from typing import Any, NoReturn

from onnx_plaidml.errors import UnsupportedError

_ENUMS = {
    "OrtAllocatorType": {"INVALID": -1, "ORT_DEVICE_ALLOCATOR": 0, "ORT_ARENA_ALLOCATOR": 1},
    "OrtMemType": {"CPU_INPUT": -2, "CPU_OUTPUT": -1, "CPU": -1, "DEFAULT": 0},
    "OrtHardwareDeviceType": {"CPU": 0, "GPU": 1, "NPU": 2},
    "OrtExecutionProviderDevicePolicy": {
        "DEFAULT": 0,
        "PREFER_CPU": 1,
        "PREFER_NPU": 2,
        "PREFER_GPU": 3,
        "MAX_PERFORMANCE": 4,
        "MAX_EFFICIENCY": 5,
        "MIN_OVERALL_POWER": 6,
    },
}
_IGNORED_CLASSES = "OrtArenaCfg", "OrtMemoryInfo"
_IGNORED_CALLS = (
    "create_and_register_allocator",
    "create_and_register_allocator_v2",
    "set_global_thread_pool_sizes",
)
_REFUSED = {
    "SparseTensor": "feed a dense tensor",
    "LoraAdapter": "feed the adapter's weights as inputs",
    "AdapterFormat": "feed the adapter's weights as inputs",
    "ModelCompiler": "`onnx-plaidml compile` compiles a model ahead",
    "OrtDevice": "give the device's name and number",
    "OrtEpDevice": "name a provider",
    "register_execution_provider_library": "a GPU needs only its OpenCL driver",
}


class _Refused(type):
    """A class that raises when it is called, or asked for a member."""

    def __call__(cls, *arguments: Any, **keywords: Any) -> NoReturn:
        name = cls.__name__
        raise UnsupportedError(f"onnx-plaidml has no onnxruntime.{name}; {_REFUSED[name]}")

    def __getattr__(cls, name: str) -> Any:
        if name.startswith("_"):
            raise AttributeError(name)
        return cls


def _ignore(*arguments: Any, **keywords: Any) -> None:
    """Has no effect."""


NAMES: dict[str, Any] = (
    {name: enum.IntEnum(name, members) for name, members in _ENUMS.items()}
    | {name: type(name, (), {"__init__": _ignore}) for name in _IGNORED_CLASSES}
    | dict.fromkeys(_IGNORED_CALLS, _ignore)
    | {name: _Refused(name, (), {}) for name in _REFUSED}
    | {"get_ep_devices": list, "has_collective_ops": lambda: False}
)
