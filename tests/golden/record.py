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

import hiddenprobe as library
from hiddenprobe.core import arrow
from hiddenprobe.core.storage import Location
from hiddenprobe.predictor import saved
from tests.golden import zoos
from tests.golden.releases import RECORDED_AT, describe_items
from tests.support import miniatures, tiny_models
from tests.support.commands import hiddenprobe, wait_for
from tests.support.models import shifted_mlps

SMALL = {"size": "small", "width": 8}
MLPS = {"name": "folder", "source": "mlps", "architecture": {"family": "mlp", "activation": "tanh"}}
EXPERIMENTS = {
    "built": {
        "zoo": {"name": "build-wild-park", "runs": 16, "steps": 12, "checkpoints": 2, "widths": [2, 4]},
        "probes": {"kind": "learned", "count": 4, "epochs": 1},
        "methods": {"hiddenprobe": SMALL, "hiddenprobe-cached": SMALL, "statnn": SMALL},
        "sweep": {"search": "asha", "epochs": 3, "spaces": {"statnn": {"lr": [0.01, 1e30, 1e-5, 0.003]}}},
        "holdout": {"column": "depth", "values": [4]},
        "transfer": {"other": {"name": "build-wild-park", "runs": 8, "steps": 8, "widths": [2], "seed": 1}},
        "explain": True,
    },
    "published": {
        "zoo": {"name": "mnist-inr", "source": "downloads", "verify": False},
        "probes": {"kind": "grid", "count": 4},
        "methods": {"probegen-cached": SMALL},
    },
    "folder": {
        "zoo": MLPS | {"labels": "mlps.csv", "target": "shift"},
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
    # It is run twice. Its tables then hold the first target, and its fits another.
    "relabelled": {
        "zoo": MLPS | {"labels": "mlps.csv", "target": "sparse", "seed": 3},
        "probes": {"count": 6},
        "methods": {
            "hiddenprobe-cached": SMALL,
            "neural": {"method": "hiddenprobe", "head": "neural", **SMALL},
            "elsewhere": {"predictions": "elsewhere.csv"},
        },
        "holdout": {"column": "team", "values": ["red"]},
    },
    "several": {
        "zoo": MLPS | {"labels": "mlps.csv", "target": ["shift", "sparse"]},
        "probes": {"count": 4},
        "methods": {"hiddenprobe": SMALL, "lightgbm": {"size": "small", "rounds": 4, "least_rows": 2}},
    },
    "multilabel": {
        "zoo": MLPS | {"labels": "mlps.csv", "target": "seen", "task": "multilabel"},
        "probes": {"count": 4},
        "methods": {"hiddenprobe-cached": SMALL},
    },
    "adapters": {
        "zoo": {
            **{"name": "folder", "source": "hub/adapters", "labels": "adapters.csv", "target": "size"},
            "architecture": {"family": "huggingface"},
        },
        "probes": {"count": 4},
        "methods": {"hiddenprobe-cached": SMALL, "statnn": SMALL},
    },
    "unlabelled": {"zoo": MLPS, "probes": {"count": 8}, "compare": {"parents": ["1.*"]}},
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


def record_predictors(folder):
    for kind in ("inr", "cnn", "mixed", "transformer"):
        Location.of(folder / kind / "zoo-0.parquet").write(arrow.to_parquet(zoos.draw(kind)))
        zoo = zoos.read_zoo(folder / kind)
        methods = zoos.tiny_methods(kind, zoo)
        for name, settings in methods.items():
            with tempfile.TemporaryDirectory() as scratch:
                predictor, history = zoos.fit(kind, zoo, name, settings, Path(scratch))
            own = folder / kind / name
            saved.save(predictor, Location.of(own / "predictor"))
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
    rows, guesses = ["file,shift,size,group,sparse,seen,team"], ["file,prediction"]
    for number, (model, shift) in enumerate(zip(*shifted_mlps(24), strict=True)):
        safetensors.torch.save_file(model.state_dict(), f"mlps/{number}.safetensors")
        size, sparse = "large" if shift > 0.5 else "small", number % 7 or ""
        seen, team = ["cat", "cat; dog", "dog"][number % 3], "red" if number in (4, 5) else "blue"
        rows.append(f"{number}.safetensors,{shift:.4f},{size},{number // 2},{sparse},{seen},{team}")
        guesses.append(f"{number}.safetensors,{number % 5}")
    safetensors.torch.save_file(model.state_dict(), "mlps/unlabelled.safetensors")
    Path("elsewhere.csv").write_text("\n".join(guesses) + "\n")
    sizes = [
        f"{path.name},{size:.4f}" for path, size in tiny_models.adapter_zoo(Path.cwd() / "hub", 8).items()
    ]
    Path("adapters.csv").write_text("\n".join(["file,size", *sizes]) + "\n")
    Path("mlps.csv").write_text("\n".join(rows) + "\n")
    np.save("probes.npy", np.random.default_rng(0).uniform(-1, 1, (4, 3)))
    Path("golden_code.py").write_text(USER_CODE)
    common = {"train": {"epochs": 3, "batch_size": 8}, "resources": {"train": {"parallel": 1}}}
    for name, document in EXPERIMENTS.items():
        document = document | common if "methods" in document else document
        Path(f"{name}.yaml").write_text(yaml.safe_dump(document, sort_keys=False))


def record_project(checkout):
    """A finished root in the current folder, with a superseded attempt and what a killed run left."""
    write_inputs()
    command = [sys.executable, "-m", "pipeline", "run"]
    environment = os.environ | {"PYTHONPATH": str(checkout), "PYTHONDONTWRITEBYTECODE": "1"}
    inline = [*command, "--executor=inline"]
    subprocess.run([*inline, "relabelled.yaml", "--set=zoo.target=shift"], env=environment, check=True)
    for name in EXPERIMENTS:
        subprocess.run([*inline, f"{name}.yaml"], env=environment, check=True)
    subprocess.run([*command, "published.yaml", "--only=report", "--force"], env=environment, check=True)
    with subprocess.Popen([*command, "published.yaml", "--set=seeds=1"], env=environment) as killed:
        wait_for(lambda: list(Path("runs/scratch").glob("*/lock")))
        killed.kill()
    shutil.rmtree("runs/logs")
    forget_the_machine("runs/mlflow.db")
    predictor = json.loads(hiddenprobe("status", "folder.yaml", "--json").out)["predictors"][0]["path"]
    hiddenprobe("predict", predictor, "mlps", "--output=scores.csv")
    assert len(pl.read_csv("scores.csv")) == 25
    hiddenprobe("compare", "mlps", "--set=activation=tanh", "--output=comparison")
    items = {name: describe_items(library.load_zoo(name)) for name in EXPERIMENTS}
    Path("items.json").write_text(json.dumps(items))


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
