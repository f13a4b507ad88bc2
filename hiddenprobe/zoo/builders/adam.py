"""AdamW through PyTorch's functional form.

The class `torch.optim.AdamW` imports the compiler when it is first built, which costs every worker seconds.
"""

from collections.abc import Iterable

import torch
from torch import Tensor
from torch.optim.adam import adam


class Adam:
    def __init__(
        self,
        parameters: Iterable[Tensor],
        weight_decay: float = 0.0,
        amsgrad: bool = False,
        betas: tuple[float, float] = (0.9, 0.999),
    ) -> None:
        self.parameters, self.weight_decay, self.betas = list(parameters), weight_decay, betas
        self.means = [torch.zeros_like(each) for each in self.parameters]
        self.squares = [torch.zeros_like(each) for each in self.parameters]
        self.peaks = [torch.zeros_like(each) for each in self.parameters if amsgrad]
        self.steps = [torch.zeros((), device=each.device) for each in self.parameters]

    def state(self) -> dict[str, Tensor]:
        parts = {"mean": self.means, "square": self.squares, "peak": self.peaks, "step": self.steps}
        return {f"{part}{index}": each for part in parts for index, each in enumerate(parts[part])}

    @torch.no_grad()
    def step(self, lr: float) -> None:
        """Apply the gradients, and clear them."""
        rows = zip(
            self.parameters, self.means, self.squares, self.peaks or self.squares, self.steps, strict=True
        )
        used = [(each, each.grad, *state) for each, *state in rows if each.grad is not None]
        if not used:
            return
        parameters, grads, means, squares, peaks, steps = map(list, zip(*used, strict=True))
        adam(
            parameters, grads, means, squares, peaks if self.peaks else [], steps, fused=True,
            lr=lr, weight_decay=self.weight_decay, beta1=self.betas[0], beta2=self.betas[1], eps=1e-8,
            amsgrad=bool(self.peaks), maximize=False, decoupled_weight_decay=True,
        )  # fmt: skip
        for each in parameters:
            each.grad = None
