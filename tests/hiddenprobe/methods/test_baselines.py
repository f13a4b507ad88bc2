"""What each method that reads weights must and must not react to, learn, weigh and refuse."""

import copy

import numpy as np
import pyarrow as pa
import pytest
import torch
from torch.testing import assert_close

from hiddenprobe.core.errors import InputError
from hiddenprobe.core.storage import Location
from hiddenprobe.io.checkpoint import LoadedNetwork
from hiddenprobe.methods.registry import METHODS
from hiddenprobe.methods.settings import ProbingSettings
from hiddenprobe.methods.spec import resolve_method
from hiddenprobe.networks.batch import NetworkBatch
from hiddenprobe.networks.families.cnn.architecture import small_cnn
from hiddenprobe.networks.families.mlp.architecture import siren
from hiddenprobe.networks.families.module import observed_layers
from hiddenprobe.networks.families.transformer.architecture import NETWORKS
from hiddenprobe.predictor import saved
from hiddenprobe.predictor.inference import score
from hiddenprobe.predictor.model import Predictor
from hiddenprobe.tasks.registry import stored_task
from hiddenprobe.tasks.regression import Regression
from hiddenprobe.training import trainer
from hiddenprobe.training.data import SplitDataset
from hiddenprobe.training.optimiser import Optimiser
from hiddenprobe.training.steps import take_step
from hiddenprobe.zoo.info import ZooInfo
from tests.support.zoos import (
    alike,
    batch_of,
    info_of,
    permuted,
    random_cnns,
    random_mlps,
    random_transformers,
    rescaled,
)

ZOOS = {
    "sine": lambda count: alike("mlp", ["sine"], count),
    "mlp": lambda count: alike("mlp", ["relu", "tanh"], count),
    "cnn": lambda count: alike("cnn", ["relu", "tanh"], count),
    "mixed mlp": lambda count: random_mlps(0, count),
    "mixed cnn": lambda count: random_cnns(0, count, residuals=False),
    "transformer": lambda count: random_transformers(0, count),
}
ONE_SHAPE, ALL = ["sine", "mlp", "cnn"], ["sine", "mixed cnn", "transformer"]
GRAPHS = ["sine", "mixed mlp", "mixed cnn"]
TREES = ("xgboost", "lightgbm", "random-forest")
# A method, its settings, the zoos that it is tried on, and its symmetries.
TABLE = [
    ("mlp", {"batch_norm": True}, ALL, ""),
    ("statnn", {}, ALL, "order"),
    *((name, {}, ALL, "") for name in TREES),
    *((name, {"features": "statistics"}, ["mixed cnn"], "order") for name in TREES),
    ("dws", {}, ["sine"], "order"),
    ("dws", {"set_layer": "linear", "depth": 2}, ["mlp"], "order"),
    ("nfn-np", {"waves": 3, "wave_scale": 0.1}, ["sine"], "order"),
    ("nfn-np", {}, ["cnn"], "order"),
    ("nfn-hnp", {}, ["sine", "cnn"], "order"),
    ("nft", {}, ["sine", "cnn"], "order"),
    *((name, {}, GRAPHS, "order") for name in ("ng-gnn", "ng-t", "dng")),
    ("ng-gnn", {"probe_features": 3, "dense_apart": True}, ["mixed cnn"], "order"),
    ("ng-t", {"probe_features": 3, "reverse_edges": True}, ["sine"], "order"),
    *(
        (name, {}, ONE_SHAPE, "order scale")
        for name in ("scalegmn", "scalegmn-b", "monomial-nfn", "magep-nfn")
    ),
    (
        "scalegmn-b",
        {"symmetrised": True, "full_readout": False, "edge_positions": True},
        ["mlp"],
        "order scale",
    ),
    ("magep-nfn", {"waves": 3, "wave_scale": 0.1}, ["sine"], "order"),
    *((name, {}, ["transformer"], "order bases") for name in ("transformer-nfn", "transformer-nfn-large")),
    ("transformer-nfn-quasi", {}, ["transformer"], ""),
    ("monomial-nfn-quasi", {}, ["sine", "cnn"], ""),
    ("sne", {}, ["cnn"], ""),
    *((name, {}, ALL[:2], "") for name in ("probex", "mvprobe")),
    *((name, {"layer": -3}, ["transformer"], "") for name in ("probex", "mvprobe")),
]
CASES = [
    pytest.param(name, settings, zoo, symmetries, id=f"{name} {' '.join(settings)} on {zoo}")
    for name, settings, zoos, symmetries in TABLE
    for zoo in zoos
]
every_case = pytest.mark.parametrize(("name", "settings", "zoo", "symmetries"), CASES)
# Left alone, trees would not split 16 networks at all.
UNPRUNED = {"least_rows": 1, "l1": 0, "l2": 0, "column_share": 1}


