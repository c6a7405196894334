"""Define the instructions of fast paths at the top of a program, each natively or as its twin."""

import re
from collections.abc import Mapping

from onnx_plaidml.compiler.fast_paths import FastPath
from onnx_plaidml.compiler.ir.kernel import Operation
from onnx_plaidml.engines.opencl.makers import Spellings
from onnx_plaidml.engines.opencl.twins import Spelling, signature, twin


class Instructions:
    def __init__(self, definitions: dict[str, str], native: Mapping[FastPath, Spellings]) -> None:
        self._definitions, self._native = definitions, native

    def define(self, path: FastPath, operation: Operation) -> tuple[str, Spelling]:
        """The name to call it by."""
        name = re.sub(r"\W+", "_", f"{operation.name} {path.name}".lower())
        spelling = self._native[path][operation] if path in self._native else twin(path, operation)
        if extension := spelling.extension:
            self._definitions[extension] = f"#pragma OPENCL EXTENSION {extension} : enable"
        if function := signature(path, operation):
            result, parameters = function
            parameters += ["local uint* scratch"] * bool(spelling.scratch_words)
            heading = f"static inline {result} {name}({', '.join(parameters)})"
            if spelling.scratch_words:  # out of line, work groups on PoCL 3.1 race for the scratch
                heading = f"__attribute__((always_inline)) {heading}"
            self._definitions[name] = f"{heading} {{ {spelling.body} }}"
        else:  # the operand must be a constant in the source
            parameter = "pending" if operation is Operation.AWAIT else ""
            self._definitions[name] = f"#define {name}({parameter}) {spelling.body}"
        return name, spelling
