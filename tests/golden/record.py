"""Record what a release stores. In a checkout of it: python -m tests.golden.record RELEASE"""

import json
import os
import shutil
import sqlite3
import subprocess
import sys
import tarfile
import tempfile
from contextlib import closing
from pathlib import Path

import numpy as np
import polars as pl
import safetensors.torch
import torch
import yaml

from hiddenprobe import TrainedPredictor
from hiddenprobe.core import arrow
from hiddenprobe.core.storage import Location
from hiddenprobe.methods.registry import METHODS
from pipeline.config.experiment import load
from pipeline.config.yaml_config import PACKAGED, find, packaged, read
from pipeline.planning.plan import make_plan
from tests.golden import zoos
from tests.golden.releases import RECORDED_AT
from tests.support import miniatures
from tests.support.commands import hiddenprobe, wait_for
from tests.support.models import shifted_mlps

SMALL = {"size": "small", "width": 8}
EXPERIMENTS = {
    "built": {
        "zoo": {"name": "build-wild-park", "runs": 16, "steps": 12, "checkpoints": 2, "widths": [2, 4]},
        "probes": {"kind": "learned", "count": 4, "epochs": 1},
        "methods": {"hiddenprobe": SMALL, "hiddenprobe-cached": SMALL, "statnn": SMALL},
        "sweep": {"search": "asha", "epochs": 3, "spaces": {"statnn": {"lr": [0.01, 1e30, 1e-5, 0.003]}}},
        "holdout": {"column": "depth", "values": [4]},
        "transfer": {"other": {"name": "build-wild-park", "runs": 8, "steps": 8, "widths": [2], "seed": 1}},
    },
    "published": {
        "zoo": {"name": "mnist-inr", "source": "downloads", "verify": False},
        "probes": {"kind": "grid", "count": 4},
        "methods": {"probegen-cached": SMALL},
    },
    "folder": {
        "zoo": {
            **{"name": "folder", "source": "mlps", "labels": "mlps.csv", "target": "shift"},
            "architecture": {"family": "mlp", "activation": "tanh"},
        },
        "probes": {"kind": "file", "file": "probes.npy"},
        "methods": {"hiddenprobe-cached": SMALL},
        "study": {"setting": "train.lr", "values": [0.001, 0.01]},
    },
    "module": {
        "zoo": {
            **{"name": "folder", "source": "mlps", "labels": "mlps.csv", "target": "size"},
            "architecture": {"family": "module", "factory": "golden_code:make", "input_shape": [3]},
        },
        "probes": {"count": 4},
        "methods": {"golden_code:Mean": {}},
    },
}
USER_CODE = """from torch import nn

import hiddenprobe


def make():
    return nn.Sequential(nn.Linear(3, 8), nn.Tanh(), nn.Linear(8, 6), nn.Tanh(), nn.Linear(6, 2))


class Mean(nn.Module):
    class Settings(hiddenprobe.ReadoutSettings):
        gain: float = 2.0

    def __init__(self, settings, shapes):
        super().__init__()
        self.gain = settings.gain
        self.head = nn.Linear(shapes.responses * shapes.numbers, shapes.targets)

    def forward(self, trace):
        return self.head(self.gain * trace.hidden.mean(1).flatten(1))
"""
PAUSED = {"epochs": 4, "ema": 0.9, "amsgrad": True, "schedule": "plateau", "plateau_patience": 0}


def keys_of(experiment, overrides):
    """A data set enters a key by its content, so a few fixed bytes stand in for one."""
    with tempfile.TemporaryDirectory() as scratch:
        if "data" in read(find(experiment))["zoo"]:
            Path(scratch, "data.npz").write_bytes(b"stand-in")
            overrides = [*overrides, f"zoo.data={scratch}/data.npz"]
        return {node.name: node.key for node in make_plan(load(experiment, overrides)).nodes}


def record_keys():
    """Of every packaged experiment, and of a fit and a sweep of every method that suits each kind of zoo."""
    plans = [(name, []) for name in packaged()]
    for name in ("mnist-inr", "mnist-cnn", "cifar10-wp", "digits-transformer"):
        traits = next(iter(load(name).setups.values())).zoo.properties()
        able = [
            method
            for method, kind in METHODS.items()
            if not kind.model_construct().unsupported_reason(traits)
        ]
        plans.append((name, [f"methods={json.dumps(able)}", "seeds=0", "sweep.preset=paper"]))
    plans.append(
        ("mnist-cnn", ["seeds=0", "methods={hiddenprobe-cnn: , probegen: {match: hiddenprobe-cnn}}"])
    )
    return [
        {"experiment": name, "overrides": overrides, "keys": keys_of(name, overrides)}
        for name, overrides in plans
    ]


