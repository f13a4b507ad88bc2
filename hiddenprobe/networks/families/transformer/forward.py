"""Transformers of one architecture, as stacked matrices. States are (B, N, tokens, width)."""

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


def _linear(states: Tensor, weight: Tensor, bias: Tensor | None = None) -> Tensor:
    rows = states.flatten(1, -2)
    mapped = torch.bmm(rows, weight.mT) if bias is None else torch.baddbmm(bias[:, None], rows, weight.mT)
    return mapped.view(*states.shape[:-1], -1)


def _affine(states: Tensor, tensors: Tensors, name: str) -> Tensor:
    return _linear(states, tensors[f"{name}.weight"].flatten(2), tensors[f"{name}.bias"])


def _normalised(states: Tensor) -> Tensor:
    return functional.layer_norm(states, states.shape[-1:])


def embed(network: TransformerArchitecture, tensors: Tensors, images: Tensor) -> Tensor:
    """(B or 1, N, channels, H, W) images -> states, with patches in row-major order."""
    side = network.patch or 1
    patches = images.unfold(3, side, side).unfold(4, side, side).permute(0, 1, 3, 4, 2, 5, 6)
    position = tensors["embedding.position"]
    patches = patches.flatten(4).flatten(2, 3).expand(len(position), -1, -1, -1)
    return _affine(patches, tensors, "embedding") + position[:, None]


def hidden_states(network: TransformerArchitecture, tensors: Tensors, states: Tensor) -> Iterator[Tensor]:
    """Each block's output, and then the final normalised states."""
    for block in (f"blocks.{index}" for index in range(network.blocks)):
        normal = _normalised(states)
        heads = (
            _linear(normal, tensors[f"{block}.{name}"])
            .flatten(0, 1)
            .unflatten(2, (network.heads, -1))
            .transpose(1, 2)
            for name in ("query", "key", "value")
        )
        attended = functional.scaled_dot_product_attention(*heads).transpose(1, 2).reshape(states.shape)
        normal = _normalised(_linear(attended, tensors[f"{block}.mix"]))
        states = _affine(_affine(normal, tensors, f"{block}.fc1").relu_(), tensors, f"{block}.fc2")
        yield states
    yield _normalised(states)


def logits(tensors: Tensors, final: Tensor) -> Tensor:
    return _affine(_affine(final.mean(2), tensors, "head.fc1").relu(), tensors, "head.fc2")


def run(
    network: TransformerArchitecture, stacked: Sequence[Tensor], routes: Tensors, capture: Capture
) -> tuple[Tensor, Tensor]:
    """A channel's responses run route by route, probe by probe and, if they are kept, token by token."""
    numbers = max(route.numel() for route in routes.values()) * network.inner // network.width
    output, hidden = in_chunks(partial(_run, network, routes, capture), numbers, *stacked)
    return output, hidden


def _run(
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
        kept = [each for depth, each in enumerate(layers) if capture.keeps(depth, len(layers))]
        hidden.append(torch.cat([_reduced(capture, each) for each in kept or [states.detach()[..., :0]]], 1))
        outputs.append(logits(tensors, layers[-1]))
    return torch.cat(outputs, 1), torch.cat(hidden, 2)


def _reduced(capture: Capture, states: Tensor) -> Tensor:
    """States -> (B, width, R, F)."""
    channels = states.to(torch.promote_types(states.dtype, torch.float32)).permute(0, 3, 1, 2)
    return channels.flatten(2)[..., None] if capture.reduce == "none" else moments(channels[..., None])
