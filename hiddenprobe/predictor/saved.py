"""A predictor as a folder of JSON and safetensors. Loading one never imports code that it names."""

import hashlib
import json
from typing import Any

import safetensors.torch
import torch

from hiddenprobe.core import migrations, outputs
from hiddenprobe.core.devices import exact_float32
from hiddenprobe.core.errors import InputError, RunError, as_public_errors, check_version
from hiddenprobe.core.root_layout import DESCRIPTION, WEIGHTS
from hiddenprobe.core.settings import parse
from hiddenprobe.core.storage import Location
from hiddenprobe.core.user_code import needs_trusted_code
from hiddenprobe.methods.spec import CACHED, resolve_method
from hiddenprobe.predictor.model import FitRecord, Predictor
from hiddenprobe.predictor.typical import TypicalTrace
from hiddenprobe.tasks.calibration import Calibration
from hiddenprobe.zoo.info import ZooInfo

FORMAT_VERSION = 3  # `core/migrations.py` has what the earlier ones lack


def files(predictor: Predictor) -> dict[str, bytes]:
    """Return the folder's content, by file name."""
    description: dict[str, Any] = {
        "format_version": FORMAT_VERSION,
        "method": predictor.method.name,
        "settings": predictor.method.dump(),
        "zoo": predictor.zoo.without_paths().model_dump(mode="json"),
        "routes": list(predictor.bank()),
        "calibration": predictor.calibration and predictor.calibration.model_dump(mode="json"),
        "fit": predictor.record.model_dump(mode="json"),
    }
    if (check := predictor.zoo.family.code_check(predictor.zoo.architecture)) is not None:
        description["factory_check"] = check
    tensors = predictor.state_dict()
    if predictor.typical:
        tensors |= {f"typical.{name}": tensor for name, tensor in predictor.typical._asdict().items()}
    weights = safetensors.torch.save(
        {name: tensor.cpu().contiguous().clone() for name, tensor in tensors.items()}
    )
    description["weights_sha256"] = hashlib.sha256(weights).hexdigest()
    return {DESCRIPTION: json.dumps(description, indent=1).encode(), WEIGHTS: weights}


def save(predictor: Predictor, folder: Location) -> None:
    """Write the folder's files. Any that are already there must be a predictor's, of a known version."""
    is_description = outputs.json_with("method", "zoo", "routes")
    recognisers = dict.fromkeys((DESCRIPTION, WEIGHTS), outputs.beside(DESCRIPTION, is_description))
    try:
        outputs.check_replaceable(folder, recognisers, "is not part of a predictor. Save to another folder.")
        if earlier := (folder / DESCRIPTION).read_json():
            check_version(str(folder), earlier.get("format_version"), FORMAT_VERSION)
        outputs.write_together(folder, files(predictor))
    except OSError as error:
        raise RunError(f"cannot save the predictor to {folder}: {error}") from error


@exact_float32()
def load(folder: Location, factory: str | None = None, method: str | None = None) -> Predictor:
    """Open a predictor. `factory` and `method` are the caller's import paths of any user code it needs."""
    try:
        description = (folder / DESCRIPTION).read_json() if folder.size() is None else None
    except OSError as error:
        raise InputError(f"cannot read the predictor {folder}: {error}") from None
    if not isinstance(description, dict):
        raise InputError(f"{folder} is not a predictor: it has no readable predictor.json.")
    check_version(str(folder), description.get("format_version"), FORMAT_VERSION)
    try:
        with as_public_errors(None):
            return _restored(folder, description, factory, method)
    except (InputError, RunError) as error:
        error_class = InputError if isinstance(error, InputError) else RunError
        raise error_class(f"the predictor {folder}: {error}") from error.__cause__
    except Exception as error:  # a wrong value in its description may fail anywhere in a method's model
        raise InputError(
            f"the predictor {folder} is damaged ({' '.join(str(error).split())[:200]})."
        ) from None


def _restored(
    folder: Location, description: dict[str, Any], factory: str | None, trusted_method: str | None
) -> Predictor:
    name = str(description["method"])
    if ":" in name:
        if not trusted_method:
            raise needs_trusted_code("method", name.removesuffix(CACHED))
        name = trusted_method.removesuffix(CACHED) + (CACHED if name.endswith(CACHED) else "")
    method = resolve_method(name, migrations.method_settings(description))
    if getattr(method.settings, "match", None):  # saving resolves it, and it could name code
        raise ValueError("its settings hold a 'match'")
    zoo = parse(ZooInfo, description["zoo"], "zoo").with_paths()
    code_check = description.get("factory_check")
    zoo = zoo.replacing(*zoo.family.with_trusted_code(zoo.architecture, zoo.config, factory, code_check))
    weights, bank = _read_weights(folder, description), None
    if method.cached_capture:
        bank = {route: weights[f"model.probes.{route}"].numpy() for route in description["routes"]}
    with torch.random.fork_rng([]):
        predictor = Predictor(method, zoo, bank)
    if "typical.output" in weights:
        predictor.typical = TypicalTrace(*(weights.pop(f"typical.{name}") for name in TypicalTrace._fields))
        if description["format_version"] < 3:  # it has real units, which must not be saved again
            predictor.typical = predictor.typical.blended()
    predictor.load_state_dict(weights)
    predictor.record = parse(FitRecord, description.get("fit"), "fit")
    if description.get("calibration") is not None:
        predictor.calibration = parse(Calibration, description["calibration"], "calibration")
        predictor.calibration.check_fits(predictor.task)
    return predictor.eval()


def _read_weights(folder: Location, description: dict[str, Any]) -> dict[str, torch.Tensor]:
    content = (folder / WEIGHTS).read()
    if description.get("weights_sha256") not in (None, hashlib.sha256(content).hexdigest()):
        raise ValueError(f"its {WEIGHTS} is not the one that was saved with its {DESCRIPTION}")
    return migrations.predictor_weights(description, safetensors.torch.load(content))
