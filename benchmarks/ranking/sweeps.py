"""Train the sweeps, and keep every network's outputs on the test images, as they are and shifted."""

import copy
from collections.abc import Callable, Iterator
from itertools import pairwise
from pathlib import Path
from typing import Any

import numpy as np
import torch
from torch import Tensor, nn

from hiddenprobe.io.find import find_networks
from hiddenprobe.io.log import ReadingLog
from hiddenprobe.networks.registry import parse_config
from hiddenprobe.ranking.running import run_networks
from hiddenprobe.zoo.builders.data import ImageData

# Pixels that an image is moved by, down and to the right, and the noise that is added.
SHIFTS = {"same": (0, 0.0), "shifted": (1, 0.1), "harsh": (3, 0.3)}
NETWORKS, TEST_IMAGES = 48, 6000
ACTIVATIONS = (nn.ReLU, nn.Tanh, nn.ELU)


def shifted(images: Tensor, pixels: int, noise: float) -> Tensor:
    jitter = torch.randn(images.shape, generator=torch.Generator().manual_seed(0))
    return (images.roll((pixels, pixels), (2, 3)) + noise * jitter).clamp(0, 1)


def logits_of(model: nn.Module, images: Tensor) -> Tensor:
    result = model(images)
    return getattr(result, "logits", result)


def trained(model: nn.Module, data: ImageData, lr: float, steps: int, augments: bool = False) -> nn.Module:
    optimiser = torch.optim.Adam([each for each in model.parameters() if each.requires_grad], lr)
    schedule = torch.optim.lr_scheduler.LinearLR(optimiser, 1, 0.02 if augments else 1, steps)
    for _ in range(steps):
        rows = torch.randint(len(data.y_train), (64,)).numpy()
        images, labels = torch.from_numpy(data.x_train[rows]), torch.from_numpy(data.y_train[rows])
        if augments:
            images = images.roll(torch.randint(-1, 2, (2,)).tolist(), (2, 3))
            images = (images + 0.15 * torch.rand(()) * torch.randn_like(images)).clamp(0, 1)
        optimiser.zero_grad()
        nn.functional.cross_entropy(logits_of(model, images), labels).backward()
        optimiser.step()
        schedule.step()
    return model.eval()


def mlp(widths: list[int], activation: Callable[[], nn.Module]) -> nn.Module:
    layers = [each for pair in pairwise([784, *widths]) for each in (nn.Linear(*pair), activation())]
    return nn.Sequential(nn.Flatten(), *layers, nn.Linear(widths[-1], 10))


def cnn(width: int, activation: Callable[[], nn.Module]) -> nn.Module:
    layers = [nn.Conv2d(1, width, 4, 2, 1), activation(), nn.Conv2d(width, 2 * width, 3, 2, 1), activation()]
    return nn.Sequential(*layers, nn.Flatten(), nn.Linear(98 * width, 10))


def mlps(data: ImageData, rng: np.random.Generator) -> Iterator[nn.Module]:
    for _ in range(NETWORKS):
        model = mlp([int(rng.choice([16, 32, 64, 128]))] * rng.integers(1, 4), ACTIVATIONS[rng.integers(3)])
        yield trained(model, data, 10 ** rng.uniform(-3.7, -1.7), int(rng.integers(100, 800)))


def cnns(data: ImageData, rng: np.random.Generator) -> Iterator[nn.Module]:
    for _ in range(NETWORKS):
        model = cnn(int(rng.choice([2, 4, 8])), ACTIVATIONS[rng.integers(3)])
        yield trained(model, data, 10 ** rng.uniform(-3.3, -1.5), int(rng.integers(60, 400)))


def loras(data: ImageData, rng: np.random.Generator) -> Iterator[nn.Module]:
    """Yield adapters of one small vision transformer, which was itself trained only briefly."""
    import peft
    import transformers

    library: Any = transformers
    sizes = {"hidden_size": 32, "intermediate_size": 64, "num_hidden_layers": 2, "num_attention_heads": 2}
    config = library.ViTConfig(image_size=28, patch_size=14, num_channels=1, num_labels=10, **sizes)
    base = trained(library.ViTForImageClassification(config), data, 1e-3, 100)
    for _ in range(NETWORKS):
        settings = peft.LoraConfig(r=int(rng.choice([1, 2, 4, 8])), target_modules="all-linear")
        model = peft.get_peft_model(copy.deepcopy(base), settings)
        yield trained(model, data, 10 ** rng.uniform(-3, -1.5), int(rng.integers(20, 160)))


def stand_out(data: ImageData, rng: np.random.Generator) -> Iterator[nn.Module]:
    """Yield one network that is better than all others: a larger CNN, trained long on shifted images."""
    yield trained(cnn(16, nn.ReLU), data, 5e-3, 3000, augments=True)


def outputs_of(name: str, data: ImageData, folder: Path, public: Path | None) -> dict[str, np.ndarray]:
    """Return (networks, images, classes) for each shift, and each `run`. They are kept in `folder`."""
    if not (file := folder / f"{name}.npz").exists():
        torch.manual_seed(0)
        test_images = torch.from_numpy(data.x_test[:TEST_IMAGES])
        inputs = {shift: shifted(test_images, *how) for shift, how in SHIFTS.items()}
        arrays: dict[str, Any] = (
            _public(public, inputs) if public and name == "public" else _own(name, data, inputs)
        )
        folder.mkdir(parents=True, exist_ok=True)
        np.savez(file, **arrays)
    return dict(np.load(file))


def _own(name: str, data: ImageData, inputs: dict[str, Tensor]) -> dict[str, np.ndarray]:
    make = {"mlps": mlps, "cnns": cnns, "loras": loras, "stand-out": stand_out}[name]
    models = list(make(data, np.random.default_rng(0)))
    with torch.no_grad():
        arrays = {
            shift: np.array(
                [
                    torch.cat([logits_of(model, part) for part in images.split(500)]).numpy()
                    for model in models
                ]
            )
            for shift, images in inputs.items()
        }
    return arrays | {"run": np.arange(len(models))}


def _public(folder: Path, inputs: dict[str, Tensor]) -> dict[str, np.ndarray]:
    config = parse_config({"family": "mlp", "activation": "relu"})
    sources = find_networks([str(folder)], config, ReadingLog())
    arrays = {}
    for shift, images in inputs.items():
        ran = run_networks(sources, config, images.flatten(1), "cpu", ReadingLog())
        arrays[shift] = np.array([each.output for each in ran.networks if each.output is not None])
        arrays["run"] = np.array([each.run for each in ran.networks if each.output is not None])
    return arrays