def examples(modules, labels, dtype=torch.float32):
    return SplitDataset(pa.table({"label": pa.array(labels, pa.float64())}), batch_of(modules).to(dtype).take)


def predictor_for(name, settings, modules, **shared):
    zoo, settings = info_of(modules), {"size": "small", **settings, **(UNPRUNED if name in TREES else {})}
    return trainer.new_predictor(resolve_method(name, settings, shared, zoo=zoo.traits), zoo, None, 0)


@torch.no_grad()
def model_for(name, settings, modules):
    predictor, labels = predictor_for(name, settings, modules).double(), np.linspace(0, 1, len(modules))
    if not predictor.model.trains_by_gradient:
        trainer.fit(
            predictor,
            examples(modules, labels, torch.float64),
            SplitDataset(pa.table({"label": []}), None),
            0,
        )
    predictor.calibrate(labels, [batch_of(modules)])
    for tensor in predictor.parameters():
        tensor += 0.05 * torch.randn_like(tensor)
    return predictor.model.eval()


def test_the_table_has_every_method():
    assert {row[0] for row in TABLE} == {
        name for name, settings_class in METHODS.items() if not issubclass(settings_class, ProbingSettings)
    }


@every_case
@torch.no_grad()
def test_it_has_its_symmetries_and_no_others(name, settings, zoo, symmetries):
    modules = ZOOS[zoo](8)
    model = model_for(name, settings, modules)
    before = model(batch_of(modules))

    def moves(changed):
        gap = float((model(batch_of(changed)) - before).abs().max())
        assert not 1e-8 < gap < 1e-6, "neither rounding nor a change"
        return gap > 1e-8

    assert moves([permuted(module, rebase=0) for module in modules]) == ("order" not in symmetries)
    if zoo in ONE_SHAPE:
        twins = [rescaled(module, module.architecture.layers[0].activation != "relu") for module in modules]
        probes = torch.randn(2, *modules[0].architecture.input_shape, dtype=torch.float64)
        assert_close([module(probes)[0] for module in twins], [module(probes)[0] for module in modules])
        assert moves(twins) == ("scale" not in symmetries)
    if zoo == "transformer" and symmetries:
        assert moves([permuted(module) for module in modules]) == ("bases" not in symmetries)
    # Reversing a matrix's entries keeps its statistics, so it is also doubled.
    changed = copy.deepcopy(modules)
    for tensor in (tensor for module in changed for tensor in module.parameters() if tensor.ndim > 1):
        tensor.copy_(2 * tensor.flatten().flip(0).view_as(tensor))
    assert moves(changed)


