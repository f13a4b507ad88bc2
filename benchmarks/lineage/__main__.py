"""Find relatives and outliers in zoos that are built here, and count the false alarms among strangers."""

import argparse
import random
import tempfile
from collections import Counter
from itertools import combinations
from pathlib import Path

import numpy as np
import torch

import hiddenprobe
from benchmarks.lineage.zoos import CHILDREN, HARD_CASES, ODD, RECIPES, Recipe
from hiddenprobe.comparison.neighbours import measure_pairs
from hiddenprobe.comparison.thresholds import Strangers


def report(folder: Path, architecture: dict[str, object]) -> None:
    def of_kinds(*kinds: str) -> list[Path]:
        return [file for kind in kinds for file in sorted(folder.glob(f"{kind}-*"))]

    parents, networks = of_kinds("parent"), of_kinds(*CHILDREN, "stranger", *HARD_CASES)
    kinds, families = np.array([file.stem.rsplit("-", 1) for file in networks]).T
    truth = np.array([[file.stem for file in parents].index(f"parent-{family}") for family in families])
    truth[kinds == "stranger"] = -1
    for witnesses, settings in (("both", architecture), ("weights", None)):
        comparison = hiddenprobe.compare(networks, settings, parents=parents)
        relations = np.array(comparison.networks["relation"].to_pylist())
        for kind in dict.fromkeys(kinds):
            right, claims = (comparison.parent == truth)[kinds == kind], Counter(relations[kinds == kind])
            print(f"  {witnesses:8} {kind:11} right {right.sum()}/{len(right)}, {dict(claims)}")

    odd = of_kinds(*ODD)
    comparison = hiddenprobe.compare([*odd, *of_kinds("parent", "stranger")], architecture)
    for kind, row in zip(ODD, comparison.networks.to_pylist(), strict=False):
        print(f"  {kind:11} outlier score {row['outlier_score']:.1f}, at {row['outlier_layer']}")
    print(f"  {'healthy':11} outlier score at most {comparison.outlier_scores[len(odd) :].max():.1f}")

    strangers = comparison.findings.members[len(odd) :]
    every_pair = np.array(list(combinations(range(len(strangers)), 2)))
    pairs = measure_pairs(strangers, every_pair, Strangers.among(strangers[:2]))
    print(
        f"  strangers, two at a time: {(pairs.by_weights | pairs.by_responses).sum()} false alarms in "
        f"{len(every_pair)}; kinship {pairs.kinship.mean():.2f} ± {pairs.kinship.std():.2f}, at most "
        f"{pairs.kinship.max():.2f}; weights at most {pairs.weight_correlation.max():.2f}"
    )


def third_relative(recipe: Recipe) -> None:
    """Print whether the angle between two relatives' changes tells a parent from a child."""

    def cosine(at: torch.nn.Module, *others: torch.nn.Module) -> float:
        origin, first, second = (
            torch.nn.utils.parameters_to_vector(each.parameters()) for each in (at, *others)
        )
        return torch.cosine_similarity(first - origin, second - origin, 0).item()

    cosines = []
    for _ in range(6):
        parent = recipe.trained(recipe.new(), recipe.steps, recipe.lr)
        child, sibling = (recipe.trained(parent, recipe.steps // 2, recipe.lr) for _ in range(2))
        grandchild = recipe.trained(child, recipe.steps // 2, recipe.lr)
        cosines.append(
            [
                cosine(parent, child, sibling),
                cosine(child, parent, sibling),
                cosine(child, parent, grandchild),
            ]
        )
    places = (
        "a parent, to two children",
        "a child, to its parent and sibling",
        "a child, to its parent and child",
    )
    for place, values in zip(places, np.transpose(cosines), strict=True):
        print(f"  cosine at {place}: {values.min():.2f} to {values.max():.2f}")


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
            if not options.keep:
                third_relative(recipe)


if __name__ == "__main__":
    main()
