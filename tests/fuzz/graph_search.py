"""Runs random graphs on every engine and both sets of schedules, to look for wrong answers.

Each graph runs again from its stored plan.

python -m tests.fuzz.graph_search 0 5000                  # the seeds from 0 to 4999, in all ways
python -m tests.fuzz.graph_search 0 5000 --ways native    # many times faster
python -m tests.fuzz.graph_search 0 500 --device cl:1     # the ways of one device
python -m tests.fuzz.graph_search 1234                    # in this process, and prints the graph
"""

import argparse
import collections
import contextlib
import dataclasses
import functools
import multiprocessing
import sys
import time
import traceback

import numpy as np
import onnx

from onnx_plaidml import backend
from tests.engines.gpu import checks
from tests.fuzz import graph_ways
from tests.fuzz.graph_builder import distance, model_of
from tests.fuzz.graph_generator import changes_sizes, random_graph

BATCH = 20
"""The graphs that are built as one program, since a program costs more than a small kernel."""
_ERRORS_ALLOWED = 4  # both sides round, and in a long sum of like terms they do so one way
_HANG_SECONDS = 600
_MOST_COUNTED = 8000  # kernels among them, of which PoCL can load 13,000 in a process
_graph_of = functools.lru_cache(BATCH)(random_graph)
"""Growing a loop takes as long as compiling it, so the ways share a batch."""


@dataclasses.dataclass
class Findings:
    faults: list = dataclasses.field(default_factory=list)
    counts: collections.Counter = dataclasses.field(default_factory=collections.Counter)

    def add(self, other):
        self.faults += other.faults
        self.counts.update(other.counts)


def examine(seeds, ways, device=None):
    """Checks the graphs of some seeds of one batch, in this process."""
    graphs, findings = list(map(_graph_of, seeds)), Findings()
    for graph in graphs:
        findings.counts.update(graphs=1, changing=int(graph.runs > 1), nodes=len(graph.nodes))
        findings.counts.update(refused_nodes=graph.refusals.total())
    # Together, one graph's need for a new compilation would hide another's wrong reuse of one.
    groups = [[g] for g in graphs if changes_sizes(g.seed)]
    groups.append([g for g in graphs if not changes_sizes(g.seed)])
    for group in filter(None, groups):
        for way in ways:
            findings.add(_examine_group(way, device, group))
    return findings


def _examine_group(way, device, graphs):
    findings = Findings()
    try:
        batch, model, runs = graphs[0].seed // BATCH, model_of(graphs), range(graphs[0].runs)
        with graph_ways.configured(way, device, batch) as modules, graph_ways.storing():
            findings.faults += _faults(rep := backend.prepare(model), graphs, runs, way)
            if made := len(modules):
                # Backwards, so that a stored plan first meets sizes that it was not made for.
                with graph_ways.unspecialised():
                    again = backend.prepare(model)
                    faults = _faults(again, graphs, runs[::-1], f"{way}, stored")
                    findings.faults = findings.faults or faults
                findings.counts.update({f"{way} stored": len(graphs)})
                if len(modules) > made and not rep._runtime.unstored:
                    raise AssertionError("it was compiled again, though its plan is stored")
                if any("not data" in reason for reason in rep._runtime.unstored):
                    raise AssertionError(f"its plan cannot be stored: {rep._runtime.unstored}")
        findings.counts.update(f"{way} {name}" for name in checks.schedules_in(modules))
        return findings
    except Exception:
        fault = f"{way}: {traceback.format_exc(-3)}"
    examine_some = functools.partial(_examine_group, way, device)
    return _traced(fault, graphs, [g.seed for g in graphs], examine_some)


def _faults(rep, graphs, runs, way):
    faults = []
    for run in runs:
        got = iter(rep.run({x.name: x.arrays[run] for g in graphs for x in g.inputs}))
        for graph in graphs:
            wrong = filter(None, [mismatch(next(got), y, run) for y in graph.outputs])
            faults += [f"seed {graph.seed}, {way}, run {run}: {w}" for w in wrong]
    return faults