@pytest.mark.parametrize(
    "name",
    ["dws", "nfn-np", "nfn-hnp", "nft", "ng-gnn", "ng-t", "dng", "scalegmn", "monomial-nfn", "magep-nfn"],
)
@pytest.mark.parametrize("reordered", ["inputs", "outputs", "one side of a hidden layer"])
@torch.no_grad()
def test_an_equivariant_method_sees_a_reordering_that_changes_the_function(name, reordered):
    modules = ZOOS["sine"](3)
    model = model_for(name, {"depth": 4} if "gmn" in name or "ng-" in name else {}, modules)
    changed = copy.deepcopy(modules)
    for module in changed:
        layer = {"inputs": module.layers[0], "outputs": module.head}.get(reordered, module.layers[1])
        tensors = layer.parameters() if reordered == "outputs" else [layer.weight.T]
        for tensor in tensors:
            tensor.copy_(tensor.flip(0))
    assert (model(batch_of(changed)) - model(batch_of(modules))).abs().max() > 1e-9


@every_case
@torch.no_grad()
def test_padding_and_batch_mates_change_nothing(name, settings, zoo, symmetries):
    modules = random_cnns(1, 6) if zoo == "mixed cnn" else ZOOS[zoo](6)  # with residuals
    model = model_for(name, settings, modules)
    alone = torch.cat([model(batch_of([module], 1)) for module in modules])
    assert_close(model(batch_of(modules, 1000)), alone, rtol=0, atol=1e-10)


class Learned(Exception):
    pass


@every_case
def test_it_overfits_16_networks_and_is_saved_whole(tmp_path, name, settings, zoo, symmetries):
    modules, labels = ZOOS[zoo](16), np.random.default_rng(0).permutation(16) / 15
    shared = {"epochs": 400, "eval_every": 10, "loss": "standardised-mse", "lr": 5e-3, "warmup_steps": 5}
    settings = settings | ({"pretraining": 0.1} if name == "nft" else {})
    predictor = predictor_for(name, settings, modules, **shared, batch_size=16)
    train = examples(modules, labels)
    # A forest averages trees that each miss some rows.
    bound = labels.var() * (0.2 if name == "random-forest" else 0.05)

    def stop_when_learned(history, done):
        if history.curve and history.curve[-1]["val_mse"] < bound:
            raise Learned

    with pytest.raises(Learned):
        trainer.fit(predictor, train, train, 0, observe=stop_when_learned)
    for file, content in saved.files(predictor).items():
        (tmp_path / file).write_bytes(content)
    loaded = [LoadedNetwork("", module.architecture, module.flat().astype("float32")) for module in modules]
    predictions = score(saved.load(Location.of(tmp_path)), loaded)
    assert np.mean((predictions.values - labels) ** 2) < bound
    assert len(np.unique(predictions.embeddings, axis=0)) == 16 or name in TREES


@pytest.mark.parametrize(
    ("name", "settings", "zoo", "symmetries"),
    [(name, settings, zoos[-1], None) for name, settings, zoos, _ in TABLE if name not in TREES]
    + [("nft", {}, "sine", None)],
)
@pytest.mark.parametrize(
    "device",
    [
        "meta",
        "cpu",
        pytest.param(
            "cuda", marks=pytest.mark.skipif(not torch.cuda.is_available(), reason="needs a CUDA device")
        ),
    ],
)
def test_a_step_stays_on_its_device_and_runs_in_bfloat16(name, settings, zoo, symmetries, device):
    modules = ZOOS[zoo](3)
    disturbed = {"noise": 0.1, "move_inputs": True, "entry_dropout": 0.1, "dropout": 0.1, "amsgrad": True}
    predictor = predictor_for(name, settings, modules, precision="bfloat16", **disturbed).to(device)
    batch, labels = batch_of(modules).to(torch.float32).to(device), torch.rand(3, device=device)
    optimiser, output_types = Optimiser(predictor, 2), set()
    for layer in predictor.modules():
        if isinstance(layer, torch.nn.Linear):
            layer.register_forward_hook(lambda layer, inputs, output: output_types.add(output.dtype))
    # A second step shows that the first left finite weights, or is the first after pretraining.
    steps = 1 if device == "meta" and not optimiser.pretraining else 2
    losses = [take_step(predictor, optimiser, batch, labels) for _ in range(steps)]
    assert {loss.device.type for loss in losses} == {device}
    if device != "meta":  # which has neither values nor autocast
        assert torch.stack(losses).isfinite().all()
        assert output_types == {torch.bfloat16}


