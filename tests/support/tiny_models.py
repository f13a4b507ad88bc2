"""Tiny random Hugging Face models, tokenizers and adapters. Nothing is downloaded."""

import copy
import json
import warnings

import peft
import safetensors.torch
import torch
import transformers
from tokenizers import Tokenizer, models, pre_tokenizers

from hiddenprobe.api.networks import read
from hiddenprobe.io.batches import batch_of
from hiddenprobe.networks.capture import Capture
from hiddenprobe.networks.forward import trace
from hiddenprobe.networks.registry import parse_config
from hiddenprobe.probes.banks import make_bank
from hiddenprobe.zoo.tracer import routes_on

WORDS = ["[PAD]", "[UNK]", *"the a of to and in it is was on her will cat sat mat dog ran far . , ?".split()]  # noqa: SIM905
TEXTS = ["the cat sat on the mat .", "a dog", "it ran far", "the dog sat", "is it a cat ?"]
SIZES = {"hidden_size": 16, "num_hidden_layers": 2, "num_attention_heads": 2, "intermediate_size": 24}
TEXT = SIZES | {"vocab_size": 40, "max_position_embeddings": 32, "initializer_range": 0.2}
TWO_STACKS = {"vocab_size": 40, "d_model": 16, "init_std": 0.2} | {
    f"{stack}_{key}": value
    for stack in ("encoder", "decoder")
    for key, value in (("layers", 2), ("attention_heads", 2), ("ffn_dim", 24))
}
CONFIGS = {
    "GPT2": lambda: transformers.GPT2Config(
        vocab_size=40, n_embd=16, n_layer=2, n_head=2, n_positions=32, initializer_range=0.2, num_labels=3
    ),
    "Llama": lambda: transformers.LlamaConfig(**TEXT),
    "Bert": lambda: transformers.BertConfig(**TEXT, num_labels=3),
    "DebertaV2": lambda: transformers.DebertaV2Config(
        **TEXT, relative_attention=True, share_att_key=True, pos_att_type=["c2p", "p2c"]
    ),
    "Roberta": lambda: transformers.RobertaConfig(**TEXT),
    "Gemma": lambda: transformers.GemmaConfig(**TEXT, num_key_value_heads=2, head_dim=8),
    "T5": lambda: transformers.T5Config(
        vocab_size=40, d_model=16, d_kv=8, d_ff=24, num_layers=2, num_heads=2, decoder_start_token_id=0
    ),
    "Bart": lambda: transformers.BartConfig(**TWO_STACKS, max_position_embeddings=32, eos_token_id=20),
    "Whisper": lambda: transformers.WhisperConfig(
        **TWO_STACKS,
        **dict.fromkeys(("pad_token_id", "bos_token_id", "eos_token_id", "decoder_start_token_id"), 1),
        num_mel_bins=8,
        max_source_positions=100,
    ),
    "Wav2Vec2": lambda: transformers.Wav2Vec2Config(
        **SIZES, conv_dim=(8, 8), conv_stride=(40, 20), conv_kernel=(40, 20), num_conv_pos_embeddings=16
    ),
    "CLIP": lambda: transformers.CLIPConfig(
        text_config=TEXT | {"bos_token_id": 0, "eos_token_id": 39},
        vision_config=SIZES | {"image_size": 8, "patch_size": 4},
        projection_dim=6,
    ),
    "Yolos": lambda: transformers.YolosConfig(
        **SIZES, image_size=[8, 8], patch_size=4, num_detection_tokens=3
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
        model.save_pretrained(folder)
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


def opened(folders, **settings):
    config = parse_config({"family": "huggingface", **settings})
    return batch_of([read(folder, str(folder), config) for folder in folders])


@torch.no_grad()
def traced(folders, probes=TEXTS, **settings):
    networks = opened(folders, **settings)
    return trace(networks, routes_on(make_bank(probes, networks.architectures[0], None)[0], "cpu"), Capture())


def edit(file, **changes):
    file.write_text(json.dumps(json.loads(file.read_text()) | changes))


def rewrite(file, change):
    tensors = {name: tensor.clone() for name, tensor in safetensors.torch.load_file(file).items()}
    safetensors.torch.save_file(change(tensors), file, {"format": "pt"})
