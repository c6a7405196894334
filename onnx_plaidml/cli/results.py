"""Write a run's results as NumPy files, whatever the model calls them."""

import re
import sys
import unicodedata
from collections.abc import Mapping, Sequence
from pathlib import Path
from typing import Any

import numpy as np

from onnx_plaidml.drafts import replacing
from onnx_plaidml.dtypes import STRING, Array
from onnx_plaidml.toolbox.files import protect

_LONGEST_STEM_BYTES = 100
_RESERVED_ON_WINDOWS = re.compile(r"(con|prn|aux|nul|com\d|lpt\d)(\..*)?", re.IGNORECASE)


def write_outputs(
    folder: Path, results: Mapping[str, Any], sources: Sequence[Path]
) -> dict[str, Path]:
    """Write each result as NAME.npy, or as .npz if it is no tensor. Returns where each went.

    sources: the files that the run has read, which must stay.
    """
    taken: set[str] = set()
    paths = {
        name: folder / f"{_file_stem(name, taken)}.{'npy' if hasattr(value, 'shape') else 'npz'}"
        for name, value in results.items()
        if value is not None
    }
    for path in paths.values():
        protect(path, sources, "an input")
    for name, path in paths.items():
        with replacing(path) as draft, draft.open("wb") as file:
            match results[name]:
                case dict() as only:
                    np.savez(file, keys=list(only), values=list(only.values()))
                case list([dict() as first, *_]) as rows:  # a ZipMap's, all with the same keys
                    np.savez(file, keys=list(first), values=[list(row.values()) for row in rows])
                case list() as arrays:
                    np.savez(file, *map(_storable, arrays))
                case array:
                    np.save(file, _storable(array))
    return paths


def _file_stem(name: str, taken: set[str]) -> str:
    """Distinct also on file systems that ignore case or Unicode's normal forms."""
    encoding = sys.getfilesystemencoding()
    data = unicodedata.normalize("NFKC", name).encode(encoding, "replace")[:_LONGEST_STEM_BYTES]
    base = re.sub(r"[^\w.-]", "_", data.decode(encoding, "ignore"))
    if not base or base[0] in ".-" or _RESERVED_ON_WINDOWS.fullmatch(base):
        base = f"_{base}"
    stem, copies = base, 1
    while stem.upper().casefold() in taken:
        copies += 1
        stem = f"{base}_{copies}"
    taken.add(stem.upper().casefold())
    return stem


def _storable(array: Array) -> Array:
    """The same values in a type that the .npy format can name."""
    if array.dtype == STRING:
        return array.astype(str)
    if array.dtype.type.__module__ == "numpy":
        return array
    return array.astype(np.float32 if "float" in array.dtype.name else np.int8)
