"""Mutate valid models, and expect a result or one of our errors.

`python -m tests.fuzz.mutation_search 123` shows one seed's model and what comes of it, and
`python -m tests.fuzz.mutation_search 20000 30000` searches a range.
"""

import collections
import contextlib
import sys
import zlib
from typing import NamedTuple

import numpy as np
import onnx
from google.protobuf.message import DecodeError

from tests.fuzz.mutation_originals import families
from tests.fuzz.mutation_runner import Runner
from tests.fuzz.mutations import mutant

FAULTS = ("exception", "crash", "hang", "disagreement")
_RANDOM_OPERATORS = (b"Random", b"Bernoulli", b"Multinomial", b"Dropout")


class Report(NamedTuple):
    counts: collections.Counter
    """By engine and kind of outcome."""
    faults: list[str]


def search(seeds, originals, compare_every=0):
    """All run on `numpy`. Of those that it computes, some must give the same on `native`."""
    report = Report(collections.Counter(), [])

    def note(engine, kind, detail):
        report.counts[engine, kind] += 1
        if kind in FAULTS:
            report.faults.append(f"seed {seed} {history} on {engine}: {kind}: {detail}")

    with Runner("numpy") as plain, Runner("native") as generated:
        for seed in seeds:
            data, feeds, history = mutant(seed, originals)
            want = plain.run(data, feeds)
            note("numpy", want.kind, want.detail)
            if compare_every and want.kind == "refused" and want.detail.startswith("LimitError"):
                # A kernel stores less than the interpreter, so it may be asked to do this.
                note("native", *generated.run(data, feeds)[:2])
            elif compare_every and want.is_computed and not zlib.crc32(data) % compare_every:
                got = generated.run(data, feeds)
                if got.kind in FAULTS:
                    note("native", got.kind, got.detail)
                elif problem := _difference(got, want, any(map(data.count, _RANDOM_OPERATORS))):
                    note("native", "disagreement", problem)
                else:
                    note("native", "result", None)
    return report


def _difference(got, want, is_random):
    if got.kind != "result":
        return got.detail
    try:
        assert_agree(got.detail, want.detail, is_random)
    except AssertionError as error:
        return " ".join(str(error).split())[:500]
    return None


def assert_agree(got, want, is_random=False):
    if not isinstance(want, np.ndarray):
        assert type(got) is type(want) and len(got or ()) == len(want or ()), "other kinds of value"
        for pair in zip(got or (), want or (), strict=True):
            assert_agree(*pair, is_random)
        return
    assert got.shape == want.shape and got.dtype == want.dtype, f"{got!r} is not {want!r}"
    if is_random:
        return
    if "float" not in want.dtype.name:
        np.testing.assert_array_equal(got, want)
        return
    share = 1e-3 if want.dtype.itemsize > 2 else 3e-2
    with np.errstate(all="ignore"):
        got, want = got.astype(np.float64), want.astype(np.float64)
        largest = np.abs(want[np.isfinite(want)]).max(initial=1e-3)
        np.testing.assert_allclose(got, want, rtol=0, atol=share * largest)


def _show(seed, originals):
    data, feeds, history = mutant(seed, originals)
    print(*history, sep=", ")
    with contextlib.suppress(DecodeError, ValueError, RuntimeError):
        print(onnx.printer.to_text(onnx.ModelProto.FromString(data)))
    print(feeds)
    for engine in ("numpy", "native"):
        with Runner(engine) as runner:
            print(engine, *runner.run(data, feeds)[:2])


if __name__ == "__main__":
    numbers = list(map(int, sys.argv[1:]))
    if len(numbers) == 1:
        _show(numbers[0], families())
    else:
        counts, faults = search(range(*numbers), families(), compare_every=6)
        print(*faults, dict(counts), sep="\n")
        sys.exit(bool(faults))
