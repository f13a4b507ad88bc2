"""The runbook "Add your method to the table", block by block, and the report that it ends with."""

import contextlib
import json
import re
import shlex
import shutil
import subprocess
import sys
from pathlib import Path

import numpy as np
import polars as pl
import pytest
import torch
from scipy import stats
from sklearn.metrics import r2_score
from torch.utils.data import DataLoader

import hiddenprobe
from stages.report.exports import latex
from tests.support import commands
from tests.support.manual import blocks
from tests.support.pages import sections_of

RIDGE = "--set=methods.ridge={predictions: ridge.csv, label: Ridge}"
LABELS = ["Moments (ours)", "Moments (ours, wide)", "HiddenProbe", "Ridge"]
needs_latex = pytest.mark.skipif(not shutil.which("pdflatex"), reason="pdflatex is not installed")


@pytest.fixture(scope="module")
def followed(tmp_path_factory):
    """The runbook's folder, its variables, and what its last command printed."""
    folder, variables = tmp_path_factory.mktemp("runbook"), {}
    with pytest.MonkeyPatch.context() as patch, contextlib.chdir(folder):
        patch.syspath_prepend(folder)
        for language, block in blocks("runbooks/add-your-method.md"):
            if file := re.match(r"# (\w+\.\w+)\n", block):
                Path(file[1]).write_text(block)
            elif language == "python":
                exec(block, variables)
            else:
                out = commands.hiddenprobe(*shlex.split(block)[1:]).out
        yield folder, variables, out
    del sys.modules["mine"]


def path_of(title):
    rows = json.loads(commands.hiddenprobe("status", "table.yaml", RIDGE, "--json").out)["stages"]
    return Path(next(row["path"] for row in rows if row["title"] == title))


def test_the_method_learns_and_only_the_new_predictions_and_the_report_are_made_last(followed):
    _, variables, out = followed
    assert variables["predictor"].scores["test"]["kendall_tau"] > 0.6
    assert re.findall(r"^(.*): done in", out, re.MULTILINE) == ["external ridge seed 0", "report"]
    assert (
        "Predicted: gain (in multiples of the default scale), shift (in the units of its column), from the "
        "folder zoo. The test split has 18 networks in 18 groups."
    ) in out
    assert "Predicted elsewhere, with no check of what they were trained on: Ridge." in out


def test_the_csv_has_the_scores_of_the_stored_predictions(followed):
    results = pl.read_csv(path_of("report") / "results.csv").filter(split="test")
    assert results["label"].unique(maintain_order=True).to_list() == LABELS
    for method, titles in {
        "ours-wide": [f"train ours-wide seed {seed}" for seed in range(3)],
        "ridge": ["external ridge seed 0"],
    }.items():
        by_seed = []
        for title in titles:
            rows = pl.read_parquet(path_of(title) / "predictions.parquet").filter(split="test")
            labels, predictions = (rows[name].to_numpy()[:, 1] for name in ("label", "prediction"))
            known = ~np.isnan(labels)
            assert 0 < known.sum() < len(known)
            pair = labels[known], predictions[known]
            by_seed.append([stats.kendalltau(*pair)[0], stats.spearmanr(*pair)[0], r2_score(*pair)])
        value = dict(results.filter(method=method).select("metric", "value").rows())
        reported = [value[f"{metric}/shift"] for metric in ("kendall_tau", "spearman", "r2")]
        np.testing.assert_allclose(reported, np.mean(by_seed, 0), rtol=1e-6)
        assert value["kendall_tau"] == pytest.approx((value["kendall_tau/gain"] + reported[0]) / 2)
        assert ("coverage" in value) == (method != "ridge")
    headline = results.filter(metric="kendall_tau")
    assert headline.select((pl.col("low") < pl.col("value")) & (pl.col("value") < pl.col("high")))[:, 0].all()
    differences = pl.read_parquet(path_of("report") / "differences.parquet")
    assert differences.filter(other="ridge").drop_nulls("low").height == 3


