"""Count the jumps that are found in clean training runs, and in runs that are spoiled at a known step."""

import tempfile
from collections import Counter
from itertools import product
from pathlib import Path

import torch
from torch.nn import functional

import hiddenprobe
from benchmarks.lineage.zoos import Cnns, Mlps

SAVES, STEPS_BETWEEN = 12, 30
SPOILED = 7  # the first checkpoint that shows it
FAULTS = ("none", "rate times 30", "layer reset", "labels shuffled")
SCHEDULES = {
    "constant": lambda done: 1.0,
    "warm-up and decay": lambda done: min(done / 0.25, (1 - done) / 0.75),
}


def train(recipe: Mlps, optimiser_name: str, schedule: str, fault: str, folder: Path) -> None:
    model = recipe.new()
    rate = recipe.lr if optimiser_name == "Adam" else 0.02
    options = {} if optimiser_name == "Adam" else {"momentum": 0.9}
    optimiser = getattr(torch.optim, optimiser_name)(model.parameters(), rate, **options)
    for step in range(1, SAVES * STEPS_BETWEEN + 1):
        is_spoiled = step > (SPOILED - 1) * STEPS_BETWEEN
        factor = 30 if is_spoiled and fault == "rate times 30" else 1
        optimiser.param_groups[0]["lr"] = factor * rate * SCHEDULES[schedule](step / (SAVES * STEPS_BETWEEN))
        if fault == "layer reset" and step == SPOILED * STEPS_BETWEEN - 10:
            model[2].load_state_dict(recipe.new()[2].state_dict())
        inputs, labels = recipe.batch()
        if is_spoiled and fault == "labels shuffled":
            labels = labels[torch.randperm(len(labels))]
        functional.cross_entropy(model(inputs), labels).backward()
        optimiser.step()
        optimiser.zero_grad()
        if step % STEPS_BETWEEN == 0:
            torch.save(model.state_dict(), folder / f"step-{step}.pt")


def first_jump(folder: Path) -> int | None:
    rows = hiddenprobe.compare(folder).timeline.to_pylist()
    return min((row["step"] for row in rows if row["jumped"]), default=None)


def main() -> None:
    torch.set_num_threads(1)
    for fault in FAULTS:
        outcomes = Counter[str]()
        for seed, recipe, optimiser, schedule in product(
            range(3), (Mlps(), Cnns()), ("Adam", "SGD"), SCHEDULES
        ):
            torch.manual_seed(seed + 10)
            with tempfile.TemporaryDirectory() as folder:
                train(recipe, optimiser, schedule, fault, Path(folder))
                step = first_jump(Path(folder))
            is_right = fault != "none" and step == SPOILED * STEPS_BETWEEN
            outcomes[
                "no jump" if step is None else "at the right step" if is_right else f"at step {step}"
            ] += 1
        print(f"{fault}: {dict(outcomes)}")


if __name__ == "__main__":
    main()
