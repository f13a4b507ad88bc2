"""A folder of adapters, from `run` to `predict` and Python."""

import json
import shutil

import numpy as np
import peft
import polars as pl
import pytest
from tokenizers import Regex, normalizers

import hiddenprobe as library
from tests.support.commands import Project, hiddenprobe
from tests.support.tiny_models import TEXTS, adapter_zoo, new_model, nudged, save, save_adapter, tokenizer

SMALL = {"size": "small", "epochs": 2}
METHODS = {
    "hiddenprobe-cached": {"size": "small", "epochs": 30},
    "hiddenprobe": SMALL | {"probes": 2},
    "statnn": {"size": "small", "epochs": 30},
    "lightgbm": {"size": "small", "least_rows": 2},
    "probex": SMALL,
    "mvprobe": SMALL,
}


def adapter_project(folder, count=24, methods=METHODS):
    sizes = adapter_zoo(folder, count)
    splits = ["train", "train", "train", "test", "val", "train", "test", "train"]
    rows = [f"{path.name},{np.log(size)},{splits[row % 8]}" for row, (path, size) in enumerate(sizes.items())]
    (folder / "labels.csv").write_text("\n".join(["file,size,split", *rows]))
    (folder / "prompts.txt").write_text("\n".join(TEXTS))
    zoo = {"name": "folder", "source": "adapters", "labels": "labels.csv", "target": "size"}
    document = {
        "zoo": zoo | {"architecture": {"family": "huggingface"}},
        "probes": {"kind": "text", "file": "prompts.txt"},
        "methods": methods,
        "train": {"batch_size": 8},
    }
    return Project(folder, document)


@pytest.fixture(scope="module")
def adapters(tmp_path_factory):
    project = adapter_project(tmp_path_factory.mktemp("adapters"))
    project.run()
    return project


def predictor_of(project, method):
    return f"{project.paths()[f'train {method} seed 0']}/predictor"


def test_the_tables_hold_references_and_methods_learn_from_them(adapters):
    for stage in ("ingest", "pad"):
        rows = adapters.table(stage).sort("model_id")
        assert rows["weights"].list.len().max() == 0
        assert json.loads(rows["weights_reference"][0])["path"] == str(adapters.folder / "adapters/a00")
    for method in ("hiddenprobe-cached", "statnn"):
        assert adapters.summary(f"train {method} seed 0")["scores"]["test"]["kendall_tau"] > 0.5
    assert "Nothing to do" in adapters.run().out
    changes = library.load_zoo(adapters.file, adapters.root)[0]["state_dict"]
    assert 0 < sum(bool(change.any()) for change in changes.values()) < len(changes) / 2


@pytest.mark.parametrize("method", METHODS)
def test_every_door_gives_the_fits_own_predictions(adapters, tmp_path, method):
    stored = pl.read_parquet(f"{adapters.paths()[f'train {method} seed 0']}/predictions.parquet").sort(
        "model_id"
    )
    folders = [adapters.folder / "adapters" / name for name in stored["model_id"]]
    predictor = predictor_of(adapters, method)
    hiddenprobe("predict", predictor, *folders, "--output", tmp_path / "scores.csv")
    hiddenprobe("predict", predictor, adapters.paths()["ingest"], "--output", tmp_path / "rows.csv")
    of_rows = pl.read_csv(tmp_path / "rows.csv").filter(pl.col("file").is_in(stored["model_id"].to_list()))
    for values in (
        pl.read_csv(tmp_path / "scores.csv")["prediction"],
        of_rows.sort("file")["prediction"],
        library.load_predictor(predictor).predict(folders).values,
    ):
        np.testing.assert_allclose(values, stored["prediction"], atol=2e-3)


def test_predict_finds_a_trainers_checkpoints_and_refuses_another_base(adapters, tmp_path):
    for step in (5, 10):
        folder = shutil.copytree(adapters.folder / "adapters/a03", tmp_path / f"run/checkpoint-{step}")
        (folder / "optimizer.pt").write_bytes(b"not a network")
    other = new_model(seed=1)
    save_adapter(other, save(other, tmp_path / "other"), peft.LoraConfig(), tmp_path / "run/stranger")
    result = hiddenprobe("predict", predictor_of(adapters, "statnn"), tmp_path / "run", expect=2)
    assert result.out.count("checkpoint-") == 2
    assert "optimizer" not in result.err
    assert f"stranger has the base {tmp_path / 'other'}, but the predictor was trained on" in result.err