def test_the_page_names_the_worst_error_and_each_figure_is_a_pdf(followed):
    report = path_of("report")
    rows = pl.read_parquet(path_of("external ridge seed 0") / "predictions.parquet")
    labels = rows["label"].to_numpy()
    errors = np.abs(rows["prediction"].to_numpy() - labels) / np.nanstd(labels, 0)
    worst = rows["model_id"][int(np.nanargmax(errors)) // 2]
    sections = sections_of(report / "report.html")
    errors = sections["Worst errors"][1]
    assert errors["network"][errors["method"].index("Ridge")] == worst
    figures = list((report / "figures").iterdir())
    assert len(figures) == sum(bool(plots) for plots, _ in sections.values())
    assert {"what-mattered.pdf", "predicted-against-true.pdf"} <= {file.name for file in figures}
    assert all(file.read_bytes().startswith(b"%PDF") for file in figures)


def test_the_test_splits_explanation_is_the_mean_of_those_that_predict_gives(followed):
    effects = pl.read_parquet(path_of("explain hiddenprobe-cached") / "effects.parquet").filter(target="gain")
    assert effects["name"].to_list() == ["layers.0", "layers.1", "output", *map(str, range(16))]
    files = [f"zoo/{item['model_id']}" for item in hiddenprobe.load_zoo("table", split="test")]
    predictor = path_of("train hiddenprobe-cached seed 0") / "predictor"
    commands.hiddenprobe("predict", predictor, *files, "--explain", "--output=why.csv")
    means = pl.read_csv("why.csv").select(pl.col("^effect_of_.*_on_gain$").abs().mean()).row(0)
    np.testing.assert_allclose(effects["mean_effect"], means, atol=1e-4)
    assert "layers.1_on_gain" in commands.hiddenprobe("predict", predictor, files[0], "--explain").out


def test_predict_averages_several_predictors(followed):
    folders = [path_of(f"train {name} seed 0") / "predictor" for name in ("ours", "hiddenprobe-cached")]
    tables = []
    for chosen in (folders[:1], folders[1:], folders):
        commands.hiddenprobe("predict", *chosen, "zoo", "--method=mine:Moments", "--output=scores.csv")
        tables.append(pl.read_csv("scores.csv").drop("file", "unfamiliar"))
    assert tables[2].columns == [
        f"{end}_{name}" for end in ("prediction", "low", "high") for name in ("gain", "shift")
    ]
    np.testing.assert_allclose(tables[2], (tables[0] + tables[1]) / 2, rtol=1e-5, atol=1e-6)
    failure = commands.hiddenprobe("predict", *folders, "zoo", "--method=mine:Moments", "--explain", expect=2)
    assert "--explain takes one predictor" in failure.err


def test_the_datasets_give_the_files_and_their_traces_under_a_loader_with_workers(followed):
    _, variables, _ = followed
    labels = {name: values for name, *values in variables["rows"]}
    networks = list(DataLoader(hiddenprobe.load_zoo("table.yaml"), 50, num_workers=2))
    traces = list(DataLoader(hiddenprobe.load_traces("table.yaml"), 50, num_workers=2))
    assert [name for batch in traces for name in batch["model_id"]] == sorted(labels)
    probes = hiddenprobe.load_predictor(path_of("train hiddenprobe-cached seed 0") / "predictor").probes[
        "input"
    ]
    for row in (0, 19):
        name, network = networks[2]["model_id"][row], variables["network"]
        network.load_state_dict(torch.load(f"zoo/{name}"))
        for stored, original in zip(networks[2]["state_dict"].values(), network.parameters(), strict=True):
            assert torch.equal(stored[row], original)
        np.testing.assert_array_equal(traces[2]["label"][row], np.array(labels[name], float))
        with torch.no_grad():
            torch.testing.assert_close(traces[2]["output"][row], network(torch.tensor(probes)))
            first_layer = network[:2](torch.tensor(probes)).T
        torch.testing.assert_close(traces[2]["hidden"][row, :16, :, 0], first_layer, rtol=1e-3, atol=1e-3)


def test_status_without_an_experiment_lists_those_under_the_root(followed):
    (row,) = json.loads(commands.hiddenprobe("status", "--json").out)["experiments"]
    assert (row["name"], row["state"], row["report"]) == (
        "table",
        "reported",
        str(path_of("report") / "report.html"),
    )
    assert "No experiment has run" in commands.hiddenprobe("status", "--root=empty").out


def compiles(folder, name):
    command = ["pdflatex", "-interaction=nonstopmode", "-halt-on-error", "-no-shell-escape", name]
    result = subprocess.run(
        command, cwd=folder, capture_output=True, text=True, errors="replace", check=False
    )
    assert result.returncode == 0, result.stdout[-2000:]
    return "Output written" in result.stdout


@needs_latex
def test_the_latex_compiles_alone_and_within_a_paper_whatever_the_names(followed, tmp_path):
    shutil.copy(path_of("report") / "results.tex", tmp_path)
    names = [r"\input{/etc/passwd}", "50% & $x_1^2$ #~", '[a] *b* <c> |d| "e" !`', "Łódź þ 中文 β 🙂"]
    (tmp_path / "odd.tex").write_text(
        latex([[["method", "R²"], *([name, "-0.100"] for name in names)]], names)
    )
    (tmp_path / "paper.tex").write_text(
        r"\documentclass{article}\usepackage{booktabs}\begin{document}\input{results}\input{odd}\end{document}"
    )
    assert compiles(tmp_path, "results.tex")
    assert compiles(tmp_path, "paper.tex")


def test_names_stay_text_in_latex():
    text = latex([[["method"], [r"\input{x} 5% a_b--c & é 中"]]], ["$"])
    assert r"\textbackslash{}input\{x\} 5\% a\_b-{}-c \& \'{e} {[}U+4E2D{]} \\" in text
    assert r"\caption{\$}" in text
