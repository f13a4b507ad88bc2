"""Target networks as the published code holds them: one ordinary module each, with trainable parameters."""

from collections.abc import Sequence

import torch
from torch import Tensor, nn

from hiddenprobe.networks.activations import ACTIVATIONS
from hiddenprobe.networks.families.cnn.architecture import CnnArchitecture
from hiddenprobe.networks.families.mlp.architecture import MlpArchitecture


class Activation(nn.Module):
    """An activation as a module, so that a hook can observe it. `scale` is a sine's frequency."""

    def __init__(self, name: str, scale: float = 1) -> None:
        super().__init__()
        self.function, self.scale = ACTIVATIONS[name], scale

    def forward(self, x: Tensor) -> Tensor:
        return self.function(x if self.scale == 1 else self.scale * x)


class Target(nn.Module):
    """A network whose properties are predicted."""

    architecture: MlpArchitecture | CnnArchitecture
    layers: nn.ModuleList
    activations: nn.ModuleList

    def traced(self, probes: Tensor) -> tuple[Tensor, list[tuple[Tensor, Tensor]]]:
        """Return the outputs, and each layer's pre- and post-activations, through hooks set for this call."""
        hidden: list[tuple[Tensor, Tensor]] = []
        hooks = [
            activation.register_forward_hook(lambda _, inputs, output: hidden.append((inputs[0], output)))
            for activation in self.activations
        ]
        output = self(probes)
        for hook in hooks:
            hook.remove()
        return output, hidden


class SirenModule(Target):
    def __init__(self, mlp: MlpArchitecture) -> None:
        super().__init__()
        self.architecture, self.shift = mlp, mlp.output_shift
        self.layers = nn.ModuleList(map(nn.Linear, [*mlp.input_shape, *mlp.widths], mlp.widths))
        self.activations = nn.ModuleList(Activation("sine", mlp.frequency) for _ in mlp.layers)
        self.head = nn.Linear(mlp.widths[-1], mlp.outputs)
        for tensor in self.layers.parameters():  # about the spread of the real zoo's
            nn.init.normal_(tensor, std=0.03)

    def forward(self, x: Tensor) -> Tensor:
        for layer, activation in zip(self.layers, self.activations, strict=True):
            x = activation(layer(x))
        return self.head(x) + self.shift


class CnnModule(Target):
    def __init__(self, cnn: CnnArchitecture) -> None:
        super().__init__()
        self.architecture, self.residuals = cnn, [layer.residual for layer in cnn.layers]
        self.layers = nn.ModuleList(
            nn.Conv2d(inputs, layer.width, layer.kernel, layer.stride, layer.padding)
            for inputs, layer in zip([cnn.input_shape[0], *cnn.widths], cnn.layers, strict=False)
        )
        self.activations = nn.ModuleList(Activation(layer.activation) for layer in cnn.layers)
        self.head = nn.Linear(cnn.widths[-1], cnn.outputs)

    def forward(self, x: Tensor) -> Tensor:
        posts: list[Tensor] = []
        for layer, activation, residual in zip(self.layers, self.activations, self.residuals, strict=True):
            x = layer(x)
            if residual is not None:
                x = x + nn.functional.pad(
                    posts[residual], (0, 0, 0, 0, 0, x.shape[1] - posts[residual].shape[1])
                )
            x = activation(x)
            posts.append(x)
        return self.head(x.mean((2, 3)))


def run_transformers(
    targets: Sequence[dict[str, Tensor]], tokens: Tensor, images: Tensor
) -> tuple[Tensor, Tensor]:
    """Run transformers as published: stack the weights, loop to embed, and `vmap` the rest.

    Returns (networks, probes, classes) logits, and each channel's trajectory over all the probes' tokens as
    (networks, 3 * width, tokens).
    """
    functional = nn.functional

    def run_one(weights: dict[str, Tensor], x: Tensor) -> tuple[Tensor, Tensor]:
        def affine(name: str, x: Tensor) -> Tensor:
            return functional.linear(x, weights[f"{name}.weight"], weights[f"{name}.bias"])

        def normalise(x: Tensor) -> Tensor:
            return functional.layer_norm(x, x.shape[-1:])

        states = []
        for block in ("blocks.0", "blocks.1"):
            x = normalise(x)
            q, k, v = (
                (x @ weights[f"{block}.{name}"].T).unflatten(2, (2, -1)).transpose(1, 2)
                for name in ("query", "key", "value")
            )
            attended = (q @ k.mT / q.shape[-1] ** 0.5).softmax(-1) @ v
            x = attended.transpose(1, 2).flatten(2) @ weights[f"{block}.mix"].T
            x = affine(f"{block}.fc2", affine(f"{block}.fc1", normalise(x)).relu())
            states.append(x)
        states.append(normalise(x))
        logits = affine("head.fc2", affine("head.fc1", states[-1].mean(1)).relu())
        return logits, torch.cat(states, 2).flatten(0, 1).T

    stacked = {name: torch.stack([weights[name] for weights in targets]) for name in targets[0]}
    embedded = [
        functional.conv2d(images, weights["embedding.weight"], weights["embedding.bias"], 4).flatten(2).mT
        + weights["embedding.position"]
        for weights in targets
    ]
    routes = [
        torch.vmap(run_one, (0, None))(stacked, tokens),
        torch.vmap(run_one)(stacked, torch.stack(embedded)),
    ]
    return torch.cat([logits for logits, _ in routes], 1), torch.cat([states for _, states in routes], 2)
