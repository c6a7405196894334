"""Checks that act like broken drivers. This imports little, since each crash starts a process."""

import ctypes
import os
import sys


def checker(device):
    if device == "unplugged":
        raise OSError("it is unplugged")

    def check(name):
        print("a driver's chatter, without an end of line", end="")
        if name == "aborts":
            print("\nerror: no registers left\nGoodbye", file=sys.stderr, flush=True)
            os.abort()
        if name == "exits":
            os._exit(0)
        if name == "raises":
            raise ValueError("a refusal")
        if name == "hangs":
            ctypes.PyDLL(None).sleep(100)  # with the GIL held
        return {"process": os.getpid()}

    return check


def plant(monkeypatch, folder, right, wrong):
    """In the processes that test a device, kernels get a wrong spelling."""
    (folder / "sitecustomize.py").write_text(
        "from onnx_plaidml.compiler.ir.module import Module\n"
        "source_of = Module.source_of\n"
        f"Module.source_of = lambda *args: source_of(*args).replace({right!r}, {wrong!r})\n"
    )
    monkeypatch.syspath_prepend(folder)
