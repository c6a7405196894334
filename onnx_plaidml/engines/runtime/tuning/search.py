"""Climb from each problem's default schedule to faster ones, within a budget of time."""

import collections
import contextlib
import dataclasses
import functools
import time
from collections.abc import Callable, Iterator, Sequence
from typing import NamedTuple

from onnx_plaidml.compiler.assembling import assemble
from onnx_plaidml.compiler.choices import Choices, Chooser
from onnx_plaidml.compiler.ir.kernel import Kernel
from onnx_plaidml.compiler.ir.module import Module
from onnx_plaidml.compiler.printing import Printer
from onnx_plaidml.compiler.schedules import kernels_for
from onnx_plaidml.compiler.schedules.common import cells
from onnx_plaidml.compiler.schedules.common.problems import Problem
from onnx_plaidml.compiler.target import Target
from onnx_plaidml.engines.protocol import Progress, Tuned
from onnx_plaidml.engines.runtime.driver import Driver
from onnx_plaidml.engines.runtime.tuning.store import Record, Store, digest
from onnx_plaidml.engines.runtime.tuning.timing import speedup
from onnx_plaidml.engines.runtime.tuning.trial import Bench, Trial
from onnx_plaidml.errors import DeviceError
from onnx_plaidml.tile.sizes import estimate

_FEWEST_SECONDS_PER_PROBLEM = 4
"""With less, the plain and the default kernel would take it all."""


class Tuner(NamedTuple):
    """A device, and where its results go."""

    driver: Driver
    target: Target
    printer: Callable[[Target], Printer]
    store: Store


class _Candidate(NamedTuple):
    chooser: Chooser
    module: Module


def tune(
    problems: Sequence[Problem],
    tuner: Tuner,
    seconds: float,
    progress: Progress | None = None,
) -> list[Tuned]:
    """The largest problems come first, and each gets time in proportion to its work."""
    start = time.monotonic()
    records, counts = tuner.store.read(), collections.Counter(problem.key for problem in problems)
    distinct = {problem.key: problem for problem in problems}
    work = {key: counts[key] * problem.work for key, problem in distinct.items()}
    weights = {b for p in problems for s in p.stages for b in s.buffers_read if b.contents}
    weight_bytes = sum(estimate(buffer.size) * buffer.dtype.itemsize for buffer in weights)
    keys = [
        key
        for key in sorted(work, key=lambda key: -work[key])
        if _has_choices(distinct[key], tuner.target)
    ]
    for key in keys:
        records.setdefault(key, Record(distinct[key].description))

    def elapsed() -> float:
        spent = time.monotonic() - start
        if progress:
            progress(int(min(spent, seconds)), max(1, int(seconds)))
        return spent

    # Problems that finish early leave their time to the others, in a further round.
    while waiting := [key for key in keys if not records[key].is_finished]:
        for number, key in enumerate(waiting):
            if (now := elapsed()) >= seconds:
                return [_summary(records[key], counts[key]) for key in keys]
            share = (seconds - now) * work[key] / sum(work[other] for other in waiting[number:])
            end = min(seconds, now + max(share, _FEWEST_SECONDS_PER_PROBLEM))
            search = _Search(distinct[key], tuner, records[key])
            for _ in search.steps(weight_bytes):
                if elapsed() >= end:
                    break
    return [_summary(records[key], counts[key]) for key in keys]


class _Search:
    def __init__(self, problem: Problem, tuner: Tuner, record: Record) -> None:
        self._problem, self._tuner, self._record = problem, tuner, record
        self._inputs = problem.inputs
        self._save = functools.partial(tuner.store.write, problem.key, record)

    def steps(self, weight_bytes: int) -> Iterator[None]:
        """Try one candidate after another. The store is up to date after each."""
        try:
            driver, is_tf32 = self._tuner.driver, self._tuner.target.options.tf32
            bench = Bench(self._problem, self._inputs, driver, weight_bytes, is_tf32)
            yield from self._climb(bench)
        except DeviceError:  # there is no yardstick; a later search may have more luck
            self._record.is_finished = True
        else:
            self._record.is_finished = True
            self._save()

    def _climb(self, bench: Bench) -> Iterator[None]:
        record = self._record
        expected = bench.results(Trial(bench, self._plain()))
        first, best = (self._generate(c) for c in ({}, record.choices))
        default = Trial(bench, first.module)
        holder = Trial(bench, best.module) if best.chooser.made else default
        for trial in (default, holder):
            bench.results(trial)  # PoCL compiles again at the first large launch
        sources, alternatives = (
            {first.module.source, best.module.source},
            best.chooser.alternatives(),
        )
        while (choices := next(alternatives, None)) is not None:
            if digest(choices) in record.tried:
                continue
            candidate = self._generate(choices)
            if candidate.module.source in sources:
                continue
            sources.add(candidate.module.source)
            record.tried.append(digest(choices))
            self._save()  # first, so that a candidate which kills the driver is not tried again
            with contextlib.suppress(DeviceError):
                trial = Trial(bench, candidate.module)
                is_better = bench.agrees(trial, expected) and speedup(trial.seconds, holder.seconds)
                # Of hundreds of candidates some win once by luck, so a winner must win again.
                if is_better and (gain := speedup(trial.seconds, default.seconds)):
                    record.choices, record.speedup = candidate.chooser.made, round(gain, 3)
                    holder, alternatives = trial, candidate.chooser.alternatives()
                    self._save()
            yield

    def _generate(self, choices: Choices) -> _Candidate:
        chooser = Chooser(choices)
        kernels = kernels_for(
            self._problem, dataclasses.replace(self._tuner.target, chooser=chooser)
        )
        return _Candidate(chooser, self._module(kernels))

    def _plain(self) -> Module:
        """A work item for each cell, with no vectors, tiles or local memory."""
        scalar = dataclasses.replace(self._tuner.target, is_cpu=False)
        return self._module([cells.schedule(stage, scalar) for stage in self._problem.stages])

    def _module(self, kernels: Sequence[Kernel]) -> Module:
        outputs = {buffer: (buffer.size,) for buffer in self._problem.outputs}
        target = self._tuner.target
        return assemble(kernels, self._inputs, outputs, target, self._tuner.printer(target))


def _has_choices(problem: Problem, target: Target) -> bool:
    if problem.has_sizes_from_data:  # the present ones say nothing about the next run's
        return False
    chooser = Chooser({})
    kernels_for(problem, dataclasses.replace(target, chooser=chooser))
    return next(chooser.alternatives(), None) is not None


def _summary(record: Record, uses: int) -> Tuned:
    return Tuned(record.description, uses, len(record.tried), record.speedup, record.is_finished)
