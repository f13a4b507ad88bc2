"""The fast path against the plain loop: with real graphs on a GPU, and else uncaptured or imitated."""

import gc
import sys
import time
import weakref
from contextlib import closing
from dataclasses import replace
from functools import partial

import numpy as np
import pytest
import torch

from benchmarks.tables import trace_table
from hiddenprobe.core.devices import convolves_in_tf32, exact_float32
from hiddenprobe.core.storage import Location
from hiddenprobe.methods.registry import METHODS
from hiddenprobe.methods.spec import resolve_method
from hiddenprobe.networks import agreement
from hiddenprobe.networks.architecture_table import upload
from hiddenprobe.networks.families.module import FAMILY as MODULES
from hiddenprobe.probes import fixed
from hiddenprobe.training import self_test, trainer
from hiddenprobe.training.loading import load_networks, load_traces
from hiddenprobe.training.side_by_side import SideBySide, others_may_run
from tests.support.commands import wait_for
from tests.support.graphs import ImitatedGraph, Recorder, imitate_cuda_graphs, take_gpu_branches
from tests.support.zoos import (
    alike,
    info_of,
    padded_table,
    random_cnns,
    random_mlps,
    random_transformers,
    written,
)

ON_GPU = torch.cuda.is_available()
DEVICE = torch.device("cuda" if ON_GPU else "cpu")
needs_imitation = pytest.mark.skipif(ON_GPU, reason="it looks inside imitated graphs")
ZOOS = {
    "sine": lambda: alike("mlp", ["sine"], 13),
    "relu": lambda: alike("mlp", ["relu"], 13),
    "mlp": lambda: alike("mlp", ["relu", "tanh"], 13),
    "cnn": lambda: alike("cnn", ["relu", "tanh"], 13),
    "mixed mlp": lambda: random_mlps(0, 13),
    "mixed cnn": lambda: random_cnns(0, 13),
    "transformer": lambda: random_transformers(0, 13),
}
CASES = {
    "hiddenprobe": ["sine", "mixed mlp", "transformer"],
    "hiddenprobe-cached": ["mixed mlp", "mixed cnn"],
    "hiddenprobe-neurons": ["mixed mlp"],
    "hiddenprobe-perprobe": ["mixed mlp"],
    "hiddenprobe-cnn-cached": ["mixed cnn"],
    "hiddenprobe-transformer": ["transformer"],
    "probegen": ["mlp"],
    "probegen-cached": ["mixed cnn"],
    "probegen-transformer": ["transformer"],
    "vanilla": ["mlp"],
    "render": ["sine"],
    "mlp": ["cnn"],
    "statnn": ["mixed cnn"],
    "dws": ["relu"],
    "nfn-np": ["cnn"],
    "nfn-hnp": ["mlp"],
    "nft": ["sine"],
    "ng-gnn": ["cnn"],
    "ng-t": ["sine"],
    "scalegmn": ["sine"],
    "scalegmn-b": ["relu"],
    "monomial-nfn": ["sine"],
    "magep-nfn": ["relu"],
    "dng": ["cnn"],
    "transformer-nfn": ["transformer"],
    "transformer-nfn-large": ["transformer"],
    "transformer-nfn-quasi": ["transformer"],
    "monomial-nfn-quasi": ["relu"],
    "sne": ["relu"],
    "probex": ["cnn"],
    "mvprobe": ["mlp"],
}


