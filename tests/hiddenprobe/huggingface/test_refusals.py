"""What is wrong with a folder, its base or the probes is named, and none of its code runs."""

import json
import os
import shutil
from unittest.mock import Mock

import numpy as np
import peft
import polars as pl
import pytest
import torch

import hiddenprobe
from hiddenprobe import InputError
from hiddenprobe.api.networks import read
from hiddenprobe.networks.families import huggingface
from hiddenprobe.networks.families.huggingface import hub, models
from hiddenprobe.networks.registry import parse_config
from hiddenprobe.probes.given import argument_bank, read_probes
from tests.support.commands import hiddenprobe as command
from tests.support.tiny_models import TEXTS, edit, new_model, rewrite, save, save_adapter

FAMILY = {"family": "huggingface"}


def load(folder, **settings):
    return read(folder, "it", parse_config(FAMILY | settings))


@pytest.fixture
def base(tmp_path):
    return save(new_model(), tmp_path / "base")


@pytest.fixture
def adapter(base, tmp_path):
    config = peft.LoraConfig(r=2, target_modules=["c_attn"], task_type="CAUSAL_LM")
    save_adapter(new_model(), base, config, tmp_path / "adapter")
    return tmp_path / "adapter"


@pytest.mark.parametrize(
    "other",
    [{"n_layer": 1}, {"n_layer": 3}, {"n_embd": 8}, {"model_class": "LlamaForCausalLM"}],
    ids=str,
)
def test_a_wrong_base_is_named(adapter, base, tmp_path, other):
    wrong = save(new_model(**other), tmp_path / "wrong")
    for folder in (adapter, base):
        with pytest.raises(InputError, match=f"wrong base: .*{wrong}"):
            load(folder, base=wrong)


def test_a_base_that_only_has_the_right_shapes_gets_a_remark(adapter, base, tmp_path):
    stranger = save(new_model(seed=1), tmp_path / "stranger")
    assert "may be the wrong base" in load(base, base=stranger).warnings[0]
    assert f"name the base {base}" in load(adapter, base=stranger).warnings[0]
    assert not load(adapter, base=base).warnings


def test_a_base_that_has_moved_can_be_named(adapter, base, tmp_path):
    base.rename(tmp_path / "moved")
    with pytest.raises(InputError, match=r"its base .*base: there is no such folder. The setting 'base'"):
        load(adapter)
    assert load(adapter, base=tmp_path / "moved").architecture.adapter == "lora"
    edit(adapter / "adapter_config.json", base_model_name_or_path="moved")
    assert load(adapter).architecture.base.path == str(tmp_path / "moved")


def test_a_hub_name_is_pinned_to_its_commit(base, tmp_path, monkeypatch):
    repository, commit = tmp_path / "hub/models--someone--tiny", "a" * 40
    shutil.copytree(base, repository / "snapshots" / commit)
    (repository / "refs").mkdir()
    (repository / "refs/main").write_text(commit)
    monkeypatch.setattr("huggingface_hub.constants.HF_HUB_CACHE", str(tmp_path / "hub"))
    hub._download.cache_clear()
    reference = load("someone/tiny").reference
    assert (reference.path, reference.digest) == (f"someone/tiny@{commit}", load(base).reference.digest)
    (repository / "refs/refs/pr").mkdir(parents=True)
    (repository / "refs/refs/pr/3").write_text(commit)
    assert load("someone/tiny@refs/pr/3").reference == reference
    # What the client raises offline, if the cache lacks a file that transformers never needed.
    monkeypatch.setattr("huggingface_hub.snapshot_download", Mock(side_effect=FileNotFoundError))
    hub._download.cache_clear()
    assert load("someone/tiny").reference == reference
    with pytest.raises(InputError, match="no such folder, and the Hugging Face Hub gave no such model"):
        load("someone/other")


class Payload:
    def __init__(self, mark):
        self.mark = mark

    def __reduce__(self):
        return os.mkdir, (str(self.mark),)


