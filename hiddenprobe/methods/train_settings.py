"""How a method is trained. Each method's settings extend these with its own defaults."""

from typing import Literal, Self

from pydantic import Field, NonNegativeFloat, NonNegativeInt, PositiveFloat, PositiveInt, model_validator

from hiddenprobe.core.settings import Settings

Schedule = Literal["constant", "cosine", "plateau"]
Loss = Literal["standardised-mse", "mse", "sigmoid-mse", "bce"]
Precision = Literal["float32", "bfloat16"]


class TrainSettings(Settings):
    epochs: PositiveInt | None = Field(
        30, description="Passes over the train split. A fit ends at this or at `steps`; null lifts one."
    )
    steps: PositiveInt | None = Field(
        None, description="The most optimiser steps of a fit, or null for no such limit."
    )
    batch_size: PositiveInt = Field(32, description="Networks in one step, over all of a fit's workers.")
    lr: PositiveFloat = Field(3e-4, description="The peak learning rate.")
    weight_decay: NonNegativeFloat = Field(
        0.0, description="Decoupled weight decay, as in AdamW. It is never applied to probes."
    )
    amsgrad: bool = Field(
        False, description="Whether Adam uses AMSGrad's maximum of past squared gradients. Probes never do."
    )
    clip: PositiveFloat | None = Field(
        None, description="The norm that gradients are clipped to, or null for no clipping."
    )
    schedule: Schedule = Field("cosine", description="How the learning rate falls after the warm-up.")
    warmup_steps: NonNegativeInt = Field(
        0, description="Steps over which the learning rate rises linearly to `lr`."
    )
    warmup_share: float = Field(
        0.0,
        ge=0,
        lt=1,
        description="The warm-up as a fraction of all steps, if that is more than `warmup_steps`.",
    )
    warmup_lr: NonNegativeFloat = Field(1e-5, description="The learning rate at the start of the warm-up.")
    min_lr: NonNegativeFloat = Field(
        0.0, description="The learning rate that the cosine and plateau schedules fall to."
    )
    plateau_factor: float = Field(
        0.5, gt=0, lt=1, description="What the plateau schedule multiplies the learning rate by."
    )
    plateau_patience: NonNegativeInt = Field(
        3, description="Evaluations without a gain that the plateau schedule tolerates."
    )
    eval_every: PositiveInt | None = Field(
        None,
        description="Steps between evaluations, or null for once an epoch. The last step always has one.",
    )
    ema: float | None = Field(
        None,
        gt=0,
        lt=1,
        description="The decay of a moving average of the weights, which is then evaluated and saved.",
    )
    loss: Loss = Field(
        "mse",
        description="For a numeric label: squared error (standardised, raw or after a sigmoid), or BCE.",
    )
    ranking_weight: NonNegativeFloat = Field(
        0.0, description="The weight of an added pairwise ranking loss, for a numeric label."
    )
    precision: Precision = Field(
        "float32", description="The type that training steps compute in. Predictions are always float32."
    )
    compile: bool = Field(
        False,
        description="Whether training steps go through torch.compile. On a CPU it needs a C++ compiler.",
    )

    @model_validator(mode="after")
    def _must_end(self) -> Self:
        if self.epochs is None and self.steps is None:
            raise ValueError("give 'epochs' or 'steps'.")
        return self
