"""Where the library computes, and at what precision."""

from collections.abc import Iterator
from contextlib import AbstractContextManager, ExitStack, contextmanager, nullcontext, suppress
from typing import Any, Literal

import torch

from hiddenprobe.core.errors import InputError

MIN_DRIVER = {"11": 450, "12": 525, "13": 580}  # NVIDIA's, for each major version of CUDA


def cuda_fault() -> str | None:
    """Return why PyTorch cannot use a GPU here, or None if it can."""
    if torch.cuda.is_available():
        return None
    if not torch.version.cuda:
        return (
            f"PyTorch {torch.__version__} was built without CUDA. Install a CUDA build; one for CUDA 13 "
            f"needs NVIDIA's driver {MIN_DRIVER['13']} or later"
        )
    driver = MIN_DRIVER.get(torch.version.cuda.partition(".")[0])
    needed = f"NVIDIA's driver {driver} or later" if driver else "a recent NVIDIA driver"
    return (
        f"PyTorch {torch.__version__} finds no GPU that it can use. It was built for CUDA "
        f"{torch.version.cuda}, which needs {needed}; nvidia-smi shows yours"
    )


def usable_device(name: torch.device | str) -> torch.device:
    """Return the named device after trying it. Raise InputError if it does not work."""
    try:
        device = torch.device(name)
    except (RuntimeError, TypeError, ValueError):
        raise InputError(f"device: {name!r:.60} is not a device. Give 'cpu', 'cuda' or 'cuda:N'.") from None
    if device.type == "cuda" and (fault := cuda_fault()):
        raise InputError(f"device: {fault}.")
    try:
        torch.zeros(1, device=device).cpu()
    except Exception as error:  # each of PyTorch's backends has an error of its own
        raise InputError(f"device: cannot use '{device}' ({str(error).splitlines()[0][:200]}).") from None
    return device


def seed_generators(seed: int, device: torch.device) -> None:
    """Seed the CPU's generator and that of `device`. `torch.manual_seed` would seed every GPU's too."""
    torch.default_generator.manual_seed(seed)
    if device.type == "cuda":
        with torch.cuda.device(device):
            torch.cuda.manual_seed(seed)


def forked_generators(device: torch.device) -> AbstractContextManager[None]:
    """Return a context that restores what `seed_generators` changes."""
    return torch.random.fork_rng([device] if device.type == "cuda" else [])


@contextmanager
def cpu_by_default() -> Iterator[None]:
    """Make new tensors on the CPU, whatever the caller's default device is. This works as a decorator too."""
    # That context slows every operation, so it is entered only where it changes something.
    with nullcontext() if torch.get_default_device().type == "cpu" else torch.device("cpu"):
        yield


@contextmanager
def exact_float32() -> Iterator[None]:
    """Compute in true float32, whatever the caller has set, and then restore PyTorch's settings.

    By default cuDNN convolves in TF32, which keeps ten bits of mantissa. This also works as a decorator.
    """
    backends: Any = torch.backends
    products = (backends.cuda.matmul, backends.mkldnn.matmul)
    with convolution_precision("ieee"), ExitStack() as stack:
        for operation in products:
            stack.callback(setattr, operation, "fp32_precision", operation.fp32_precision)
        with suppress(RuntimeError):
            stack.callback(torch.set_float32_matmul_precision, torch.get_float32_matmul_precision())
            torch.set_float32_matmul_precision("highest")
        for operation in products:
            operation.fp32_precision = "ieee"
        stack.callback(torch.set_default_dtype, torch.get_default_dtype())
        torch.set_default_dtype(torch.float32)
        stack.enter_context(cpu_by_default())
        for device_type in ("cpu", "cuda"):
            if torch.is_autocast_enabled(device_type):
                stack.enter_context(torch.autocast(device_type, enabled=False))
        yield


@contextmanager
def convolution_precision(precision: Literal["ieee", "tf32"]) -> Iterator[None]:
    """Set how a GPU convolves, and leave matrix products as they are: SIRENs need those exact."""
    backends: Any = torch.backends
    with ExitStack() as stack:
        for operation in (backends.cudnn.conv, backends.cudnn.rnn):
            stack.callback(setattr, operation, "fp32_precision", operation.fp32_precision)
        # The older switches must agree with the newer. They cannot be read once a caller has mixed the two.
        with suppress(RuntimeError):
            stack.callback(setattr, backends.cudnn, "allow_tf32", backends.cudnn.allow_tf32)
            backends.cudnn.allow_tf32 = precision == "tf32"
        backends.cudnn.conv.fp32_precision = backends.cudnn.rnn.fp32_precision = precision
        yield


def convolves_in_tf32() -> bool:
    backends: Any = torch.backends
    return backends.cudnn.conv.fp32_precision == "tf32"
