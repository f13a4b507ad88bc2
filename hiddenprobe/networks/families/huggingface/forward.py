"""Trace a batch of folders: plain LoRA adapters together, and everything else one model at a time."""

import hashlib
from collections.abc import Iterator, Sequence
from contextlib import contextmanager, suppress
from functools import partial
from typing import cast

import numpy as np
import torch
from torch import Tensor
from torch.utils.checkpoint import checkpoint

from hiddenprobe.core.errors import InputError, RunError, Unreadable, describe_error, is_out_of_memory
from hiddenprobe.networks.architecture_table import grouped
from hiddenprobe.networks.capture import Capture
from hiddenprobe.networks.families.huggingface import resident
from hiddenprobe.networks.families.huggingface.adapters import (
    read_adapter_settings,
    read_adapter_tensors,
    with_adapter,
)
from hiddenprobe.networks.families.huggingface.architecture import (
    ADAPTERS_AT_ONCE,
    SOFT_PROMPT_TOKENS,
    HuggingFaceArchitecture,
)
from hiddenprobe.networks.families.huggingface.lora import LoraBatch, NotBatchable, layer_changes
from hiddenprobe.networks.families.huggingface.models import folder_of, quietly
from hiddenprobe.networks.families.huggingface.preprocessors import token_ids
from hiddenprobe.networks.families.huggingface.probes import NO_TOKENIZER, texts_of
from hiddenprobe.networks.families.huggingface.responses import BlockResponses, Inputs, max_tokens, respond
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
    inputs = []
    for architecture, reference in zip(architectures, networks.references, strict=True):
        with _naming(reference):
            inputs.append(_model_inputs(architecture, reference, route, probes))

    def setting(row: int) -> tuple[object, ...]:
        """Return what the networks that share a base's run have in common."""
        architecture = architectures[row]
        tokens = _digest(inputs[row]) if route == "text" else ""
        return architecture.base, resident.kind_of(architecture), architecture.subtracts_base, tokens

    parts = []
    for rows in grouped(range(len(networks)), setting).values():
        first, groups = architectures[rows[0]], inputs[rows[0]]
        base = None
        if first.subtracts_base:
            with _naming(networks.references[rows[0]]):
                base = _respond_as_base(first, groups, learns)
            if not learns and not any(architecture.adapter for architecture in architectures):
                resident.release_base()
        chunks = list(_chunks(rows, networks, groups, learns))
        for chunk in chunks:
            references = [networks.references[row] for row in chunk]
            respond_chunk = partial(_respond, architectures[chunk[0]], references, groups, learns)
            # Running a chunk again in the backward pass keeps only one chunk's models and states in memory.
            output, blocks = (
                checkpoint(lambda _, function=respond_chunk: function(), probes, use_reentrant=False)
                if learns and len(chunks) > 1
                else respond_chunk()
            )
            if base:
                output = output - base.output
                blocks = [block - of_base for block, of_base in zip(blocks, base.blocks, strict=True)]
            kept = [block for depth, block in enumerate(blocks) if capture.keeps(depth, len(blocks))]
            parts.append((chunk, output, torch.cat([output[..., :0], *kept], 2).mT[..., None]))
    return merge(parts)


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
    architecture: HuggingFaceArchitecture, references: list[Reference], groups: list[Inputs], learns: bool
) -> BlockResponses:
    kind, device, head = resident.kind_of(architecture), groups[0].values.device, architecture.head
    with _naming(references[0]):
        if not architecture.adapter:
            return respond(resident.whole_model(references[0], kind, device, keep=learns).model, head, groups)
        assert architecture.base
        base, folders = resident.base(architecture.base, kind, device).model, list(map(folder_of, references))
        if architecture.adapter != "lora":
            return respond(with_adapter(base, folders[0]), head, groups)
        adapters = [
            layer_changes(read_adapter_settings(folder), read_adapter_tensors(folder), base)
            for folder in folders
        ]
        with suppress(NotBatchable):
            return respond(base, head, groups, LoraBatch(adapters))
        outputs, blocks = zip(
            *(respond(base, head, groups, LoraBatch([one])) for one in adapters), strict=True
        )
        return BlockResponses(
            torch.cat(outputs), [torch.cat(of_block) for of_block in zip(*blocks, strict=True)]
        )


