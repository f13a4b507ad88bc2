"""A release's predictor observes what it did, unless that was wrong. Then it says that a refit is due."""

import json
import warnings
from pathlib import Path

import numpy as np
import pytest

from hiddenprobe import load_predictor
from tests.golden.releases import unpack


@pytest.mark.parametrize(("name", "was_wrong"), [("sentence", False), ("spare", False), ("half", True)])
def test_it_gives_its_recorded_values_or_asks_for_a_refit(tmp_path, name, was_wrong):
    unpack(Path(__file__).with_name("0dfe2f1") / "hub.tar.xz", tmp_path)
    folder = tmp_path / name
    load_predictor(folder / "predictor").save(tmp_path / "saved again")
    for predictor in (folder / "predictor", tmp_path / "saved again"):
        with warnings.catch_warnings(record=True, action="always") as caught:
            values = load_predictor(predictor).predict(folder / "zoo").values
        assert any("refit is due" in str(warning.message) for warning in caught) == was_wrong
        recorded = json.loads((folder / "values.json").read_text())
        assert np.allclose(values, recorded, atol=2e-4) != was_wrong
        assert np.allclose(values, recorded, atol=0.3)
