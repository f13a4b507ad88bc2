"""A large checkpoint of any family stays in its own file, and gives the results that a stored one does."""

import json

import polars as pl
import pytest
import torch
from torch import nn

from hiddenprobe import InputError, load_zoo
from hiddenprobe.io import references
from tests.support.commands import Project, hiddenprobe

METHODS = ("hiddenprobe", "hiddenprobe-cached", "statnn")
CODE = """
from torch import nn

def make(width):
    return nn.Sequential(nn.Linear(3, width), nn.Tanh(), nn.Linear(width, 2))
"""


@pytest.mark.parametrize(
    ("architecture", "memory"),
    [
        ({"family": "mlp", "activation": "tanh"}, []),
        (
            {"family": "module", "factory": "large_models:make", "input_shape": [3]},
            ["resources.train.memory_mb=1"],
        ),
    ],
    ids=["mlp", "module"],
)
def test_references_give_the_results_of_stored_weights(tmp_path, monkeypatch, architecture, memory):
    (tmp_path / "large_models.py").write_text(CODE)
    (tmp_path / "zoo").mkdir()
    rows = ["file,label,arguments"]
    for index in range(12):
        width = 4000 if index % 3 else 4
        model = nn.Sequential(nn.Linear(3, width), nn.Tanh(), nn.Linear(width, 2))
        torch.save(
            {"net": model.state_dict(), "other": nn.Linear(2, 2).state_dict()}, tmp_path / f"zoo/{index}.pt"
        )
        rows.append(f'{index}.pt,{index},"{{""width"": {width}}}"')
    (tmp_path / "labels.csv").write_text("\n".join(rows))
    zoo = {"name": "folder", "source": "zoo", "labels": "labels.csv", "target": "label"}
    document = {
        "zoo": zoo | {"architecture": architecture | {"state_key": "net"}},
        "probes": {"count": 2},
        "methods": {name: {"size": "small", "epochs": 1, "width": 8} for name in METHODS},
    }
    stored, referred = (Project(tmp_path, document, tmp_path / name) for name in ("stored", "referred"))
    stored.run("--until=train")
    monkeypatch.setattr(references, "MAX_STORED_BYTES", 1000)
    referred.run("--until=train", *memory)

    table = referred.table("pad")
    assert table.filter(pl.col("weights_reference").is_not_null())["weights"].list.len().to_list() == [0] * 8
    assert "factory" not in json.loads(table["weights_reference"].drop_nulls()[0])["settings"]
    for title in ("trace", *(f"train {name} seed 0" for name in METHODS)):
        assert referred.table(title).sort("model_id").equals(stored.table(title).sort("model_id")), title

    pairs = zip(
        *(load_zoo("tiny", project.root, factory="large_models:make") for project in (stored, referred)),
        strict=True,
    )
    for item, by_reference in pairs:
        torch.testing.assert_close(by_reference["state_dict"], item["state_dict"], rtol=0, atol=0)
    if "factory" in architecture:
        with pytest.raises(InputError, match="needs your own factory"):
            load_zoo("tiny", referred.root)[1]

    predict = [
        "predict",
        f"{referred.paths()['train statnn seed 0']}/predictor",
        "--factory=large_models:make",
    ]
    tables = [project.paths()["ingest"] for project in (stored, referred)]
    assert hiddenprobe(*predict, tables[0]).out == hiddenprobe(*predict, tables[1]).out
    (tmp_path / "zoo/1.pt").unlink()
    assert "1.pt has moved" in hiddenprobe(*predict, tables[1], expect=2).err
