"""`rank`, against plain loops over real modules."""

import copy
import warnings

import numpy as np
import pandas as pd
import peft
import pytest
import torch
from PIL import Image
from scipy.stats import kendalltau
from sklearn.metrics import brier_score_loss, r2_score
from torch import nn

import hiddenprobe
from hiddenprobe import InputError, rank
from hiddenprobe.io.log import ReadingLog
from hiddenprobe.probes.labels import given_labels
from hiddenprobe.ranking.scores import known_scores
from tests.support.sweeps import TANH, noisy_copies, teacher_sweep
from tests.support.tiny_models import TEXTS, new_model, nudged, save, tokenizer

MODELS, INPUTS, LABELS, TRUTH = teacher_sweep()
X, Y = INPUTS[:128], LABELS[:128]


def column(ranking, name):
    return ranking.table[name].to_numpy()


def tau(ranking, truth):
    return kendalltau(-column(ranking, "rank"), truth).statistic


def coverage(ranking, truth):
    return np.mean((column(ranking, "low") <= truth) & (truth <= column(ranking, "high")))


def quietly(*arguments, **options):
    with warnings.catch_warnings(action="ignore"):
        return rank(*arguments, **options)


@pytest.fixture(scope="module")
def labelled():
    return rank(MODELS, TANH, probes=X, probe_labels=Y)


def test_the_signals_are_those_of_a_plain_loop(labelled):
    for model, row in zip(MODELS, labelled.table.to_pylist(), strict=True):
        probabilities = model(X).double().softmax(1)
        assert row["accuracy"] == (probabilities.argmax(1) == Y).double().mean()
        assert row["true_probability"] == pytest.approx(probabilities[range(128), Y].mean().item())
        assert row["negative_brier"] == pytest.approx(
            -brier_score_loss(Y, probabilities, scale_by_half=False)
        )
        assert row["low"] < row["estimate"] < row["high"]
    assert (np.diff(column(labelled, "estimate")[labelled.order]) <= 0).all()
    assert column(labelled, "rank")[labelled.order].tolist() == list(range(1, len(MODELS) + 1))


def test_over_draws_it_beats_accuracy_its_intervals_cover_and_the_best_is_marked():
    figures = []
    for inputs, labels in zip(INPUTS.split(64)[:15], LABELS.split(64), strict=False):
        ranking = rank(MODELS, TANH, probes=inputs, probe_labels=labels)
        gain = tau(ranking, TRUTH) - kendalltau(column(ranking, "accuracy"), TRUTH).statistic
        marked = column(ranking, "may_be_best")
        figures.append([gain, coverage(ranking, TRUTH), marked[TRUTH.argmax()], marked.mean()])
    gain, covered, best_is_marked, share_marked = np.mean(figures, 0)
    assert gain > 0
    assert 0.85 < covered < 0.99
    assert best_is_marked > 0.9
    assert share_marked < 0.6


def test_the_order_of_the_networks_and_the_form_of_their_outputs_change_nothing(labelled):
    backwards = rank(
        MODELS[::-1], TANH | {"output_activation": "softmax"}, probes=X, probe_labels=torch.eye(4)[Y]
    )
    np.testing.assert_allclose(column(backwards, "estimate")[::-1], column(labelled, "estimate"), atol=2e-3)


def test_without_labels_a_run_has_one_vote_however_many_checkpoints_it_saved():
    alone = rank(MODELS, TANH, probes=X)
    assert tau(alone, TRUTH) > 0.7
    assert coverage(alone, TRUTH) > 0.9
    worst = MODELS[TRUTH.argmin()]
    crowded = rank([*MODELS, *noisy_copies(worst, [1e-3] * 60)], TANH, probes=X)
    np.testing.assert_allclose(
        column(crowded, "agreement")[: len(MODELS)], column(alone, "agreement"), atol=0.01
    )


def test_networks_that_agree_too_little_get_wide_intervals_and_a_request_for_labels():
    with pytest.warns(UserWarning, match="agree too little.*Give labels"):
        ranking = rank(noisy_copies(MODELS[0], [5] * 12), TANH, probes=X)
    assert (column(ranking, "high") - column(ranking, "low")).min() > 0.8
    assert column(ranking, "may_be_best").all()


