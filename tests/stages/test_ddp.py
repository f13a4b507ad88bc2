"""One fit on two workers."""

import json
from pathlib import Path

import numpy as np
import pytest
import torch

from hiddenprobe.core.storage import Location
from hiddenprobe.training import steps, trainer
from hiddenprobe.training.loading import load_networks
from hiddenprobe.zoo.info import ZooInfo
from pipeline.config.experiment import load


@pytest.mark.slow
def test_two_workers_match_one_and_score_every_network_once(cluster, finished):
    # No split fits, so each worker loads half. Batches of 7 split unevenly,
    # and the last, of one network, leaves a worker with nothing.
    flags = [
        "seeds=[3]",
        "methods={statnn: {size: small}, hiddenprobe: {size: small, head: neural}}",
        "train={epochs: 2, batch_size: 7}",
    ]
    finished.run_on_ray("--until", "train", *flags, "resources.train={workers: 2, memory_mb: 0.01}")
    assert "holding 11 of the 22" in finished.log()

    folder = Path(finished.paths()["pad"])
    train, val, test = (
        load_networks([Location.of(file) for file in folder.glob(f"{split}-*")], torch.device("cpu"))
        for split in ("train", "val", "test")
    )
    assert len(train) % 7 == 1
    for method in load(str(finished.file), flags).setups()[None].methods:
        alone = trainer.new_predictor(method, ZooInfo(**finished.summary("pad")["zoo"]), None, 3)
        expected = trainer.fit(alone, train, val, 3).curve
        alone.model.finalize(train, val, alone.objective)
        title = f"train {method.name} seed 3"
        curve = json.loads(Path(finished.paths(*flags)[title], "curve.json").read_text())["curve"]
        assert curve == [pytest.approx(row, rel=1e-3) for row in expected]
        rows = finished.table(title, *flags).filter(split="test")
        assert rows["model_id"].to_list() == test.rows["model_id"].to_pylist()
        np.testing.assert_allclose(rows["prediction"], steps.predict(alone, test), atol=1e-4)
