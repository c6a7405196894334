"""The fast paths that each maker's devices may have, and their own spellings in OpenCL C."""

import re
from collections.abc import Mapping
from typing import Any, TypeAlias

from onnx_plaidml.compiler import fast_paths as paths
from onnx_plaidml.compiler.fast_paths import FastPath
from onnx_plaidml.compiler.ir.kernel import Operation
from onnx_plaidml.engines.opencl.twins import Spelling, twin

Spellings: TypeAlias = Mapping[Operation, Spelling]

# Without `volatile`, a compiler may move an instruction into a branch that only some lanes take.
_NVIDIA_SHUFFLE = """
  uint other;
  asm volatile("shfl.sync.bfly.b32 %0, %1, %2, 31, -1;" : "=r"(other) : "r"(word), "r"(mask));
  return other;
"""
_NVIDIA_LOAD = """
  uint x, y, z, w;
  asm volatile("ldmatrix.sync.aligned.m8n8.x4.shared.b16 {%0,%1,%2,%3}, [%4];"
      : "=r"(x), "=r"(y), "=r"(z), "=r"(w) : "r"((uint)(size_t)line) : "memory");
  return (uint4)(x, y, z, w);
"""
_NVIDIA_MOVES = {
    Operation.SHUFFLE: Spelling(_NVIDIA_SHUFFLE),
    Operation.LOAD: Spelling(_NVIDIA_LOAD),
    Operation.LOAD_TRANSPOSED: Spelling(_NVIDIA_LOAD.replace(".x4", ".x4.trans")),
    Operation.COPY: Spelling("""
  asm volatile("cp.async.cg.shared.global [%0], [%1], 16, %2;"
      :: "r"((uint)(size_t)to), "l"(from), "r"(is_inside * 16) : "memory");
"""),
    Operation.COMMIT: Spelling('asm volatile("cp.async.commit_group;" ::: "memory")'),
    Operation.AWAIT: Spelling('asm volatile("cp.async.wait_group %0;" :: "n"(pending) : "memory")'),
}


def _nvidia_unit(shape: str, operand: str, kind: str = "float") -> Spellings:
    total, held = ("f32", "+f") if kind == "float" else ("s32", "+r")
    body = f"""
  {kind} x = c.x, y = c.y, z = c.z, w = c.w;
  asm volatile("mma.sync.aligned.{shape}.row.col.{total}.{operand}.{operand}.{total} "
      "{{%0,%1,%2,%3}}, {{%4,%5,%6,%7}}, {{%8,%9}}, {{%0,%1,%2,%3}};"
      : "{held}"(x), "{held}"(y), "{held}"(z), "{held}"(w)
      : "r"(a.x), "r"(a.y), "r"(a.z), "r"(a.w), "r"(b.x), "r"(b.y));
  return ({kind}4)(x, y, z, w);
"""
    return _NVIDIA_MOVES | {Operation.MULTIPLY: Spelling(body)}


_AMD_MULTIPLY = "return __builtin_amdgcn_wmma_f32_16x16x16_f16_w32(as_half16(a), as_half16(b), c);"
# The address wraps around at the end of a wave, be that of 32 lanes or of 64.
_AMD_SHUFFLE = "return __builtin_amdgcn_ds_bpermute(((uint)get_local_id(0) ^ mask) * 4, word);"
# A driver may give each kernel sub-groups of another size.
_KHRONOS_SHUFFLE = f"""
  if (get_max_sub_group_size() % {paths.KHRONOS_SHUFFLE.lanes} == 0)
    return sub_group_shuffle_xor(word, mask);
  {twin(paths.KHRONOS_SHUFFLE, Operation.SHUFFLE).body}
"""

SPELLINGS: dict[FastPath, Spellings] = {
    paths.NVIDIA_FLOAT16: _nvidia_unit("m16n8k16", "f16"),
    paths.NVIDIA_INT8: _nvidia_unit("m16n8k32", "s8", "int"),
    paths.NVIDIA_TF32: _nvidia_unit("m16n8k8", "tf32"),
    paths.NVIDIA_FLOAT32: _nvidia_unit("m16n8k8", "tf32"),
    paths.NVIDIA_SHUFFLE: {Operation.SHUFFLE: Spelling(_NVIDIA_SHUFFLE)},
    paths.AMD_FLOAT16: {Operation.MULTIPLY: Spelling(_AMD_MULTIPLY, extension="cl_khr_fp16")},
    paths.AMD_SHUFFLE: {Operation.SHUFFLE: Spelling(_AMD_SHUFFLE)},
    paths.INTEL_SHUFFLE: {
        Operation.SHUFFLE: Spelling(
            "return intel_sub_group_shuffle_xor(word, mask);",
            attribute=f"intel_reqd_sub_group_size({paths.INTEL_SHUFFLE.lanes})",
        )
    },
    paths.KHRONOS_SHUFFLE: {
        Operation.SHUFFLE: Spelling(_KHRONOS_SHUFFLE, 1, extension="cl_khr_subgroups")
    },
}
"""Of two units that suit a product, the earlier is used."""


def offered(handle: Any) -> dict[FastPath, str | None]:
    """The paths of a device's maker, each with the reason why this device lacks it, if it does."""
    extensions = handle.extensions.split()
    if "cl_nv_device_attribute_query" in extensions:
        found = f"sm_{handle.compute_capability_major_nv}{handle.compute_capability_minor_nv}"
        lack = None if handle.compute_capability_major_nv >= 8 else f"they need sm_80, not {found}"
        units = paths.NVIDIA_FLOAT16, paths.NVIDIA_INT8, paths.NVIDIA_TF32, paths.NVIDIA_FLOAT32
        return {**dict.fromkeys(units, lack), paths.NVIDIA_SHUFFLE: None}
    if "cl_amd_device_attribute_query" in extensions:
        is_rdna3 = re.match(r"gfx11\d\d\b", handle.name.strip())
        lack = None if is_rdna3 else "they are written for RDNA 3 (gfx11)"
        return {paths.AMD_FLOAT16: lack, paths.AMD_SHUFFLE: None}
    if {"cl_intel_subgroups", "cl_intel_required_subgroup_size"} <= set(extensions):
        return {paths.INTEL_SHUFFLE: None}
    has_shuffles = "cl_khr_subgroup_shuffle" in extensions
    return {paths.KHRONOS_SHUFFLE: None if has_shuffles else "it lacks cl_khr_subgroup_shuffle"}
