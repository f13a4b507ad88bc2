"""Trace a batch of folders: plain LoRA adapters together, and everything else one model at a time."""

import hashlib
from collections.abc import Iterator, Sequence
from contextlib import contextmanager, suppress
from functools import partial
from pathlib import Path
from typing import cast

import numpy as np
import torch
from torch import Tensor
from torch.utils.checkpoint import checkpoint

from hiddenprobe.core.errors import InputError, RunError, Unreadable, describe_error, is_out_of_memory
from hiddenprobe.networks.architecture_table import grouped
from hiddenprobe.networks.capture import Capture
from hiddenprobe.networks.families.huggingface import adapters, resident, sentences
from hiddenprobe.networks.families.huggingface.architecture import (
    ADAPTERS_AT_ONCE,
    SOFT_PROMPT_TOKENS,
    HuggingFaceArchitecture,
)
from hiddenprobe.networks.families.huggingface.hub import folder_of
from hiddenprobe.networks.families.huggingface.inputs import model_inputs, token_ids, tokenised_for
from hiddenprobe.networks.families.huggingface.libraries import quietly
from hiddenprobe.networks.families.huggingface.lora import LoraBatch, NotBatchable, layer_changes
from hiddenprobe.networks.families.huggingface.responses import (
    BlockResponses,
    Inputs,
    OutputRule,
    max_tokens,
    respond,
)
from hiddenprobe.networks.family import Bank, Routes
from hiddenprobe.networks.reference_batch import ReferenceBatch
from hiddenprobe.networks.references import Reference
from hiddenprobe.networks.trace import merge

MAX_LORA_BYTES = 256 * 2**20  # of the adapters that run together
_base_responses: dict[object, BlockResponses] = {}  # to the latest probes


def run(networks: ReferenceBatch, routes: Routes, capture: Capture) -> tuple[Tensor, Tensor]:
    """Return the outputs, and the mean of each block's output, less the base's where it is subtracted."""
    ((route, probes),) = routes.items()
    architectures = cast(Sequence[HuggingFaceArchitecture], networks.architectures)
    learns = torch.is_grad_enabled() and probes.requires_grad
    settings, inputs = [], dict[object, list[Inputs]]()
    for architecture, reference in zip(architectures, networks.references, strict=True):
        with _naming(reference):
            groups = model_inputs(architecture, reference, route, probes)
        key = _digest(groups) if route in ("text", "sounds") else ""
        inputs.setdefault(key, groups)
        # What the networks that share a base's run have in common.
        modules = reference.settings.get("sentence_modules") if architecture.head == "sentence" else None
        settings.append(
            (key, architecture.base, resident.kind_of(architecture), architecture.subtracts_base, modules)
        )

    parts = []
    for (key, *_), rows in grouped(range(len(networks)), settings.__getitem__).items():
        first, groups = architectures[rows[0]], inputs[key]
        base = None
        if first.subtracts_base and not capture.predictions:
            with _naming(networks.references[rows[0]]):
                base = _respond_as_base(first, groups, learns)
            if not learns and not any(architecture.adapter for architecture in architectures):
                resident.release_base()
        chunks = list(_chunks(rows, networks, groups, learns))
        for chunk in chunks:
            references = [networks.references[row] for row in chunk]
            respond_chunk = partial(_respond, architectures[chunk[0]], references, groups, learns, capture)
            # Running a chunk again in the backward pass keeps only one chunk's models and states in memory.
            output, blocks = (
                checkpoint(lambda _, function=respond_chunk: function(), probes, use_reentrant=False)
                if learns and len(chunks) > 1
                else respond_chunk()
            )
            if base:
                output, blocks = _less(BlockResponses(output, blocks), base, references[0])
            kept = [block for depth, block in enumerate(blocks) if capture.keeps(depth, len(blocks))]
            parts.append((chunk, output, torch.cat([output[..., :0], *kept], 2).mT[..., None]))
    return merge(parts)


def _less(own: BlockResponses, base: BlockResponses, reference: Reference) -> BlockResponses:
    """Return the differences. A head that the base lacks counts as zero there."""
    of_base = base.blocks
    if len(own.blocks) != len(of_base):
        of_base = [of_base[block] for block in adapters.base_blocks(folder_of(reference)) or ()]
    output = own.output - base.output if own.output.shape[2] == base.output.shape[2] else own.output
    return BlockResponses(output, [block - other for block, other in zip(own.blocks, of_base, strict=True)])


