from typing import Literal, Self

from pydantic import Field, NonNegativeInt, PositiveFloat, model_validator

from hiddenprobe.core.settings import UserPath
from hiddenprobe.io.states import MAX_MEMBER_MB
from hiddenprobe.networks.registry import AnyArchitectureConfig, get_family
from hiddenprobe.tasks.registry import task_class
from hiddenprobe.zoo.properties import ZooProperties
from hiddenprobe.zoo.settings import ZooSettings


class FolderZoo(ZooSettings):
    """Your own checkpoints, with a table of their labels."""

    family = "mlp, cnn or module"

    source: UserPath
    labels: UserPath
    target: str
    task: str | None = None
    architecture: AnyArchitectureConfig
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
        if reason := get_family(self.architecture.family).no_folder_reason:
            raise ValueError(reason)
        if self.task is not None:
            task_class(self.task)
        return self

    @property
    def network_family(self) -> str:
        return self.architecture.family

    def properties(self) -> ZooProperties:
        from hiddenprobe.zoo.folder.sample import sampled_properties

        return sampled_properties(self)