def _respond_as_base(
    architecture: HuggingFaceArchitecture, groups: list[Inputs], learns: bool
) -> BlockResponses:
    assert architecture.base
    model = architecture.base, resident.kind_of(architecture), groups[0].values.device
    if learns:
        return respond(resident.base(*model).model, architecture.head, groups)
    key = *model, _digest(groups)
    if key not in _base_responses:
        _base_responses.clear()
        _base_responses[key] = respond(resident.base(*model).model, architecture.head, groups)
    return _base_responses[key]


def _digest(groups: list[Inputs]) -> str:
    digest = hashlib.sha256()
    for rows, _, values in groups:
        digest.update(repr((rows, values.shape)).encode() + values.detach().cpu().numpy().tobytes())
    return digest.hexdigest()


def _model_inputs(
    architecture: HuggingFaceArchitecture, reference: Reference, route: str, probes: Tensor
) -> list[Inputs]:
    if route == "input":
        return [Inputs(list(range(len(probes))), "pixel_values", probes)]
    if route == "embeddings":
        if probes.shape[2] != architecture.embedding_width:
            raise InputError(
                f"{reference.path} has embeddings of width {architecture.embedding_width}, and the soft "
                f"prompts {probes.shape[2]}. For models of several widths, use a cached method."
            )
        return [Inputs(list(range(len(probes))), "inputs_embeds", probes)]
    ids = _ids(architecture, reference, route, probes.cpu().numpy())
    return [
        Inputs(rows, "input_ids", torch.tensor([ids[row] for row in rows], device=probes.device))
        for rows in grouped(range(len(ids)), lambda row: len(ids[row])).values()
    ]


def _ids(
    architecture: HuggingFaceArchitecture, reference: Reference, route: str, probes: np.ndarray
) -> list[list[int]]:
    if route == "token_ids":
        ids = [row[row >= 0].tolist() for row in probes]
    elif tokenizer := reference.settings.get("tokenizer"):
        ids = token_ids(tokenizer, texts_of(probes), reference.settings.get("preprocessor"))
    else:
        raise InputError(f"{reference.path}: {NO_TOKENIZER}.")
    longest = reference.settings.get("max_tokens") or np.inf
    for number, probe in enumerate(ids, 1):
        if not 0 < len(probe) <= longest:
            raise InputError(
                f"probe {number} has {len(probe):,} tokens, and {reference.path} takes 1 to {longest:,}."
            )
        if max(probe) >= architecture.vocabulary:
            raise InputError(
                f"probe {number} has the id {max(probe)}, but {reference.path} has "
                f"{architecture.vocabulary:,} tokens. Is the tokenizer its own?"
            )
    return ids


@contextmanager
def _naming(reference: Reference) -> Iterator[None]:
    """Hold the open models, and name the checkpoint in any error but a lack of memory."""
    try:
        with resident.lock, quietly():
            yield
    except Unreadable as error:
        raise InputError(f"{reference.path}: {error}.") from None
    except (ValueError, RuntimeError, TypeError, IndexError, AttributeError) as error:
        if isinstance(error, InputError | RunError) or is_out_of_memory(error):
            raise
        raise RunError(f"{reference.path} fails on the probes ({describe_error(error)}).") from error


@torch.no_grad()
def as_soft_prompts(networks: ReferenceBatch, bank: Bank) -> Bank:
    """Return the embeddings of the probes' tokens, repeated or cut to a soft prompt's length."""
    architecture, reference = cast(HuggingFaceArchitecture, networks.architectures[0]), networks.references[0]
    ((route, probes),) = bank.items()
    with _naming(reference):
        ids = [np.resize(probe, SOFT_PROMPT_TOKENS) for probe in _ids(architecture, reference, route, probes)]
        opened = resident.base(
            architecture.base or reference, resident.kind_of(architecture), torch.device("cpu")
        )
        return {
            "embeddings": opened.model.get_input_embeddings()(torch.tensor(np.stack(ids))).float().numpy()
        }
