"""One layer of a decoder, in each form that keeps a cache."""

import numpy as np
from onnx.helper import make_opsetid

from onnx_plaidml import backend
from onnx_plaidml.compiler.target import gpu_target
from tests.engines.gpu import checks
from tests.support import assert_close, ints, oracle, parse, random

DECODERS = {
    "exported": """a = Reshape(x, heads)  q = Transpose<perm = [0, 2, 1, 3]>(a)  w = Neg(q)
        keys = Concat<axis = 2>(k, q)  values = Concat<axis = -2>(v, w)
        t = Transpose<perm = [0, 1, 3, 2]>(keys)  s = MatMul(q, t)  p = Softmax(s)
        y = MatMul(p, values)""",
    "Attention": """y, keys, values = Attention
        <q_num_heads = 2, kv_num_heads = 2, is_causal = 1> (x, x, x, "", k, v)""",
    "MultiHeadAttention": """y, keys, values = com.microsoft.MultiHeadAttention
        <num_heads = 2, unidirectional = 1> (x, x, x, "", "", "", k, v)""",
    "GroupQueryAttention": """q = Concat<axis = 2>(x, x)
        y, keys, values = com.microsoft.GroupQueryAttention <num_heads = 4, kv_num_heads = 2,
        do_rotary = 1> (q, x, x, k, v, last, total, cos, sin)""",
}


def decoder(name, dtype):
    kind = {np.float32: "float", np.float16: "float16"}[dtype]
    text = f"""g ({kind}[b,new,32] x, {kind}[b,2,old,16] k, {kind}[b,2,old,16] v,
        int32[b] last, int32 total) => (y, keys, values) {{ {DECODERS[name]} }}"""
    tables = {key: random(20, 8, dtype=dtype, seed=n) / 2 for n, key in enumerate(["cos", "sin"])}
    model = parse(text, 23, heads=ints(0, 0, 2, 16), **tables)
    model.opset_import.append(make_opsetid("com.microsoft", 1))
    return model


def check_tokens(name, dtype, engine):
    """A prompt and some tokens give onnxruntime's results, and leave the cache where it is."""
    model = decoder(name, dtype)
    rep, total, memories = backend.prepare(model, engine=engine), 0, []
    k = v = np.zeros((1, 2, 0, 16), dtype)
    for new in (4, 1, 1, 1, 1, 1):
        total += new
        feeds = {"x": random(1, new, 32, seed=total, dtype=dtype), "total": np.array(total, "i4")}
        feeds |= {"last": np.int32([total - 1]), "k": np.asarray(k), "v": np.asarray(v)}
        _, k, v = results = rep.run(feeds | {"k": k, "v": v}, on_device=True, give_up=["k", "v"])
        assert_close(list(map(np.asarray, results)), oracle(model, feeds), 2e-5)
        memories += k.memory, v.memory
    assert len(set(map(id, memories[2:]))) == 2
    for executable in rep._runtime.executables:
        used = {launch.schedule for launch in executable.module.launches}
        assert "attention" in used
        assert "token_attention" in used or not rep._runtime.engine.target.is_cpu


def check_tokens_on_a_gpu(name, dtype):
    with checks.scheduled_for(gpu_target()):
        check_tokens(name, dtype, "opencl")
