"""A predictor as a folder of JSON and safetensors. Loading one never imports code that it names."""

import json
from typing import Any

import safetensors.torch
import torch

from hiddenprobe.core import migrations
from hiddenprobe.core.devices import exact_float32
from hiddenprobe.core.errors import InputError, RunError, as_public_errors, check_version
from hiddenprobe.core.settings import parse
from hiddenprobe.core.storage import Location
from hiddenprobe.core.user_code import needs_trusted_code
from hiddenprobe.methods.spec import CACHED, resolve_method
from hiddenprobe.predictor.model import FitRecord, Predictor
from hiddenprobe.predictor.typical import TypicalTrace
from hiddenprobe.tasks.calibration import Calibration
from hiddenprobe.zoo.info import ZooInfo

# Version 2 added the kernel head, several targets, the calibration, the fit's record and the typical trace.
FORMAT_VERSION = 2


def files(predictor: Predictor) -> dict[str, bytes]:
    """Return the folder's content, by file name."""
    description: dict[str, Any] = {
        "format_version": FORMAT_VERSION,
        "method": predictor.method.name,
        "settings": predictor.method.dump(),
        "zoo": predictor.zoo.model_dump(mode="json"),
        "routes": list(predictor.bank()),
        "calibration": predictor.calibration and predictor.calibration.model_dump(mode="json"),
        "fit": predictor.record.model_dump(mode="json"),
    }
    if (check := predictor.zoo.family.code_check(predictor.zoo.architecture)) is not None:
        description["factory_check"] = check
    tensors = predictor.state_dict()
    if predictor.typical:
        tensors |= {f"typical.{name}": tensor for name, tensor in predictor.typical._asdict().items()}
    weights = {name: tensor.cpu().contiguous().clone() for name, tensor in tensors.items()}
    return {
        "predictor.json": json.dumps(description, indent=1).encode(),
        "weights.safetensors": safetensors.torch.save(weights),
    }


def save(predictor: Predictor, folder: Location) -> None:
    """Write the folder's files. Any that are already there must be a predictor's, of a known version."""
    contents = files(predictor)
    try:
        if existing := [name for name in contents if (folder / name).exists()]:
            description = (folder / "predictor.json").read_json()
            if not isinstance(description, dict) or not {"method", "zoo", "routes"} <= description.keys():
                raise InputError(
                    f"{folder / existing[0]} is not part of a predictor. Save to another folder."
                )
            check_version(str(folder), description.get("format_version"), FORMAT_VERSION)
        for name, content in contents.items():
            (folder / name).write(content)
    except OSError as error:
        raise RunError(f"cannot save the predictor to {folder}: {error}") from error


@exact_float32()
def load(folder: Location, factory: str | None = None, method: str | None = None) -> Predictor:
    """Open a predictor. `factory` and `method` are the caller's import paths of any user code it needs."""
    try:
        description = (folder / "predictor.json").read_json() if folder.size() is None else None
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
    zoo = parse(ZooInfo, description["zoo"], "zoo")
    if zoo.config.family != zoo.family.name:  # another family's settings could name code
        raise ValueError("its zoo has two families")
    architecture, config = zoo.family.with_trusted_code(
        zoo.architecture, zoo.config, factory, description.get("factory_check")
    )
    zoo = zoo.model_copy(update={"largest": architecture.model_dump(mode="json"), "shared": config.given()})
    weights, bank = safetensors.torch.load((folder / "weights.safetensors").read()), None
    if method.cached_capture:
        bank = {route: weights[f"model.probes.{route}"].numpy() for route in description["routes"]}
    with torch.random.fork_rng([]):
        predictor = Predictor(method, zoo, bank)
    if "typical.output" in weights:
        predictor.typical = TypicalTrace(*(weights.pop(f"typical.{name}") for name in TypicalTrace._fields))
    predictor.load_state_dict(weights)
    predictor.record = parse(FitRecord, description.get("fit"), "fit")
    if description.get("calibration") is not None:
        predictor.calibration = parse(Calibration, description["calibration"], "calibration")
        predictor.calibration.check_fits(predictor.task)
    return predictor.eval()
