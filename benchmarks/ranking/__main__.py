"""Rank Fashion-MNIST sweeps from a few test images, and compare that with the order on all the others."""

import argparse
import tempfile
import time
from collections import defaultdict
from pathlib import Path

import numpy as np
import torch

import hiddenprobe
from benchmarks.ranking.judging import Figures, evaluations, judged, without_inputs
from benchmarks.ranking.sweeps import SHIFTS, TEST_IMAGES, mlp, outputs_of
from hiddenprobe.io.find import find_networks
from hiddenprobe.io.log import ReadingLog
from hiddenprobe.networks.families.mlp.architecture import MlpArchitecture
from hiddenprobe.networks.registry import parse_config
from hiddenprobe.ranking.evidence import Evidence
from hiddenprobe.ranking.result import Ranking
from hiddenprobe.ranking.running import Contender
from hiddenprobe.tasks.metrics import kendall_tau
from hiddenprobe.zoo.builders.data import load_data

LOGGED_IMAGES = 2000
# A ranking reads only the number of outputs from it.
ANY_CLASSIFIER = MlpArchitecture.model_construct(input_shape=(784,), outputs=10, layers=())


def ranked(outputs: np.ndarray, runs: np.ndarray, labels: np.ndarray | None) -> Ranking:
    networks = [
        Contender(f"{row:03}", ANY_CLASSIFIER, output, (), str(run))
        for row, (output, run) in enumerate(zip(outputs, runs, strict=True))
    ]
    return Ranking(Evidence(networks, {}, True, None if labels is None else labels[:, None]), {}, False)


def one_draw(
    outputs: np.ndarray, runs: np.ndarray, labels: np.ndarray, logged: np.ndarray, count: int, seed: int
) -> Figures:
    """The last of the `outputs` are the stand-out's, which joins the sweep only for its own figures."""
    rng = np.random.default_rng(seed)
    given, others = np.split(rng.permutation(len(labels)), [count])
    truth, seen = (outputs.argmax(2) == labels)[:, others].mean(1), outputs[:, given]
    with_labels, without = ranked(seen[:-1], runs, labels[given]), ranked(seen[:-1], runs, None)
    yield from judged("labels", with_labels, truth[:-1])
    yield from judged("no labels", without, truth[:-1])
    yield "asks for labels", bool(without.warnings)
    plain = {
        name: with_labels.table[name].to_numpy()
        for name in ("accuracy", "true_probability", "negative_brier", "confidence")
    }
    for name, values in (plain | {"the training log": logged}).items():
        yield f"tau, {name}", kendall_tau(truth[:-1], values) or 0
        yield (
            f"regret in points, {name}",
            100 * (truth[:-1].max() - truth[:-1][values == values.max()].mean()),
        )
    if count == 128:
        yield from evaluations("labels", with_labels, truth[:-1], rng)
        yield from evaluations("no labels", without, truth[:-1], rng)
    for title, answers in (("labels", labels[given]), ("no labels", None)):
        ranking = ranked(seen, np.r_[runs.astype(str), ["its own"]], answers)
        yield f"stand-out is first, {title}", ranking.order[0] == len(runs)
        yield f"stand-out is marked, {title}", ranking.table["may_be_best"][-1].as_py()
    yield "stand-out is first, accuracy", (seen.argmax(2) == labels[given]).mean(1).argmax() == len(runs)


def speed(width: int, count: int = 100) -> None:
    probes, labels = torch.rand(128, 784), torch.randint(10, (128,))
    with tempfile.TemporaryDirectory() as folder:
        for number in range(count):
            torch.save(mlp([width] * 2, torch.nn.ReLU).state_dict(), Path(folder, f"{number}.pt"))

        @torch.no_grad()
        def loop() -> None:
            for file in Path(folder).iterdir():
                model = mlp([width] * 2, torch.nn.ReLU)
                model.load_state_dict(torch.load(file))
                (model(probes).argmax(1) == labels).float().mean()

        def ours() -> None:
            assert hiddenprobe.rank(
                folder, {"family": "mlp", "activation": "relu"}, probes=probes, probe_labels=labels
            ).table

        seconds = defaultdict(list)
        for function in (loop, ours) * 3:
            started = time.perf_counter()
            function()
            seconds[function].append(time.perf_counter() - started)
    print(
        f"{count} MLPs of width {width}: a loop {min(seconds[loop]):.2f} s, rank {min(seconds[ours]):.2f} s"
    )


def main() -> None:
    parser = argparse.ArgumentParser(prog="python -m benchmarks.ranking", description=__doc__)
    parser.add_argument("--data", type=Path, default="/usr/share/datasets/fashion-mnist")
    parser.add_argument("--public", type=Path, help="a Keras Tuner sweep of ReLU MLPs on the same data")
    parser.add_argument("--folder", type=Path, default="runs/ranking", help="keeps the networks' outputs")
    parser.add_argument("--inputs", type=int, nargs="*", default=[32, 128, 512])
    parser.add_argument("--draws", type=int, default=20)
    parser.add_argument(
        "--development", action="store_true", help="use the images that constants are chosen on"
    )
    parser.add_argument("--speed", action="store_true", help="instead, time it beside a plain loop")
    arguments = parser.parse_args()
    if arguments.speed:
        for width in (64, 512):
            speed(width)
        return
    data, halves = load_data(arguments.data), np.split(np.arange(TEST_IMAGES), 2)
    pool, other = halves if arguments.development else halves[::-1]
    names = [
        "mlps",
        *([] if arguments.development else ["cnns", "loras"]),
        *(["public"] if arguments.public else []),
    ]
    sweeps = {
        name: outputs_of(name, data, arguments.folder, arguments.public) for name in [*names, "stand-out"]
    }
    if arguments.public:
        truth = (sweeps["public"]["same"][:, pool].argmax(2) == data.y_test[pool]).mean(1)
        config = parse_config({"family": "mlp", "activation": "relu", "input_range": [0, 1]})
        sources = find_networks([str(arguments.public)], config, ReadingLog())
        without_inputs(sources, config, truth, arguments.draws)
    for count in arguments.inputs:
        figures = defaultdict[str, dict[tuple[str, str], list[float]]](lambda: defaultdict(list))
        for shift, name in ((shift, name) for shift in SHIFTS for name in names):
            sweep, validation = sweeps[name], other[:LOGGED_IMAGES]
            logged = (sweep["same"][:, validation].argmax(2) == data.y_test[validation]).mean(1)
            outputs = np.concatenate([sweep[shift], sweeps["stand-out"][shift]])[:, pool]
            for seed in range(arguments.draws):
                for title, value in one_draw(outputs, sweep["run"], data.y_test[pool], logged, count, seed):
                    figures[title][shift, name].append(value)
        print(f"\n{count} inputs. For each of {', '.join(SHIFTS)}: the mean, and then {', '.join(names)}.")
        for title, values in sorted(figures.items()):
            means = [[np.mean(values[shift, name]) for name in names] for shift in SHIFTS]
            print(
                f"{title:50}",
                *(f"| {np.mean(row):5.3f} " + " ".join(f"{each:4.2f}" for each in row) for row in means),
            )


if __name__ == "__main__":
    main()
