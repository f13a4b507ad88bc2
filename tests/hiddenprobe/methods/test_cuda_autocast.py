"""Training steps in bfloat16 under CUDA's autocast rules, applied to CPU tensors.

The two autocasts differ. CUDA's runs norms, sums and powers in float32, and only the CPU's casts the
arguments of `index_copy` to one type. So a step that works on a CPU can mix types on a GPU.
"""

import warnings
from contextlib import contextmanager
from functools import partial

import pytest
import torch
from torch._subclasses import FakeTensorMode
from torch.nn import functional
from torch.utils._pytree import tree_leaves, tree_map

from hiddenprobe.methods.registry import METHODS
from hiddenprobe.methods.spec import has_cached_form, resolve_method
from hiddenprobe.methods.weights.trees.settings import TreeSettings
from hiddenprobe.networks.batch import NetworkBatch
from hiddenprobe.networks.families.cnn import CnnFamily
from hiddenprobe.networks.families.module import observed_layers
from hiddenprobe.networks.registry import layout_of
from hiddenprobe.probes.fixed import random_bank
from hiddenprobe.tasks.regression import Regression
from hiddenprobe.training import trainer
from hiddenprobe.zoo.info import ZooInfo
from tests.support.zoos import alike, batch_of, random_cnns, random_transformers

# From ATen/autocast_mode.h. CUDA's autocast runs every other operator that it handles in float32.
TO_BFLOAT16 = """
    _convolution _scaled_dot_product_flash_attention _thnn_fused_gru_cell _thnn_fused_lstm_cell addbmm addmm
    addmv addr baddbmm bmm chain_matmul conv1d conv2d conv3d conv_tbc conv_transpose1d conv_transpose2d
    conv_transpose3d convolution cudnn_convolution cudnn_convolution_transpose einsum gru_cell
    linalg_multi_dot linalg_vecdot linear lstm_cell matmul mm mv prelu rnn_relu_cell rnn_tanh_cell
    scaled_dot_product_attention
""".split()  # noqa: SIM905
TO_WIDEST = """
    addcdiv addcmul atan2 bilinear cross dot grid_sampler index_put scatter_add tensordot vdot
""".split()  # noqa: SIM905


def is_castable(value):
    return isinstance(value, torch.Tensor) and value.is_floating_point() and value.dtype != torch.float64


def run_as_cuda_would(operator_name, *args, **kwargs):
    name, _, overload = operator_name.removeprefix("aten::").partition(".")
    given_types = {value.dtype for value in tree_leaves((args, kwargs)) if is_castable(value)}
    if name in TO_BFLOAT16 or (name in TO_WIDEST and given_types == {torch.bfloat16}):
        dtype = torch.bfloat16
    else:
        dtype = torch.float32
    args, kwargs = tree_map(lambda value: value.to(dtype) if is_castable(value) else value, (args, kwargs))
    with torch.autocast("cpu", enabled=False):
        return getattr(getattr(torch.ops.aten, name), overload or "default")(*args, **kwargs)


@contextmanager
def cuda_rules():
    """Replace the CPU's autocast kernels in the dispatcher, which also reaches operators inside others."""
    has_kernel = torch._C._dispatch_has_kernel_for_dispatch_key
    with torch.library._scoped_library("aten", "IMPL") as library:
        with warnings.catch_warnings(action="ignore"):  # of overriding a kernel
            for name in torch._C._dispatch_get_all_op_names():
                if not name.startswith("aten::"):
                    continue
                if has_kernel(name, "AutocastCUDA"):
                    library.impl(name, partial(run_as_cuda_would, name), "AutocastCPU")
                elif has_kernel(name, "AutocastCPU"):
                    library.impl(name, torch.library.fallthrough_kernel, "AutocastCPU")
        yield


def result_types(device):
    low = torch.ones(2, 2, dtype=torch.bfloat16, device=device)
    full = torch.ones(2, 2, device=device)
    results = {
        "linear": functional.linear(full, full),
        "einsum": torch.einsum("ij,jk->ik", full, low),
        "layer_norm": functional.layer_norm(low, (2,)),
        "vector_norm": torch.linalg.vector_norm(low, dim=1),
        "softmax": low.softmax(1),
        "sum": low.sum(1),
        "mean": low.mean(1),
        "square": low.square(),
        "sqrt": low.sqrt(),
        "rsqrt": low.rsqrt(),
        "exp": low.exp(),
        "addcmul": torch.addcmul(low, low, low),
        "mixed addcmul": torch.addcmul(low, low, full),
        "mixed cat": torch.cat([low, full]),
    }
    return {name: result.dtype for name, result in results.items()}


def test_the_rules_give_the_types_that_pytorch_gives_fake_cuda_tensors():
    # Fake tensors go through CUDA's own autocast, but without a GPU they cannot record gradients.
    previous_dtype = torch.get_autocast_dtype("cuda")
    torch.set_autocast_enabled("cuda", True)
    torch.set_autocast_dtype("cuda", torch.bfloat16)
    try:
        with FakeTensorMode():
            on_cuda = result_types("cuda")
    finally:
        torch.set_autocast_enabled("cuda", False)
        torch.set_autocast_dtype("cuda", previous_dtype)

    with torch.autocast("cpu", torch.bfloat16):
        on_cpu = result_types("cpu")
        with cuda_rules():
            assert result_types("cpu") == on_cuda != on_cpu
        assert result_types("cpu") == on_cpu


