"""Adam for networks so small that an optimiser's own Python is a good part of a step."""

from collections.abc import Sequence

import torch
from torch import Tensor
from torch.optim.adam import adam


class FusedAdam:
    """`torch.optim.Adam(fused=True)`, through its functional form. It gives the same bits.

    The class would make a run on the digits about a tenth slower, and building the first one imports
    PyTorch's compiler, which costs every worker two seconds.
    """

    def __init__(self, parameters: Sequence[Tensor], betas: tuple[float, float] = (0.9, 0.999)) -> None:
        self.parameters, self.betas = list(parameters), betas
        self.exp_avgs = [torch.zeros_like(parameter) for parameter in parameters]
        self.exp_avg_sqs = [torch.zeros_like(parameter) for parameter in parameters]
        self.steps = [parameter.new_zeros(()) for parameter in parameters]

    @torch.no_grad()
    def step(self, grads: Sequence[Tensor], lr: float) -> None:
        """Update the parameters in place, given a gradient for each."""
        adam(
            self.parameters,
            # The kernel reads memory in order, and a convolution's gradient may be channels-last.
            [grad.contiguous() for grad in grads],
            self.exp_avgs,
            self.exp_avg_sqs,
            [],
            self.steps,
            fused=True,
            lr=lr,
            beta1=self.betas[0],
            beta2=self.betas[1],
            weight_decay=0.0,
            eps=1e-8,
            amsgrad=False,
            maximize=False,
        )
