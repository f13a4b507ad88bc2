"""Trace LoRA adapters in batches, beside PEFT's own loop of load, switch and run.

Both sides start from the adapters' folders with the base open, and must give the same hidden states.
"""

import argparse
import copy
import multiprocessing
import resource
import tempfile
import time
from collections.abc import Callable
from pathlib import Path
from typing import Any

import peft
import torch
import transformers
from torch import Tensor

from hiddenprobe.api.networks import read
from hiddenprobe.io.batches import batch_of
from hiddenprobe.networks.capture import Capture
from hiddenprobe.networks.families.huggingface.libraries import quietly
from hiddenprobe.networks.families.huggingface.probes import neutral_prompts
from hiddenprobe.networks.forward import trace
from hiddenprobe.networks.registry import parse_config
from hiddenprobe.probes.given import argument_bank


def write_adapters(base: Any, folder: Path, count: int) -> list[Path]:
    """Write random adapters of ranks 2 to 8, on PEFT's default targets."""
    for index in range(count):
        config = peft.LoraConfig(r=2 ** (1 + index % 3), init_lora_weights=False)
        adapted = peft.get_peft_model(copy.deepcopy(base), config)
        adapted.save_pretrained(folder / str(index), save_embedding_layers=False)
    return [folder / str(index) for index in range(count)]


def peft_loop(base: Any, tokenizer: Any, folders: list[Path], texts: list[str]) -> Callable[[], Tensor]:
    tokenizer.pad_token = tokenizer.pad_token or tokenizer.eos_token
    batch = tokenizer(texts, padding=True, return_tensors="pt").to(base.device)
    mask, model = batch["attention_mask"][..., None], peft.PeftModel.from_pretrained(base, folders[0])

    def run() -> Tensor:
        hidden = []
        for folder in folders:
            model.load_adapter(folder, "next")
            model.set_adapter("next")
            states = torch.cat(model(**batch, output_hidden_states=True).hidden_states[1:], 2)
            hidden.append(((states * mask).sum(1) / mask.sum(1)).T)
            model.set_adapter("default")
            model.delete_adapter("next")
        return torch.stack(hidden)

    return run


def batched(name: str, folders: list[Path], texts: list[str], device: str) -> Callable[[], Tensor]:
    config = parse_config({"family": "huggingface", "base": name, "subtract_base": False})
    networks = batch_of([read(folder, folder.name, config) for folder in folders]).to(device)
    bank = argument_bank(networks.architectures[0], texts)
    routes = {route: torch.from_numpy(probes).to(device) for route, probes in bank.items()}
    return lambda: trace(networks, routes, Capture()).hidden[..., 0]


def best_seconds(function: Callable[[], Tensor], repeats: int = 2) -> float:
    seconds = []
    for _ in range(repeats):
        started = time.perf_counter()
        function().cpu()
        seconds.append(time.perf_counter() - started)
    return min(seconds)


def added_megabytes(name: str, folders: list[Path], texts: list[str]) -> float:
    """Return how far tracing raises the peak memory of a process that has only imported the libraries."""
    before = resource.getrusage(resource.RUSAGE_SELF).ru_maxrss
    with quietly(), torch.no_grad():
        batched(name, folders, texts, "cpu")()
    return (resource.getrusage(resource.RUSAGE_SELF).ru_maxrss - before) / 1024


def show_memory(name: str, base: Any, folders: list[Path], texts: list[str]) -> None:
    print(f"the base has {sum(each.nbytes for each in base.parameters()) / 2**20:.0f} MiB in {base.dtype}")
    for count in (len(folders) // 4, len(folders)):
        # Linux hands a peak on to a child process, but not through a fork server.
        with multiprocessing.get_context("forkserver").Pool(1) as pool:
            print(
                f"{count} adapters add {pool.apply(added_megabytes, (name, folders[:count], texts)):.0f} MiB"
            )


@torch.no_grad()
def main() -> None:
    parser = argparse.ArgumentParser(prog="python -m benchmarks.adapters", description=__doc__)
    parser.add_argument("base", nargs="?", default="sentence-transformers/all-MiniLM-L6-v2")
    parser.add_argument("--adapters", type=int, default=32)
    parser.add_argument("--prompts", type=int, nargs="+", default=[8, 32])
    parser.add_argument("--device", default="cuda" if torch.cuda.is_available() else "cpu")
    parser.add_argument("--memory", action="store_true", help="measure that, in place of the time")
    options = parser.parse_args()
    with quietly(), tempfile.TemporaryDirectory() as temporary:
        model_class = getattr(
            transformers, transformers.AutoConfig.from_pretrained(options.base).architectures[0]
        )
        base = model_class.from_pretrained(options.base, use_kernels=False).eval()
        tokenizer = transformers.AutoTokenizer.from_pretrained(options.base)
        folders = write_adapters(base, Path(temporary), options.adapters)
        if options.memory:
            show_memory(options.base, base, folders, neutral_prompts()[: options.prompts[0]])
            return
        print(f"{'prompts':>7} {'PEFT, ms each':>14} {'ours, ms each':>14} {'ratio':>6}")
        for count in options.prompts:
            texts = neutral_prompts()[:count]
            theirs = peft_loop(copy.deepcopy(base).to(options.device).float(), tokenizer, folders, texts)
            ours = batched(options.base, folders, texts, options.device)
            torch.testing.assert_close(ours(), theirs(), atol=2e-3, rtol=1e-3)
            slow, fast = (1000 * best_seconds(side) / len(folders) for side in (theirs, ours))
            print(f"{count:7} {slow:14.1f} {fast:14.1f} {slow / fast:6.2f}", flush=True)


if __name__ == "__main__":
    main()
