"""Answer to `import onnxruntime`."""

import importlib.machinery
import sys
import types
from collections.abc import Mapping
from pathlib import Path
from typing import Any

from onnx_plaidml import backend, session
from onnx_plaidml.session import failures

NAME = "onnxruntime"
VERSION = "1.24.0"
"""The release whose interface we follow. Programs compare it with the one that they need."""
FOLDER = str(Path(__file__).with_name("stand_in"))
"""On a process's path, it makes the import come here, and the distribution look installed."""


def replace_onnxruntime() -> None:
    """Make every later `import onnxruntime` in this process give our interface.

    So it does in the processes that `multiprocessing` starts. Modules that have imported the real
    one already keep it.
    """
    if FOLDER not in sys.path:
        sys.path.insert(0, FOLDER)
    if hasattr(sys.modules.get(NAME), "__onnx_plaidml__"):
        return
    for name in [name for name in sys.modules if name.partition(".")[0] == NAME]:
        del sys.modules[name]
    face = {name: getattr(session, name) for name in session.__all__}
    face |= {"__version__": VERSION, "get_version_string": lambda: VERSION}
    face |= {"SessionIOBinding": session.IOBinding}
    package = _module(NAME, face | {"__onnx_plaidml__": True})
    # The real package's tools, such as its quantiser, are plain Python and work on top of ours.
    real = importlib.machinery.PathFinder.find_spec(NAME, [p for p in sys.path if p != FOLDER])
    package.__path__.extend((real and real.submodule_search_locations) or ())
    _module(f"{NAME}.capi", {})
    for name in "onnxruntime_pybind11_state", "_pybind_state":
        _module(f"{NAME}.capi.{name}", face | failures.CLASSES)
    _module(f"{NAME}.capi.onnxruntime_inference_collection", face)
    _module(f"{NAME}.capi.build_and_package_info", {"package_name": NAME, "__version__": VERSION})
    calls = {
        name: getattr(backend, name) for name in ("is_compatible", "prepare", "supports_device")
    }
    _module(f"{NAME}.backend", calls | {"run": backend.run_model})


def _module(name: str, contents: Mapping[str, Any]) -> types.ModuleType:
    origin = str(Path(FOLDER, f"{NAME}.py"))
    spec = importlib.machinery.ModuleSpec(name, None, origin=origin, is_package=True)
    module = sys.modules[name] = types.ModuleType(name)
    vars(module).update(contents, __spec__=spec, __file__=origin)
    module.__path__ = spec.submodule_search_locations or []
    parent, _, last = name.rpartition(".")
    if parent:
        setattr(sys.modules[parent], last, module)
    return module
