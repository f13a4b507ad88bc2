"""How long `read_runs` takes on folders of many small runs, in each trainer's layout."""

import argparse
import io
import json
import tempfile
import time
from collections.abc import Callable
from pathlib import Path

import torch
from tensorboardX import SummaryWriter

import hiddenprobe

EPOCHS, BATCHES = 20, 50
HPARAMS = {f"setting_{number}": 0.1 * number for number in range(12)}
METRICS = ("train_loss", "val_loss", "val_acc")


def saved(content: object) -> bytes:
    torch.save(content, stream := io.BytesIO())
    return stream.getvalue()


def lightning(with_events: bool) -> dict[str, bytes]:
    steps = [(epoch, (epoch + 1) * BATCHES - 1) for epoch in range(EPOCHS)]
    state = {
        "epoch": EPOCHS - 1,
        "global_step": EPOCHS * BATCHES,
        "state_dict": torch.nn.Linear(4, 4).state_dict(),
    }
    files = {"checkpoints/last.ckpt": saved(state), "hparams.yaml": json.dumps(HPARAMS).encode()}
    if not with_events:
        rows = [
            f"epoch,step,{','.join(METRICS)}",
            *(f"{epoch},{step},0.5,0.5,0.5" for epoch, step in steps),
            "",
        ]
        return files | {"metrics.csv": "\n".join(rows).encode()}
    with tempfile.TemporaryDirectory() as folder:
        with SummaryWriter(folder) as writer:
            for epoch, step in steps:
                for name, value in {"epoch": epoch, **dict.fromkeys(METRICS, 0.5)}.items():
                    writer.add_scalar(name, value, step)
        return files | {file.name: file.read_bytes() for file in Path(folder).iterdir()}


def trainer() -> dict[str, bytes]:
    history = [{"step": step, **dict.fromkeys(METRICS, 0.5)} for step in range(1, EPOCHS + 1)]
    state = json.dumps({"global_step": EPOCHS, "log_history": history}).encode()
    files = {"config.json": b'{"model_type": "bert"}', "model.safetensors": b"", "trainer_state.json": state}
    return {f"checkpoint-{EPOCHS}/{name}": content for name, content in files.items()}


def tune() -> dict[str, bytes]:
    reports = [
        {"training_iteration": step, "checkpoint_dir_name": f"checkpoint_{step}", "config": HPARAMS}
        | dict.fromkeys(METRICS, 0.5)
        for step in range(1, EPOCHS + 1)
    ]
    logs = {"result.json": "\n".join(map(json.dumps, reports)), "params.json": json.dumps(HPARAMS)}
    return {f"checkpoint_{EPOCHS}/model.pt": b""} | {name: text.encode() for name, text in logs.items()}


def keras_tuner() -> dict[str, bytes]:
    metrics = {name: {"observations": [{"step": 1, "value": [0.5]}]} for name in METRICS}
    trial = {"hyperparameters": {"values": HPARAMS}, "metrics": {"metrics": metrics}, "best_step": 1}
    return {"checkpoint.weights.h5": b"", "trial.json": json.dumps(trial | {"status": "COMPLETED"}).encode()}


LAYOUTS: dict[str, tuple[str, Callable[[], dict[str, bytes]]]] = {
    "Lightning, CSV": ("version_", lambda: lightning(with_events=False)),
    "Lightning, events": ("version_", lambda: lightning(with_events=True)),
    "Trainer": ("run-", trainer),
    "Ray Tune": ("trial_", tune),
    "Keras Tuner": ("trial_", keras_tuner),
}


def seconds_for(layout: str, count: int) -> float:
    prefix, make_files = LAYOUTS[layout]
    files = make_files()
    with tempfile.TemporaryDirectory() as folder:
        for run in range(count):
            for name, content in files.items():
                file = Path(folder, f"{prefix}{run}", name)
                file.parent.mkdir(parents=True, exist_ok=True)
                file.write_bytes(content)
        started = time.perf_counter()
        table = hiddenprobe.read_runs(folder)
        seconds = time.perf_counter() - started
    assert table["val_acc"].to_pylist() == [0.5] * count
    return seconds


def main() -> None:
    parser = argparse.ArgumentParser(prog="python -m benchmarks.run_logs", description=__doc__)
    parser.add_argument("--runs", type=int, nargs="+", default=[1000, 10_000])
    counts = parser.parse_args().runs
    for layout in LAYOUTS:
        print(
            f"{layout:18}",
            *(f"{count:,}: {seconds_for(layout, count):.1f} s" for count in counts),
            flush=True,
        )


if __name__ == "__main__":
    main()
