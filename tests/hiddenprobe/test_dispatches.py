"""On a GPU a step costs what its kernel launches do. These count them, on the "meta" device."""

from collections import Counter

import numpy as np
import pytest
import torch
from torch.utils._python_dispatch import TorchDispatchMode

from benchmarks.steps import wild_park_cnn
from hiddenprobe.methods.registry import METHODS
from hiddenprobe.methods.settings import ProbingSettings
from hiddenprobe.methods.spec import resolve_method
from hiddenprobe.networks.batch import NetworkBatch
from hiddenprobe.networks.families.cnn.architecture import small_cnn
from hiddenprobe.networks.families.mlp.architecture import siren
from hiddenprobe.networks.families.module import observed_layers
from hiddenprobe.networks.families.transformer.architecture import NETWORKS
from hiddenprobe.networks.padding import choose_padding
from hiddenprobe.networks.registry import layout_of
from hiddenprobe.predictor.model import Predictor
from hiddenprobe.tasks.regression import Regression
from hiddenprobe.training.optimiser import Optimiser
from hiddenprobe.training.steps import take_step
from hiddenprobe.zoo.info import ZooInfo

ONE_OF = {
    "mlp": siren(1, 0.5),
    "cnn": small_cnn(1, 32, "relu", 10),
    "transformer": NETWORKS["mnist"],
    "module": observed_layers.describe("tests.support.models:ResNet", "{}", (2, 8, 8), None).architecture,
}


class Calls(TorchDispatchMode):
    def __init__(self):
        super().__init__()
        self.counts = Counter()

    def __torch_dispatch__(self, function, types, args=(), kwargs=None):
        self.counts[function.overloadpacket.__name__] += 1
        return function(*args, **(kwargs or {}))


def calls_in_a_step(name, batch, zoo):
    padding = choose_padding(Counter(zoo), 2.0)
    layouts = [
        layout_of(architecture.model_dump_json(), padding.slots(architecture)) for architecture in batch
    ]
    networks = NetworkBatch.of(layouts, [np.zeros(layout.starts[-1], np.float32) for layout in layouts]).to(
        "meta"
    )
    zoo_info = ZooInfo.of(set(zoo), Regression())
    predictor = Predictor(
        resolve_method(name, {"size": "small", "probes": 4}, zoo=zoo_info.traits), zoo_info
    ).to("meta")
    optimiser, labels = Optimiser(predictor, 10), torch.zeros(len(batch), device="meta")
    with torch.no_grad():
        predictor(networks, labels)  # the first forward pass also fills caches
    with Calls() as calls:
        take_step(predictor, optimiser, networks, labels)
    return calls.counts


@pytest.mark.parametrize(
    ("name", "family"),
    [
        (name, family)
        for name, settings_class in METHODS.items()
        if issubclass(settings_class, ProbingSettings)
        for family in settings_class.families or ONE_OF
    ],
)
def test_calls_do_not_grow_with_the_batch_and_none_waits_for_the_device(name, family):
    few, many = (calls_in_a_step(name, [ONE_OF[family]] * count, [ONE_OF[family]]) for count in (4, 64))
    assert few == many
    assert not few.keys() & {"_local_scalar_dense", "nonzero", "masked_select", "equal"}


@pytest.mark.parametrize(("size", "fraction"), [(32, 1 / 2), (128, 1 / 5)])
def test_a_wild_park_batch_takes_far_fewer_convolutions_than_a_loop(size, fraction):
    rng = np.random.default_rng(0)
    zoo = [wild_park_cnn(rng) for _ in range(1000)]
    counts = calls_in_a_step("hiddenprobe", zoo[:size], zoo)
    assert (
        0 < counts["convolution"] <= fraction * sum(len(architecture.layers) for architecture in zoo[:size])
    )
