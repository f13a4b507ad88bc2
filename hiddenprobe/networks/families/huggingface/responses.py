"""Run one open model on probes, and reduce what it computes. The letters are those of `Trace`.

Probes of one length run together, so none is ever padded. A trace is then exact even for the models that
let padding leak through an attention mask.
"""

import re
from collections.abc import Callable, Iterator, Sequence
from contextlib import ExitStack, nullcontext
from typing import Any, NamedTuple

import numpy as np
import peft
import torch
from torch import Tensor
from torch.nn import functional

from hiddenprobe.networks.families.huggingface import heads
from hiddenprobe.networks.families.huggingface.architecture import Head
from hiddenprobe.networks.families.huggingface.arithmetic import Float32Arithmetic
from hiddenprobe.networks.families.huggingface.lora import LoraBatch

TOP_TOKENS, TOKEN_BUCKETS = 6, 24
# The tokens that go through a model at once. Any other input counts a token for each 16 x 16 numbers.
CPU_TOKENS, GPU_TOKENS = 2**10, 2**14
SECOND_INPUT_TOKENS = 4  # that a decoder reads, or the text tower of a model like CLIP
# The parts of a model's result that are no prediction of its head.
NO_PREDICTION = re.compile("hidden_state|attention|loss|logits_per_|pooler|feature")