def _chunks(
    rows: list[int], networks: ReferenceBatch, groups: list[Inputs], learns: bool
) -> Iterator[list[int]]:
    """Yield the rows that run together."""
    most = ADAPTERS_AT_ONCE
    if learns:
        tokens = sum(group.tokens * len(group.rows) for group in groups)
        most = max(1, 4 * max_tokens(networks.values.device) // tokens)
    chunk, size = list[int](), 0
    for row in rows:
        if cast(HuggingFaceArchitecture, networks.architectures[row]).adapter != "lora":
            yield [row]
            continue
        chunk.append(row)
        size += networks.references[row].settings["bytes"]
        if len(chunk) == most or size >= MAX_LORA_BYTES:
            yield chunk
            chunk, size = [], 0
    if chunk:
        yield chunk


def _respond(
    architecture: HuggingFaceArchitecture,
    references: list[Reference],
    groups: list[Inputs],
    learns: bool,
    capture: Capture,
) -> BlockResponses:
    kind, device = resident.kind_of(architecture), groups[0].values.device
    with _naming(references[0]):
        folders = list(map(folder_of, references))
        scores_probe = capture.predictions and architecture.predicts == "likelihoods"
        output = _output_of(architecture, folders[0])._replace(scores_probe=scores_probe)
        if not architecture.adapter:
            return respond(
                resident.whole_model(references[0], kind, device, keep=learns).model, output, groups
            )
        assert architecture.base
        base = resident.base(architecture.base, kind, device).model
        if architecture.adapter != "lora":
            return respond(adapters.with_adapter(base, folders[0]), output, groups)
        changes = [
            layer_changes(adapters.read_adapter_settings(folder), adapters.read_adapter_tensors(folder), base)
            for folder in folders
        ]
        with suppress(NotBatchable):
            return respond(base, output, groups, LoraBatch(changes))
        outputs, blocks = zip(
            *(respond(base, output, groups, LoraBatch([one])) for one in changes), strict=True
        )
        return BlockResponses(
            torch.cat(outputs), [torch.cat(of_block) for of_block in zip(*blocks, strict=True)]
        )


def _output_of(architecture: HuggingFaceArchitecture, folder: Path) -> OutputRule:
    if architecture.head != "sentence":
        return OutputRule(architecture.head)
    return (
        OutputRule("sentence", sentences.SentenceHead(folder))
        if sentences.is_sentence_model(folder)
        else OutputRule("none")
    )


def _respond_as_base(
    architecture: HuggingFaceArchitecture, groups: list[Inputs], learns: bool
) -> BlockResponses:
    """Return the responses of the base as it is. It can read an added token, but never predicts one."""
    base, kind, device = architecture.base, resident.kind_of(architecture), groups[0].values.device
    assert base
    own_vocabulary = resident.own_vocabulary(base) if kind.vocabulary else 0
    kind = kind._replace(vocabulary=max(kind.vocabulary, own_vocabulary))

    def run_base() -> BlockResponses:
        output = _output_of(architecture, folder_of(base))._replace(vocabulary=own_vocabulary or None)
        return respond(resident.base(base, kind, device).model, output, groups)

    if learns:
        return run_base()
    key = base, kind, device, architecture.head, _digest(groups)
    if key not in _base_responses:
        _base_responses.clear()
        _base_responses[key] = run_base()
    return _base_responses[key]


def _digest(groups: list[Inputs]) -> str:
    digest = hashlib.sha256()
    for rows, values, _ in groups:
        digest.update(repr((rows, values.shape)).encode() + values.detach().cpu().numpy().tobytes())
    return digest.hexdigest()


def check_probes(architecture: HuggingFaceArchitecture, reference: Reference, bank: Bank) -> list[str]:
    """Raise InputError if the model cannot read the bank. Return a warning if a predictor needs a refit."""
    ((route, probes),) = bank.items()
    correction = reference.settings.get("correction")
    with _naming(reference):
        if route != "sounds":  # which any model takes
            model_inputs(architecture, reference, route, torch.from_numpy(probes))
        if route == "text" and tokenised_for(architecture, reference, probes).brings_start_token:
            correction = "prompts with a start token were given a second one"
    if architecture.rules > 1 or not correction:
        return []
    return [
        f"a refit is due, since the predictor learned from wrong responses ({correction}), "
        "and these get the right ones"
    ]


@contextmanager
def _naming(reference: Reference) -> Iterator[None]:
    """Hold the open models, and name the checkpoint in any error but a lack of memory."""
    try:
        with resident.lock, quietly():
            yield
    except Unreadable as error:
        raise InputError(f"{reference.path}: {error}.") from None
    except (ValueError, RuntimeError, TypeError, LookupError, AttributeError) as error:
        if isinstance(error, InputError | RunError) or is_out_of_memory(error):
            raise
        raise RunError(f"{reference.path} fails on the probes ({describe_error(error)}).") from error


@torch.no_grad()
def as_soft_prompts(networks: ReferenceBatch, bank: Bank) -> Bank:
    """Return the embeddings of the probes' tokens, repeated or cut to a soft prompt's length."""
    architecture, reference = cast(HuggingFaceArchitecture, networks.architectures[0]), networks.references[0]
    ((route, probes),) = bank.items()
    with _naming(reference):
        ids = [
            np.resize(probe, SOFT_PROMPT_TOKENS)
            for probe in token_ids(architecture, reference, route, probes)
        ]
        opened = resident.base(
            architecture.base or reference, resident.kind_of(architecture), torch.device("cpu")
        )
        return {
            "embeddings": opened.model.get_input_embeddings()(torch.tensor(np.stack(ids))).float().numpy()
        }
