"""The adapter that makes a `Model` of a user's plain `nn.Module`."""

from contextlib import ExitStack
from typing import Any

from torch import Tensor, nn

from hiddenprobe.methods.base import Model


class PlainModel(Model):
    """A module that has only a `forward`. Its state dict is the module's own, without a further prefix."""

    def __init__(self, module: nn.Module) -> None:
        super().__init__()
        self.module = module
        self.register_state_dict_post_hook(_drop_prefix)
        self.register_load_state_dict_pre_hook(_add_prefix)

    def forward(self, batch: Any) -> Tensor:
        return self.module(batch)

    def forward_features(self, batch: Any) -> tuple[Tensor, Tensor]:
        """Return both the outputs and the embeddings. Only a hook can tell which linear layer runs last."""
        last_input: list[Tensor] = []

        def remember_input(layer: nn.Module, inputs: tuple[Tensor, ...]) -> None:
            last_input[:] = inputs[:1]

        with ExitStack() as hooks:
            for layer in self.module.modules():
                if isinstance(layer, nn.Linear):
                    hooks.enter_context(layer.register_forward_pre_hook(remember_input))
            outputs = self.module(batch)
        return outputs, last_input[0].reshape(len(outputs), -1) if last_input else outputs[:, :0].float()

    def forward_head(self, features: tuple[Tensor, Tensor], pre_logits: bool = False) -> Tensor:
        outputs, embeddings = features
        return embeddings if pre_logits else outputs


def as_model(module: nn.Module) -> Model:
    return module if isinstance(module, Model) else PlainModel(module)


def _drop_prefix(model: nn.Module, state: dict[str, Tensor], prefix: str, *unused: Any) -> None:
    _replace_prefix(state, f"{prefix}module.", prefix)


def _add_prefix(model: nn.Module, state: dict[str, Tensor], prefix: str, *unused: Any) -> None:
    _replace_prefix(state, prefix, f"{prefix}module.")


def _replace_prefix(state: dict[str, Tensor], old: str, new: str) -> None:
    names = [name for name in state if name.startswith(old)]
    state.update({new + name.removeprefix(old): state.pop(name) for name in names})
