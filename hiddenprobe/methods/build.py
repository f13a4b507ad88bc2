"""Building the model that a method's settings name."""

from pkgutil import resolve_name
from typing import Any, cast

from hiddenprobe.core import user_code
from hiddenprobe.methods.base import Model
from hiddenprobe.methods.probing.model import ProbingModel
from hiddenprobe.methods.settings import ProbingSettings
from hiddenprobe.methods.spec import MethodSpec, check_suits
from hiddenprobe.methods.weights.model import PlainWeightModel
from hiddenprobe.probes.fixed import Bank
from hiddenprobe.zoo.info import ZooInfo


def build_model(method: MethodSpec, zoo: ZooInfo, bank: Bank | None = None) -> Model:
    """Return an untrained model of `method` for the zoo. A `bank` fixes a probing method's probes."""
    check_suits(method, zoo.traits)
    settings = method.settings
    model_class = (
        user_code.load(method.import_path, "method") if method.import_path else resolve_name(settings.model)
    )
    if isinstance(model_class, type) and issubclass(model_class, ProbingModel):
        return cast(Any, model_class)(settings, zoo, bank)
    if isinstance(settings, ProbingSettings):
        return ProbingModel(model_class, settings, zoo, bank)
    model = model_class(settings, zoo)
    return model if isinstance(model, Model) else PlainWeightModel(model)
