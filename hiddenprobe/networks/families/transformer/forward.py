"""Transformers of one architecture, as stacked matrices.

Dimension letters are those of `Trace`. States are (B, N, tokens, width).
"""

from collections.abc import Iterator, Mapping, Sequence
from functools import partial

import torch
from torch import Tensor
from torch.nn import functional

from hiddenprobe.kernels.chunking import in_chunks
from hiddenprobe.networks.capture import Capture
from hiddenprobe.networks.families.transformer.architecture import TransformerArchitecture
from hiddenprobe.networks.reductions import moments

Tensors = Mapping[str, Tensor]
MAX_SEQUENCES = 2**15  # CUDA's fused attention gives each one a row of its grid, which has 65,535


def _linear(states: Tensor, weight: Tensor, bias: Tensor | None = None) -> Tensor:
    rows = states.flatten(1, -2)
    mapped = torch.bmm(rows, weight.mT) if bias is None else torch.baddbmm(bias[:, None], rows, weight.mT)
    return mapped.view(*states.shape[:-1], -1)


def _named_linear(states: Tensor, tensors: Tensors, name: str) -> Tensor:
    return _linear(states, tensors[f"{name}.weight"].flatten(2), tensors[f"{name}.bias"])


def _normalised(states: Tensor) -> Tensor:
    return functional.layer_norm(states, states.shape[-1:])


def _attend(query: Tensor, key: Tensor, value: Tensor) -> Tensor:
    if len(query) <= MAX_SEQUENCES:
        return functional.scaled_dot_product_attention(query, key, value)
    parts = zip(*(tensor.split(MAX_SEQUENCES) for tensor in (query, key, value)), strict=True)
    return torch.cat([functional.scaled_dot_product_attention(*part) for part in parts])


def embed(network: TransformerArchitecture, tensors: Tensors, images: Tensor) -> Tensor:
    """Turn (B or 1, N, channels, H, W) images into states, with patches in row-major order."""
    patch_size = network.patch or 1
    windows = images.unfold(3, patch_size, patch_size).unfold(4, patch_size, patch_size)
    patches = windows.permute(0, 1, 3, 4, 2, 5, 6)
    position = tensors["embedding.position"]
    patches = patches.flatten(4).flatten(2, 3).expand(len(position), -1, -1, -1)
    return _named_linear(patches, tensors, "embedding") + position[:, None]


def hidden_states(network: TransformerArchitecture, tensors: Tensors, states: Tensor) -> Iterator[Tensor]:
    """Yield each block's output, and then the final normalised states."""
    for block in (f"blocks.{index}" for index in range(network.blocks)):
        normalised = _normalised(states)
        projected = (_linear(normalised, tensors[f"{block}.{name}"]) for name in ("query", "key", "value"))
        heads = (part.flatten(0, 1).unflatten(2, (network.heads, -1)).transpose(1, 2) for part in projected)
        attended = _attend(*heads).transpose(1, 2).reshape(states.shape)
        normalised = _normalised(_linear(attended, tensors[f"{block}.mix"]))
        widened = _named_linear(normalised, tensors, f"{block}.fc1").relu_()
        states = _named_linear(widened, tensors, f"{block}.fc2")
        yield states
    yield _normalised(states)


def logits(tensors: Tensors, final: Tensor) -> Tensor:
    """Average the final states over tokens, and apply the two-layer head."""
    return _named_linear(_named_linear(final.mean(2), tensors, "head.fc1").relu(), tensors, "head.fc2")


def run(
    network: TransformerArchitecture, stacked: Sequence[Tensor], routes: Tensors, capture: Capture
) -> tuple[Tensor, Tensor]:
    """Return the outputs and hidden responses. R runs by route, then probe, then token if tokens are kept."""
    elements_per_network = max(route.numel() for route in routes.values()) * network.inner // network.width
    output, hidden = in_chunks(partial(_run_chunk, network, routes, capture), elements_per_network, *stacked)
    return output, hidden


def _run_chunk(
    network: TransformerArchitecture, routes: Tensors, capture: Capture, *stacked: Tensor
) -> tuple[Tensor, Tensor]:
    tensors = dict(zip(network.tensors(), stacked, strict=True))
    outputs, hidden = [], []
    for name, probes in routes.items():
        if name == "tokens":
            states = probes.expand(len(stacked[0]), *probes.shape)
        else:
            states = embed(network, tensors, probes[None])
        layers = list(hidden_states(network, tensors, states))
        kept = [layer for depth, layer in enumerate(layers) if capture.keeps(depth, len(layers))]
        if not kept:
            kept = [states.detach()[..., :0]]  # no units, with the other axes in place
        hidden.append(torch.cat([_reduce_states(capture, layer) for layer in kept], 1))
        outputs.append(logits(tensors, layers[-1]))
    return torch.cat(outputs, 1), torch.cat(hidden, 2)


def _reduce_states(capture: Capture, states: Tensor) -> Tensor:
    """Turn states into (B, width, R, F) responses, in at least float32."""
    channels = states.to(torch.promote_types(states.dtype, torch.float32)).permute(0, 3, 1, 2)
    return channels.flatten(2)[..., None] if capture.reduce == "none" else moments(channels[..., None])
