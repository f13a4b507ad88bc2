"""Find parents and outliers in zoos whose answers are known, beside two simpler measures."""

import argparse
import random
import tempfile
from pathlib import Path

import numpy as np
import torch
from sklearn.metrics import roc_auc_score

import hiddenprobe
from benchmarks.lineage.zoos import CHILDREN, HARD_CASES, ODD, RECIPES
from hiddenprobe.api.networks import read
from hiddenprobe.comparison.result import findings_of
from hiddenprobe.comparison.similarity import measure
from hiddenprobe.io.batches import batch_of
from hiddenprobe.networks.registry import parse_config


def weight_vectors(files: list[Path], architecture: dict[str, object]) -> np.ndarray:
    """Return each network's weights, or an adapter's changes to its base, at length 1."""
    networks = batch_of([read(file, file.name, parse_config(architecture)) for file in files])
    rows = []
    for row, network in enumerate(networks.architectures):
        tensors = networks.tensors(row)
        rows.append(torch.cat([tensors[slot].flatten() for slot in network.changed_tensors]))
    return torch.nn.functional.normalize(torch.stack(rows)).numpy()


def report(folder: Path, architecture: dict[str, object]) -> None:
    def of_kinds(*kinds: str) -> list[Path]:
        return [file for kind in kinds for file in sorted(folder.glob(f"{kind}-*"))]

    parents, networks = of_kinds("parent"), of_kinds(*CHILDREN, "stranger", *HARD_CASES)
    kinds, families = np.array([file.stem.rsplit("-", 1) for file in networks]).T
    truth = np.array([[file.stem for file in parents].index(f"parent-{family}") for family in families])
    truth[kinds == "stranger"] = -1
    is_child, is_judged = np.isin(kinds, CHILDREN), ~np.isin(kinds, HARD_CASES)

    comparison = hiddenprobe.compare(networks, architecture, parents=parents)
    findings = findings_of(comparison)
    measures = [
        measure([network] * len(parents), findings.parents)._asdict() for network in findings.networks
    ]
    scores = {
        name: np.stack([row[name] for row in measures]) for name in ("kinship", "cka", "output_agreement")
    }
    scores["weight cosine"] = weight_vectors(networks, architecture) @ weight_vectors(parents, architecture).T
    is_kin = truth[:, None] == np.arange(len(parents))
    for name, score in scores.items():
        auc = roc_auc_score(is_kin[is_judged].ravel(), score[is_judged].ravel())
        ranked_first = (score.argmax(1) == truth)[is_child].mean()
        print(f"  {name:17} ranks the parent first {ranked_first:6.1%}, AUC {auc:.4f}")
    for kind in dict.fromkeys(kinds):
        rows = kinds == kind
        kinship = (
            scores["kinship"][rows].max(1)
            if kind == "stranger"
            else scores["kinship"][is_kin & rows[:, None]]
        )
        right = (comparison.parent == truth)[rows].sum()
        print(f"  {kind:17} right {right}/{rows.sum()}, kinship {kinship.min():.2f} to {kinship.max():.2f}")

    odd = of_kinds(*ODD)
    table = hiddenprobe.compare([*odd, *of_kinds("parent", "stranger")], architecture).networks.to_pylist()
    for kind, row in zip(ODD, table, strict=False):
        print(f"  {kind:17} outlier score {row['outlier_score']:.1f}, at {row['outlier_layer']}")
    print(
        f"  {'healthy':17} outlier score at most {max(row['outlier_score'] for row in table[len(odd) :]):.1f}"
    )


def main() -> None:
    parser = argparse.ArgumentParser(prog="python -m benchmarks.lineage", description=__doc__)
    parser.add_argument("zoos", nargs="+", choices=list(RECIPES))
    parser.add_argument("--families", type=int, default=12)
    parser.add_argument("--keep", type=Path, help="a new folder in which to leave the networks")
    options = parser.parse_args()
    with tempfile.TemporaryDirectory() as temporary:
        for name in options.zoos:
            torch.manual_seed(0)
            random.seed(0)
            recipe, folder = RECIPES[name](), (options.keep or Path(temporary)) / name
            recipe.write(folder, options.families)
            print(name)
            report(folder, recipe.architecture)


if __name__ == "__main__":
    main()
