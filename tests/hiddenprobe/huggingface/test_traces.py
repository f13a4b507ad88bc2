"""Traces and weights of Hugging Face folders, against what `transformers` and PEFT compute themselves."""

import copy
import gc

import numpy as np
import peft
import pytest
import torch
import transformers
from PIL import Image

from hiddenprobe.networks.capture import Capture
from hiddenprobe.networks.families.huggingface import arithmetic, resident, responses
from hiddenprobe.networks.forward import trace
from tests.support.library_responses import assert_row
from tests.support.tiny_models import TEXTS, new_model, nudged, opened, save, save_adapter, tokenizer, traced


@pytest.mark.parametrize(
    "model_class",
    [
        "GPT2LMHeadModel",
        "LlamaForCausalLM",
        "BertForMaskedLM",
        "BertForSequenceClassification",
        "GPT2ForSequenceClassification",
        "BertForTokenClassification",
        "BertModel",
    ],
)
def test_a_trace_is_the_models_own_hidden_states(tmp_path, model_class):
    model = new_model(model_class)
    assert_row(traced([save(model, tmp_path, max_shard_size="8KB")]), 0, model)
    assert len(list(tmp_path.glob("*.safetensors"))) > 1


def test_a_trace_does_not_grow_with_the_vocabulary(tmp_path):
    result = traced([save(new_model(vocab_size=size), tmp_path / str(size)) for size in (40, 4000)])
    assert result.output.shape == (2, len(TEXTS), 32)


def test_token_ids_give_the_texts_trace_whichever_side_is_padded(tmp_path):
    folder = save(new_model("BertForMaskedLM"), tmp_path)
    for side in ("left", "right"):
        batch = tokenizer()(TEXTS, padding=True, padding_side=side, return_tensors="np")
        ids = np.where(batch["attention_mask"], batch["input_ids"], -1)
        torch.testing.assert_close(traced([folder], ids).hidden, traced([folder]).hidden)


@pytest.mark.parametrize("dtype", [torch.bfloat16, torch.float16])
@pytest.mark.parametrize("model_class", ["GPT2LMHeadModel", "LlamaForCausalLM", "BertModel"])
def test_half_precision_weights_stay_so_and_are_run_in_float32(tmp_path, monkeypatch, model_class, dtype):
    monkeypatch.setattr(arithmetic, "MAX_WIDENED", 100)
    monkeypatch.setattr(arithmetic, "MIN_ONEDNN_PRODUCTS", 2000)
    save(new_model(model_class).to(dtype), tmp_path / "base")
    model_class = getattr(transformers, model_class)
    base = model_class.from_pretrained(tmp_path / "base", dtype=torch.float32)
    configs = [peft.LoraConfig(r=2), peft.LoraConfig(r=2, use_dora=True)]
    folders = [tmp_path / "plain", tmp_path / "dora"]
    models = [
        save_adapter(base, tmp_path / "base", *pair, 3e-3) for pair in zip(configs, folders, strict=True)
    ]

    result, networks = traced(folders), opened(folders)

    for row, model in enumerate(models):
        assert_row(result, row, model, base, atol=3e-6)
        assert_weights(networks, row, model.merge_and_unload(), base)
    assert {parameter.dtype for each in resident._base.values() for parameter in each.model.parameters()} == {
        dtype
    }


def test_a_model_that_overflows_float16_is_sound_and_is_read_from_a_bin_file(tmp_path):
    model = new_model("LlamaForCausalLM")
    model.model.layers[0].mlp.up_proj.weight.data *= 300
    model.model.layers[0].mlp.down_proj.weight.data[0] *= 30_000
    save(model.half(), tmp_path)
    (tmp_path / "model.safetensors").unlink()
    torch.save(model.state_dict(), tmp_path / "pytorch_model.bin")
    result = traced([tmp_path])
    assert result.hidden.abs().max() > 65_504
    assert_row(result, 0, type(model).from_pretrained(tmp_path, dtype=torch.float32), atol=1e-2)


@pytest.mark.parametrize("model_class", ["ViTForImageClassification", "ResNetForImageClassification"])
def test_a_folder_of_images_goes_through_the_processor(tmp_path, model_class):
    model, processor = (
        new_model(model_class),
        transformers.ViTImageProcessorPil(size={"height": 8, "width": 8}),
    )
    processor.save_pretrained(save(model, tmp_path / "model"))
    (tmp_path / "images").mkdir()
    rng = np.random.default_rng(0)
    images = [Image.fromarray(rng.integers(256, size=(9 + size, 12, 3), dtype=np.uint8)) for size in range(3)]
    for index, image in enumerate(images):
        image.save(tmp_path / f"images/{index}.png")
    result = traced([tmp_path / "model"], tmp_path / "images")
    wanted = model(**processor(images, return_tensors="pt"), output_hidden_states=True)
    means = [states.mean((2, 3) if states.ndim == 4 else 1) for states in wanted.hidden_states[1:]]
    torch.testing.assert_close(result.output[0], wanted.logits)
    torch.testing.assert_close(result.hidden[0, :, :, 0], torch.cat(means, 1).T)


def assert_weights(networks, row, model, base):
    for name, change in zip(networks.architectures[row].tensors(), networks.tensors(row), strict=True):
        torch.testing.assert_close(change, model.get_parameter(name) - base.get_parameter(name), msg=name)


