"""Tiny random Hugging Face models, tokenizers and adapters. Nothing is downloaded."""

import copy
import warnings

import peft
import torch
import transformers
from tokenizers import Tokenizer, models, pre_tokenizers

WORDS = ["[PAD]", "[UNK]", *"the a of to and in it is was on her will cat sat mat dog ran far . , ?".split()]  # noqa: SIM905
TEXTS = ["the cat sat on the mat .", "a dog", "it ran far", "the dog sat", "is it a cat ?"]
SIZES = {"hidden_size": 16, "num_hidden_layers": 2, "num_attention_heads": 2, "intermediate_size": 24}
TEXT = SIZES | {"vocab_size": 40, "max_position_embeddings": 32, "initializer_range": 0.2}
CONFIGS = {
    "GPT2": lambda: transformers.GPT2Config(
        vocab_size=40, n_embd=16, n_layer=2, n_head=2, n_positions=32, initializer_range=0.2, num_labels=3
    ),
    "Llama": lambda: transformers.LlamaConfig(**TEXT),
    "Bert": lambda: transformers.BertConfig(**TEXT, num_labels=3),
    "DebertaV2": lambda: transformers.DebertaV2Config(
        **TEXT, relative_attention=True, share_att_key=True, pos_att_type=["c2p", "p2c"]
    ),
    "ViT": lambda: transformers.ViTConfig(**SIZES, image_size=8, patch_size=4, initializer_range=0.2),
    "ResNet": lambda: transformers.ResNetConfig(embedding_size=4, hidden_sizes=[8, 12], depths=[1, 1]),
}
transformers.logging.disable_progress_bar()


def tokenizer():
    words = Tokenizer(models.WordLevel({word: index for index, word in enumerate(WORDS)}, "[UNK]"))
    words.pre_tokenizer = pre_tokenizers.Whitespace()
    return transformers.PreTrainedTokenizerFast(tokenizer_object=words, pad_token="[PAD]", unk_token="[UNK]")


def new_model(model_class="GPT2LMHeadModel", seed=0, **settings):
    config = next(make for prefix, make in CONFIGS.items() if model_class.startswith(prefix))()
    config.update(settings)
    torch.manual_seed(seed)
    return getattr(transformers, model_class)(config).eval()


def save(model, folder, with_tokenizer=True, **options):
    model.save_pretrained(folder, **options)
    if with_tokenizer and model.main_input_name == "input_ids":
        tokenizer().save_pretrained(folder)
    return folder


def nudged(model, size, seed=0):
    """Return a copy in which every tensor that would train has moved."""
    model = copy.deepcopy(model)
    generator = torch.Generator().manual_seed(seed)
    for parameter in model.parameters():
        if parameter.requires_grad:
            parameter.data += size * torch.randn(parameter.shape, generator=generator).to(parameter.dtype)
    return model


def save_adapter(base, base_folder, config, folder, size=0.2, seed=0):
    """Save an adapter with random weights, and return PEFT's model of it."""
    with warnings.catch_warnings(action="ignore"):
        torch.manual_seed(seed)
        model = nudged(peft.get_peft_model(copy.deepcopy(base), config), size, seed).eval()
        model.peft_config["default"].base_model_name_or_path = str(base_folder)
        model.save_pretrained(folder, save_embedding_layers=False)
    return model


def adapter_zoo(folder, count):
    """Write a base and LoRA adapters of mixed ranks and targets. Return how far each moved, by its folder."""
    base = new_model()
    save(base, folder / "base")
    sizes = {}
    for index in range(count):
        config = peft.LoraConfig(
            r=1 + index % 3, target_modules=["c_attn", "c_fc"][: 1 + index % 2], task_type="CAUSAL_LM"
        )
        path, size = folder / "adapters" / f"a{index:02d}", 0.01 * 1.12 ** (7 * index % count)
        save_adapter(base, folder / "base", config, path, size, index)
        sizes[path] = size
    return sizes