def test_no_code_of_a_folder_runs(adapter, base, tmp_path):
    mark = tmp_path / "ran"
    (base / "custom.py").write_text(f"open({str(mark)!r}, 'w')")
    classes = dict.fromkeys(("AutoConfig", "AutoModelForCausalLM"), "custom.Thing")
    edit(base / "config.json", auto_map=classes, attn_implementation="someone/kernel")
    edit(base / "tokenizer_config.json", auto_map={"AutoTokenizer": ["custom.Thing"] * 2})
    hiddenprobe.fit([base] * 4, [1, 2, 3, 4], FAMILY, method="probegen-cached", probes=TEXTS, epochs=1)

    for folder, name in ((adapter, "adapter_model"), (base, "model")):
        pickled = shutil.copytree(folder, tmp_path / f"pickled-{name}")
        (pickled / f"{name}.safetensors").unlink()
        torch.save(
            {"w": Payload(mark)}, pickled / ("pytorch_model.bin" if name == "model" else f"{name}.bin")
        )
        with pytest.raises(InputError, match="is not unpickled"):
            load(pickled)
    edit(adapter / "adapter_config.json", megatron_config={"a": 1}, megatron_core="custom")
    with pytest.raises(InputError, match="name code"):
        load(adapter)
    edit(base / "config.json", model_type="custom")
    with pytest.raises(InputError, match="needs remote code, which is never run"):
        load(base)
    assert not mark.exists()


@pytest.mark.parametrize(
    ("damage", "message"),
    [
        (lambda folder: (folder / "model.safetensors").unlink(), "has no weights"),
        (lambda folder: (folder / "model.safetensors").write_bytes(b"\0" * 9), "cannot be opened"),
        (lambda folder: (folder / "config.json").write_text("{"), "config.json cannot be read"),
        (lambda folder: (folder / "config.json").unlink(), "has no config.json"),
        (lambda folder: edit(folder / "config.json", n_layer=3), "it lacks 'transformer.h.2"),
        (lambda folder: edit(folder / "config.json", n_layer=1), "no place for 'transformer.h.1"),
        (
            lambda folder: edit(folder / "config.json", quantization_config={"quant_method": "gptq"}),
            "quantised by gptq.*`dequantize`",
        ),
        (lambda folder: edit(folder / "config.json", quantization={"bits": 4}), "MLX.*mlx_lm.fuse"),
        (lambda folder: edit(folder / "config.json", model_type=None), "no 'model_type'"),
        *(
            (lambda folder, name=name: (folder / "model.safetensors").rename(folder / name), message)
            for name, message in {
                "flax_model.msgpack": "Flax.*from_flax",
                "tf_model.h5": "TensorFlow.*from_tf",
                "model.Q4.gguf": "GGUF.*gguf_file",
                "__0_0.distcp": "FSDP.*dcp_to_torch",
                "diffusion_pytorch_model.safetensors": "diffusers model",
                "model.onnx": "the family onnx",
            }.items()
        ),
        (lambda folder: rewrite(folder / "model.safetensors", emptied), "ZeRO-3"),
        (lambda folder: save(new_model().apply(poison), folder), "NaN or infinite"),
    ],
)
def test_a_damaged_folder_is_refused(base, damage, message):
    damage(base)
    with pytest.raises(InputError, match=message):
        load(base)


def emptied(tensors):
    return {name: torch.empty(0) for name in tensors}


@pytest.mark.parametrize(
    ("damage", "message"),
    [
        (lambda folder: rewrite(folder / "adapter_model.safetensors", emptied), "ZeRO-3"),
        (lambda folder: rewrite(folder / "adapter_model.safetensors", lambda _: {}), "ZeRO-3"),
        (lambda folder: edit(folder / "adapter_config.json", lora_parameters={}), "MLX"),
        (
            lambda folder: edit(folder / "adapter_config.json", init_lora_weights="pissa_niter_4"),
            "pissa_niter_4.*path_initial_model_for_weight_conversion",
        ),
    ],
)
def test_an_adapter_that_cannot_be_run_is_refused_with_the_way_to_convert_it(adapter, damage, message):
    damage(adapter)
    with pytest.raises(InputError, match=message):
        load(adapter)