class Fit:
    """Nine networks in batches of four, so that each epoch ends on a short one, and four to validate on."""

    def __init__(self, folder, name="hiddenprobe", zoo="sine", modules=None, budget=2**30, **settings):
        modules = modules or ZOOS[zoo]()
        self.info = info_of(modules)
        method_class = METHODS.get(name.removesuffix("-cached"))
        if method_class and "probes" in method_class.model_fields and not name.endswith("-cached"):
            settings = {"probes": 4} | settings
        if method_class and "dropout" in method_class.model_fields and zoo.startswith("mixed"):
            settings["dropout"] = 0  # its masks depend on the padding, which is the zoo's and not the batch's
        shared = {"size": "small", "epochs": 2, "batch_size": 4, "precision": "float32", "eval_every": None}
        self.method = resolve_method(name, shared | settings, zoo=self.info.traits)
        capture = self.method.cached_capture
        self.bank = fixed.random_bank(self.info.architecture, 4, 0) if capture else None
        table, self.splits = padded_table(modules, np.linspace(0, 1, len(modules))), []
        for split, rows in (("train", table[:-4]), ("val", table[-4:])):
            if capture:
                routes = {name: torch.from_numpy(route) for name, route in self.bank.items()}
                files = written(trace_table(rows, routes, capture), folder, split)
                self.splits.append(load_traces(files, capture, DEVICE, budget))
            else:
                self.splits.append(load_networks(written(rows, folder, split), DEVICE, budget))

    def run(self, fast, seed=0, **options):
        predictor = trainer.new_predictor(self.method, self.info, self.bank, seed).to(DEVICE)
        return trainer.fit(predictor, *self.splits, seed, fast=fast, **options)

    def assert_same_on_both_paths(self):
        fast, plain = self.run(True), self.run(False)
        assert fast.fallback is None
        assert_same_curves(fast, plain)
        return fast


def assert_same_curves(history, expected):
    for column in ("step", "lr", "train_loss", "val_mse"):
        actual, wanted = ([row[column] for row in fit.curve] for fit in (history, expected))
        assert actual == pytest.approx(wanted, rel=5e-2 if ON_GPU else 2e-3), column


@pytest.fixture
def graphs(monkeypatch):
    if not ON_GPU:
        imitate_cuda_graphs(monkeypatch)


@pytest.fixture
def warnings(monkeypatch):
    """What the fallback logs, in a process that has logged nothing yet."""
    said = []
    agreement._warn_once.cache_clear()
    monkeypatch.setattr(agreement.logger, "warning", said.append)
    return said


def test_every_method_that_takes_steps_is_among_the_cases():
    trees = {"xgboost", "lightgbm", "random-forest"}
    assert {name.removesuffix("-cached") for name in CASES} == METHODS.keys() - trees


@pytest.mark.parametrize(("name", "zoo"), [(name, zoo) for name, zoos in CASES.items() for zoo in zoos])
def test_replaying_a_graph_trains_as_the_plain_loop_does(graphs, tmp_path, name, zoo):
    Fit(tmp_path, name, zoo).assert_same_on_both_paths()
    assert ON_GPU or ImitatedGraph.replays >= 4


def test_the_kernels_train_in_a_graph_on_a_mix_of_cnns(graphs, tmp_path):
    pytest.importorskip("triton")
    modules = [module for module in random_cnns(1, 30) if module.architecture.depth <= 2][:8]
    settings = {"probes": 1, "batch_size": 2, "epochs": 1}
    Fit(tmp_path, "hiddenprobe", "mixed cnn", modules, **settings).assert_same_on_both_paths()


@pytest.mark.parametrize(
    "settings",
    [
        {"schedule": "plateau", "plateau_patience": 0, "eval_every": 2, "epochs": 4, "lr": 0.05},
        {"ema": 0.5, "clip": 0.01, "weight_decay": 0.1, "amsgrad": True, "warmup_steps": 3},
        {"steps": 5, "ranking_weight": 0.5, "probe_lr": 0.1},
        {"batch_size": 64},
    ],
    ids=lambda settings: " ".join(settings),
)
def test_the_uncaptured_step_keeps_every_training_option(tmp_path, settings):
    history = Fit(tmp_path, "probegen", **settings).assert_same_on_both_paths()
    if "plateau_patience" in settings:
        assert history.curve[-1]["lr"] < settings["lr"]


def test_augmented_networks_are_run_on_the_methods_own_probes(graphs, tmp_path):
    settings = {"probe_features": 2, "noise": 0.1, "move_inputs": True}
    Fit(tmp_path, "ng-gnn", "sine", **settings).assert_same_on_both_paths()


