"""Triton kernels that run any mix of CNNs in one launch for each depth, forward and back to the probes.

What differs between networks is data in a table on the device, so every batch launches the same kernels at
the same sizes, and a CUDA graph can hold them. Letters: B networks, L depths, N probes, and C, the widest
layer rounded up to a power of two.

`table` describes the layers, `convolve` and `statistics` hold the kernels, and `launch` is the autograd
function over them. All but `table` import Triton.
"""
