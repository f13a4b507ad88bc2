from typing import Literal, Self

from pydantic import Field, NonNegativeInt, PositiveFloat, model_validator

from hiddenprobe.settings import UserPath
from hiddenprobe.zoo.folder.blueprint import Blueprint
from hiddenprobe.zoo.settings import ZooSettings
from hiddenprobe.zoo.traits import Traits

MAX_MEMBER_MB = 1024


class FolderZoo(ZooSettings):
    """Your own checkpoints, with a table of their labels."""

    family = "mlp, cnn or module"

    source: UserPath
    labels: UserPath
    target: str
    task: Literal["regression", "classification"] | None = None
    architecture: Blueprint
    # Needed only where the table's numbers could be read either way.
    decimal: Literal[".", ","] | None = None
    # Shares of the groups, for a table without a split column.
    val_share: float = Field(0.15, ge=0, lt=1)
    test_share: float = Field(0.15, ge=0, lt=1)
    seed: NonNegativeInt = 0
    # The share of labelled checkpoints that may be unusable, and left out.
    max_rejected: float = Field(0.0, ge=0, le=1)
    max_member_mb: PositiveFloat = MAX_MEMBER_MB

    @model_validator(mode="after")
    def _check(self) -> Self:
        if self.val_share + self.test_share >= 1:
            raise ValueError("val_share and test_share must leave something to train on.")
        if self.architecture.family == "transformer":
            raise ValueError("for transformers of your own, give architecture.family as 'module'.")
        return self

    @property
    def network_family(self) -> str:
        return self.architecture.family

    def traits(self) -> Traits:
        from hiddenprobe.zoo.folder.sample import sampled_traits

        return sampled_traits(self)