def test_a_network_that_is_far_better_than_a_crowd_with_one_fault_is_first():
    faulty = copy.deepcopy(MODELS[TRUTH.argmax()])
    faulty[-1].bias.data[0] -= 4
    networks = [*noisy_copies(faulty, [0.03] * 20), MODELS[TRUTH.argmax()]]
    assert rank(networks, TANH, probes=X, probe_labels=Y).order[0] == 20


@pytest.mark.parametrize(("slope", "constant"), [(1, 0), (100, 0), (-7, 9)])
def test_scores_give_estimates_in_their_units_and_no_network_runs_again(slope, constant, monkeypatch):
    truth = slope * TRUTH + constant
    ranking = first = rank(MODELS, TANH, probes=X, scores={0: truth[0]}, lower_is_better=slope < 0)
    assert TRUTH[first.suggest(3)].min() > np.median(TRUTH)
    monkeypatch.setattr("hiddenprobe.zoo.tracer.trace", None)
    for _ in range(3):
        suggested = ranking.suggest(3)
        assert np.isnan(column(ranking, "score")[suggested]).all()
        ranking = ranking.with_scores({row: truth[row] for row in suggested})
    assert first.table["score"].null_count == len(MODELS) - 1
    assert ranking.table["score"].null_count == len(MODELS) - 10
    assert ranking.order[0] == TRUTH.argmax()
    assert np.median(abs(column(ranking, "estimate") - truth)) < 0.03 * abs(slope)
    assert coverage(ranking, truth) > 0.8


def test_scores_need_no_inputs_and_with_neither_it_says_so():
    with pytest.warns(UserWarning, match="says little"):
        blind = rank(MODELS, TANH)
    assert (column(blind, "high") - column(blind, "low")).tolist() == [1] * len(MODELS)
    sizes = np.array([float(model[0].weight.norm()) for model in MODELS])
    ranking = blind.with_scores([size if row % 2 else None for row, size in enumerate(sizes)])
    assert kendalltau(column(ranking, "estimate")[::2], sizes[::2]).statistic > 0.4
    assert np.isfinite(column(ranking, "high")).all()


@pytest.mark.parametrize("probes", [None, X], ids=["no inputs", "inputs"])
def test_the_best_is_marked_among_many_networks_that_are_each_unlikely_to_be(probes):
    unscored = quietly(noisy_copies(MODELS[0], [0.3] * 200), TANH, probes=probes)
    rng, is_marked = np.random.default_rng(0), []
    for _ in range(20):
        truth = rng.normal(size=200)  # nothing tells which is the best, and seldom one of the 30 known
        ranking = unscored.with_scores(dict(enumerate(truth[:30])))
        is_marked.append(column(ranking, "may_be_best")[truth.argmax()])
    assert np.mean(is_marked) > 0.75  # judging each network by itself gives about 0.4


def test_once_every_score_is_known_only_the_best_are_marked(labelled):
    scores = 1e12 * np.minimum(np.arange(len(MODELS)), len(MODELS) - 2)
    assert np.flatnonzero(column(labelled.with_scores(scores), "may_be_best")).tolist() == [22, 23]


@pytest.mark.parametrize("outputs", [1, 3])
def test_regressors_are_ranked_by_r2_with_labels_or_without(outputs):
    models, inputs, _, _ = teacher_sweep(outputs=outputs)
    values = models[0](inputs[:128])
    r2 = [r2_score(values, model(inputs[:128]), multioutput="variance_weighted") for model in models]
    ranking = rank(models, TANH, probes=inputs[:128], probe_labels=values.squeeze())
    np.testing.assert_allclose(column(ranking, "r2"), r2, atol=1e-5)
    assert tau(ranking, r2) > 0.9
    assert (
        tau(quietly(models, TANH, probes=inputs[:128], task="regression" if outputs > 1 else None), r2) > 0.7
    )