def test_the_rules_leave_the_arguments_of_index_copy_as_they_are():
    low, full, rows = torch.ones(2, dtype=torch.bfloat16), torch.ones(1), torch.tensor([0])
    with torch.autocast("cpu", torch.bfloat16):
        with cuda_rules(), pytest.raises(RuntimeError, match="same dtype"):
            low.index_copy(0, rows, full)
        assert low.index_copy(0, rows, full).dtype == torch.float32


@pytest.fixture(autouse=True)
def vmap_is_tried_afresh(monkeypatch):
    """A model that vmap refuses in bfloat16 is looped over from then on, which other tests would see."""
    monkeypatch.setattr("hiddenprobe.networks.families.module.forward.looped", set())


def users_own_models():
    torch.manual_seed(0)
    architecture = observed_layers.describe("tests.support.models:ResNet", "{}", (2, 8, 8), None).architecture
    layout = layout_of(architecture.model_dump_json())
    return NetworkBatch.of(
        [layout] * 3, [layout.pad(row) for row in torch.rand(3, architecture.size).numpy()]
    )


ZOOS = {
    "sine": batch_of(alike("mlp", ["sine"], 3)),
    "mlp": batch_of(alike("mlp", ["relu", "tanh"], 3)),
    "cnn": batch_of(alike("cnn", ["relu", "tanh"], 3)),
    "mixed cnn": batch_of(random_cnns(1, 3)),
    "transformer": batch_of(random_transformers(0, 3)),
    "module": users_own_models(),
}
# Every method that takes gradient steps, and then the settings that lead through other code.
VARIANTS = [
    (name, {}) for name, settings_class in METHODS.items() if not issubclass(settings_class, TreeSettings)
]
VARIANTS += [
    (f"{name}-cached", {}) for name, settings_class in METHODS.items() if has_cached_form(settings_class)
]
VARIANTS += [
    ("hiddenprobe", {"generator": "generated", "probes": 34}),
    ("probegen", {"per_probe": 2}),
    ("mlp", {"batch_norm": True}),
    ("dws", {"set_layer": "linear"}),
    *((name, {"waves": 3}) for name in ("nfn-np", "nfn-hnp", "magep-nfn")),
    ("nfn-np", {"positions": "learned"}),
    *(
        (name, {"probe_features": 3, "dense_apart": True, "reverse_edges": True})
        for name in ("ng-gnn", "ng-t")
    ),
    *(
        (name, {"symmetrised": True, "full_readout": False, "skips": False})
        for name in ("scalegmn", "scalegmn-b")
    ),
]
# Without dropout a CPU uses fused attention, as a GPU always does.
WHERE_SUPPORTED = {"probes": 4, "dropout": 0.0, "noise": 0.1, "move_inputs": True, "entry_dropout": 0.1}


def cases():
    for zoo_name, networks in ZOOS.items():
        zoo = ZooInfo.of(set(networks.architectures), Regression())
        for name, changes in VARIANTS:
            settings = {"size": "small", "precision": "bfloat16", **changes}
            method = resolve_method(name, settings, WHERE_SUPPORTED, zoo=zoo.traits)
            if not method.settings.unsupported_reason(zoo.traits):
                yield pytest.param(method, zoo, networks, id=f"{' '.join([name, *changes])} on {zoo_name}")


CASES = list(cases())
every_case = pytest.mark.parametrize(("method", "zoo", "networks"), CASES)


def test_every_variant_meets_a_zoo_that_it_can_read():
    tried = {case.id.rpartition(" on ")[0] for case in CASES}
    assert tried == {" ".join([name, *changes]) for name, changes in VARIANTS}


def assert_a_step_is_finite(method, zoo, networks, device):
    bank = random_bank(zoo.architecture, 4, 0) if method.cached_capture else None
    predictor = trainer.new_predictor(method, zoo, bank, 0).to(device)
    networks, labels = networks.to(torch.float32).to(device), torch.linspace(0, 1, 3, device=device)
    losses = [predictor(networks, labels)]
    if predictor.model.pretraining_fraction:
        losses.append(predictor(networks, labels, pretraining=True))
    loss = sum(losses)
    loss.backward()
    gradients = torch.cat(
        [tensor.grad.flatten() for tensor in predictor.parameters() if tensor.grad is not None]
    )
    assert loss.isfinite()
    assert gradients.isfinite().all()
    assert gradients.any()


class TestUnderCudaRules:
    @pytest.fixture(scope="class", autouse=True)
    @staticmethod
    def as_on_a_gpu():
        run_cnns = CnnFamily.forward_batch

        def run_cnns_grouped(family, networks, routes, capture, path):
            return run_cnns(family, networks, routes, capture, "gpu")

        with cuda_rules(), pytest.MonkeyPatch.context() as patch:
            patch.setattr(CnnFamily, "forward_batch", run_cnns_grouped)
            yield

    @every_case
    def test_a_bfloat16_step_does_not_mix_types(self, method, zoo, networks):
        assert_a_step_is_finite(method, zoo, networks, "cpu")


@pytest.mark.skipif(not torch.cuda.is_available(), reason="needs a CUDA device")
@every_case
def test_a_bfloat16_step_runs_on_cuda(method, zoo, networks):
    assert_a_step_is_finite(method, zoo, networks, "cuda")