def test_python_fits_on_texts_and_starts_soft_prompts_from_them(adapters):
    folders, arguments = sorted((adapters.folder / "adapters").iterdir())[:8], {"size": "small", "epochs": 1}
    family = {"family": "huggingface"}
    cached = library.fit(folders, range(8), family, method="hiddenprobe-cached", **arguments)
    assert (
        len(cached.probes["token_ids"]) == 128
    )  # since this tokenizer has no words for the built-in prompts
    joint = library.fit(folders, range(8), family, probes=TEXTS, probe_lr=1e-3, head="neural", **arguments)
    start = new_model().get_input_embeddings().weight[2].detach()  # of "the"
    assert 0 < np.abs(joint.probes["embeddings"][0, 0] - start.numpy()).max() < 1e-3


def test_an_unlabelled_model_without_a_tokenizer_does_not_change_the_probes(tmp_path):
    model = new_model("BertForSequenceClassification")
    knows_every_word = tokenizer()
    knows_every_word.backend_tokenizer.normalizer = normalizers.Replace(Regex(r"\S+"), "the")
    for number in range(4):
        folder = save(nudged(model, 0.1, number), tmp_path / f"zoo/{number}", with_tokenizer=False)
        if number < 3:
            knows_every_word.save_pretrained(folder)
    (tmp_path / "labels.csv").write_text("file,y,split\n0,0,train\n1,1,train\n2,2,val")
    zoo = {"name": "folder", "source": "zoo", "labels": "labels.csv", "target": "y"}
    zoo["architecture"] = {"family": "huggingface"}
    project = Project(tmp_path, {"zoo": zoo, "probes": {"count": 4}, "methods": ["hiddenprobe-cached"]})
    out = project.run("--until=trace").out
    assert "4 texts" in out
    assert "tokenizer differ (1): 3" in out


def test_a_checkpoint_that_changed_after_ingest_is_noticed(tmp_path):
    project = adapter_project(tmp_path, 8, {"statnn": SMALL})
    project.run("--until=pad")
    save(new_model(seed=1), tmp_path / "base")
    with pytest.raises(library.InputError, match="base has changed"):
        library.load_zoo(project.file, project.root)[0]
    assert "ingest" in project.not_done()
    project.run("--until=pad")
    shutil.copy(tmp_path / "adapters/a00/adapter_model.safetensors", tmp_path / "adapters/a06")
    assert "ingest" in project.not_done()


def test_adapters_that_lacked_their_base_are_read_again_once_it_is_back(tmp_path):
    project = adapter_project(tmp_path, 8, {"statnn": SMALL})
    (tmp_path / "base").rename(tmp_path / "away")
    assert "8 of 8 checkpoints cannot be used" in project.run("--until=ingest", expect=2).err
    (tmp_path / "away").rename(tmp_path / "base")
    assert "8 networks, and 0 rejected" in project.run("--until=ingest").out


@pytest.mark.slow
def test_ray_gives_the_inline_traces(cluster, adapters, tmp_path):
    on_ray = Project(adapters.folder, adapters.document, tmp_path)
    on_ray.run_on_ray("--until=trace")
    assert on_ray.table("trace").sort("model_id").equals(adapters.table("trace").sort("model_id"))


def test_a_changed_base_makes_the_run_stale_and_a_deleted_run_is_not_sought_on_the_hub(tmp_path, monkeypatch):
    sizes = adapter_zoo(tmp_path, 4)
    names = [*(folder.name for folder in sizes), "secret-client/checkpoint-500", "hf://public/model"]
    pl.DataFrame({"file": names, "size": range(6)}).write_csv(tmp_path / "labels.csv")
    zoo = {
        "name": "folder",
        "source": "adapters",
        "labels": "labels.csv",
        "target": "size",
        "max_rejected": 0.2,
    }
    project, asked = Project(tmp_path, {"zoo": zoo | {"architecture": {"family": "huggingface"}}}), []
    monkeypatch.setattr(
        "huggingface_hub.snapshot_download", lambda name, **options: asked.append(name) or 1 / 0
    )
    assert "(1): secret-client/checkpoint-500" in project.run("--until=ingest").out
    assert asked == ["public/model"]
    for file in (tmp_path / "base/tokenizer.json", tmp_path / "base/model.safetensors"):
        content = file.read_bytes()
        file.write_bytes(content + b" ")
        assert project.rows()["ingest"]["state"] == "stale"
        file.write_bytes(content)
        assert project.rows()["ingest"]["state"] == "done"
