"""Functions that the processor lacks, each defined once in a module for all its kernels."""

from collections.abc import Sequence

from onnx_plaidml.compiler.ir import values as v
from onnx_plaidml.compiler.ir.values import Value
from onnx_plaidml.dtypes import BOOL, FLOAT32, DType, widened
from onnx_plaidml.engines.native.instructions import Instructions, Named
from onnx_plaidml.engines.native.processor import Processor
from onnx_plaidml.engines.native.spelling import (
    FROM_THE_LIBRARY,
    external,
    number,
    overload,
    value_type,
)
from onnx_plaidml.engines.native.vector_forms import FORMS, FORMS_OF_DOUBLES, Form


def function_for(call: v.Call, processor: Processor, declarations: dict[str, str]) -> str:
    """The name of a function in `declarations` that takes and gives the call's type."""
    name = f"{call.function.value}.{overload(call.dtype, call.lanes)}"
    if name not in declarations:
        declarations[name] = _Definition(processor, declarations).text(name, call)
    return name


class _Definition:
    def __init__(self, processor: Processor, declarations: dict[str, str]) -> None:
        self._spell = Instructions(processor, self._emit, self._value, declarations)
        self._lines: list[str] = []
        self._names: dict[Value, str] = {}

    def text(self, name: str, call: v.Call) -> str:
        """A vector form where it holds, and the C library in each other lane."""
        dtype, lanes = widened(call.dtype), call.lanes
        kind = value_type(dtype, lanes)
        parameters = [Named(f"%x{n}", dtype, lanes) for n in range(len(call.parts))]
        form = Form(parameters[0], v.literal(False, BOOL))
        forms = FORMS if dtype == FLOAT32 else FORMS_OF_DOUBLES
        if call.function in forms:
            form = forms[call.function](*parameters)
        result = self._spread(form.result, lanes)
        holds = self._spread(form.holds, lanes)
        mask = self._emit(f"bitcast {value_type(BOOL, lanes)} {holds} to i{lanes}")
        is_done = self._emit(f"icmp eq i{lanes} {mask}, -1")
        self._lines += [
            f"br i1 {is_done}, label %done, label %lanes",
            f"done: ret {kind} {result}",
            "lanes:",
        ]
        exact = self._from_c(FROM_THE_LIBRARY[call.function], parameters, dtype, lanes)
        merged = self._spell.select(holds, result, exact, dtype, lanes)
        self._lines.append(f"ret {kind} {merged}")
        listed = ", ".join(f"{kind} {parameter.name}" for parameter in parameters)
        body = "".join(f"  {line}\n" for line in self._lines)
        return f"define internal {kind} @{name}({listed}) #0 {{\n{body}}}"

    def _from_c(self, name: str, parameters: Sequence[Named], dtype: DType, lanes: int) -> str:
        spell, kind = self._spell, value_type(dtype)
        name, results = external(name + "f" * (dtype == FLOAT32)), []
        for lane in range(lanes):
            cells = [
                spell.lanes(x.name, dtype, lanes, [lane]) if lanes > 1 else x.name
                for x in parameters
            ]
            results.append(self._emit(spell.invocation(kind, name, [(kind, x) for x in cells])))
        return spell.vector(results, dtype) if lanes > 1 else results[0]

    def _spread(self, value: Value, lanes: int) -> str:
        if isinstance(value, v.Literal):
            return number(value, lanes)
        name = self._value(value)
        return name if value.lanes == lanes else self._spell.spread(name, value.dtype, lanes)

    def _value(self, value: Value) -> str:
        if isinstance(value, Named):
            return value.name
        if value not in self._names:
            operands = [self._spread(part, value.lanes) for part in value.parts]
            self._names[value] = self._spell.operation(value, operands)
        return self._names[value]

    def _emit(self, instruction: str) -> str:
        name = f"%t{len(self._lines)}"
        self._lines.append(f"{name} = {instruction}")
        return name
