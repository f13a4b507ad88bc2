"""Each method's forward pass the published way, on a copy of our model's parameters."""

from collections.abc import Sequence
from typing import Any

import torch
from torch import Tensor, nn
from torch.nn import functional

from benchmarks.modules import Target, run_transformers
from hiddenprobe.methods.probing.hiddenprobe_cnn.map_tokens import layer_metadata

MAPS_AT_ONCE = 2048


def _probes(model: Any) -> Tensor:
    generator = model.probes["input"]
    if isinstance(generator.layers[0], nn.Linear):
        return generator.layers(generator.codes)
    return generator.layers(generator.codes[:, :, None, None]).tanh()


def probegen(model: Any, targets: Sequence[Target]) -> Tensor:
    """Run ProbeGen, which reads each target's outputs alone."""
    probes = _probes(model)
    return model.readout.head(torch.stack([target(probes).flatten() for target in targets]))


def per_probe(model: Any, targets: Sequence[Target]) -> Tensor:
    """Run HiddenProbe's per-probe form, for INRs."""

    def low_rank_linear(layer: Any, x: Tensor) -> Tensor:
        return functional.linear(x, layer.u @ layer.v.T, layer.bias)

    probes, readout, rows = _probes(model), model.readout, []
    for target in targets:
        output, hidden = target.traced(probes)
        features = [
            low_rank_linear(
                encoder.last,
                low_rank_linear(encoder.second, low_rank_linear(encoder.first, pre[..., None]).relu())
                .relu()
                .mean(1),
            )
            for encoder, (pre, _) in zip(readout.encoders, hidden, strict=True)
        ]
        rows.append(torch.cat([*features, output], 1))
    return readout.head(readout.each.narrow(readout.each.widen(torch.stack(rows)).relu()).flatten(1))


def _attention_pool(layer: Any, tokens: Tensor) -> Tensor:
    weights = (layer.key(tokens) @ layer.query(layer.seed) * layer.scale).softmax(-1)
    return layer.out((weights[..., None] * layer.value(tokens)).sum(-2))


def _map_statistics(maps: Tensor) -> tuple[Tensor, Tensor]:
    """Return three statistics of each of a map's 4x4 cells, and seven of the whole, op by op."""
    mean, values = functional.adaptive_avg_pool2d(maps, 4), maps.flatten(2)
    std = (functional.adaptive_avg_pool2d(maps * maps, 4) - mean * mean).clamp(min=1e-6).sqrt()
    cells = torch.stack([mean, std, functional.adaptive_max_pool2d(maps, 4)], -1).flatten(2, 3)
    whole_map = [values.mean(2), values.std(2), values.amin(2), values.amax(2), values.norm(dim=2).log1p()]
    return cells, torch.stack(
        [*whole_map, (values > 0).float().mean(2), (values.abs() < 1e-3).float().mean(2)], 2
    )


def cnn_fusion(model: Any, targets: Sequence[Target]) -> Tensor:
    """Run HiddenProbe's CNN form, on targets that all have one shape."""
    probes, readout = _probes(model), model.readout
    summary, maps = readout.hidden, readout.hidden.maps
    outputs, cell_parts, whole_parts, metadata = [], [], [], []
    for target in targets:
        output, hidden = target.traced(probes)
        outputs.append(output.flatten())
        metadata.append(torch.tensor(layer_metadata(target.architecture, summary.size)).to(probes))
        for pair in hidden:
            cells, whole = zip(*map(_map_statistics, pair), strict=True)
            cell_parts.append(torch.cat(cells, -1))
            whole_parts.append(torch.cat(whole, -1))
    all_cells, wholes = torch.stack(cell_parts), torch.stack(whole_parts)  # (B L, N, channels, ...)
    film = maps.film(maps.metadata(torch.cat(metadata)))[:, None, None].expand(*wholes.shape[:3], -1)

    tokens = []
    for cell_chunk, whole_chunk, modulation in zip(
        *(tensor.flatten(0, 2).split(MAPS_AT_ONCE) for tensor in (all_cells, wholes, film)), strict=True
    ):
        gain, shift = modulation[:, None].chunk(2, -1)
        pooled = _attention_pool(
            maps.cell_pool, (maps.cell(cell_chunk) + maps.position(maps.waves)) * (1 + gain) + shift
        )
        tokens.append(maps.token(torch.cat([pooled, whole_chunk], -1)))
    x = _attention_pool(
        summary.probe_pool,
        _attention_pool(maps.channel_pool, torch.cat(tokens).unflatten(0, wholes.shape[:3])) + summary.probe,
    )
    x = (x + summary.statistics(torch.cat([wholes.mean(2), wholes.amax(2)], -1).mean(1))).unflatten(
        0, (len(targets), -1)
    )
    depths, attention = torch.arange(x.shape[1], device=x.device), summary.attention
    scores = (
        attention.query(x) @ attention.key(x).mT * attention.scale
        + summary.distance[depths - depths[:, None] + 4]
    )
    x = x + attention.out(scores.softmax(-1) @ attention.value(x))
    hidden_features, output_features = (
        summary.out(_attention_pool(summary.layer_pool, x + summary.feed(x))),
        readout.outputs[:-1](torch.stack(outputs)),
    )
    fused = readout.fuse(
        torch.cat(
            [
                output_features,
                hidden_features,
                readout.from_outputs(output_features) * readout.from_hidden(hidden_features),
            ],
            1,
        )
    )
    return readout.head(torch.cat([output_features, fused], 1))


def use_pytorch_blocks(model: Any) -> None:
    """Swap the transformer form's blocks for PyTorch's own, with the same parameters."""
    encoder = model.readout.head.encoder
    for index, block in enumerate(encoder[:-1]):
        sizes = (block.mix.in_features, block.heads, block.feed[0].out_features, block.drop.p)
        layer = nn.TransformerEncoderLayer(*sizes, activation="gelu", batch_first=True, norm_first=True)
        layer.self_attn.in_proj_weight, layer.self_attn.in_proj_bias = block.qkv.weight, block.qkv.bias
        layer.self_attn.out_proj, layer.linear1, layer.linear2 = block.mix, block.feed[0], block.feed[-1]
        layer.norm1, layer.norm2 = block.attention_norm, block.feed_norm
        encoder[index] = layer


def channel_tokens(model: Any, targets: Sequence[dict[str, Tensor]]) -> Tensor:
    """Run HiddenProbe's transformer form."""
    routes, readout = model.probes(), model.readout
    logits, trajectories = run_transformers(targets, routes["tokens"], routes["input"])
    first, second, final = readout.channel(trajectories).chunk(3, 1)
    groups = [first, readout.fuse(torch.cat([second, final], 2)), readout.logit(logits) + readout.probe]
    tokens = [group + kind for group, kind in zip(groups, readout.kinds, strict=True)]
    return readout.forward_head(readout.head.encode(torch.cat(tokens, 1)))