@pytest.mark.parametrize("ending", ["none", "sigmoid"])
def test_a_single_output_is_a_binary_classifiers_if_the_labels_say_so(ending):
    models, inputs, _, _ = teacher_sweep(outputs=1)
    labels = models[0](inputs[:64])[:, 0] > 0
    ranking = rank(models, TANH | {"output_activation": ending}, probes=inputs[:64], probe_labels=labels)
    assert column(ranking, "accuracy").tolist() == [
        ((each(inputs[:64])[:, 0] > 0) == labels).double().mean() for each in models
    ]


def test_language_models_and_their_adapters_are_scored_on_the_texts_themselves(tmp_path):
    base = new_model()
    models = [nudged(base, 0.1, seed) for seed in range(2)]
    folders = [save(model, tmp_path / str(number)) for number, model in enumerate(models)]
    base.config.name_or_path = base.name_or_path = str(save(base, tmp_path / "base"))
    for settings in (peft.LoraConfig(), peft.LoraConfig(r=2), peft.LoraConfig(use_dora=True)):
        models.append(nudged(peft.get_peft_model(copy.deepcopy(base), settings), 0.3, len(models)).eval())
        folders.append(save(models[-1], tmp_path / str(len(models)), with_tokenizer=False))
    texts = [torch.tensor([tokenizer()(text).input_ids]) for text in TEXTS]
    texts = [ids for ids in texts if ids.shape[1] > 1]
    expected = [
        -sum(model(ids, labels=ids).loss.item() * (ids.shape[1] - 1) for ids in texts)
        / sum(ids.shape[1] - 1 for ids in texts)
        for model in models
    ]
    ranking = quietly(folders, {"family": "huggingface"}, probes=TEXTS)
    np.testing.assert_allclose(column(ranking, "log_likelihood"), expected, rtol=1e-4)
    assert ranking.order[0] == np.argmax(expected)
    with pytest.raises(InputError, match="scored on the texts themselves"):
        rank(folders, {"family": "huggingface"}, probes=TEXTS, probe_labels=[0] * len(TEXTS))


def test_a_diverged_network_is_named_and_last_whatever_its_score():
    models = copy.deepcopy(MODELS[:6])
    models[1][0].bias.data[0] = torch.nan
    models[3][-1].weight.data.fill_(3e38)
    with pytest.warns(UserWarning, match=r"rank last \(2\): network 1, network 3"):
        ranking = rank(models, TANH, probes=X, probe_labels=Y, scores={1: 1.0, 0: 0.9})
    assert ranking.order[-2:].tolist() == [1, 3]
    assert sorted(ranking.suggest(9)) == [2, 4, 5]


@pytest.mark.parametrize(
    ("arguments", "message"),
    [
        ({"probe_labels": Y[:100]}, "100 labels, but 128 probes"),
        ({"probe_labels": Y + 1}, "unknown class 4. The networks' classes are 0 to 3"),
        ({"probe_labels": ["cat"] * 128}, "a class is the number of its output.*cat"),
        ({"probe_labels": Y, "probes": None}, "give those too"),
        ({"probes": X[:, :3]}, "probes.*shape"),
        (
            {"networks": [*MODELS, nn.Sequential(nn.Linear(6, 3), nn.Linear(3, 7))]},
            "has 7 outputs and network 0 has 4",
        ),
        ({"networks": MODELS[:1]}, "at least two"),
        ({"scores": [0.5]}, "there are 1, but 24 networks"),
        ({"scores": {24: 0.5}}, "no network 24"),
        ({"scores": {"a.pt": 0.5}}, "no network is called 'a.pt'"),
        ({"scores": {0: "good"}}, "finite number"),
        ({"task": "ranking"}, "task"),
    ],
)
def test_a_mistake_is_named(arguments, message):
    with pytest.raises(InputError, match=message):
        rank(**{"networks": MODELS, "architecture": TANH, "probes": X} | arguments)


