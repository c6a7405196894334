"""Answer to `import onnxruntime`."""

import importlib.machinery
import importlib.util
import sys
import types
from collections.abc import Mapping
from pathlib import Path
from typing import Any

from onnx_plaidml import backend, session
from onnx_plaidml.session import failures, machinery, providers

NAME = "onnxruntime"
VERSION = "1.24.0"
"""The release whose interface we follow. Programs compare it with the one that they need."""
FOLDER = str(Path(__file__).with_name("stand_in"))
"""On a process's path, it makes the import come here, and the distribution look installed."""
_ORIGIN = str(Path(FOLDER, f"{NAME}.py"))
_EXTENSION = f"{NAME}.capi.onnxruntime_pybind11_state"
_extensions: list[types.ModuleType] = []
"""The real one, once it is loaded."""


def replace_onnxruntime() -> None:
    """Make every later `import onnxruntime` in this process give our interface.

    So it does in the processes that `multiprocessing` starts. Modules that have imported the real
    one already keep it.
    """
    if FOLDER not in sys.path:
        sys.path.insert(0, FOLDER)
    if providers.is_standing_in():
        return
    current = sys.modules.get(NAME)
    for name in [name for name in sys.modules if name.partition(".")[0] == NAME]:
        if name == _EXTENSION and not _is_ours(sys.modules[name]):  # it cannot be loaded twice
            _extensions.append(sys.modules[name])
        del sys.modules[name]
    face = {name: getattr(session, name) for name in session.__all__} | machinery.NAMES
    face |= {"__version__": VERSION, "get_version_string": lambda: VERSION}
    face |= {"SessionIOBinding": session.IOBinding}
    # A lazy import has handed out its module already, so that one is filled.
    package = current if _is_ours(current) else None
    package = _module(NAME, face | {"__onnx_plaidml__": True}, package)
    # The real package's tools, such as its quantiser, are plain Python and work on top of ours.
    package.__path__.extend(_real_folders())
    _module(f"{NAME}.capi", {})
    for name in _EXTENSION, f"{NAME}.capi._pybind_state":
        _module(name, face | failures.CLASSES | {"__getattr__": _weight_packer})
    collection = face | {"Session": session.InferenceSession}
    _module(f"{NAME}.capi.onnxruntime_inference_collection", collection)
    _module(f"{NAME}.capi.build_and_package_info", {"package_name": NAME, "__version__": VERSION})
    calls = {
        name: getattr(backend, name) for name in ("is_compatible", "prepare", "supports_device")
    }
    calls["run"] = backend.run_model
    _module(f"{NAME}.backend", calls)
    _module(f"{NAME}.backend.backend", calls | {"OnnxRuntimeBackend": backend.PlaidMLBackend})


def _module(
    name: str, contents: Mapping[str, Any], module: types.ModuleType | None = None
) -> types.ModuleType:
    loader = importlib.machinery.SourceFileLoader(name, _ORIGIN) if name == NAME else None
    spec = importlib.machinery.ModuleSpec(name, loader, origin=_ORIGIN, is_package=True)
    spec.has_location = True
    if module is not None:  # a lazy one still needs its lock
        spec.loader_state = vars(module)["__spec__"].loader_state
    module = sys.modules[name] = module or types.ModuleType(name)
    vars(module).update(contents, __spec__=spec, __file__=_ORIGIN, __package__=name)
    module.__path__ = spec.submodule_search_locations or []
    parent, _, last = name.rpartition(".")
    if parent:
        setattr(sys.modules[parent], last, module)
    return module


def _is_ours(module: types.ModuleType | None) -> bool:
    return getattr(module, "__file__", None) == _ORIGIN


def _real_folders() -> list[str]:
    real = importlib.machinery.PathFinder.find_spec(NAME, [p for p in sys.path if p != FOLDER])
    return list((real and real.submodule_search_locations) or ())


def _weight_packer(name: str) -> Any:
    """The real package's quantisers pack weights with functions of its extension module."""
    if name.startswith("quantize_"):
        folders = [str(Path(folder, "capi")) for folder in _real_folders()]
        spec = importlib.machinery.PathFinder.find_spec(_EXTENSION, folders)
        if spec and spec.loader and not _extensions:
            ours = sys.modules.pop(_EXTENSION)
            try:
                spec.loader.exec_module(real := importlib.util.module_from_spec(spec))
            finally:
                sys.modules[_EXTENSION] = ours
            _extensions.append(real)
        if _extensions:
            return getattr(_extensions[0], name)
    raise AttributeError(f"onnx-plaidml stands in for onnxruntime, and has no {name!r}")
