"""Run .tile files with PlaidML alone: run_tile_file.py MODEL.tile INPUTS.npz OUTPUTS.npz NAME..."""

import ctypes
import sys

import numpy as np
import plaidml

path, input_file, output_file, *output_names = sys.argv[1:]
context = plaidml.Context()
with plaidml.open_first_device(context) as device:
    invoker = plaidml.Invoker(context, plaidml.load_function(context, device, path))
    for name, array in np.load(input_file).items():
        dtype = plaidml.DType["BOOLEAN" if array.dtype == bool else array.dtype.name.upper()]
        tensor = plaidml.Tensor(device, plaidml.Shape(context, dtype, *array.shape))
        with tensor.mmap_discard(context) as view:
            ctypes.memmove(view.raw(), array.tobytes(), array.nbytes)
            view.writeback()
        invoker.set_input(name, tensor)
    outputs = {
        name: plaidml.Tensor(device, invoker.get_output_shape(name)) for name in output_names
    }
    invoker.set_outputs(outputs)
    invoker.invoke()
    results = {}
    for name, tensor in outputs.items():
        shape = [dimension.size for dimension in tensor.shape.dimensions]
        results[name] = np.empty(shape, tensor.shape.ctype)
        with tensor.mmap_current() as view:
            ctypes.memmove(results[name].ctypes.data, view.raw(), results[name].nbytes)
np.savez(output_file, **results)
assert not {"onnx", "onnx_plaidml"} & sys.modules.keys()