def test_a_lora_in_one_file_is_named(adapter):
    with pytest.raises(InputError, match=r"kohya and diffusers.*fuse_lora"):
        load((adapter / "adapter_model.safetensors").rename(adapter / "style.safetensors"))


def test_a_class_that_transformers_lacks_is_never_looked_up_and_the_body_is_run(base):
    edit(base / "config.json", architectures=["pipeline"])
    assert load(base).warnings == ("models that are run as GPT2Model, since transformers has no pipeline",)


def test_without_timm_its_models_name_the_package(base, monkeypatch):
    monkeypatch.setattr(models, "find_spec", lambda name: None)
    (base / "config.json").write_text(json.dumps({"architecture": "resnet18", "pretrained_cfg": {}}))
    with pytest.raises(InputError, match="pip install timm"):
        load(base)


def test_a_model_that_cannot_read_the_probes_stops_no_other(tmp_path):
    for name, positions in {"a": 32, "b": 32, "short": 4}.items():
        save(new_model(seed=len(name) + ord(name[0]), n_positions=positions), tmp_path / "runs" / name)
    (tmp_path / "p.txt").write_text("\n".join(TEXTS))
    flags = [f"--probes={tmp_path}/p.txt", f"--output={tmp_path}/out"]
    assert "short takes 1 to 4" in command("compare", tmp_path / "runs", *flags).err
    witnesses = pl.read_parquet(tmp_path / "out/networks.parquet")["witnesses"].to_list()
    assert witnesses == ["weights and responses"] * 2 + ["weights"]


def poison(layer):
    if isinstance(layer, torch.nn.LayerNorm):
        layer.weight.data[3] = torch.nan


def test_a_missing_tokenizer_is_named(tmp_path, base):
    bare = [save(new_model(), tmp_path / "bare", with_tokenizer=False)] * 4
    arguments = {"method": "probegen-cached", "epochs": 1}
    with pytest.raises(InputError, match="texts need a tokenizer"):
        hiddenprobe.fit(bare, range(4), FAMILY, probes=TEXTS, **arguments)
    with pytest.warns(UserWarning, match="random token ids, since no tokenizer"):
        hiddenprobe.fit(bare, range(4), FAMILY, probes=2, **arguments)
    predictor = hiddenprobe.fit(bare, range(4), FAMILY | {"tokenizer": base}, probes=TEXTS, **arguments)
    assert len(predictor.probes["text"]) == len(TEXTS)
    with pytest.raises(InputError, match=r"probe 1 has 33 tokens, and .* takes 1 to 32"):
        hiddenprobe.fit([base] * 4, range(4), FAMILY, probes=["a " * 33], **arguments)


@pytest.mark.parametrize(
    ("probes", "message"),
    [
        (np.array([[1, 40]]), "the id 40, but there are 40"),
        (np.array([[1, 2], [-1, -1]]), "probe 2 is nothing but padding"),
        (np.array([[0.5, 1]]), "take token ids"),
        (["a", ""], "text 2 must have"),
    ],
)
def test_bad_probes_are_refused(base, probes, message):
    with pytest.raises(InputError, match=f"probes: .*{message}"):
        argument_bank(load(base).architecture, probes)


@pytest.mark.parametrize("encoding", ["utf-8", "utf-8-sig", "utf-16", "cp1252"])
@pytest.mark.parametrize("newline", ["\n", "\r\n", "\r"])
def test_a_file_of_prompts_reads_the_same_however_it_was_saved(tmp_path, encoding, newline):
    (tmp_path / "p.txt").write_bytes(newline.join(["a café", "", "the cat ", ""]).encode(encoding))
    assert read_probes(tmp_path / "p.txt") == ["a café", "the cat"]


def test_a_missing_extra_is_named(base, monkeypatch):
    monkeypatch.setattr(huggingface, "find_spec", lambda name: name != "peft")
    with pytest.raises(InputError, match=r"needs peft, .* pip install '.\[huggingface\]'"):
        load(base)


def test_another_family_points_to_this_one(base):
    with pytest.raises(InputError, match="of the family huggingface"):
        read(base, "it", parse_config({"family": "mlp", "activation": "relu"}))
