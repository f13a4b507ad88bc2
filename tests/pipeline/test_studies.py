"""Studies, holdouts and transfer zoos."""

from pathlib import Path

import polars as pl
import pytest
from scipy.stats import kendalltau

from tests.support.commands import TINY
from tests.support.pages import sections_of

STUDY = "study={setting: probes.count, values: [4, 6]}"


def test_a_study_shares_what_its_values_do_not_change(unbroken):
    methods = ("hiddenprobe", "hiddenprobe-cached", "probegen")
    fits = {f"train {method} seed {seed} [probes.count=6]" for method in methods for seed in TINY["seeds"]}
    assert unbroken.not_done(STUDY) == {"probes [probes.count=6]", "trace [probes.count=6]", "report"} | fits
    assert unbroken.rows(STUDY)["train statnn seed 0"]["state"] == "done"


def test_setting_the_studied_key_picks_that_value(unbroken):
    assert unbroken.not_done(STUDY, "probes.count=4") == {"report"}


def test_a_study_with_a_holdout_and_a_further_zoo_reports_all_three(finished):
    flags = [
        *(STUDY, "methods={hiddenprobe: {size: small}}", "holdout={column: depth, values: [4]}"),
        "transfer.other={name: build-wild-park, runs: 6, steps: 8, seed: 1, test_share: 0.5}",
    ]
    out = finished.run(*flags).out

    zoo, results = finished.table("build"), finished.table("report", *flags).filter(metric="kendall_tau")
    padded = finished.table("pad", *flags).join(zoo.select("model_id", "depth"), on="model_id")
    assert ((padded["depth"] == 4) == (padded["split"] == "holdout")).all()
    assert set(results["split"]) == {"val", "test", "holdout", "transfer:other"}
    assert results.group_by("study_value").len().sort("study_value").rows() == [("4", 8), ("6", 8)]
    transferred = finished.table("transfer hiddenprobe seed 1 to other [probes.count=6]", *flags)
    other = finished.table("build for other", *flags).filter(split="test")
    assert sorted(transferred["model_id"]) == sorted(other["model_id"])
    score = results.filter(split="transfer:other", seed=1, study_value="6")["value"].item()
    assert score == pytest.approx(kendalltau(transferred["label"], transferred["prediction"]).statistic)
    assert all(heading in out for heading in ("holdout", "transfer:other", "probes.count"))
    assert sections_of(Path(finished.paths(*flags)["report"], "report.html"))["Study"][0] == 1


def test_a_study_of_probes_compares_each_count_with_probegen_at_the_next(finished):
    flags = [STUDY, "seeds=[0]", "methods={hiddenprobe: {size: small}, probegen: {size: small}}"]
    finished.run(*flags)
    folder = Path(finished.paths(*flags)["report"])
    scores = finished.table("report", *flags).filter(split="test", metric="kendall_tau")
    expected = (
        scores.filter(method="hiddenprobe", study_value="4")["value"].item()
        - scores.filter(method="probegen", study_value="6")["value"].item()
    )
    row = pl.read_parquet(folder / "differences.parquet").filter(
        method="hiddenprobe", study_value="4", other="probegen", other_study_value="6"
    )
    assert row["difference"].item() == pytest.approx(expected)
    assert f"| hiddenprobe at 4 | probegen at 6 | {expected:+.3f} |" in (folder / "results.md").read_text()


def test_a_holdout_by_activation_takes_whole_groups(finished):
    flag = "holdout={column: activation, values: [gelu]}"
    finished.run("--only", "pad", flag)
    padded = finished.table("pad", flag)
    assert (
        padded.select((pl.col("split") == "holdout") == pl.col("architecture").str.contains("gelu"))
        .to_series()
        .all()
    )
    assert (
        "Did you mean 'depth'?"
        in finished.run("--only", "pad", "holdout={column: dept, values: [1]}", expect=2).err
    )
    assert (
        "no network has lr"
        in finished.run("--only", "pad", "holdout={column: lr, values: [9]}", expect=2).err
    )