def test_a_resumed_fit_equals_an_unbroken_one(graphs, tmp_path):
    fit, state = Fit(tmp_path, dropout=0.3, ema=0.5, epochs=3), Location.of(tmp_path / "state")
    fit.run(True, state=state, pause=1)
    resumed, unbroken = fit.run(True, state=state), fit.run(True)
    assert_same_curves(resumed, unbroken)
    assert ON_GPU or resumed.curve == unbroken.curve


@needs_imitation
@pytest.mark.parametrize("family", ["mlp", "cnn", "module"])
def test_different_batches_issue_the_same_operators_with_nothing_read_back_or_uploaded(monkeypatch, family):
    if family == "cnn":
        pytest.importorskip("triton")
    take_gpu_branches(monkeypatch)
    architectures = {
        "mlp": lambda: [module.architecture for module in random_mlps(0, 4)],
        "cnn": lambda: [cnn.architecture for cnn in random_cnns(1, 30) if cnn.architecture.depth <= 2][:4],
        "module": lambda: MODULES.examples() * 4,
    }[family]()
    zoo, signatures = self_test.random_zoo(architectures, DEVICE), []
    settings = {"size": "small", "probes": 1, "batch_size": 2}
    with exact_float32(), closing(self_test.new_steps(zoo, "hiddenprobe", settings, fast=True)) as steps:
        for rows in ([0, 1], [3, 2]):
            steps.run([np.array(rows)])
            steps.graphed.cursor.zero_()
            with Recorder() as recorder:
                steps.graphed.step()
            signatures.append(recorder.signature)
    assert signatures[0] == signatures[1]
    assert len(signatures[0]) > 100
    with pytest.raises(RuntimeError, match="not permitted"), Recorder():
        upload([1, 2], DEVICE)


def test_a_graph_keeps_alive_all_that_it_reads_and_lets_go_when_closed(graphs):
    zoo = self_test.random_zoo([module.architecture for module in random_mlps(0, 4)], DEVICE)
    with exact_float32():
        steps = self_test.new_steps(zoo, "hiddenprobe", {"size": "small", "batch_size": 2}, fast=True)
        steps.run([np.array([0, 1])])
        graph, close = steps.graphed.graph, steps.graphed.close
        read = [steps.labels, steps.loss_sum, zoo.split.take([0]).values, *steps.optimiser.changing_tensors()]
        references = list(map(weakref.ref, read))
        del zoo, steps, read
        gc.collect()
        assert all(reference() is not None for reference in references)
        graph.replay(1)  # an imitated one fails on any memory that was freed
        close()
    del graph, close
    gc.collect()
    assert not any(reference() is not None for reference in references)


def test_a_finished_fit_frees_its_graph_without_the_garbage_collector():
    zoo = self_test.random_zoo([module.architecture for module in random_mlps(0, 2)], DEVICE)
    with exact_float32():
        steps = self_test.new_steps(zoo, "probegen", {"size": "small", "batch_size": 2}, fast=True)
        steps.run([np.array([0, 1])])
        graphed = weakref.ref(steps.graphed)
        gc.collect()
        gc.disable()
        try:
            steps.close()
            assert graphed() is None
        finally:
            gc.enable()


def test_steps_may_convolve_in_tf32_and_evaluations_may_not(tmp_path):
    fit, seen = Fit(tmp_path, "probegen"), set()
    predictor = trainer.new_predictor(fit.method, fit.info, None, 0).to(DEVICE)
    predictor.model.register_forward_pre_hook(
        lambda model, _: seen.add((model.training, convolves_in_tf32()))
    )
    trainer.fit(predictor, *fit.splits, 0, fast=True)
    assert seen == {(True, True), (False, False)}


def assert_falls_back(fit, reason, warnings):
    histories = [fit.run(True), fit.run(True)]
    assert reason in histories[0].fallback
    assert warnings == [histories[1].fallback]
    plain = fit.run(False)
    assert_same_curves(histories[0], plain)
    assert ON_GPU or histories[0].curve == plain.curve