def record_predictors(folder):
    for kind in ("inr", "cnn", "mixed", "transformer"):
        Location.of(folder / kind / "zoo-0.parquet").write(arrow.to_parquet(zoos.draw(kind)))
        zoo = zoos.read_zoo(folder / kind)
        methods = zoos.tiny_methods(kind, zoo)
        for name, settings in methods.items():
            with tempfile.TemporaryDirectory() as scratch:
                predictor, history = zoos.fit(kind, zoo, name, settings, Path(scratch))
            own = folder / kind / name
            TrainedPredictor(predictor).save(own / "predictor")
            (own / "fit.json").write_text(json.dumps({"settings": settings, "curve": history.curve}))
            flags = ["--embeddings"] if list(predictor.parameters()) else []
            table = folder / kind / "zoo-0.parquet"
            hiddenprobe("predict", own / "predictor", table, "--output", own / "scores.parquet", *flags)
        if kind == "mixed":
            settings, state = methods["hiddenprobe"] | PAUSED, Location.of(folder / "paused.safetensors")
            with tempfile.TemporaryDirectory() as scratch:
                zoos.fit(kind, zoo, "hiddenprobe", settings, Path(scratch), state=state, pause=2)
                _, history = zoos.fit(kind, zoo, "hiddenprobe", settings, Path(scratch))
            (folder / "paused.json").write_text(json.dumps({"settings": settings, "curve": history.curve}))


def write_inputs():
    miniatures.write("mnist-inr", Path("downloads"))
    Path("mlps").mkdir()
    rows = ["file,shift,size,group"]
    for number, (model, shift) in enumerate(zip(*shifted_mlps(24), strict=True)):
        safetensors.torch.save_file(model.state_dict(), f"mlps/{number}.safetensors")
        rows.append(f"{number}.safetensors,{shift:.4f},{'large' if shift > 0.5 else 'small'},{number // 2}")
    Path("mlps.csv").write_text("\n".join(rows) + "\n")
    np.save("probes.npy", np.random.default_rng(0).uniform(-1, 1, (4, 3)))
    Path("golden_code.py").write_text(USER_CODE)
    common = {"train": {"epochs": 3, "batch_size": 8}, "resources": {"train": {"parallel": 1}}}
    for name, document in EXPERIMENTS.items():
        Path(f"{name}.yaml").write_text(yaml.safe_dump(document | common, sort_keys=False))


def record_project(checkout):
    """A finished root in the current folder, with a superseded attempt and what a killed run left."""
    write_inputs()
    command = [sys.executable, "-m", "pipeline", "run"]
    environment = os.environ | {"PYTHONPATH": str(checkout), "PYTHONDONTWRITEBYTECODE": "1"}
    for name in EXPERIMENTS:
        subprocess.run([*command, f"{name}.yaml"], env=environment, check=True)
    subprocess.run([*command, "published.yaml", "--only=report", "--force"], env=environment, check=True)
    with subprocess.Popen([*command, "published.yaml", "--set=seeds=1"], env=environment) as killed:
        wait_for(lambda: list(Path("runs/scratch").glob("*/lock")))
        killed.kill()
    shutil.rmtree("runs/logs")
    forget_the_machine("runs/mlflow.db")
    predictor = json.loads(hiddenprobe("status", "folder.yaml", "--json").out)["predictors"][0]["path"]
    hiddenprobe("predict", predictor, "mlps", "--output=scores.csv")
    assert len(pl.read_csv("scores.csv")) == 24


def forget_the_machine(database):
    """MLflow notes where the checkout lies."""
    with closing(sqlite3.connect(database, isolation_level=None)) as store:
        store.execute("DELETE FROM logged_model_tags WHERE tag_key LIKE 'mlflow.source.%'")
        store.execute("VACUUM")


def pack(folder, archive):
    def anonymous(member):
        member.uname = member.gname = ""
        return None if "__pycache__" in member.name else member

    with tarfile.open(archive, "w:xz", preset=9) as tar:
        tar.add(folder, ".", filter=anonymous)


def main(release):
    checkout, folder = Path.cwd(), Path(__file__).resolve().parent / release
    folder.mkdir()
    torch.set_num_threads(1)
    (folder / "keys.json").write_text(json.dumps(record_keys(), indent=0) + "\n")
    pack(PACKAGED, folder / "experiments.tar.xz")
    with tempfile.TemporaryDirectory() as scratch:
        record_predictors(Path(scratch))
        pack(scratch, folder / "predictors.tar.xz")
    RECORDED_AT.mkdir()
    os.chdir(RECORDED_AT)
    record_project(checkout)
    pack(RECORDED_AT, folder / "project.tar.xz")
    shutil.rmtree(RECORDED_AT)


if __name__ == "__main__":
    main(*sys.argv[1:])
