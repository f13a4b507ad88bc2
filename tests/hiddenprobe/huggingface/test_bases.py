"""A base is opened once, is noticed when it changes, and is not named in a predictor that is shared."""

import json
import shutil
import warnings

import numpy as np
import peft
import pytest
import torch

import hiddenprobe
from hiddenprobe.api import fitting
from hiddenprobe.networks.families.huggingface import resident
from hiddenprobe.predictor import inference
from tests.support.tiny_models import TEXTS, adapter_zoo, new_model, nudged, save, save_adapter

FAMILY = {"family": "huggingface"}


def fit(folders, architecture=FAMILY, **options):
    return hiddenprobe.fit(folders, range(len(folders)), architecture, cached=True, probes=TEXTS, **options)


@pytest.fixture
def adapters(tmp_path):
    return list(adapter_zoo(tmp_path / "secret-client", 6))


def test_predict_opens_the_base_once(adapters, monkeypatch):
    predictor, opened, open_model = fit(adapters), [], resident.open_model
    monkeypatch.setattr(inference, "EVAL_BATCH", 2)
    monkeypatch.setattr(resident, "open_model", lambda *given: opened.append(given) or open_model(*given))
    resident.release_base()
    predictor.predict(adapters)
    assert len(opened) == 1


def test_a_cached_fit_keeps_its_traces_where_the_fast_path_can_take_them(adapters, monkeypatch):
    splits, load = [], fitting._load_split
    monkeypatch.setattr(fitting, "_load_split", lambda *given: splits.append(load(*given)) or splits[-1])
    fit(adapters)
    fast, plain = splits[0].take_resident(torch.tensor([3, 0])), splits[0].take(np.array([3, 0]))
    torch.testing.assert_close(
        (fast.output, fast.hidden, fast.layer), (plain.output, plain.hidden, plain.layer)
    )


@pytest.mark.parametrize("part", ["weights", "tokenizer"])
def test_a_base_that_has_changed_is_refused_as_such(adapters, tmp_path, part):
    base = tmp_path / "secret-client/base"
    fit(adapters).save(tmp_path / "predictor")
    if part == "weights":
        save(new_model(seed=1), base)
    else:
        text = (base / "tokenizer.json").read_text()
        (base / "tokenizer.json").write_text(text.replace('"cat"', '"cow"'))
    with pytest.raises(hiddenprobe.InputError, match="has changed since the predictor was trained"):
        hiddenprobe.load_predictor(tmp_path / "predictor").predict(adapters[:1])


def test_a_predictor_holds_no_path_and_asks_for_the_base_where_it_is_unknown(tmp_path, monkeypatch):
    base = save(new_model(), tmp_path / "secret-client/base")
    folders = [save(nudged(new_model(), 0.02, seed), tmp_path / f"tuned/{seed}") for seed in range(4)]
    predictor = fit(folders, FAMILY | {"base": base, "tokenizer": base})
    predictor.save(tmp_path / "predictor")
    for file in (tmp_path / "predictor").iterdir():
        assert b"secret-client" not in file.read_bytes()
        assert str(tmp_path).encode() not in file.read_bytes()
    expected = predictor(folders[0])
    assert hiddenprobe.load_predictor(tmp_path / "predictor")(folders[0]) == expected

    monkeypatch.setenv("XDG_CACHE_HOME", str(tmp_path / "another machine"))
    elsewhere, copy = (
        hiddenprobe.load_predictor(tmp_path / "predictor"),
        shutil.copytree(base, tmp_path / "copy"),
    )
    with pytest.raises(hiddenprobe.InputError, match=r"holds no path to it.*The setting 'base'"):
        elsewhere(folders[0])
    assert elsewhere(folders[0], base=copy, tokenizer=copy) == expected


@pytest.mark.parametrize(
    "config",
    [
        lambda run: peft.LoraConfig(r=1 + run % 3, target_modules=["c_attn"], task_type="CAUSAL_LM"),
        lambda run: peft.PromptTuningConfig(num_virtual_tokens=2, task_type="CAUSAL_LM"),
    ],
    ids=["lora", "prompt"],
)
def test_the_checkpoints_of_each_adapter_are_a_group(tmp_path, config):
    base = new_model()
    save(base, tmp_path / "base")
    folders = [tmp_path / f"{run}-{size}" for run in range(5) for size in (0.2, 0.22)]
    for folder in folders:
        run, size = map(json.loads, folder.name.split("-"))
        save_adapter(base, tmp_path / "base", config(run), folder, size, run)
    with warnings.catch_warnings(record=True, action="always") as caught:
        fit(folders)
    assert any("the 10 networks form 5 groups" in str(warning.message) for warning in caught)
