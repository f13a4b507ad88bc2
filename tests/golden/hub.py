"""Predictors of Hugging Face folders that a release read in another way than today's code does.

To record them, run this file with the release's package and its `tests` on the path.
"""

import json
import os
import sys
import tarfile
import tempfile
from pathlib import Path

import peft
import torch
from sentence_transformers import SentenceTransformer
from sentence_transformers.sentence_transformer import modules

import hiddenprobe
from tests.support.tiny_models import TEXTS, new_model, nudged, save, save_adapter


def write_zoos():
    for name, dtype in {"half": torch.bfloat16, "spare": torch.float32}.items():
        base = new_model().to(dtype)
        save(base, Path(name, "base"))
        torch.save({}, Path(name, "base/pytorch_model.bin"))  # which is never loaded
        for index in range(4):
            config = peft.LoraConfig(r=2, target_modules=["c_attn"], task_type="CAUSAL_LM")
            save_adapter(base, "../base", config, Path(name, f"zoo/{index}"), 0.1 * (1 + index), index)
    for index in range(4):
        with tempfile.TemporaryDirectory() as folder:
            save(nudged(new_model("BertModel"), 0.1, index), folder)
            steps = [modules.Transformer(folder), modules.Pooling(16, "cls"), modules.Dense(16, 5)]
            SentenceTransformer(modules=steps).save(f"sentence/zoo/{index}", create_model_card=False)


def record(archive):
    with tempfile.TemporaryDirectory(prefix="recorded-") as folder:
        os.chdir(folder)
        write_zoos()
        for name in ("half", "spare", "sentence"):
            zoo, options = sorted(Path(name, "zoo").iterdir()), {"size": "small", "width": 8, "epochs": 20}
            family = {"family": "huggingface"}
            predictor = hiddenprobe.fit(zoo, range(4), family, cached=True, probes=TEXTS, **options)
            predictor.save(f"{name}/predictor")
            Path(name, "values.json").write_text(json.dumps(predictor.predict(zoo).values.tolist()))
        with tarfile.open(archive, "w:xz") as tar:
            for name in sorted(os.listdir()):
                tar.add(name)


if __name__ == "__main__":
    record(Path(sys.argv[1]).absolute())
