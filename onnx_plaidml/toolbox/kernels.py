"""The kernels of a run, with their nodes and times."""

import collections
import statistics
from collections.abc import Mapping, Sequence
from dataclasses import dataclass
from typing import TYPE_CHECKING, Any

from onnx_plaidml.backend.request import Request
from onnx_plaidml.errors import UnsupportedError
from onnx_plaidml.graph import Graph, Node
from onnx_plaidml.ops import Stage
from onnx_plaidml.toolbox.runners import prepared
from onnx_plaidml.toolbox.timing import seconds_of

if TYPE_CHECKING:
    from onnx_plaidml.engines.opencl.profile import KernelTime


@dataclass(frozen=True)
class Kernel:
    """All the launches in a run of one kernel for the same nodes."""

    name: str
    nodes: tuple[Node, ...]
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
    last_run: Sequence["KernelTime"]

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
                "args": {"nodes": list(map(str, _nodes(launch))), "flops": launch.operations},
            }
            for launch in self.last_run
        ]
        title = {"name": "process_name", "ph": "M", "pid": 1, "args": {"name": self.device}}
        return {"traceEvents": [*events, title], "displayTimeUnit": "ms"}


def profiled(graph: Graph, request: Request, feeds: Mapping[str, Any], runs: int) -> Profile:
    rep, runtime = prepared(graph, request)
    if rep.engine != "opencl":
        raise UnsupportedError(f"only OpenCL devices time their kernels, and {rep.device} is none")
    from onnx_plaidml.engines.opencl.profile import profile

    rep.run(feeds)
    totals: list[float] = []
    times = collections.defaultdict(list)
    for _ in range(runs):
        launches = profile(runtime.executables, lambda: totals.append(seconds_of(rep.run, feeds)))
        groups = collections.defaultdict(list)
        for launch in launches:
            groups[launch.kernel, _nodes(launch)].append(launch)
        for key, group in groups.items():
            times[key].append(sum(launch.seconds for launch in group))
    kernels = [
        Kernel(*key, len(group), statistics.median(times[key]), sum(k.operations for k in group))
        for key, group in groups.items()
    ]
    kernels.sort(key=lambda kernel: -kernel.seconds)
    return Profile(rep.device, statistics.median(totals), kernels, launches)


def _nodes(launch: "KernelTime") -> tuple[Node, ...]:
    nodes = (node.original if isinstance(node, Stage) else node for node in launch.origins if node)
    return tuple(dict.fromkeys(nodes))
