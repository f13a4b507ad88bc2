"""The `zoo` section of an experiment on a folder of checkpoints."""

from pathlib import Path
from typing import Literal, Self

from pydantic import Field, NonNegativeInt, PositiveFloat, model_validator

from hiddenprobe.core.errors import unknown
from hiddenprobe.core.settings import UserPlace
from hiddenprobe.io.formats.opening import MAX_MEMBER_MB
from hiddenprobe.io.tables.label_tables import column_name
from hiddenprobe.networks.registry import AnyArchitectureConfig, get_family
from hiddenprobe.tasks.registry import task_class
from hiddenprobe.zoo.settings import ZooSettings


class FolderZoo(ZooSettings):
    """Your own checkpoints, with labels from a table, from their runs' logs, or none."""

    family = "mlp, cnn, module, huggingface or onnx"

    source: UserPlace = Field(
        description="The folder of checkpoints, which is searched at any depth. It may be an `s3://` or "
        "`gs://` prefix, or `mlflow://EXPERIMENT`."
    )
    labels: UserPlace | None = Field(
        None,
        description="A CSV, TSV, `.xlsx`, Parquet or JSON Lines table, whose column `file` holds paths "
        "within `source`. Without one, `target` is a metric in the runs' own logs.",
    )
    target: str | tuple[str, ...] | None = Field(
        None,
        description="The column or the logged metric to predict, or a list of several. Without one, the "
        "checkpoints can only be compared.",
    )
    task: str | None = Field(
        None,
        description="`regression`, `classification` or `multilabel`. Numbers default to the first. Text and "
        "booleans default to the second, or in several columns to the third.",
    )
    units: str | dict[str, str] | None = Field(
        None, description="The units that the report names, for all targets or by target."
    )
    architecture: AnyArchitectureConfig = Field(
        description="The networks' family, and what their weights do not say, such as the activation."
    )
    decimal: Literal[".", ","] | None = Field(
        None, description="The table's decimal mark. Needed only where `1,234` could be read either way."
    )
    val_share: float = Field(
        0.15, ge=0, lt=1, description="The fraction of groups in `val`, if the table has no `split` column."
    )
    test_share: float = Field(
        0.15, ge=0, lt=1, description="The fraction of groups in `test`, if the table has no `split` column."
    )
    seed: NonNegativeInt = Field(0, description="Draws those splits, which are stratified by label.")
    max_rejected: float = Field(
        0.0, ge=0, le=1, description="The fraction of labelled checkpoints that may be unusable and left out."
    )
    max_member_mb: PositiveFloat = Field(
        MAX_MEMBER_MB, description="The largest checkpoint, in MiB. A Hugging Face folder has no limit."
    )

    @model_validator(mode="after")
    def _check(self) -> Self:
        if self.labels and self.target is None:
            raise ValueError("'target' is missing, and 'labels' needs it.")
        if self.has_labels and not 0 < len(self.targets) == len(set(map(column_name, self.targets))):
            raise ValueError("'target' must name at least one column, and none twice.")
        for name in self.units if isinstance(self.units, dict) else ():
            if name not in self.targets:
                raise ValueError(f"units: {unknown('target', name, self.targets)}")
        if self.val_share + self.test_share >= 1:
            raise ValueError("val_share and test_share must leave something to train on.")
        if reason := get_family(self.architecture.family).no_folder_reason:
            raise ValueError(reason)
        get_family(self.architecture.family).check_installed()
        if self.task is not None:
            task_class(self.task)
        return self

    @property
    def network_family(self) -> str:
        return self.architecture.family

    @property
    def local_source(self) -> Path | None:
        return self.source if isinstance(self.source, Path) else None

    @property
    def targets(self) -> tuple[str, ...]:
        return (self.target,) if isinstance(self.target, str) else self.target or ()

    @property
    def shares(self) -> dict[str, float]:
        """The fraction of the groups that is drawn for each split."""
        return {"train": 1 - self.val_share - self.test_share, "val": self.val_share, "test": self.test_share}

    def units_by_target(self) -> dict[str, str | None]:
        return {
            name: self.units.get(name) if isinstance(self.units, dict) else self.units
            for name in self.targets
        }

    @property
    def has_labels(self) -> bool:
        return self.target is not None
