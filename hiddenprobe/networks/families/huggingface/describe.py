"""Open a folder once, to check it and to record its architecture."""

import os
from contextlib import suppress
from pathlib import Path
from typing import Any

import torch
from torch import Tensor

from hiddenprobe.core.errors import Unreadable
from hiddenprobe.networks import model_folders
from hiddenprobe.networks.families.huggingface import adapters, bases, heads, hub, models, resident, sentences
from hiddenprobe.networks.families.huggingface.architecture import HuggingFaceArchitecture
from hiddenprobe.networks.families.huggingface.config import HuggingFaceConfig
from hiddenprobe.networks.families.huggingface.inputs import input_facts
from hiddenprobe.networks.families.huggingface.libraries import refusing
from hiddenprobe.networks.families.huggingface.responses import Inputs, OutputRule, respond
from hiddenprobe.networks.family import OpenedFolder
from hiddenprobe.networks.references import digest_of

_takes_soft_prompts: dict[type, bool] = {}  # by a model's class


def describe(name: str, config: HuggingFaceConfig) -> OpenedFolder:
    """Return the architecture and the reference of a folder or a Hub name, or raise Unreadable."""
    folder, path = hub.locate(name)
    is_sentence_model = sentences.is_sentence_model(folder)
    is_adapter = model_folders.is_adapter(model_folders.transformer_of(folder))
    with resident.lock:
        model, fields, warnings = (bases.open_adapter if is_adapter else bases.open_whole_model)(
            folder, config
        )
        # A Trainer may keep the tokenizer above its checkpoints.
        places = [path, *([os.path.dirname(path)] if folder.name.startswith("checkpoint-") else [])]
        places += [fields["base"].path] if "base" in fields else []
        facts = input_facts(model, places, config)
        output = OutputRule(heads.head_of(type(model).__name__, model.config))
        if is_sentence_model:
            output = OutputRule("sentence", sentences.SentenceHead(folder))
        has_more_blocks = is_adapter and adapters.base_blocks(folder)
        outputs, widths = _sizes(
            adapters.with_adapter(model, folder) if has_more_blocks else model, output, facts.blank
        )
        if "vocabulary" in facts.fields:
            fields["takes_soft_prompts"] = _can_take_soft_prompts(
                model, output, facts.fields["embedding_width"]
            )

    settings: dict[str, Any] = {
        "bytes": sum(map(os.path.getsize, model_folders.weight_files(folder))),
        "tokenizer": facts.preprocessor,
        "max_tokens": facts.max_tokens,
        "correction": _correction(folder, model, fields),
    }
    if place := facts.preprocessor:
        settings["preprocessor"] = digest_of(model_folders.preprocessor_files(hub.locate(place, False)[0]))
        if config.tokenizer or ("base" in fields and place == fields["base"].path):
            fields["shared_preprocessor"] = settings["preprocessor"]
    if is_sentence_model:
        prompt, lowers_case, longest, _ = sentences.settings_of(folder)
        settings |= {"prompt": prompt, "lowers_case": lowers_case, "max_tokens": longest or facts.max_tokens}
        settings["sentence_modules"] = digest_of(model_folders.sentence_files(folder))
    architecture = HuggingFaceArchitecture(
        model_class=type(model).__name__,
        head=output.head,
        outputs=outputs,
        block_widths=widths,
        state=tuple(bases.shapes_of(model).items()),
        subtracts_base="base" in fields and config.subtract_base is not False,
        **fields | facts.fields,
    )
    return OpenedFolder(architecture, hub.reference_to(folder, path, **settings), tuple(warnings))


def _sizes(model: Any, output: OutputRule, blank: Tensor) -> tuple[int, tuple[int, ...]]:
    """Return the model's number of outputs and its blocks' widths. A base runs once for all its adapters."""
    known = {} if output.sentence_head else vars(model).setdefault("_hiddenprobe_sizes", {})
    key = type(model), blank.shape
    if key not in known:
        with refusing("it fails on a blank input, and so"):
            outputs, blocks = respond(model, output, [Inputs([0], blank)])
        if not blocks:
            raise Unreadable(
                "unsupported", "it gives no hidden states. Export it to ONNX, for the family onnx"
            )
        known[key] = outputs.shape[2], tuple(block.shape[2] for block in blocks)
    return known[key]


def _can_take_soft_prompts(model: Any, output: OutputRule, width: int) -> bool:
    if type(model) not in _takes_soft_prompts:
        _takes_soft_prompts[type(model)] = False
        with suppress(Unreadable), refusing("it"):
            respond(model, output, [Inputs([0], torch.zeros(1, 1, width), are_embeddings=True)])
            _takes_soft_prompts[type(model)] = True
    return _takes_soft_prompts[type(model)]


def _correction(folder: Path, model: Any, fields: dict[str, Any]) -> str | None:
    """Return how its responses were wrong under `rules` 1, for the predictors that learned from those."""
    if not fields.get("adapter") and model_folders.has_adapter(folder):
        return "the model beside an adapter was ignored"
    if models.is_half_precision(model):
        return "models in half precision were run in that"
    if "base" in fields and resident.own_vocabulary(fields["base"]) not in (0, models.vocabulary_of(model)):
        return "added tokens changed the base's responses" if models.vocabulary_of(model) else None
    return None
