"""Run one open model on probes, and reduce what it computes. The letters are those of `Trace`.

Probes of one length run together, so none is ever padded. A trace is then exact even for the models that
let padding leak through an attention mask.
"""

from collections.abc import Sequence
from contextlib import ExitStack
from typing import Any, NamedTuple

import torch
from torch import Tensor
from torch.nn import functional

from hiddenprobe.networks.families.huggingface.architecture import Head
from hiddenprobe.networks.families.huggingface.lora import LoraBatch

TOP_TOKENS, TOKEN_BUCKETS = 6, 24
# The tokens that go through a model at once. An image counts a token for each 16 x 16 pixels.
CPU_TOKENS, GPU_TOKENS = 2**10, 2**14


class Inputs(NamedTuple):
    """Probes of one shape, as an argument of a model."""

    rows: list[int]  # in the bank
    argument: str
    values: Tensor

    @property
    def tokens(self) -> int:
        """The tokens of one probe."""
        is_image = self.argument == "pixel_values"
        return max(1, self.values.shape[2:].numel() // 256) if is_image else self.values.shape[1]


class BlockResponses(NamedTuple):
    output: Tensor  # (B, N, C)
    blocks: list[Tensor]  # (B, N, width) for each block: its output's mean over tokens or pixels


def max_tokens(device: torch.device) -> int:
    return CPU_TOKENS if device.type == "cpu" else GPU_TOKENS


def respond(
    model: Any, head: Head, groups: Sequence[Inputs], adapters: LoraBatch | None = None
) -> BlockResponses:
    """Return the responses of `model`, or of each of the `adapters` on it."""
    copies, parts = adapters.size if adapters else 1, []
    for group in groups:
        for values in group.values.split(max(1, max_tokens(model.device) // (copies * group.tokens))):
            with ExitStack() as stack:
                if adapters:
                    stack.enter_context(adapters.applied(model, len(values)))
                results = _run(model, head, group.argument, torch.cat([values] * copies))
            parts.append([result.unflatten(0, (copies, -1)) for result in results])
    order = torch.tensor([row for group in groups for row in group.rows], device=model.device).argsort()
    output, *blocks = (torch.cat(results, 1)[:, order] for results in zip(*parts, strict=True))
    return BlockResponses(output, blocks)


def _run(model: Any, head: Head, argument: str, values: Tensor) -> list[Tensor]:
    """Return the output and each block's mean, with a row for each of `values`."""
    is_text, arguments = argument != "pixel_values", {argument: values}
    if values.is_floating_point():
        arguments[argument] = values.to(model.dtype)
    if is_text:
        arguments["attention_mask"] = torch.ones(values.shape[:2], dtype=torch.int64, device=values.device)

    def mean(states: Tensor) -> Tensor:
        if is_text:  # without the tokens that prompt tuning puts first
            return states[:, -values.shape[1] :].float().mean(1)
        return states.float().mean((2, 3) if states.ndim == 4 else 1)

    def one_position(states: Tensor) -> Tensor:
        return states[:, -1:] if head == "causal" else mean(states)[:, None].to(states.dtype)

    with ExitStack() as hooks:
        if head in ("causal", "masked") and (decoder := model.get_output_embeddings()) is not None:
            # The product with the vocabulary is linear, and costs too much to compute at every position.
            hook = decoder.register_forward_pre_hook(lambda _, inputs: (one_position(inputs[0]), *inputs[1:]))
            hooks.enter_context(hook)
        result = model(**arguments, output_hidden_states=True)
    blocks = [mean(states) for states in result.hidden_states[1:]]
    if head in ("causal", "masked"):
        output = summarise_logits(one_position(result.logits)[:, 0].float())
    elif head == "none":
        output = mean(result.last_hidden_state)
    else:
        output = mean(result.logits) if head == "token classes" else result.logits.float()
    return [output, *blocks]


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