def _traced(fault, subjects, seeds, examine_some):
    """Pins a fault of several graphs on single ones, if they have it alone too."""
    if len(seeds) == 1:
        return Findings([f"seed {seeds[0]}, {fault}"])
    findings = examine_some(subjects[::2])
    findings.add(examine_some(subjects[1::2]))
    findings.faults = findings.faults or [f"seeds {list(seeds)}, {fault}"]
    return findings


def mismatch(got, value, run):
    want, allowed = value.arrays[run], _ERRORS_ALLOWED * value.errors[run]
    if (got.dtype, got.shape) != (want.dtype, want.shape):
        return f"{value.name} is {got.dtype}{list(got.shape)}, not {want.dtype}{list(want.shape)}"
    if (off := distance(got, want)) > allowed:
        return f"{value.name} is off by {off:.3g}, where {allowed:.3g} is allowed"
    if value.shares:
        allowed = _ERRORS_ALLOWED * value.shares[run]
        # Subnormal numbers have few digits, and a device may flush those of float32.
        least = 2.0**-14 if want.dtype == np.float16 else 1e-30
        floor = np.maximum(want.astype(np.float64), least)
        if (off := distance(got / floor, want / floor)) > allowed:
            return f"{value.name} is off by {off:.3g} of a cell, where {allowed:.3g} is allowed"
    return None


class Search:
    """Examines graphs in a process of its own, so that a crash or a hang is traced to its seed."""

    def __init__(self, examiner):
        self._examiner, self._process = examiner, None
        self.patience = _HANG_SECONDS

    def examine(self, seeds, **options):
        if self._process is None:
            context = multiprocessing.get_context("spawn")
            self._pipe, other_end = context.Pipe()
            self._process = context.Process(target=_serve, args=(other_end, self._examiner))
            self._process.start()
            other_end.close()
            self._counted = 0
        self._pipe.send((seeds, options))
        try:
            if self._pipe.poll(self.patience):
                findings = self._pipe.recv()
                self._counted += findings.counts.total()
                if self._counted > _MOST_COUNTED:
                    self.close()
                return findings
            fault = f"no answer in {self.patience} s"
        except (EOFError, OSError):
            self._process.join()
            fault = f"the process ended with code {self._process.exitcode}"
        self.close()
        return _traced(fault, seeds, seeds, functools.partial(self.examine, **options))

    def close(self):
        if self._process is not None:
            self._process.kill()
            self._process.join()
            self._pipe.close()
            self._process = None


def _serve(pipe, examiner):
    with contextlib.suppress(EOFError):
        while True:
            seeds, options = pipe.recv()
            pipe.send(examiner(seeds, **options))


def main(first, end, ways, device):
    examiner = functools.partial(examine, ways=ways or graph_ways.ways_on(device), device=device)
    print("Ways:", *examiner.keywords["ways"])
    if end is None:
        print(onnx.printer.to_text(_without_large_weights(model_of([random_graph(first)]))))
        findings = examiner([first])
        print(*findings.faults, sep="\n")
    else:
        findings, start = Findings(), time.monotonic()
        with contextlib.closing(Search(examiner)) as search:
            for low in range(first, end, BATCH):
                findings.add(found := search.examine(seeds := range(low, min(low + BATCH, end))))
                done = f"{seeds[0]} to {seeds[-1]} done after {time.monotonic() - start:.0f} s"
                print(*found.faults, done, sep="\n", flush=True)
    print(f"{len(findings.faults)} faults in", dict(sorted(findings.counts.items())))
    return bool(findings.faults)


def _without_large_weights(model):
    for weight in model.graph.initializer:
        if np.prod(weight.dims) > 12:
            weight.ClearField("raw_data")
    return model


if __name__ == "__main__":
    parser = argparse.ArgumentParser(
        description=__doc__, formatter_class=argparse.RawDescriptionHelpFormatter
    )
    parser.add_argument("first", type=int)
    parser.add_argument("end", type=int, nargs="?")
    parser.add_argument("--ways", nargs="+", choices=graph_ways.ENGINES)
    parser.add_argument("--device", help="an id that `onnx-plaidml devices` lists")
    sys.exit(main(**vars(parser.parse_args())))
