"""A model's plan, Tile and kernels. No driver compiles anything for these."""

from collections.abc import Mapping
from dataclasses import dataclass, field
from typing import Any

from onnx_plaidml import ops
from onnx_plaidml.backend.feeds import Feeder
from onnx_plaidml.dtypes import DType
from onnx_plaidml.engines.numpy import NumpyEngine, NumpyExecutable
from onnx_plaidml.engines.protocol import Engine, Progress
from onnx_plaidml.graph import Graph
from onnx_plaidml.plan import Plan, Runtime
from onnx_plaidml.plan.runtime import specialising_now
from onnx_plaidml.plan.segment import Segment
from onnx_plaidml.tile import Program


@dataclass(eq=False)
class _Recorder(NumpyEngine):
    """Interprets the programs that another engine would be given, and keeps them."""

    engine: Engine
    programs: list[Program] = field(default_factory=list)

    def __post_init__(self) -> None:
        self.decodes_weights = self.engine.decodes_weights

    def supports(self, dtype: DType) -> bool:
        return self.engine.supports(dtype)

    def compile(self, program: Program, progress: Progress | None = None) -> NumpyExecutable:
        self.programs.append(program)
        return super().compile(program)


def plan_of(graph: Graph) -> Plan:
    ops.check_supported(graph)
    return Plan(graph, Runtime(NumpyEngine()))


def programs_of(graph: Graph, engine: Engine, feeds: Mapping[str, Any]) -> list[Program]:
    """What serves these shapes once they are hot. Later steps need a run for theirs."""
    ops.check_supported(graph)
    recorder = _Recorder(engine)
    plan = Plan(graph, Runtime(recorder))
    feeds = Feeder(graph, check_dimensions=False).feeds(feeds)
    with specialising_now():
        match plan.steps:
            case [Segment() as only] if not plan.may_retreat:
                only.variant_for([feeds[name] for name in only.inputs])
            case _:
                plan.run(feeds)
    return recorder.programs
