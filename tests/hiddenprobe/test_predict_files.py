"""What `predict` reads, what it passes over, and what it may replace."""

import os
from pathlib import Path

import numpy as np
import polars as pl
import pytest
import safetensors.torch
import torch

import hiddenprobe
from tests.support.commands import hiddenprobe as command
from tests.support.models import shifted_mlps

TANH = {"family": "mlp", "activation": "tanh"}
MODELS, LABELS = shifted_mlps(10)


@pytest.fixture(autouse=True)
def folder(tmp_path, monkeypatch):
    monkeypatch.chdir(tmp_path)
    hiddenprobe.fit(MODELS, LABELS, TANH, method="statnn", width=4, epochs=1).save("predictor")
    save("new/0.pt", "new/1.pt")


def save(*names):
    for name, model in zip(names, MODELS, strict=False):
        Path(name).parent.mkdir(parents=True, exist_ok=True)
        with open(name, "wb") as file:
            torch.save(model.state_dict(), file)


def predict(*arguments, expect=0):
    return command("predict", "predictor", *arguments, expect=expect)


@pytest.mark.parametrize("suffix", ["csv", "parquet"])
def test_only_a_table_of_scores_is_replaced_without_overwrite(suffix):
    file, read = Path(f"out.{suffix}"), getattr(pl, f"read_{suffix}")
    predict("new", "--output", file, "--embeddings")
    predict("new", "--output", file)
    scores = read(file)
    for theirs in (
        pl.DataFrame({"file": ["0.pt"], "accuracy": [0.5]}),
        scores.select("file", "prediction"),
        scores.with_columns(checked=True),
    ):
        getattr(theirs, f"write_{suffix}")(file)
        assert "--overwrite" in predict("new", "--output", file, expect=2).err
        assert read(file).equals(theirs)
    predict("new", "--output", file, "--overwrite")
    assert read(file).equals(scores)


def test_an_input_or_a_folder_is_never_replaced():
    Path("settings.csv").write_text("file,activation\n0.pt,relu\n")
    Path("folder.csv").mkdir()
    flags = ["new", "--overwrite", "--settings=settings.csv"]
    assert "one of the inputs" in predict(*flags, "--output=settings.csv", expect=2).err
    assert "is a folder" in predict(*flags, "--output=folder.csv", expect=2).err


def test_a_linked_folder_is_followed_once_and_all_else_is_named():
    save("elsewhere/2.pt", "elsewhere/deeper/3.pt", "new/run/4.pt", "new/.old/5.pt", "new/6.bak")
    for link, target in {"linked": "../elsewhere", "latest": "run", "up": "..", "broken": "absent"}.items():
        Path("new", link).symlink_to(target)
    Path("elsewhere/loop").symlink_to("../new")
    warnings = predict("new", "--output=out.csv").err
    expected = ["0.pt", "1.pt", "linked/2.pt", "linked/deeper/3.pt", "run/4.pt"]
    assert pl.read_csv("out.csv")["file"].to_list() == [f"new/{name}" for name in expected]
    for named in (
        "(3): new/latest, new/linked/loop, new/up.",
        "(1): new/.old.",
        "(1): new/6.bak.",
        "new/broken",
    ):
        assert named in warnings


def test_settings_that_are_not_used_are_named():
    Path("settings.csv").write_text("file,activation,activaton\n0.pt,relu,\ngone.pt,relu,\n,relu,\n")
    warnings = predict("new", "--settings=settings.csv", "--factory=a:b").err
    for named in (
        "no checkpoint (1): gone.pt.",
        "a file (1): line 4.",
        "(1): activaton.",
        "--factory is not used",
    ):
        assert named in warnings
    assert not predict("new").err


@pytest.mark.parametrize("output", ["out.csv", "out.parquet"])
def test_an_empty_file_and_a_latin_1_name_do_not_stop_the_rest(output):
    safetensors.torch.save_file({}, "new/empty.safetensors")
    save(latin := os.fsdecode(b"new/caf\xe9.pt"))
    assert "new/empty.safetensors: wrong tensors" in predict("new", "--output", output, expect=2).err
    rows = (pl.read_csv if output.endswith("csv") else pl.read_parquet)(output)
    assert rows["file"].to_list() == ["new/0.pt", "new/1.pt", "new/caf\\xe9.pt"]
    assert rows["prediction"][2] == pytest.approx(rows["prediction"][0])
    assert "caf\\xe9.pt" in predict(latin).out


def test_large_labels_keep_their_digits_in_print_and_in_files():
    predictor = hiddenprobe.fit(MODELS, 1.7e9 + 50 * np.array(LABELS), TANH, method="statnn", epochs=3)
    predictor.save("predictor")
    expected = predictor.predict(MODELS[:2]).values
    assert f"{expected[0]:.12g}" in predict("new").out
    predict("new", "--output=out.csv")
    assert pl.read_csv("out.csv")["prediction"].to_list() == expected.tolist()


@pytest.mark.parametrize("path", ["~no-such-user", "a" * 5000, "loop", "s3://", "ftp://host/x", "a\0b"])
def test_a_path_that_cannot_be_is_a_mistake_wherever_it_is_given(path):
    Path("loop").symlink_to("loop")
    for arguments in (
        ["predict", path, "new"],
        ["predict", "predictor", path],
        ["predict", "predictor", "new", "--settings", path],
        ["predict", "predictor", "new", "--output", f"{path}/out.csv"],
        ["run", path],
        ["run", "quickstart", "--dry-run", "--root", path],
        ["run", "quickstart", "--dry-run", "--set", f"zoo.data={path}"],
        ["status", "quickstart", "--root", path],
        ["gc", "--root", path],
        ["recover", path],
        ["recover", "--figures", path],
    ):
        assert command(*arguments, expect=2).err.startswith("error: ")


def test_redrawing_the_figures_keeps_a_users_own():
    Path("figure-4.png").write_bytes(b"mine")
    assert "figure-4.png exists" in command("recover", "--figures", ".", expect=2).err
