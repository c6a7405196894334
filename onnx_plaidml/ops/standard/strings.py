"""Operators on text. A tensor of strings is an array of `str` objects."""

import itertools
import math
from collections.abc import Sequence
from types import ModuleType
from typing import Any

import numpy as np

from onnx_plaidml.dtypes import STRING, UINT8, Array
from onnx_plaidml.errors import ModelError
from onnx_plaidml.limits import require_room
from onnx_plaidml.ops.common.checks import require, require_one_of
from onnx_plaidml.ops.common.extras import imported
from onnx_plaidml.ops.registry import host_step, register
from onnx_plaidml.tile import broadcast_shape

# The languages in which i and I are not each other's case.
_TURKIC = ("tr", "az")
_TURKIC_CAPITALS = "\N{LATIN CAPITAL LETTER I WITH DOT ABOVE}I"
_TURKIC_SMALLS = "i\N{LATIN SMALL LETTER DOTLESS I}"


@host_step("StringConcat", since=20)
def string_concat(x: Array, y: Array) -> Array:
    shape = list(map(int, broadcast_shape(x.shape, y.shape)))
    require_room(shape, STRING)
    # A few dozen nodes that each join a text to itself would fill any memory.
    cells = math.prod(shape)
    letters = sum(sum(map(len, p.ravel().tolist())) * cells // (p.size or 1) for p in (x, y))
    require_room([letters], UINT8)
    return np.asarray(x + y, STRING)


@host_step("StringSplit", since=20)
def string_split(
    x: Array, *, delimiter: str | None = None, maxsplit: int | None = None
) -> tuple[Array, Array]:
    limit = -1 if maxsplit is None else maxsplit
    texts = x.ravel().tolist()
    rows = [
        t.split(delimiter or None, limit) for t in (texts if delimiter else map(str.strip, texts))
    ]
    counts = np.fromiter(map(len, rows), np.int64, len(rows))
    width = int(counts.max(initial=0))
    require_room((*x.shape, width), STRING)
    parts = np.full((len(rows), width), "", STRING)
    parts[np.arange(width) < counts[:, None]] = np.fromiter(itertools.chain(*rows), STRING)
    return parts.reshape(*x.shape, width), counts.reshape(x.shape)


@host_step("StringNormalizer", since=10)
def string_normalizer(
    x: Array,
    *,
    case_change_action: str = "NONE",
    is_case_sensitive: int = 0,
    locale: str | None = None,
    stopwords: Sequence[str] = (),
) -> Array:
    require(x.ndim and x.shape[:-1] in ((), (1,)), f"X is {list(x.shape)}; expected [C] or [1, C]")
    turkic = (locale or "").replace("-", "_").partition("_")[0] in _TURKIC
    capitals, smalls = (_TURKIC_CAPITALS, _TURKIC_SMALLS) if turkic else ("", "")
    to_small, to_capital = str.maketrans(capitals, smalls), str.maketrans(smalls, capitals)
    require_one_of("case_change_action", case_change_action, ("NONE", "LOWER", "UPPER"))

    def changed(texts: Sequence[str], action: str) -> Sequence[str]:
        if action == "NONE":
            return texts
        table, change = (to_small, str.lower) if action == "LOWER" else (to_capital, str.upper)
        return list(map(change, [text.translate(table) for text in texts] if turkic else texts))

    kept: Sequence[str] = x.ravel().tolist()
    comparable = "NONE" if is_case_sensitive else "LOWER"
    if dropped := set(changed(stopwords, comparable)):
        pairs = zip(kept, changed(kept, comparable), strict=True)
        kept = [text for text, key in pairs if key not in dropped]
    kept = changed(kept, case_change_action)
    return np.fromiter(kept or [""], STRING).reshape(*x.shape[:-1], -1)


def _re2() -> ModuleType:
    return imported("re2", "google-re2")


def compiled(pattern: str, longest_match: bool = False) -> Any:
    """An RE2 expression for UTF-8 bytes."""
    re2 = _re2()
    options = re2.Options()
    options.log_errors, options.longest_match = False, longest_match
    try:
        return re2.compile(utf8(pattern), options)
    except re2.error as error:
        raise ModelError(f"the pattern {pattern!r} is not valid RE2: {error}") from None


@register("RegexFullMatch", since=20, on_host=True, import_extra=lambda node: _re2())
def regex_full_match(x: Array, *, pattern: str = "") -> Array:
    expression = compiled(pattern)
    matches = [expression.fullmatch(utf8(text)) is not None for text in x.flat]
    return np.array(matches, bool).reshape(x.shape)


def utf8(text: str) -> bytes:
    return text.encode(errors="surrogateescape")
