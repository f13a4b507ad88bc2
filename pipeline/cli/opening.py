"""An experiment as it stands in a root."""

from collections.abc import Sequence

from pipeline.config import yaml_config
from pipeline.config.experiment import Experiment, load
from pipeline.store.index import ArtifactIndex
from pipeline.store.roots import open_root


def open_experiment(
    name: str, overrides: Sequence[str], root: str, compares: bool = False
) -> tuple[Experiment, ArtifactIndex]:
    """Return it with the defaults that it asks for, or else those of its last run, so that it stays done."""
    index = ArtifactIndex(open_root(root), yaml_config.find(name).stem)
    experiment = load(name, overrides, compares, index.defaults)
    index.defaults = experiment.defaults
    return experiment, index
