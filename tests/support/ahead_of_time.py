"""Compile for a GPU that is not here every launch that real batches make, and write each one's PTX.

python -m tests.support.ahead_of_time CAPABILITY FOLDER
"""

import sys
from contextlib import nullcontext
from pathlib import Path

import torch
import triton
from triton.backends.compiler import GPUTarget
from triton.compiler import ASTSource

from hiddenprobe.core.devices import convolution_precision, exact_float32
from hiddenprobe.networks.capture import Capture
from hiddenprobe.networks.forward import trace
from hiddenprobe.networks.registry import get_family
from hiddenprobe.training.self_test import random_zoo

POINTERS = {torch.float32: "*fp32", torch.int32: "*i32", torch.int64: "*i64"}
SHARED_MEMORY = 99 * 1024  # the least that a card of sm_80 or later gives one program


def compile_launch(kernel, arguments, options, target):
    """Specialise as a real launch does: on constants, and on which pointers and integers are aligned."""
    values = dict(zip(kernel.arg_names, arguments, strict=False)) | options
    signature, constants, attributes = {}, {}, {}
    for index, parameter in enumerate(kernel.params):
        value = values.pop(parameter.name)
        if parameter.is_constexpr:
            signature[parameter.name], constants[parameter.name] = "constexpr", value
            continue
        assert torch.is_tensor(value) or type(value) is int, parameter.name
        signature[parameter.name] = POINTERS[value.dtype] if torch.is_tensor(value) else "i32"
        if torch.is_tensor(value) or (value % 16 == 0 and not parameter.do_not_specialize):
            attributes[index,] = [["tt.divisibility", 16]]
    compiled = triton.compile(ASTSource(kernel, signature, constants, attributes), target, values)
    assert compiled.metadata.shared <= SHARED_MEMORY
    return "-".join(map(str, [kernel.__name__, *constants.values()])), compiled.asm["ptx"]


def main(capability, folder):
    def write_ptx(kernel, *arguments, grid, warmup, **options):
        assert all(type(size) is int for size in grid)
        name, ptx = compile_launch(kernel, arguments, options, GPUTarget("cuda", capability, 32))
        (folder / f"{name}.ptx").write_text(ptx)

    triton.JITFunction.run = write_ptx
    zoo = random_zoo(get_family("cnn").examples()[:4], torch.device("cpu"))
    batch, images = zoo.split.take_resident(torch.arange(2)), torch.zeros(2, 3, 16, 16)
    with exact_float32():
        for capture, is_training in ((Capture(), False), (Capture(site="both", reduce="cells"), True)):
            with convolution_precision("tf32") if is_training else nullcontext():
                result = trace(batch, {"input": images.requires_grad_()}, capture)
                result.hidden.sum().backward()


if __name__ == "__main__":
    main(int(sys.argv[1]), Path(sys.argv[2]))
