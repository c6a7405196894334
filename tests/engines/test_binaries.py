import numpy as np

from onnx_plaidml.engines import choice

SOURCE = "kernel void seven(global int* cell) { cell[0] = 7; }"


def test_a_binary_is_kept_and_a_damaged_one_is_replaced(opencl, tmp_path, monkeypatch):
    import pyopencl as cl

    from onnx_plaidml.engines.opencl import binaries

    context = choice.open_engine(None, opencl)._context
    monkeypatch.setattr(binaries, "cache_folder", lambda name: tmp_path)
    monkeypatch.setattr(binaries, "has_src_build_cache", lambda device: False)
    writes, write = [], binaries._write
    monkeypatch.setattr(binaries, "_write", lambda *call: writes.append(write(*call)))

    def writes_after_a_run():
        queue, cell = cl.CommandQueue(context), np.zeros(1, np.int32)
        memory = cl.Buffer(context, cl.mem_flags.READ_WRITE, cell.nbytes)
        cl.Kernel(binaries.build(context, SOURCE), "seven")(queue, (1,), (1,), memory)
        cl.enqueue_copy(queue, cell, memory)
        assert cell[0] == 7
        return len(writes)

    assert [writes_after_a_run(), writes_after_a_run()] == [1, 1]
    [file] = tmp_path.iterdir()
    file.write_bytes(file.read_bytes()[:-9])
    assert [writes_after_a_run(), writes_after_a_run()] == [2, 2]