def test_a_wrong_batch_is_caught_and_the_plain_path_goes_on(tmp_path, warnings):
    fit = Fit(tmp_path, dropout=0.3)
    train = fit.splits[0]
    fit.splits[0] = replace(train, take_resident=lambda rows: train.take_resident(rows.roll(1)))
    assert_falls_back(fit, "its trace is off by", warnings)


def test_a_wrong_gradient_is_caught_even_where_a_layer_of_zeros_hides_it(tmp_path, monkeypatch, warnings):
    pytest.importorskip("triton")
    from hiddenprobe.networks.families.cnn import FAMILY

    def without_hidden_gradient(networks, routes, capture):
        rows = [int(np.flatnonzero(whole.offsets == offset)[0]) for offset in networks.offsets.tolist()]
        output, hidden = FAMILY.forward_batch(whole.take(np.array(rows)), routes, capture, "gpu")
        return output, hidden.detach()

    fit = Fit(tmp_path, "hiddenprobe-cnn", "cnn", epochs=1)
    whole = fit.splits[0].take(np.arange(9))
    monkeypatch.setattr(FAMILY, "forward_resident", without_hidden_gradient)
    assert_falls_back(fit, "its probes' gradient is off by", warnings)


@needs_imitation
def test_a_replay_that_does_nothing_is_caught(graphs, tmp_path, monkeypatch, warnings):
    monkeypatch.setattr(ImitatedGraph, "replay", lambda graph: None)
    assert_falls_back(Fit(tmp_path, dropout=0.3), "its replayed loss is off by", warnings)


def test_a_step_that_cannot_be_captured_leaves_the_fit_as_it_was(graphs, tmp_path, monkeypatch, warnings):
    clip = torch.nn.utils.clip_grad_norm_
    monkeypatch.setattr(torch.nn.utils, "clip_grad_norm_", lambda *arguments: float(clip(*arguments)))
    assert_falls_back(Fit(tmp_path, dropout=0.3, clip=1, ema=0.5), "captur", warnings)


def test_without_triton_a_cnn_fit_goes_on(tmp_path, monkeypatch, warnings):
    from hiddenprobe.networks.families import cnn

    monkeypatch.delattr(cnn, "fused", raising=False)
    monkeypatch.setitem(sys.modules, "hiddenprobe.networks.families.cnn.fused", None)
    assert_falls_back(Fit(tmp_path, "probegen", "cnn", epochs=1), "ModuleNotFoundError", warnings)


@pytest.mark.parametrize(
    ("name", "zoo", "options", "reason"),
    [
        ("mlp", "mixed mlp", {}, "differ in shape"),
        ("monomial-nfn", "mlp", {}, "each network's architecture on the host"),
        ("probegen", "sine", {"budget": 1}, "does not fit"),
        ("probegen", "mixed mlp", {"modules": random_mlps(0, 60), "steps": 2}, "more than 8 architectures"),
        ("examples.backdoor.readouts:MeanNeuron", "sine", {}, "a method of your own"),
    ],
    ids=["shapes", "symmetries", "on disk", "architectures", "own method"],
)
def test_what_has_no_fixed_shapes_says_why_and_takes_the_plain_path(
    tmp_path, warnings, name, zoo, options, reason
):
    assert_falls_back(Fit(tmp_path, name, zoo, **options), reason, warnings)


def test_fits_side_by_side_give_what_each_gives_alone(tmp_path):
    fit, order = Fit(tmp_path, "hiddenprobe-cached", epochs=4, dropout=0.3), []

    def run(seed):
        def observe(history, done):
            order.append(seed)
            while len(set(order)) < 3:  # so that all three are under way at once
                with others_may_run():
                    time.sleep(0.01)

        return fit.run(True, seed, observe=observe)

    with SideBySide(DEVICE, 3) as fits:
        futures = [wait_for(fits.has_room) and fits.start(partial(run, seed)) for seed in range(3)]
        histories = [future.result() for future in futures]
    assert order != sorted(order)
    for seed, history in enumerate(histories):
        alone = fit.run(True, seed)
        assert history.fallback is None
        assert_same_curves(history, alone)
        assert ON_GPU or history.curve == alone.curve
