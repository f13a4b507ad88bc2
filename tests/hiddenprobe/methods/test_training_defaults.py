"""The training options that each method starts from. What each option does is in training/test_options.py."""

import pytest

from hiddenprobe.methods.registry import METHODS
from hiddenprobe.methods.spec import resolve_method
from hiddenprobe.methods.train_settings import TrainSettings
from hiddenprobe.methods.weights.trees.settings import TreeSettings
from hiddenprobe.zoo.properties import ZooProperties

ZOOS = {
    "inr": ZooProperties(family="mlp"),
    "cnn": ZooProperties(family="cnn"),
    "mixed": ZooProperties(family="cnn", uniform=False),
    "transformer": ZooProperties(family="transformer"),
}
COMMON = {
    "epochs": 30, "steps": None, "batch_size": 32, "lr": 3e-4, "weight_decay": 0, "amsgrad": False,
    "clip": None, "schedule": "cosine", "warmup_steps": 0, "warmup_share": 0, "warmup_lr": 1e-5, "min_lr": 0,
    "plateau_factor": 0.5, "plateau_patience": 3, "eval_every": None, "ema": None, "loss": "mse",
    "ranking_weight": 0, "precision": "float32", "compile": False,
    "probe_lr": None, "probe_min_lr": None, "probe_seed": None,
}  # fmt: skip

HIDDENPROBE = {"weight_decay": 0.05, "clip": 1, "warmup_share": 0.05, "loss": "standardised-mse"}
NEURONS = {
    "weight_decay": 0.1,
    "clip": 1,
    "schedule": "plateau",
    "min_lr": 1e-6,
    "probe_lr": 2e-3,
    "probe_seed": 0,
}
PER_PROBE = {"batch_size": 64, "lr": 7e-4, "schedule": "plateau", "min_lr": 1e-6, "plateau_factor": 0.3}
CNN_PLATEAU = {"schedule": "plateau", "min_lr": 3e-5, "plateau_factor": 0.7, "plateau_patience": 4}
CNN_FUSION = CNN_PLATEAU | {"epochs": 150, "probe_lr": 6e-4}
TOKENS = {"weight_decay": 1e-3, "clip": 1, "loss": "standardised-mse", "probe_lr": 5e-4}
CHANNEL_TOKENS = TOKENS | {"schedule": "plateau", "plateau_patience": 5}
WEIGHTS = {"epochs": 50, "batch_size": 8, "lr": 1e-3, "schedule": "constant", "loss": "bce"}
ON_TRANSFORMERS = {
    "epochs": 100,
    "batch_size": 16,
    "lr": 1e-3,
    "warmup_share": 0.1,
    "min_lr": 1e-5,
    "loss": "bce",
}
DWS = WEIGHTS | {"epochs": 100, "batch_size": 512, "lr": 5e-3, "weight_decay": 5e-4}
NFN = WEIGHTS | {"epochs": None, "steps": 200_000, "batch_size": 32, "lr": 1e-4, "warmup_steps": 10_000}
GRAPHS = WEIGHTS | {"epochs": 200, "batch_size": 128, "weight_decay": 5e-4, "clip": 10}
NEURAL_GRAPHS = GRAPHS | {"amsgrad": True}
SCALEGMN = GRAPHS | {"weight_decay": 0.01, "warmup_steps": 1000}
SCALEGMN_ON_CNNS = SCALEGMN | {"batch_size": 64, "weight_decay": 1e-3, "loss": "sigmoid-mse"}
QUICK = {"epochs": 20, "lr": 2e-3, "weight_decay": 0.01, "clip": 1, "warmup_steps": 20, "loss": "bce"}
QUICK_GRAPHS = QUICK | {"batch_size": 16, "lr": 5e-3, "amsgrad": True}