class Inputs(NamedTuple):
    """Probes of one shape."""

    rows: list[int]  # in the bank
    values: Tensor
    are_embeddings: bool = False  # soft prompts, in place of the model's main input

    @property
    def tokens(self) -> int:
        """The tokens of one probe."""
        if self.are_embeddings or not self.values.is_floating_point():
            return self.values.shape[1]
        return max(1, self.values.shape[-2 if self.values.ndim > 2 else -1 :].numel() // 256)


class OutputRule(NamedTuple):
    """How a model's result becomes its output."""

    head: Head
    sentence_head: Callable[[Any, int], Tensor] | None = None
    vocabulary: int | None = None  # the logits that count. A base may have been given room for more.
    scores_probe: bool = False  # whether a causal model gives the likelihood of the probe itself


class BlockResponses(NamedTuple):
    output: Tensor  # (B, N, C)
    blocks: list[Tensor]  # (B, N, width) for each block: its output's mean over tokens or pixels


def max_tokens(device: torch.device) -> int:
    return CPU_TOKENS if device.type == "cpu" else GPU_TOKENS


def respond(
    model: Any, output: OutputRule, groups: Sequence[Inputs], adapters: LoraBatch | None = None
) -> BlockResponses:
    """Return the responses of `model`, or of each of the `adapters` on it."""
    copies, parts = adapters.size if adapters else 1, []
    for rows, values, are_embeddings in groups:
        step = max(1, max_tokens(model.device) // (copies * Inputs(rows, values, are_embeddings).tokens))
        for start in range(0, len(rows), step):
            chunk = values[start : start + step]
            inputs = Inputs(rows[start : start + step] * copies, torch.cat([chunk] * copies), are_embeddings)
            with adapters.applied(model, len(chunk)) if adapters else nullcontext():
                results = _run(model, output, inputs)
            parts.append([result.unflatten(0, (copies, -1)) for result in results])
    order = torch.tensor([row for group in groups for row in group.rows], device=model.device).argsort()
    outputs, *blocks = (torch.cat(results, 1)[:, order] for results in zip(*parts, strict=True))
    return BlockResponses(outputs, blocks)


def _run(model: Any, output: OutputRule, inputs: Inputs) -> list[Tensor]:
    """Return the output and each block's mean, with a row for each of the inputs."""
    plain = model.get_base_model() if isinstance(model, peft.PeftModel) else model
    arguments = _arguments(plain, output.head, inputs)
    is_text = "attention_mask" in arguments
    # Prompt tuning puts tokens of its own first.
    own = slice(-inputs.values.shape[1] if is_text else 0, None)

    def one_position(states: Tensor) -> Tensor:
        return states[:, -1:] if output.head == "causal" else states[:, own].mean(1, keepdim=True)

    with ExitStack() as context:
        context.enter_context(Float32Arithmetic())
        reads_one_position = output.head in ("causal", "masked") and not output.scores_probe
        if reads_one_position and (decoder := plain.get_output_embeddings()) is not None:
            # The product with the vocabulary is linear, and costs too much to compute at every position.
            hook = decoder.register_forward_pre_hook(lambda _, given: (one_position(given[0]), *given[1:]))
            context.enter_context(hook)
        # PEFT's wrappers pass on only the arguments of texts.
        result = (model if is_text else plain)(**arguments, output_hidden_states=True)

    blocks = list(_block_means(result, own))
    if output.scores_probe:
        return [_likelihoods(result.logits[:, own], inputs.values), *blocks]
    if output.head in ("causal", "masked", "seq2seq"):
        logits = result.logits if output.head == "seq2seq" else one_position(result.logits)
        return [summarise_logits(logits[:, 0, : output.vocabulary]), *blocks]
    if output.sentence_head:
        return [output.sentence_head(result, inputs.values.shape[1]), *blocks]
    if output.head == "span":
        logits = torch.stack([result.start_logits, result.end_logits], 2)[:, own]
        return [torch.cat([logits.mean(1), logits.amax(1), logits[:, 0]], 1), *blocks]
    predictions = [
        _mean(tensor, own)
        for name, tensor in result.items()
        if isinstance(tensor, Tensor) and tensor.is_floating_point() and not NO_PREDICTION.search(name)
    ]
    if output.head == "none" or not predictions:
        states = result.get("last_hidden_state", result.get("pooler_output"))
        return [_mean(states, slice(None) if "decoder_hidden_states" in result else own), *blocks]
    if output.head != "other":
        return [_mean(result.logits, own), *blocks]
    vocabulary = getattr(plain.config, "vocab_size", None) if is_text else None
    summaries = [
        summarise_logits(each[:, : output.vocabulary]) if each.shape[1] == vocabulary else each
        for each in predictions
    ]
    return [torch.cat(summaries, 1), *blocks]


def _likelihoods(logits: Tensor, ids: Tensor) -> Tensor:
    """Return (N, 2): the log-likelihood of each probe's tokens after its first, and their number."""
    losses = torch.stack(
        [
            functional.cross_entropy(own[:-1], tokens[1:], reduction="sum")
            for own, tokens in zip(logits, ids, strict=True)
        ]
    )
    return torch.stack([-losses, torch.full_like(losses, ids.shape[1] - 1)], 1)


def _arguments(model: Any, head: Head, inputs: Inputs) -> dict[str, Tensor]:
    name, class_name = heads.main_argument(model), type(model).__name__
    values, config = inputs.values, model.config
    arguments = {"inputs_embeds" if inputs.are_embeddings else name: values}
    if name == "input_ids":
        arguments["attention_mask"] = torch.ones(values.shape[:2], dtype=torch.int64, device=values.device)
    if head == "choice":
        return {key: value[:, None] for key, value in arguments.items()}
    # Under a head for classes or spans, a decoder reads the probe itself.
    if heads.has_decoder(class_name, config) and head in ("seq2seq", "none"):
        tokens = _decoder_tokens(model)
        arguments["decoder_input_ids"] = torch.tensor([tokens] * len(values), device=values.device)
    elif name == "pixel_values" and "input_ids" in heads.arguments_of(class_name):
        captions = [_caption(config.get_text_config(), row) for row in inputs.rows]
        arguments["input_ids"] = torch.tensor(captions, device=values.device)
    return arguments


def _decoder_tokens(model: Any) -> list[int]:
    """Return the token that a decoder starts from, and a few fixed ones, so that its attention is used."""
    configs = (
        model.config,
        getattr(model, "generation_config", None),
        getattr(model.config, "decoder", None),
    )
    names = ("decoder_start_token_id", "bos_token_id", "pad_token_id")
    starts = (getattr(config, name, None) for name in names for config in configs)
    return [next((start for start in starts if start is not None), 0), *range(10, 9 + SECOND_INPUT_TOKENS)]


def _caption(config: Any, row: int) -> list[int]:
    """Return the tokens that go with the image in this row of the bank. They end as a text does."""
    end = config.eos_token_id if isinstance(config.eos_token_id, int) else config.vocab_size
    tokens = np.random.default_rng(row).integers(config.vocab_size - 1, size=SECOND_INPUT_TOKENS - 1)
    return [*tokens.tolist(), min(end, config.vocab_size - 1)]


def _block_means(result: Any, own: slice) -> Iterator[Tensor]:
    """Yield them for each stack of blocks, such as an encoder and then a decoder, without its embedding."""
    for name in ("vision_model_output", "text_model_output"):
        if name in result:
            yield from _block_means(result[name], own)
    for name in ("hidden_states", "encoder_hidden_states", "decoder_hidden_states"):
        stack = result.get(name) or ()
        for states in stack[1:] or stack:
            yield _mean(states, slice(None) if name == "decoder_hidden_states" else own)


def _mean(states: Tensor, positions: slice) -> Tensor:
    """Return (N, width), from that, from (N, positions, width) or from (N, width, height, breadth)."""
    if states.ndim <= 2:
        return states.reshape(len(states), -1)
    return states[:, positions].mean(1) if states.ndim == 3 else states.flatten(2).mean(2)


def summarise_logits(logits: Tensor) -> Tensor:
    """Map (N, vocabulary) to (N, 32).

    The numbers are the entropy, the logits' standard deviation, the six highest log-probabilities, and the
    probability of each remainder of a token's id by 24. The last tell which tokens are likely.
    """
    log_probabilities = logits.log_softmax(1).clamp(min=-1e4)
    probabilities = log_probabilities.exp()
    entropy = -(probabilities * log_probabilities).sum(1, keepdim=True)
    spread = (log_probabilities.var(1, keepdim=True) + 1e-12).sqrt()
    buckets = functional.pad(probabilities, (0, -logits.shape[1] % TOKEN_BUCKETS)).unflatten(
        1, (-1, TOKEN_BUCKETS)
    )
    return torch.cat([entropy, spread, log_probabilities.topk(TOP_TOKENS).values, buckets.sum(1)], 1)
