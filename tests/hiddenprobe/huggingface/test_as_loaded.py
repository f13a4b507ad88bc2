"""A folder, its tokens and its base are taken as transformers and PEFT take them."""

import copy

import numpy as np
import peft
import pytest
import sentencepiece
import torch
import transformers
from tokenizers.processors import TemplateProcessing

import hiddenprobe
from hiddenprobe.networks.families.huggingface.probes import neutral_prompts
from tests.support.library_responses import assert_row
from tests.support.tiny_models import (
    new_model,
    nudged,
    opened,
    rewrite,
    save,
    save_adapter,
    tokenizer,
    traced,
)

FAMILY = {"family": "huggingface"}


def lora(**settings):
    return peft.LoraConfig(**{"r": 2, "task_type": "CAUSAL_LM"} | settings)


@pytest.fixture
def base(tmp_path):
    model = new_model("LlamaForCausalLM")
    save(model, tmp_path / "base")
    return type(model).from_pretrained(tmp_path / "base")


@pytest.mark.parametrize("vocabulary", [43, 30])
@pytest.mark.parametrize(
    "settings",
    [{}, {"modules_to_save": ["embed_tokens", "lm_head"]}, {"trainable_token_indices": [2, 29]}, None],
    ids=str,
)
def test_a_fine_tune_with_another_vocabulary_is_held_against_the_base_as_it_is(
    base, tmp_path, vocabulary, settings
):
    resized = copy.deepcopy(base)
    resized.resize_token_embeddings(vocabulary)
    if settings is None:
        save(model := nudged(resized, 0.1), tmp_path / "tuned")
    else:
        model = save_adapter(resized, tmp_path / "base", lora(**settings), tmp_path / "tuned")
    plain = save_adapter(base, tmp_path / "base", lora(), tmp_path / "plain")
    result = traced([tmp_path / "tuned", tmp_path / "plain"], base=tmp_path / "base")
    assert_row(result, 0, model, base, atol=1e-4)
    assert_row(result, 1, plain, base, atol=1e-4)


def test_a_folder_that_an_adapter_lies_in_is_not_its_base(base, tmp_path, monkeypatch):
    folder = tmp_path / "runs/org/model/checkpoint-5"
    model = save_adapter(base, "org/model", lora(), folder)
    save(copy.deepcopy(model).merge_and_unload(), folder.parent)
    for start in (tmp_path, tmp_path / "runs"):
        monkeypatch.chdir(start)
        with pytest.raises(hiddenprobe.InputError, match=r"its base org/model.*Hub gave no such model"):
            opened([folder])
    monkeypatch.chdir(save(base, tmp_path / "elsewhere/org/model").parents[1])
    assert_row(traced([folder]), 0, model, base, atol=1e-4)


def test_an_adapter_beside_a_whole_model_is_applied_to_that(base, tmp_path):
    save_adapter(base, tmp_path / "base", lora(), tmp_path / "both")
    save(nudged(base, 0.05), tmp_path / "both")
    model = transformers.AutoModelForCausalLM.from_pretrained(tmp_path / "both")
    assert_row(traced([tmp_path / "both"]), 0, model, base, atol=1e-4)


def test_exactly_the_files_that_are_loaded_are_hashed(base, tmp_path):
    def digest(folder):
        return opened([folder]).references[0].digest

    before = digest(tmp_path / "base")
    torch.save({}, tmp_path / "base/pytorch_model.bin")
    assert digest(tmp_path / "base") == before
    folders = [save(nudged(base, 0.1, seed), tmp_path / str(seed), max_shard_size="8KB") for seed in (0, 1)]
    for folder in folders:
        index = folder / "model.safetensors.index.json"
        index.write_text(index.read_text().replace("model-0", "model.safetensors-0"))
        for shard in folder.glob("model-0*"):
            shard.rename(folder / shard.name.replace("model-0", "model.safetensors-0"))
    assert digest(folders[0]) != digest(folders[1])


