"""Where the recordings lie."""

import tarfile
from pathlib import Path

import numpy as np

RELEASES = [Path(__file__).parent / name for name in ("cf4322f", "0dfe2f1")]  # the oldest first
# MLflow's store holds absolute paths. The tests replace this one.
RECORDED_AT = Path("/tmp/golden")


def unpack(archive, folder):
    with tarfile.open(archive) as tar:
        tar.extractall(folder, filter="data")
    return folder


def describe_items(dataset):
    """Return the items of `load_zoo` as JSON values, with the sum of each one's absolute weights."""
    return [
        {
            **{name: item[name] for name in ("model_id", "group", "split")},
            "label": np.nan_to_num(item["label"], nan=-1).tolist(),
            "weights": sum(float(tensor.abs().sum()) for tensor in item["state_dict"].values()),
        }
        for item in dataset
    ]
