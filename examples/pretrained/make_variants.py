"""Damage a pretrained ResNet-18 in many ways, and label each variant with how far its answers moved.

Needs `pip install huggingface_hub`, and downloads timm/resnet18.a1_in1k (47 MB).
"""

import argparse
import csv
from pathlib import Path

import torch
from huggingface_hub import hf_hub_download
from resnet18 import resnet18
from safetensors.torch import load_file, save_file
from sklearn.datasets import load_sample_images

parser = argparse.ArgumentParser(description=__doc__)
parser.add_argument("folder", type=Path)
parser.add_argument("--count", type=int, default=80)
options = parser.parse_args()
if any(options.folder.glob("*")):
    parser.error(f"{options.folder} is not empty. Give a new folder, so that nothing is replaced.")

torch.manual_seed(0)
torch.set_grad_enabled(False)
original = load_file(hf_hub_download("timm/resnet18.a1_in1k", "model.safetensors"))
model = resnet18().eval()
photos = [
    (torch.tensor(photo.copy()).permute(2, 0, 1) / 255 - 0.45) / 0.225
    for photo in load_sample_images().images
]
crops = torch.stack(
    [photo[:, top::3, left::3][:, :96, :96] for photo in photos for top in (0, 130) for left in (0, 170, 340)]
)


def centred_logits(state: dict[str, torch.Tensor]) -> torch.Tensor:
    model.load_state_dict(state)
    logits = model(crops)
    return logits - logits.mean(1, keepdim=True)


def damaged(weight: torch.Tensor, damage: str, strength: float) -> torch.Tensor:
    if damage == "pruned":
        return weight * (weight.abs() > 0.8 * strength * weight.std())
    if damage == "rounded":
        step = 1.2 * strength * weight.std()
        return (weight / step).round() * step
    return weight + 0.35 * strength * weight.std() * torch.randn_like(weight)


original_logits = centred_logits(original)
options.folder.mkdir(parents=True, exist_ok=True)
with (options.folder / "labels.csv").open("w", newline="") as file:
    table = csv.writer(file)
    table.writerow(["file", "damage", "agreement"])
    for index in range(options.count):
        damage, max_strength = ("pruned", "rounded", "noisy")[index % 3], 0.05 + float(torch.rand(()))
        state = {
            name: (
                damaged(tensor, damage, max_strength * (0.3 + 0.7 * float(torch.rand(()))))
                if tensor.ndim == 4
                else tensor
            ).half()
            for name, tensor in original.items()
            if tensor.is_floating_point()
        }
        agreement = torch.cosine_similarity(centred_logits(original | state), original_logits).mean()
        save_file(state, options.folder / f"variant{index}.safetensors")
        table.writerow([f"variant{index}.safetensors", damage, f"{agreement:.4f}"])
