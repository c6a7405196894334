"""The built-in domains. Each is imported when it is first needed, to keep start-up short."""

import importlib
import pkgutil

_OPS = "onnx_plaidml.ops"
_PACKAGES = {
    "": "standard",
    "ai.onnx.preview": "standard",
    "ai.onnx.ml": "ml",
    "com.microsoft": "microsoft",
}
_FOR_ONE_PROCESSOR = ("com.microsoft.nchwc", "com.ms.internal.nhwc")
_loaded: set[str] = set()


def load(domain: str) -> None:
    """Register the domain's built-in operators, if it has any.

    Each thread imports every module, and so waits for those that another is importing. A lock of
    our own could deadlock with Python's, since a module that is being imported may come here.
    """
    name = _PACKAGES.get(domain)
    if name and name not in _loaded:
        package = importlib.import_module(f"{_OPS}.{name}")
        for family in pkgutil.iter_modules(package.__path__, f"{package.__name__}."):
            importlib.import_module(family.name)
        _loaded.add(name)


def load_all() -> None:
    for domain in _PACKAGES:
        load(domain)


def advice(domain: str) -> list[str]:
    """What to do about a domain that will never be implemented."""
    if domain not in _FOR_ONE_PROCESSOR:
        return []
    return [
        "onnxruntime saved this model in a layout for one processor, so use the original, or save "
        "it again with `graph_optimization_level` at ORT_ENABLE_EXTENDED or lower"
    ]


def is_built_in(function_name: str) -> bool:
    return function_name.startswith(f"{_OPS}.")