def test_a_score_names_its_file_from_any_folder_above_unless_that_is_ambiguous(tmp_path):
    for number, model in enumerate(MODELS[:4]):
        (tmp_path / str(number)).mkdir()
        torch.save(model.state_dict(), tmp_path / f"{number}/model.pt")
    ranking = rank(
        tmp_path, TANH, probes=X, probe_labels=Y, scores={"2/model.pt": 0.5, tmp_path / "0/model.pt": 0.7}
    )
    assert ranking.table["score"].to_pylist() == [0.7, None, 0.5, None]
    with pytest.raises(InputError, match="may be"):
        ranking.with_scores({"model.pt": 1})


@pytest.mark.parametrize(
    "write",
    [
        lambda file, labels: np.savetxt(file, labels),
        lambda file, labels: pd.DataFrame({"Label": labels, "note": "a, b"}).to_csv(file, sep=";"),
        lambda file, labels: pd.DataFrame({"digit": labels}).to_csv(file, index=False, encoding="utf-16"),
        lambda file, labels: pd.Series(labels).to_csv(file),
        lambda file, labels: pd.DataFrame({"label": labels}).to_parquet(file),
    ],
)
def test_labels_are_read_as_people_save_them(tmp_path, write):
    write(tmp_path / "labels", Y.numpy())
    assert given_labels(tmp_path / "labels", X)[:, 0].tolist() == Y.tolist()


def test_the_labels_of_images_are_matched_by_file(tmp_path):
    (tmp_path / "images").mkdir()
    for name in ("1", "10", "2"):
        Image.new("L", (2, 2)).save(tmp_path / f"images/{name}.png")
    (tmp_path / "labels.csv").write_text("file,label\n1.png,0\n2.png,1\n10.png,2")
    assert given_labels(tmp_path / "labels.csv", tmp_path / "images")[:, 0].tolist() == [0, 2, 1]


def test_fit_reads_the_probes_labels_and_its_saved_predictor_keeps_them(tmp_path):
    new_models, *_ = teacher_sweep(seed=1)
    truth = np.array([(model(INPUTS).argmax(1) == LABELS).double().mean() for model in new_models])
    arguments = {"probes": X, "groups": range(len(MODELS))}
    predictor = hiddenprobe.fit(MODELS, TRUTH, TANH, probe_labels=Y, **arguments)
    predictor.save(tmp_path)
    with warnings.catch_warnings(action="ignore"):
        predicted = hiddenprobe.load_predictor(tmp_path).predict(new_models).values
        without = hiddenprobe.fit(MODELS, TRUTH, TANH, cached=True, **arguments).predict(new_models).values
    assert abs(predicted - truth).mean() < 0.7 * abs(without - truth).mean()
    with pytest.raises(InputError, match="3 labels, but 128 probes"):
        hiddenprobe.fit(MODELS, TRUTH, TANH, probe_labels=Y[:3], **arguments)
    with pytest.raises(InputError, match="only the default method"):
        hiddenprobe.fit(MODELS, TRUTH, TANH, probe_labels=Y, method="probegen", **arguments)


@pytest.mark.parametrize("cell", ["inf", "-Infinity"])
def test_an_infinite_score_in_a_table_is_refused_and_not_taken_as_unknown(cell, tmp_path):
    (file := tmp_path / "scores.csv").write_text(f"file,loss\na.pt,0.5\nb.pt,{cell}\n")
    with pytest.raises(InputError, match=f"line 3: the loss '{cell}' must be a finite number"):
        known_scores(file, None, [], True, ReadingLog())


@pytest.mark.parametrize(("name", "writer"), [("scores.parquet", "to_parquet"), ("scores.xlsx", "to_excel")])
def test_scores_are_read_from_tables_whose_cells_are_numbers(name, writer, tmp_path):
    file = tmp_path / name
    getattr(pd.DataFrame({"file": ["a.pt", "b.pt"], "loss": [0.5, 2]}), writer)(file, index=False)
    assert known_scores(file, None, [], True, ReadingLog()) == {"a.pt": 0.5, "b.pt": 2}
    getattr(pd.DataFrame({"file": ["a.pt", "b.pt"], "loss": [0.5, np.inf]}), writer)(file, index=False)
    with pytest.raises(InputError, match="the loss 'inf' must be a finite number"):
        known_scores(file, None, [], True, ReadingLog())
