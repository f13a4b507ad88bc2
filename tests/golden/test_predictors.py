"""A release's predictors give the numbers that they gave, and its seeded fits take the same course."""

import json
import tarfile
from pathlib import PurePath

import numpy as np
import polars as pl
import pytest

from hiddenprobe import load_predictor
from hiddenprobe.core.storage import Location
from hiddenprobe.methods.registry import METHODS
from tests.golden import zoos
from tests.golden.releases import RELEASES, unpack
from tests.support.commands import hiddenprobe

# Kinds of CPU round differently. Ranks and counts jump on such a difference, and so are not compared.
CONTINUOUS = ("step", "epoch", "lr", "train_loss", "val_mse", "val_mae", "val_cross_entropy")


def recorded_fits(release):
    with tarfile.open(release / "predictors.tar.xz") as tar:
        return [PurePath(name).parts[:2] for name in tar.getnames() if name.endswith("/fit.json")]


FITS = [(release.name, *fit) for release in RELEASES for fit in recorded_fits(release)]


@pytest.fixture(scope="module")
def stored(tmp_path_factory):
    folder = tmp_path_factory.mktemp("predictors")
    for release in RELEASES:
        unpack(release / "predictors.tar.xz", folder / release.name)
    return folder


def assert_same_curve(curve, expected):
    assert [row.keys() for row in curve] == [row.keys() for row in expected]
    for row, expected_row in zip(curve, expected, strict=True):
        for name in row.keys() & CONTINUOUS:
            assert row[name] == pytest.approx(expected_row[name], rel=2e-3), name


def test_the_recorded_methods_are_all_still_there():
    recorded = {method.removesuffix("-cached") for _, _, method in FITS}
    assert len(recorded) >= 28
    assert recorded <= METHODS.keys()


@pytest.mark.parametrize(("release", "kind", "method"), FITS)
def test_a_stored_predictor_gives_its_recorded_scores(stored, tmp_path, release, kind, method):
    folder = stored / release / kind
    expected = pl.read_parquet(folder / method / "scores.parquet")
    flags = ["--embeddings"] if "embedding" in expected.columns else []
    load_predictor(folder / method / "predictor").save(tmp_path / "saved again")
    for predictor in (folder / method / "predictor", tmp_path / "saved again"):
        hiddenprobe("predict", predictor, folder / "zoo-0.parquet", f"--output={tmp_path}/s.parquet", *flags)
        scores = pl.read_parquet(tmp_path / "s.parquet")
        assert scores.schema == expected.schema
        for column, dtype in scores.schema.items():
            if dtype in (pl.String, pl.Boolean):
                assert scores[column].to_list() == expected[column].to_list()
            else:
                tolerance = 1e-3 if column == "embedding" else 2e-5
                np.testing.assert_allclose(
                    scores[column].to_list(), expected[column].to_list(), rtol=tolerance, atol=tolerance
                )


@pytest.mark.parametrize(("release", "kind", "method"), FITS)
def test_a_seeded_fit_follows_its_recorded_curve(stored, tmp_path, release, kind, method):
    folder = stored / release / kind
    expected = json.loads((folder / method / "fit.json").read_text())
    _, history = zoos.fit(kind, zoos.read_zoo(folder), method, expected["settings"], tmp_path)
    assert_same_curve(history.curve, expected["curve"])


def test_a_fit_that_a_release_left_unfinished_goes_on_from_its_state(stored, tmp_path, release):
    folder, shares_done = stored / release.name, []
    expected = json.loads((folder / "paused.json").read_text())
    _, history = zoos.fit(
        "mixed",
        zoos.read_zoo(folder / "mixed"),
        "hiddenprobe",
        expected["settings"],
        tmp_path,
        state=Location.of(folder / "paused.safetensors"),
        observe=lambda history, done: shares_done.append(done),
    )
    assert shares_done == [0.75, 1]
    assert_same_curve(history.curve, expected["curve"])