def test_a_fine_tune_is_read_as_its_difference_from_the_base(tmp_path):
    base = new_model()
    tuned = nudged(base, 0.02)
    folders, settings = (
        [save(tuned, tmp_path / "run/checkpoint-5", False)],
        {"base": save(base, tmp_path / "base")},
    )
    assert_row(traced(folders, **settings), 0, tuned, base)
    assert_row(traced(folders, **settings, subtract_base=False), 0, tuned)
    assert_weights(opened(folders, **settings), 0, tuned, base)


PLAIN = [
    {"r": 2, "target_modules": ["c_attn"]},
    {"r": 5, "lora_alpha": 3, "target_modules": "all-linear", "use_rslora": True},
    {
        "r": 1,
        "target_modules": ["c_fc"],
        "rank_pattern": {"h.1.mlp.c_fc": 3},
        "alpha_pattern": {"h.0.mlp.c_fc": 1},
    },
    {"r": 2, "target_modules": ["c_proj"], "layers_to_transform": [1], "bias": "lora_only"},
]
OTHERS = [
    peft.LoraConfig(r=2, target_modules=["c_attn"], use_dora=True, task_type="CAUSAL_LM"),
    peft.LoraConfig(
        r=2, target_modules=["c_attn"], bias="all", modules_to_save=["ln_f"], task_type="CAUSAL_LM"
    ),
    peft.LoraConfig(r=2, target_modules=["c_attn"], init_lora_weights="olora", task_type="CAUSAL_LM"),
    peft.IA3Config(task_type="CAUSAL_LM"),
    peft.PromptTuningConfig(num_virtual_tokens=3, task_type="CAUSAL_LM"),
]


def test_adapters_of_every_kind_share_a_base_and_equal_pefts_own(tmp_path, monkeypatch):
    base = new_model()
    save(base, tmp_path / "base")
    configs = [*OTHERS, *(peft.LoraConfig(task_type="CAUSAL_LM", **settings) for settings in PLAIN)]
    folders = [tmp_path / str(index) for index in range(len(configs))]
    models = [save_adapter(base, tmp_path / "base", *pair) for pair in zip(configs, folders, strict=True)]
    batch_sizes, run = [], responses._run
    monkeypatch.setattr(
        responses, "_run", lambda *given: batch_sizes.append(len(given[2].rows)) or run(*given)
    )

    result, networks = traced(folders), opened(folders)

    assert max(batch_sizes) == 2 * len(PLAIN)  # two of the texts have one length
    for row, model in enumerate(models):
        assert_row(result, row, model, base, atol=1e-4)
        if not model.active_peft_config.is_prompt_learning:
            assert_weights(networks, row, copy.deepcopy(model).merge_and_unload(), base)


@pytest.mark.parametrize("name", ["Bert", "DebertaV2"])  # which also projects a table of positions
def test_a_classifiers_adapters_bring_their_heads_to_a_bare_base(tmp_path, name):
    classifier = new_model(f"{name}ForSequenceClassification", num_labels=4)
    save(classifier.base_model, tmp_path / "base")
    targets = ["query", "dense"] if name == "Bert" else ["query_proj"]
    saved = ["pooler"] if name == "DebertaV2" else None
    configs = [
        peft.LoraConfig(r=rank, target_modules=targets, task_type="SEQ_CLS", modules_to_save=saved)
        for rank in (1, 4)
    ]
    models = [
        save_adapter(classifier, tmp_path / "base", config, tmp_path / str(config.r)) for config in configs
    ]
    result = traced([tmp_path / "1", tmp_path / "4"], subtract_base=False)
    assert {architecture.adapter for architecture in result.architectures} == {"lora"}
    for row, model in enumerate(models):
        assert_row(result, row, model, atol=1e-4)


def test_gradients_reach_soft_prompts_through_adapters_and_whole_models(tmp_path):
    base = new_model()
    save(base, tmp_path / "base")
    folders = [tmp_path / name for name in ("a", "b", "whole")]
    models = [
        save_adapter(base, tmp_path / "base", peft.LoraConfig(**settings), folder)
        for settings, folder in zip(PLAIN, folders[:2], strict=False)
    ]
    models.append(nudged(base, 0.05))
    save(models[-1], folders[-1])
    prompts, direction = (0.2 * torch.randn(3, 8, 16)).requires_grad_(), torch.randn(3, 32, 3)

    def hidden(model):
        return (
            torch.cat(model(inputs_embeds=prompts, output_hidden_states=True).hidden_states[1:], 2).mean(1).T
        )

    ours = trace(opened(folders, base=tmp_path / "base"), {"embeddings": prompts}, Capture()).hidden[..., 0]
    theirs = torch.stack([hidden(model) - hidden(base) for model in models])
    gradients = [torch.autograd.grad((result * direction).sum(), prompts)[0] for result in (ours, theirs)]
    torch.testing.assert_close(*gradients, atol=1e-4, rtol=1e-3)


def test_only_one_whole_model_is_open_at_a_time(tmp_path, monkeypatch):
    base = new_model("LlamaForCausalLM", intermediate_size=26)
    folders = [save(nudged(base, 0.01, seed), tmp_path / str(seed)) for seed in range(3)]
    networks = opened(folders, base=save(base, tmp_path / "base"))
    counts, run = [], responses._run
    del base

    def counting(*given):
        models = (model for model in gc.get_objects() if type(model) is transformers.LlamaForCausalLM)
        counts.append(sum(model.config.intermediate_size == 26 for model in models))
        return run(*given)

    gc.collect()
    monkeypatch.setattr(responses, "_run", counting)
    with torch.no_grad():
        trace(networks, {"token_ids": torch.tensor([[3, 4]])}, Capture())
    assert counts == [1] * 4
