"""CUDA graphs imitated on the CPU, so that capture and replay are tested without a GPU.

As on a GPU, a replay runs no Python: it repeats the recorded operators, with their recorded numbers, on the
recorded memory. It does not keep that memory alive, and a capture may neither read a value back nor upload.
"""

from contextlib import nullcontext
from types import SimpleNamespace

import torch
from torch.multiprocessing.reductions import StorageWeakRef
from torch.nn import functional
from torch.utils._python_dispatch import TorchDispatchMode, _disable_current_modes
from torch.utils._pytree import tree_leaves, tree_map_only

from hiddenprobe.kernels import dropout
from hiddenprobe.training import cuda_graph

NEEDS_THE_HOST = {
    "_local_scalar_dense",
    "nonzero",
    "masked_select",
    "equal",
    "lift_fresh",
    "_linalg_solve_ex",
}


class Address:
    def __init__(self, tensor):
        self.storage = StorageWeakRef(tensor.untyped_storage())
        self.dtype, self.place = tensor.dtype, (tensor.storage_offset(), tensor.shape, tensor.stride())

    def tensor(self):
        storage = torch.UntypedStorage._new_with_weak_ptr(self.storage.cdata)
        assert storage is not None, "the graph reads memory that was freed"
        return torch.empty(0, dtype=self.dtype).set_(storage, *self.place)


class Recorder(TorchDispatchMode):
    """Notes each operator. `signature` is all that a graph would freeze of them, but for the addresses."""

    active = None

    def __init__(self):
        super().__init__()
        self.calls, self.signature, self.pool = [], [], []

    def __enter__(self):
        Recorder.active = self
        return super().__enter__()

    def __exit__(self, *error):
        Recorder.active = None
        return super().__exit__(*error)

    def __torch_dispatch__(self, function, types, args=(), kwargs=None):
        if function.overloadpacket.__name__ in NEEDS_THE_HOST:
            raise RuntimeError(f"{function} is not permitted when stream is capturing")
        if function.namespace == "profiler":
            return function(*args, **(kwargs or {}))
        return self.record(function, args, kwargs or {})

    def record(self, function, args, kwargs):
        addresses = tree_map_only(torch.Tensor, Address, (args, kwargs))
        self.signature.append((str(function), tree_map_only(torch.Tensor, torch.Tensor.size, (args, kwargs))))
        result = function(*args, **kwargs)
        given = {leaf.storage.cdata for leaf in tree_leaves(addresses) if isinstance(leaf, Address)}
        made = {
            index: leaf
            for index, leaf in enumerate(tree_leaves(result))
            if torch.is_tensor(leaf) and leaf.untyped_storage()._cdata not in given
        }
        self.pool += [tensor.untyped_storage() for tensor in made.values()]
        if made or not getattr(function, "is_view", False):
            self.calls.append(
                (function, addresses, {index: Address(tensor) for index, tensor in made.items()})
            )
        return result


class ImitatedGraph:
    replays = 0

    def capture_begin(self, pool, capture_error_mode):
        self.recorder = Recorder().__enter__()

    def capture_end(self):
        self.recorder.__exit__(None, None, None)

    @torch.no_grad()
    def replay(self):
        ImitatedGraph.replays += 1
        for function, addresses, outputs in self.recorder.calls:
            args, kwargs = tree_map_only(Address, Address.tensor, addresses)
            results = tree_leaves(function(*args, **kwargs))
            for index, address in outputs.items():
                address.tensor().copy_(results[index])

    def reset(self):
        del self.recorder


def take_gpu_branches(monkeypatch):
    """Leave out the CPU's own shortcuts, which read values on the host."""
    monkeypatch.setattr(dropout, "dropout", functional.dropout)
    monkeypatch.setattr(torch.Tensor, "is_cpu", property(lambda tensor: False), raising=False)
    try:
        from triton.runtime.interpreter import InterpretedFunction
    except ImportError:
        return
    run = InterpretedFunction.run

    def recorded_run(kernel, *args, **kwargs):
        if not Recorder.active:
            return run(kernel, *args, **kwargs)
        with _disable_current_modes():
            return Recorder.active.record(run, (kernel, *args), kwargs)

    monkeypatch.setattr(InterpretedFunction, "run", recorded_run)


def imitate_cuda_graphs(monkeypatch):
    take_gpu_branches(monkeypatch)
    stream = SimpleNamespace(synchronize=lambda: None, device_index=0)
    states = ("graphsafe_get_state", "graphsafe_set_state", "clone_state", "get_state", "set_state")
    generator = SimpleNamespace(**dict.fromkeys(states, lambda *state: None))
    replaced = {
        "CUDAGraph": ImitatedGraph,
        "graph_pool_handle": lambda: (0, 1),
        "default_generators": [generator],
        **dict.fromkeys(("current_stream", "default_stream", "Stream"), lambda device: stream),
        **dict.fromkeys(("device", "stream"), lambda target: nullcontext()),
        **dict.fromkeys(
            ("reset_peak_memory_stats", "memory_allocated", "max_memory_allocated"), lambda device: 0
        ),
    }
    for name, value in replaced.items():
        monkeypatch.setattr(torch.cuda, name, value)
    monkeypatch.setattr(cuda_graph, "can_capture", lambda device: True)
    monkeypatch.setattr(ImitatedGraph, "replays", 0)
