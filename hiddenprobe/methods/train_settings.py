"""How a method is trained. Each method's settings extend these with its own defaults."""

from typing import Literal, Self

from pydantic import Field, NonNegativeFloat, NonNegativeInt, PositiveFloat, PositiveInt, model_validator

from hiddenprobe.core.settings import Settings

Schedule = Literal["constant", "cosine", "plateau"]
Loss = Literal["standardised-mse", "mse", "sigmoid-mse", "bce"]
Precision = Literal["float32", "bfloat16"]


class TrainSettings(Settings):
    # A fit ends at whichever of these comes first; None lifts one of them.
    epochs: PositiveInt | None = 30
    steps: PositiveInt | None = None
    batch_size: PositiveInt = 32
    lr: PositiveFloat = 3e-4
    # Decoupled, as in AdamW, and never applied to probes. At 0 the optimiser is plain Adam.
    weight_decay: NonNegativeFloat = 0.0
    amsgrad: bool = False
    clip: PositiveFloat | None = None
    schedule: Schedule = "cosine"
    warmup_steps: NonNegativeInt = 0
    warmup_share: float = Field(0.0, ge=0, lt=1)  # of all steps, if that is more
    warmup_lr: NonNegativeFloat = 1e-5
    min_lr: NonNegativeFloat = 0.0
    plateau_factor: float = Field(0.5, gt=0, lt=1)
    plateau_patience: NonNegativeInt = 3
    # Steps between evaluations, or None for once an epoch. The last step is always evaluated.
    eval_every: PositiveInt | None = None
    # The decay of an average of the weights, which is then what is evaluated and saved.
    ema: float | None = Field(None, gt=0, lt=1)
    # For a numeric label: squared error on standardised or raw labels; or, after a sigmoid, that or
    # cross-entropy.
    loss: Loss = "mse"
    ranking_weight: NonNegativeFloat = 0.0
    # Of training steps. Predictions are always float32.
    precision: Precision = "float32"
    # Whether training steps go through torch.compile. On a CPU it needs a C++ compiler.
    compile: bool = False

    @model_validator(mode="after")
    def _must_end(self) -> Self:
        if self.epochs is None and self.steps is None:
            raise ValueError("give 'epochs' or 'steps'.")
        return self
