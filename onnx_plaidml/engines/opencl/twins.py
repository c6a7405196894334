"""Each instruction of a fast path in portable OpenCL C 1.2: slow, but with the same values.

Lanes talk through local memory, so the whole work-group must reach each instruction together.
"""

from typing import NamedTuple

from onnx_plaidml.compiler.fast_paths import FastPath, Layout, MatrixUnit
from onnx_plaidml.compiler.ir.kernel import Operation
from onnx_plaidml.dtypes import FLOAT16, INT8
from onnx_plaidml.engines.opencl.spelling import value_type

_BARRIER = "barrier(CLK_LOCAL_MEM_FENCE);"


class Spelling(NamedTuple):
    body: str
    """Of a function with the `signature` of its operation, or of a macro if it has none."""
    scratch_words: int = 0
    """For each work item. If there are any, the function has a last parameter `scratch`."""
    attribute: str = ""
    """Of a kernel that uses it."""
    extension: str = ""


def signature(path: FastPath, operation: Operation) -> tuple[str, list[str]] | None:
    """The result's type and the parameters."""
    match operation:
        case Operation.SHUFFLE:
            return "uint", ["uint word", "uint mask"]
        case Operation.LOAD | Operation.LOAD_TRANSPOSED:
            return "uint4", ["const local uint* line"]
        case Operation.COPY:
            return "void", ["local uint* to", "const global void* from", "uint is_inside"]
        case Operation.MULTIPLY:
            assert isinstance(path, MatrixUnit)
            sums = value_type(path.accumulator, path.sums.registers)
            factors = [f"uint{path.left.registers} a", f"uint{path.right.registers} b"]
            return sums, [*factors, f"{sums} c"]
    return None


def twin(path: FastPath, operation: Operation) -> Spelling:
    match operation:
        case Operation.SHUFFLE:
            shown = f"{_BARRIER} scratch[get_local_id(0)] = word; {_BARRIER}"
            return Spelling(f"{shown} return scratch[get_local_id(0) ^ mask];", 1)
        case Operation.LOAD:
            return _load_matrices(path.lanes, "own[{} + lane]")
        case Operation.LOAD_TRANSPOSED:
            half = "(own[{0} + lane % 4 * 8 + ROW * 4 + lane / 8] >> lane / 4 % 2 * 16)"
            low, high = (half.replace("ROW", row) for row in "01")
            return _load_matrices(path.lanes, f"({low} & 0xffff) | {high} << 16")
        case Operation.COPY:
            return Spelling(
                "*(local uint4*)to = is_inside ? *(const global uint4*)from : (uint4)0;"
            )
        case Operation.MULTIPLY:
            assert isinstance(path, MatrixUnit)
            return _multiply(path)
    return Spelling("")  # the copies are over at once


def _load_matrices(lanes: int, word: str) -> Spelling:
    """Lanes 8m to 8m + 7 point at the lines of matrix m. A lane gets one word of each matrix."""
    words = ", ".join(word.format(32 * matrix) for matrix in range(4))
    body = f"""{_own_scratch(lanes, 4)}
  {_BARRIER}
  vstore4(*(const local uint4*)line, lane, own);
  {_BARRIER}
  return (uint4)({words});
"""
    return Spelling(body, 4)


def _multiply(unit: MatrixUnit) -> Spelling:
    """The factors are laid out as whole matrices, once for each copy that the lanes hold."""
    size, lines = unit.left.registers + unit.right.registers, [_BARRIER]
    starts = {"a": 0, "b": unit.left.registers * unit.lanes}
    for name, layout in (("a", unit.left), ("b", unit.right)):
        cells = layout.shape[0] * unit.words
        lines.append(
            f"local uint* const all_{name} = own + {starts[name]} + {_copy(layout)} * {cells};"
        )
        for register in range(layout.registers):
            line, word = _cell(layout, register)
            lines.append(f"all_{name}[({line}) * {unit.words} + {word}] = {name}.s{register:x};")
    lines += _BARRIER, "#pragma unroll 1", f"for (int word = 0; word < {unit.words}; ++word) {{"
    for register in range(unit.sums.registers):
        row, column = _cell(unit.sums, register)
        a, b = (f"all_{x}[({at}) * {unit.words} + word]" for x, at in (("a", row), ("b", column)))
        lines.append(f"  {{ uint x = {a}, y = {b}; {_add_terms(unit, f'c.s{register:x}')} }}")
    text = "".join(f"\n  {line}" for line in [*lines, "}", "return c;"])
    return Spelling(f"{_own_scratch(unit.lanes, size)}{text}\n", size)


def _add_terms(unit: MatrixUnit, total: str) -> str:
    """Those of the words `x` and `y`."""
    if unit.operand == INT8:
        terms = " + ".join(f"as_char4(x).s{n} * as_char4(y).s{n}" for n in range(4))
        return f"{total} = as_int(as_uint({total}) + as_uint({terms}));"
    if unit.operand == FLOAT16:
        x, y = (f"vload_half2(0, (private half*)&{word})" for word in "xy")
        return f"const float2 terms = {x} * {y}; {total} += terms.x + terms.y;"
    return f"{total} += as_float(x & 0xffffe000u) * as_float(y & 0xffffe000u);"


def _own_scratch(lanes: int, words: int) -> str:
    return f"""
  const int lane = get_local_id(0) % {lanes};
  local uint* const own = scratch + (get_local_id(0) - lane) * {words};"""


def _cell(layout: Layout, register: int) -> tuple[str, str]:
    down, along = ([str(start)] for start in layout.cell(0, register))
    below = 1
    for digit in layout.lane:
        for terms, step in ((down, digit.down), (along, digit.along)):
            terms += [f"lane / {below} % {digit.base} * {step}"] * bool(step)
        below *= digit.base
    return " + ".join(down), " + ".join(along)


def _copy(layout: Layout) -> str:
    """Which copy of the matrix a lane has a part of."""
    below = 1
    for digit in layout.lane:
        if not (digit.down or digit.along):
            return f"lane / {below} % {digit.base}"
        below *= digit.base
    return "0"
