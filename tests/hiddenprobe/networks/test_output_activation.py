"""Networks that end in an activation, against plain modules followed by that activation."""

from typing import get_args

import pytest
import torch
from torch.nn import functional
from torch.testing import assert_close

from hiddenprobe.core.errors import InputError
from hiddenprobe.methods.probing.hiddenprobe.redraw import redraw
from hiddenprobe.networks.architecture import OutputActivation
from hiddenprobe.networks.capture import Capture
from hiddenprobe.networks.families.cnn.architecture import small_cnn
from hiddenprobe.networks.families.cnn.output import activate_outputs
from hiddenprobe.networks.families.mlp.architecture import siren
from hiddenprobe.networks.forward import trace
from hiddenprobe.networks.registry import get_family, parse_architecture
from hiddenprobe.networks.resident import as_resident
from hiddenprobe.recovery.mlp_fits import respond
from tests.support.plain import plain_module
from tests.support.zoos import batch_of

MLP, CNN = siren(3, 0.5).model_copy(update={"frequency": 2.0}), small_cnn(1, 16, "relu", 3)
ENDINGS = {
    "softmax": lambda x: x.softmax(1),
    "none": lambda x: x,
    "tanh": torch.tanh,
    "softplus": functional.softplus,
}


def ending_in(name, architecture):
    return architecture.model_copy(update={"output_activation": name})


@pytest.mark.parametrize(("architecture", "shift"), [(MLP, 0.5), (CNN, 0)])
def test_each_network_of_a_batch_gets_its_own_ending_on_every_path(architecture, shift):
    modules = [plain_module(ending_in(name, architecture)).double() for name in ENDINGS]
    probes, networks = torch.randn(4, *architecture.input_shape, dtype=torch.float64), batch_of(modules)
    logits = torch.stack([module(probes)[0] - shift for module in modules])
    expected = torch.stack([end(row) + shift for end, row in zip(ENDINGS.values(), logits, strict=True)])
    for path in ("cpu", "gpu"):
        assert_close(trace(networks, {"input": probes}, Capture(), path).output, expected)
    resident = as_resident(networks)
    if architecture is CNN:  # its kernels need a GPU
        assert_close(activate_outputs(resident.architectures, logits), expected)
    else:
        assert_close(trace(resident, {"input": probes}, Capture()).output, expected)


@pytest.mark.parametrize("architecture", [MLP, CNN])
def test_it_is_stored_and_is_a_setting_only_where_there_is_one(architecture):
    family, activated = get_family(architecture.family), ending_in("tanh", architecture)
    assert "output_activation" not in family.config_of(architecture).given()
    assert parse_architecture(activated.model_dump_json()) == activated
    assert family.config_of(activated).given()["output_activation"] == "tanh"


@pytest.mark.parametrize("name", get_args(OutputActivation))
def test_redrawing_undoes_the_ending_even_where_it_saturates(name):
    torch.manual_seed(0)
    module = plain_module(ending_in(name, MLP)).double()
    module.head.weight.data *= 30
    networks = as_resident(batch_of([module]).to(torch.float32))
    probes, points = 2 * torch.rand(2, 200, 2) - 1
    drawn = redraw(trace(networks, {"input": probes}, Capture(site="pre")), points).mT
    truth = trace(networks, {"input": points}, Capture()).output
    # Without an inverse, the picture only has to be nearer to the truth than its mean is.
    tolerance = (truth - truth.mean(1)).square().mean() if name in ("gelu", "silu", "sine") else 1e-3
    assert (drawn - truth).square().mean() < tolerance


def test_recovery_refuses_it():
    with pytest.raises(InputError, match="output_activation is tanh"):
        respond(ending_in("tanh", MLP), [], torch.zeros(1, 2))