def size_of(name, architecture, classes=None, **settings):
    zoo = ZooInfo.of([architecture], stored_task(classes))
    with torch.device("meta"):
        return Predictor(resolve_method(name, settings, zoo=zoo.traits), zoo).size


@pytest.mark.parametrize(
    ("name", "settings", "count"),
    [
        ("mlp", {}, 42_762),
        ("dws", {}, 552_650),
        ("nfn-hnp", {}, 68_844_330),
        ("nft", {"pretraining": 0}, 21_241_610),
    ],
)
def test_the_sizes_recorded_for_mnist_inrs(name, settings, count):
    assert size_of(name, siren(1, 0.5), tuple("0123456789"), **settings) == count


def test_the_sizes_recorded_for_other_zoos():
    assert size_of("statnn", small_cnn(1, 32, "relu", 10)) == 1_059_001
    assert round(size_of("transformer-nfn", NETWORKS["mnist"]), -3) == 1_812_000
    assert size_of("transformer-nfn-large", NETWORKS["mnist"]) == 2_887_021
    assert size_of("transformer-nfn-quasi", NETWORKS["mnist"]) == 1_894_489 - 41_154
    plain, quasi = (
        size_of(name, small_cnn(1, 32, "relu", 10)) for name in ("monomial-nfn", "monomial-nfn-quasi")
    )
    assert quasi - plain == 9906


@pytest.mark.parametrize(
    "name",
    [
        name
        for name, settings_class in METHODS.items()
        if settings_class.families is None and name not in TREES
    ],
)
def test_a_method_for_all_families_reads_a_users_own_model(name):
    model = observed_layers.describe("tests.support.models:Attending", "{}", (4, 5), None).architecture
    predictor = Predictor(resolve_method(name, {"size": "small"}), ZooInfo.of([model], Regression()))
    assert predictor.predict([NetworkBatch.blank(model)]).shape == (1,)


@pytest.mark.parametrize(
    ("name", "trained", "offered", "message"),
    [
        ("nfn-np", "sine", "mixed mlp", "tensors|was built for"),
        ("mlp", "cnn", "mixed cnn", "tensors|was built for"),
        ("ng-gnn", "cnn", "mixed cnn", "at most 2 hidden layers"),
        ("scalegmn", "sine", "mlp", "its symmetry"),
    ],
)
def test_a_predictor_refuses_a_network_that_it_was_not_built_for(name, trained, offered, message):
    predictor = predictor_for(name, {}, ZOOS[trained](2))
    other = max(ZOOS[offered](3), key=lambda module: module.architecture.size).architecture
    with pytest.raises(InputError, match=f"it does not fit '{name}'.*({message})"):
        predictor.check_compatible(other, "it")


@pytest.mark.parametrize(
    ("names", "architecture", "training"),
    [
        (["nfn-np", "nfn-hnp", "monomial-nfn", "magep-nfn"], siren(1, 0), (None, 200_000, 32, 1e-4)),
        (["mlp", "statnn", "nfn-np", "monomial-nfn"], small_cnn(1, 32, "relu", 10), (50, None, 8, 1e-3)),
        (["mlp", "dws"], siren(1, 0), (100, None, 512, 5e-3)),
        (["ng-gnn", "ng-t", "scalegmn", "scalegmn-b"], siren(1, 0), (200, None, 128, 1e-3)),
        (["mlp", "statnn", "transformer-nfn"], NETWORKS["mnist"], (100, None, 16, 1e-3)),
    ],
)
def test_the_published_lengths_batches_and_rates(names, architecture, training):
    for name in names:
        settings = resolve_method(name, {}, zoo=ZooInfo.of([architecture], Regression()).traits).settings
        assert (settings.epochs, settings.steps, settings.batch_size, settings.lr, settings.loss) == (
            *training,
            "bce",
        ), name
