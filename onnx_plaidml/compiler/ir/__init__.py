"""The forms that the compiler works on: values, stages, kernels and modules."""
