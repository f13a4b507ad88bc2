from typing import Annotated, ClassVar, Literal

from pydantic import Field, NonNegativeFloat, PositiveInt

from hiddenprobe.methods.settings import Defaults
from hiddenprobe.methods.train_settings import TrainSettings
from hiddenprobe.methods.weights.settings import PaddingSettings
from hiddenprobe.zoo.properties import ZooProperties

Fraction = Annotated[float, Field(gt=0, le=1)]


class TreeSettings(PaddingSettings):
    """Trees that a library grows. They take none of the training settings."""

    model = "hiddenprobe.methods.weights.trees.model:Trees"
    symmetry = "none; on statistics, neuron order"
    ignored_fields = frozenset(TrainSettings.model_fields)
    learner: ClassVar[str]
    published_on: ClassVar = {"huggingface": Defaults(features="statistics")}
    paper_grid: ClassVar = {"rate": [0.03, 0.1, 0.3], "depth": [4, 7, 10], "least_rows": [5, 20, 50]}
    small = Defaults(
        rounds=100, leaves=16, least_rows=5, least_gain=0.0, bins=32, column_share=0.3, patience=20
    )

    features: Literal["weights", "statistics"] = Field(
        "weights", description="What the trees split on: every weight, or StatNN's statistics of each tensor."
    )
    rounds: PositiveInt = Field(1000, description="The most rounds. Each adds a tree, or one for each class.")
    patience: PositiveInt = Field(
        50, description="Rounds without a gain on the validation split, after which no more are grown."
    )
    rate: Fraction = Field(0.1, description="The learning rate of boosting. A random forest does not use it.")
    depth: int = Field(10, ge=1, le=64, description="The greatest depth of a tree.")
    leaves: int = Field(256, ge=2, le=2**17, description="The most leaves of a tree.")
    least_rows: PositiveInt = Field(
        50, description="The fewest networks in a leaf. XGBoost takes it as `min_child_weight`."
    )
    least_gain: NonNegativeFloat = Field(
        0.01, description="The least fall in the loss for which a node is split."
    )
    row_share: Fraction = Field(1.0, description="The fraction of the networks that each tree is grown on.")
    column_share: Fraction = Field(
        0.8, description="The fraction of the features that each tree may split on."
    )
    l1: NonNegativeFloat = Field(0.1, description="The L1 penalty on the leaves' values.")
    l2: NonNegativeFloat = Field(0.2, description="The L2 penalty on the leaves' values.")
    bins: int = Field(255, ge=2, le=2**16, description="The most bins of a feature's histogram.")

    def unsupported_reason(self, zoo: ZooProperties) -> str | None:
        return None if self.features == "statistics" else super().unsupported_reason(zoo)

    def quoted_as(self) -> str | None:
        return self.paper_name if self.features == "weights" else None


class LightGbmSettings(TreeSettings):
    """LightGBM's boosted trees, on raw weights or on StatNN's statistics.

    Classification uses a softmax.
    """

    learner = "lightgbm"
    paper_name = "LightGBM"
    source = "Ke et al., 2017"


class ForestSettings(TreeSettings):
    """A random forest, grown by LightGBM, on raw weights or on StatNN's statistics.

    It uses LightGBM's forest mode, as the published baseline does.
    """

    learner = "forest"
    paper_name = "Random Forest"
    source = "Breiman, 2001"
    paper_grid: ClassVar = {"column_share": [0.1, 0.3, 0.8], "depth": [4, 7, 10], "least_rows": [5, 20, 50]}

    row_share: float = Field(0.8, gt=0, lt=1)


class XgBoostSettings(TreeSettings):
    """XGBoost's boosted trees, on raw weights or on StatNN's statistics.

    Classification uses a softmax.
    """

    learner = "xgboost"
    paper_name = "XGBoost"
    source = "Chen and Guestrin, 2016"
    library = ("xgboost", "xgboost")
    small = TreeSettings.small | Defaults(rounds=50, rate=0.2, least_rows=2)

    rounds: PositiveInt = 50
    leaves: int = Field(1024, ge=2, le=2**17)
    least_gain: NonNegativeFloat = 0.0
    row_share: Fraction = 0.8
    l1: NonNegativeFloat = 0.02
    l2: NonNegativeFloat = 0.01
    bins: int = Field(256, ge=2, le=2**16)