# Methods, zoos, and how their options differ from COMMON. A method's first row that has the zoo counts.
ANY = " ".join(ZOOS)
EITHER_SIZE = [
    ("hiddenprobe", "inr", HIDDENPROBE | {"lr": 3e-3, "probe_lr": 0.01}),
    ("hiddenprobe", ANY, HIDDENPROBE | {"lr": 2e-3, "probe_lr": 0.1}),
    ("hiddenprobe-perprobe", ANY, PER_PROBE),
    ("probegen vanilla", ANY, {}),
    ("render", ANY, {"lr": 3e-3, "weight_decay": 0.05, "loss": "standardised-mse"}),
]
PUBLISHED = [
    (
        "hiddenprobe-neurons",
        ANY,
        NEURONS | {"lr": 2e-4, "warmup_steps": 300, "ema": 0.999, "precision": "bfloat16"},
    ),
    ("hiddenprobe-cnn", ANY, CNN_FUSION | {"precision": "bfloat16"}),
    ("hiddenprobe-transformer", ANY, CHANNEL_TOKENS | {"epochs": None, "steps": 40_000, "lr": 2.5e-4}),
    ("probegen-transformer", ANY, TOKENS | {"epochs": None, "steps": 40_000, "lr": 5e-4}),
    (
        "mlp statnn transformer-nfn transformer-nfn-large transformer-nfn-quasi",
        "transformer",
        ON_TRANSFORMERS,
    ),
    ("mlp", "inr", DWS),
    ("mlp statnn", ANY, WEIGHTS),
    ("dws", ANY, DWS | {"amsgrad": True}),
    ("nfn-np nfn-hnp monomial-nfn monomial-nfn-quasi magep-nfn", "cnn", WEIGHTS),
    ("nfn-np nfn-hnp monomial-nfn monomial-nfn-quasi", "inr", NFN),
    ("sne", ANY, WEIGHTS | {"batch_size": 64, "lr": 1e-4}),
    ("magep-nfn", "inr", NFN | {"warmup_steps": 20_000}),
    ("nft", "inr", NFN | {"steps": 286_000, "batch_size": 64, "weight_decay": 0.01}),
    ("nft", "cnn", WEIGHTS | {"lr": 1e-4, "weight_decay": 0.01}),
    ("ng-gnn ng-t", "inr", NEURAL_GRAPHS | {"warmup_steps": 1000}),
    ("ng-gnn ng-t", "mixed", NEURAL_GRAPHS | {"epochs": 20}),
    ("ng-gnn", "cnn", NEURAL_GRAPHS | {"epochs": 300, "loss": "sigmoid-mse"}),
    ("ng-t", "cnn", NEURAL_GRAPHS | {"epochs": 300, "batch_size": 192}),
    ("scalegmn scalegmn-b", "inr", SCALEGMN),
    ("scalegmn", "cnn", SCALEGMN_ON_CNNS),
    ("scalegmn-b", "cnn", SCALEGMN_ON_CNNS | {"epochs": 250}),
    ("dng", "mixed", GRAPHS | {"epochs": 50}),
    ("dng", ANY, WEIGHTS | {"epochs": 200, "batch_size": 128}),
    ("probex mvprobe", ANY, {"batch_size": 128, "weight_decay": 1e-5, "schedule": "constant"}),
]
SMALL = [
    ("hiddenprobe-neurons", ANY, NEURONS | {"lr": 1e-3}),
    ("hiddenprobe-cnn", ANY, CNN_FUSION | {"lr": 1e-3}),
    ("hiddenprobe-transformer", ANY, CHANNEL_TOKENS | {"lr": 1e-3}),
    ("probegen-transformer", ANY, TOKENS | {"lr": 1e-3}),
    ("mlp", "transformer", QUICK | {"lr": 1e-3, "warmup_share": 0.1, "min_lr": 1e-5}),
    ("mlp", ANY, QUICK | {"lr": 1e-3}),
    ("statnn", "transformer", ON_TRANSFORMERS | {"batch_size": 32}),
    ("statnn", ANY, WEIGHTS | {"batch_size": 32}),
    ("dws", ANY, QUICK | {"lr": 5e-3, "amsgrad": True}),
    ("ng-gnn", "cnn", QUICK_GRAPHS | {"loss": "sigmoid-mse"}),
    ("ng-gnn ng-t", ANY, QUICK_GRAPHS),
    ("scalegmn scalegmn-b", "cnn", QUICK | {"loss": "sigmoid-mse"}),
    ("nfn-np nfn-hnp nft scalegmn scalegmn-b monomial-nfn monomial-nfn-quasi magep-nfn dng sne", ANY, QUICK),
    (
        "transformer-nfn transformer-nfn-large transformer-nfn-quasi",
        ANY,
        QUICK | {"batch_size": 16, "lr": 1e-3, "min_lr": 1e-5},
    ),
    ("probex mvprobe", ANY, QUICK | {"loss": "mse"}),
]
ROWS = {"published": EITHER_SIZE + PUBLISHED, "small": EITHER_SIZE + SMALL}


def test_the_common_defaults_name_every_option():
    assert TrainSettings().model_dump().items() <= COMMON.items()


@pytest.mark.parametrize("size", ROWS)
@pytest.mark.parametrize(
    "name", [name for name, settings_class in METHODS.items() if not issubclass(settings_class, TreeSettings)]
)
def test_a_method_keeps_its_training_defaults(name, size):
    actual, expected = {}, {}
    for zoo, traits in ZOOS.items():
        settings = resolve_method(name, {"size": size}, zoo=traits).settings
        if settings.unsupported_reason(traits):
            continue
        rows = [
            changes for names, zoos, changes in ROWS[size] if name in names.split() and zoo in zoos.split()
        ]
        assert rows, f"no row has {name} on the zoo '{zoo}'"
        actual[zoo] = {option: getattr(settings, option, None) for option in COMMON}
        expected[zoo] = COMMON | rows[0]
    assert actual
    assert actual == expected
