"""The kernels of a run, with their nodes and times."""

import collections
import statistics
from collections.abc import Mapping, Sequence
from dataclasses import dataclass
from typing import Any

from onnx_plaidml.backend.request import Request
from onnx_plaidml.compiler.ir.module import Origin
from onnx_plaidml.engines.runtime.engine import GeneratingEngine
from onnx_plaidml.engines.runtime.profile import KernelTime, profile
from onnx_plaidml.errors import UnsupportedError
from onnx_plaidml.graph import Graph
from onnx_plaidml.toolbox.runners import prepared
from onnx_plaidml.toolbox.timing import seconds_of


@dataclass(frozen=True)
class Kernel:
    """All the launches in a run of one kernel for the same nodes."""

    name: str
    nodes: tuple[Origin, ...]
    launches: int
    seconds: float
    """The median over the runs."""
    operations: int


@dataclass(frozen=True)
class Profile:
    device: str
    seconds: float
    """Of a whole run, host steps included."""
    kernels: Sequence[Kernel]
    """Slowest first."""
    last_run: Sequence[KernelTime]

    def trace(self) -> dict[str, Any]:
        """The last run in the Trace Event format, which Perfetto opens."""
        events = [
            {
                "name": launch.kernel,
                "cat": "kernel",
                "ph": "X",
                "ts": launch.start * 1e6,
                "dur": launch.seconds * 1e6,
                "pid": 1,
                "tid": 1,
                "args": {
                    "nodes": [origin.description for origin in launch.origins],
                    "flops": launch.operations,
                },
            }
            for launch in self.last_run
        ]
        title = {"name": "process_name", "ph": "M", "pid": 1, "args": {"name": self.device}}
        return {"traceEvents": [*events, title], "displayTimeUnit": "ms"}


def profiled(graph: Graph, request: Request, feeds: Mapping[str, Any], runs: int) -> Profile:
    rep, runtime = prepared(graph, request)
    if not isinstance(runtime.engine, GeneratingEngine):
        raise UnsupportedError(
            f"{rep.device} does not time its kernels; native and OpenCL devices do"
        )
    rep.specialise(feeds)
    totals: list[float] = []
    times = collections.defaultdict(list)
    for _ in range(runs):
        launches = profile(runtime.executables, lambda: totals.append(seconds_of(rep.run, feeds)))
        groups = collections.defaultdict(list)
        for launch in launches:
            groups[launch.kernel, launch.origins].append(launch)
        for key, group in groups.items():
            times[key].append(sum(launch.seconds for launch in group))
    kernels = [
        Kernel(*key, len(group), statistics.median(times[key]), sum(k.operations for k in group))
        for key, group in groups.items()
    ]
    kernels.sort(key=lambda kernel: -kernel.seconds)
    return Profile(rep.device, statistics.median(totals), kernels, launches)
