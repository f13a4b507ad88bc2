"""The modules that sentence-transformers runs after the transformer, such as pooling and `Dense`."""

from pathlib import Path
from typing import Any, NamedTuple

import torch
from torch import Tensor, nn

from hiddenprobe.core.errors import Corrupt, Unreadable
from hiddenprobe.networks.families.huggingface.libraries import refusing
from hiddenprobe.networks.model_folders import SENTENCE_MODULES, peek, sentence_modules, transformer_of

# Each is the library's own class of that name. A folder's `type` is never imported.
MODULES = ("Pooling", "Dense", "Normalize", "LayerNorm", "Dropout", "WeightedLayerPooling")


class SentenceSettings(NamedTuple):
    prompt: str  # that is put before every text
    lowers_case: bool
    max_tokens: int  # or 0
    dimensions: int | None  # that an embedding is cut to


class SentenceHead(nn.Module):
    """From a transformer's result to the embeddings that `SentenceTransformer.encode` gives."""

    def __init__(self, folder: Path) -> None:
        super().__init__()
        from sentence_transformers.sentence_transformer import modules

        self.steps, self.dimensions = nn.Sequential(), settings_of(folder).dimensions
        for name, part in sentence_modules(folder)[1:]:
            with refusing(f"its module {part.name}"):
                module_class = getattr(modules, name.rpartition(".")[2])
                subfolder = str(part.relative_to(folder))
                self.steps.append(module_class.load(str(folder), subfolder=subfolder, local_files_only=True))
        if settings_of(folder).prompt and not all(
            getattr(step, "include_prompt", True) for step in self.steps
        ):
            raise Unreadable("unsupported", "its pooling leaves out a default prompt, which is not done here")
        self.float().eval().requires_grad_(False)

    def forward(self, result: Any, tokens: int) -> Tensor:
        states = result.last_hidden_state[:, -tokens:]
        features = {
            "token_embeddings": states,
            "attention_mask": states.new_ones(states.shape[:2], dtype=torch.int64),
            "all_layer_embeddings": result.hidden_states,
        }
        return self.to(states.device).steps(features)["sentence_embedding"][:, : self.dimensions]


def is_sentence_model(folder: Path) -> bool:
    """Return whether any module follows the transformer. Raise Unreadable if one cannot be run."""
    names = [name for name, _ in sentence_modules(folder)]
    if not names and (folder / SENTENCE_MODULES).exists():
        raise Corrupt(f"its {SENTENCE_MODULES} lists no modules")
    for position, name in enumerate(names):
        expected = MODULES if position else ("Transformer",)
        if not name.startswith("sentence_transformers.") or name.rpartition(".")[2] not in expected:
            raise Unreadable(
                "unsupported",
                f"its {SENTENCE_MODULES} has {name!a:.100}. Only a Transformer is run, and after it "
                f"{', '.join(MODULES)}. Export it to ONNX, for the family onnx",
            )
    return len(names) > 1


def settings_of(folder: Path) -> SentenceSettings:
    of_model = peek(folder / "config_sentence_transformers.json")
    of_transformer = peek(transformer_of(folder) / "sentence_bert_config.json")
    return SentenceSettings(
        str((of_model.get("prompts") or {}).get(of_model.get("default_prompt_name")) or ""),
        bool(of_transformer.get("do_lower_case")),
        int(of_transformer.get("max_seq_length") or 0),
        of_model.get("truncate_dim"),
    )