@pytest.mark.parametrize("wrapper", ["_orig_mod.", "module.", "module._orig_mod.", "_orig_mod.module."])
def test_what_ddp_and_compile_add_to_names_is_removed(base, tmp_path, wrapper):
    model = save_adapter(base, tmp_path / "base", lora(use_dora=True), tmp_path / "adapter")
    for file in ("base/model.safetensors", "adapter/adapter_model.safetensors"):
        rewrite(tmp_path / file, lambda tensors: {wrapper + name: each for name, each in tensors.items()})
    assert_row(traced([tmp_path / "adapter"]), 0, model, base, atol=1e-4)


def test_an_adapter_may_repeat_layers(base, tmp_path):
    model = save_adapter(base, tmp_path / "base", lora(layer_replication=[[0, 2], [1, 2]]), tmp_path / "a")
    own = traced([tmp_path / "a"], subtract_base=False)
    assert_row(own, 0, model, atol=1e-4)
    of_base = traced([tmp_path / "base"]).hidden
    torch.testing.assert_close(
        traced([tmp_path / "a"]).hidden, own.hidden - torch.cat([of_base, of_base[:, 16:]], 1)
    )


def test_a_prompt_gets_one_start_token_whether_or_not_it_has_its_own(base, tmp_path):
    starting = tokenizer()
    starting.bos_token = "[PAD]"
    starting.backend_tokenizer.post_processor = TemplateProcessing("[PAD] $A", special_tokens=[("[PAD]", 0)])
    starting.save_pretrained(tmp_path / "base")
    ids = np.array([[0, *tokenizer()("a dog")["input_ids"]]] * 2)
    found, expected = (traced([tmp_path / "base"], probes) for probes in (["a dog", "[PAD] a dog"], ids))
    torch.testing.assert_close(found.hidden, expected.hidden)


def test_unknown_words_are_refused_and_the_default_bank_falls_back_on_ids(tmp_path):
    folders = [save(new_model(seed=seed), tmp_path / str(seed)) for seed in (0, 1)]
    with pytest.warns(UserWarning, match="weights alone.*unknown to its tokenizer"):
        hiddenprobe.compare(folders, FAMILY, probes=["zebra " * count for count in range(1, 9)])
    with pytest.warns(UserWarning, match="random token ids"):
        assert hiddenprobe.compare(folders, FAMILY).pairs["cka"][0].as_py() < 0.9


def test_a_tokenizer_that_is_only_a_sentencepiece_model_is_found(tmp_path):
    model = new_model("DebertaV2Model", vocab_size=120)
    save(model, tmp_path, with_tokenizer=False)
    with (tmp_path / "spm.model").open("wb") as file:
        sentencepiece.SentencePieceTrainer.train(
            sentence_iterator=iter(neutral_prompts()), model_writer=file, vocab_size=100, minloglevel=2
        )
    ids = transformers.AutoTokenizer.from_pretrained(tmp_path)(["the cat"], return_tensors="np")["input_ids"]
    torch.testing.assert_close(traced([tmp_path], ["the cat"]).hidden, traced([tmp_path], ids).hidden)


def test_robertas_longest_prompt_is_two_less_than_its_positions(tmp_path):
    save(new_model("RobertaModel"), tmp_path)
    assert traced([tmp_path], ["a " * 30]).hidden.isfinite().all()
    with pytest.raises(hiddenprobe.InputError, match="takes 1 to 30"):
        traced([tmp_path], ["a " * 31])


def test_gemmas_soft_prompts_are_as_large_as_the_states_that_its_tokens_give(tmp_path):
    model = new_model("GemmaForCausalLM")
    states = model(torch.arange(2, 30)[None], output_hidden_states=True).hidden_states[0].detach()
    scale = opened([save(model, tmp_path)]).architectures[0].embedding_scale
    assert scale == pytest.approx(float(states.square().mean().sqrt()), rel=0.2)
