"""Parents, their children of several kinds, and strangers that were trained on the same data."""

import copy
import random
from abc import ABC, abstractmethod
from itertools import pairwise
from pathlib import Path
from typing import Any

import torch
from sklearn.datasets import load_digits
from torch import Tensor, nn
from torch.nn import functional

CHILDREN = ("fine-tuned", "pruned", "quantised", "reordered")
# Made from a parent, but sharing only its function or only its initial weights.
HARD_CASES = ("distilled", "same-start")
ODD = ("untrained", "diverged", "permuted")


class Recipe(ABC):
    """How one kind of network is made, trained and saved."""

    architecture: dict[str, Any]
    steps: int
    lr: float

    @abstractmethod
    def new(self) -> Any: ...

    @abstractmethod
    def batch(self) -> tuple[Any, Tensor]: ...

    @abstractmethod
    def logits(self, model: Any, inputs: Any) -> Tensor: ...

    @abstractmethod
    def chains(self, model: Any) -> list[tuple[Any, Any]]:
        """Return the pairs of layers between which units may be reordered and rescaled."""

    @abstractmethod
    def head(self, model: Any) -> nn.Linear: ...

    @abstractmethod
    def save(self, model: Any, path: Path) -> None: ...

    def trained(self, model: Any, steps: int, lr: float, teacher: Any = None) -> Any:
        model = copy.deepcopy(model)
        optimiser = torch.optim.Adam([weight for weight in model.parameters() if weight.requires_grad], lr)
        for _ in range(steps):
            inputs, targets = self.batch()
            if teacher:
                targets = self.logits(teacher, inputs).detach().softmax(1)
            functional.cross_entropy(self.logits(model, inputs), targets).backward()
            optimiser.step()
            optimiser.zero_grad()
        return model

    def changed(self, parent: Any, kind: str) -> Any:
        """Return a copy that is pruned by half, rounded to 4 bits, reordered, or has its classes shifted."""
        model = copy.deepcopy(parent)
        for weight in (
            weight.data for weight in model.parameters() if weight.requires_grad and weight.ndim > 1
        ):
            if kind == "pruned":
                weight *= weight.abs() > weight.abs().median()
            elif kind == "quantised":
                step = weight.abs().max() / 7
                weight.div_(step).round_().mul_(step)
        for first, second in self.chains(model) if kind == "reordered" else ():
            order, scale = torch.randperm(len(first.weight)), 4 ** (2 * torch.rand(len(first.weight)) - 1)
            for tensor in first.parameters():
                tensor.data = (tensor.data[order].movedim(0, -1) * scale).movedim(-1, 0).contiguous()
            second.weight.data = (
                (second.weight.data[:, order].movedim(1, -1) / scale).movedim(-1, 1).contiguous()
            )
        for tensor in self.head(model).parameters() if kind == "permuted" else ():
            tensor.data = tensor.data.roll(1, 0)
        return model

    def write(self, folder: Path, families: int) -> None:
        """Write `<kind>-<family>` for every kind of network, and one of each odd kind."""
        folder.mkdir(parents=True)
        for family in range(families):
            start = self.new()
            parent = self.trained(start, self.steps, self.lr)
            models = {
                "parent": parent,
                "stranger": self.trained(self.new(), self.steps, self.lr),
                "fine-tuned": self.trained(parent, self.steps // 2, self.lr),
                "distilled": self.trained(self.new(), self.steps, self.lr, parent),
                "same-start": self.trained(start, self.steps, self.lr),
                **{kind: self.changed(parent, kind) for kind in CHILDREN[1:]},
            }
            for kind, model in models.items():
                self.save(model, folder / f"{kind}-{family}")
        self.save(self.trained(self.new(), 1, self.lr / 100), folder / "untrained-0")
        self.save(self.trained(self.new(), self.steps // 4, 300 * self.lr), folder / "diverged-0")
        permuted = self.changed(self.trained(self.new(), self.steps, self.lr), "permuted")
        self.save(permuted, folder / "permuted-0")


class Mlps(Recipe):
    """Classifiers of scikit-learn's digits, whose pixels are scaled to [-1, 1]."""

    steps, lr = 400, 3e-3

    def __init__(self) -> None:
        images, labels = load_digits(return_X_y=True)
        self.images, self.labels = torch.tensor(images / 8 - 1).float(), torch.tensor(labels)
        self.architecture = {"family": "mlp", "activation": "relu"}

    def new(self) -> nn.Sequential:
        return nn.Sequential(nn.Linear(64, 64), nn.ReLU(), nn.Linear(64, 32), nn.ReLU(), nn.Linear(32, 10))

    def batch(self) -> tuple[Tensor, Tensor]:
        rows = torch.randint(len(self.labels), (32,))
        return self.images[rows], self.labels[rows]

    def logits(self, model: Any, inputs: Tensor) -> Tensor:
        return model(inputs)

    def chains(self, model: Any) -> list[tuple[Any, Any]]:
        return list(pairwise(layer for layer in model if hasattr(layer, "weight")))

    def head(self, model: Any) -> nn.Linear:
        return model[-1]

    def save(self, model: Any, path: Path) -> None:
        torch.save(model.state_dict(), path.with_suffix(".pt"))


class Cnns(Mlps):
    lr = 1e-2

    def __init__(self) -> None:
        super().__init__()
        self.images = self.images.view(-1, 1, 8, 8)
        shape = {"input_shape": [1, 8, 8], "stride": [1, 2, 1], "padding": 1}
        self.architecture |= {"family": "cnn", **shape}

    def new(self) -> nn.Sequential:
        sizes = [(1, 16, 3, 1, 1), (16, 16, 3, 2, 1), (16, 16, 3, 1, 1)]
        layers = [layer for size in sizes for layer in (nn.Conv2d(*size), nn.ReLU())]
        return nn.Sequential(*layers, nn.AdaptiveAvgPool2d(1), nn.Flatten(), nn.Linear(16, 10))


class Adapters(Recipe):
    """LoRA adapters of rank 4 on one base, which tell the topic of three words."""

    steps, lr = 20, 3e-3
    TOPICS = (
        "goal coach referee league",
        "soup butter oven garlic",
        "bank loan profit tax",
        "storm river frost hill",
    )

    def __init__(self, name: str = "sentence-transformers/all-MiniLM-L6-v2") -> None:
        from transformers import AutoModelForSequenceClassification, AutoTokenizer

        self.base = AutoModelForSequenceClassification.from_pretrained(name, num_labels=4, use_kernels=False)
        self.tokenizer, self.architecture = AutoTokenizer.from_pretrained(name), {"family": "huggingface"}

    def new(self) -> Any:
        import peft

        base = copy.deepcopy(self.base)
        base.classifier.reset_parameters()
        return peft.get_peft_model(base, peft.LoraConfig(r=4, task_type="SEQ_CLS"))

    def batch(self) -> tuple[Any, Tensor]:
        labels = torch.randint(4, (8,))
        texts = [" ".join(random.choices(self.TOPICS[label].split(), k=3)) for label in labels]
        return self.tokenizer(texts, padding=True, return_tensors="pt"), labels

    def logits(self, model: Any, inputs: Any) -> Tensor:
        return model(**inputs).logits

    def chains(self, model: Any) -> list[tuple[Any, Any]]:
        adapted = (layer for layer in model.modules() if hasattr(layer, "lora_A"))
        return [(layer.lora_A["default"], layer.lora_B["default"]) for layer in adapted]

    def head(self, model: Any) -> nn.Linear:
        return model.classifier.modules_to_save["default"]

    def save(self, model: Any, path: Path) -> None:
        model.save_pretrained(path)


RECIPES = {"mlp": Mlps, "cnn": Cnns, "adapters": Adapters}
