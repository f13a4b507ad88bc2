"""Formats that are not read, each with the way to convert it. A message goes on from "it is"."""

import os
import re
from collections.abc import Iterable
from pathlib import Path

GGUF = (
    "a GGUF file. Open it with transformers' `from_pretrained(folder, gguf_file=NAME)`, which dequantises "
    "it, and call `save_pretrained`"
)
FLAX = (
    "a Flax checkpoint. Copy its arrays into a PyTorch model, transposing each `kernel`, or export it to "
    "ONNX. Version 4 of transformers converts its own with `from_pretrained(folder, from_flax=True)`"
)
TENSORFLOW = (
    "a TensorFlow checkpoint. Version 4 of transformers converts it with "
    "`from_pretrained(folder, from_tf=True)`; or export it to ONNX"
)
DISTRIBUTED = (
    "a distributed checkpoint of `.distcp` shards, as FSDP writes. Join them with `accelerate merge-weights`,"
    " or `python -m torch.distributed.checkpoint.format_utils dcp_to_torch FOLDER FILE.pt`"
)
DEEPSPEED = "a DeepSpeed checkpoint in shards. Join them with its `zero_to_fp32.py`"
EMPTIED = (
    "Its tensors are empty, as when DeepSpeed ZeRO-3 saves without gathering them. Recover them with "
    "`zero_to_fp32.py`, or save with `stage3_gather_16bit_weights_on_model_save`"
)
MLX = "an MLX model or adapter. Make a whole model of it with `mlx_lm.fuse --dequantize`"
DIFFUSERS = "a diffusers model. Export the part that you want to ONNX, or run it with the family module"
LORA_FILE = (
    "a LoRA adapter in one file, as kohya and diffusers write them. Fuse it into its base, with "
    "`load_lora_weights` and `fuse_lora`, and give that model. A PEFT adapter is given as its folder"
)
ONNX = "an ONNX model, which the family onnx runs"

BY_FILE_NAME = {
    r".*\.gguf": GGUF,
    r".*\.msgpack": FLAX,
    r"tf_model.*\.h5": TENSORFLOW,
    r".*\.distcp": DISTRIBUTED,
    r".*_model_states\.pt": DEEPSPEED,
    r"adapters\.(safetensors|npz)": MLX,
    r"model_index\.json|diffusion_pytorch_model.*": DIFFUSERS,
    r"pytorch_lora_weights\..*": LORA_FILE,
    r".*\.onnx(\.gz)?": ONNX,
}
LORA_TENSOR = re.compile(rb"[._]lora[._](down|up|A|B)\b")
HEADER_BYTES = 2**16


def format_of_file(file: Path) -> str | None:
    """Return what a file is, if its name or the names of its tensors show one of these formats."""
    for pattern, description in BY_FILE_NAME.items():
        if re.fullmatch(pattern, file.name.lower()):
            return description
    if file.suffix == ".safetensors" and file.stem != "adapter_model" and os.path.isfile(file):
        with file.open("rb") as stream:
            return LORA_FILE if LORA_TENSOR.search(stream.read(HEADER_BYTES)) else None
    return None


def format_of_tensors(names: Iterable[str]) -> str | None:
    """Return the same, given the names in a state dict that could not be read as a network."""
    names = list(names)
    if any(re.search(r"[./]kernel$", name) for name in names):
        return FLAX
    return LORA_FILE if any(LORA_TENSOR.search(name.encode(errors="replace")) for name in names) else None


def format_at(path: Path) -> str | None:
    """Return the same for a file, or for the first such file in a folder or directly below it."""
    files = [*sorted(path.glob("*")), *sorted(path.glob("*/*"))] if os.path.isdir(path) else [path]
    return next(filter(None, map(format_of_file, files)), None)
