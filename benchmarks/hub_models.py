"""Trace real models from the Hub, beside their own library's forward pass in float32.

It prints the largest error of a hidden response, as a fraction of the largest response.
"""

import argparse
import tempfile
from pathlib import Path
from typing import Any

import peft
import torch
import transformers
from torch import Tensor

import hiddenprobe
from hiddenprobe.networks.families.huggingface.libraries import quietly
from hiddenprobe.networks.families.huggingface.probes import neutral_prompts, texts_of

MODELS = {
    "distilbert/distilbert-base-cased-distilled-squad": "AutoModelForQuestionAnswering",
    "cross-encoder/ms-marco-MiniLM-L6-v2": "AutoModelForSequenceClassification",
    "sentence-transformers/all-MiniLM-L6-v2": "AutoModel",
    "google-t5/t5-small": "AutoModelForSeq2SeqLM",
    "google/flan-t5-small": "AutoModelForSeq2SeqLM",
    "openai/whisper-tiny": "AutoModelForSpeechSeq2Seq",
    "facebook/wav2vec2-base-960h": "AutoModelForCTC",
    "facebook/dinov2-small": "AutoModel",
    "timm/resnet18.a1_in1k": "AutoModelForImageClassification",
}
LORA_BASE, PROBES = "HuggingFaceTB/SmolLM2-135M", 4


def inputs_of(name: str, probes: Any) -> list[dict[str, Tensor]]:
    if "text" in probes:
        tokenizer = transformers.AutoTokenizer.from_pretrained(name)
        return [tokenizer(text, return_tensors="pt") for text in texts_of(probes["text"].numpy())]
    if "sounds" in probes:
        extractor = transformers.AutoFeatureExtractor.from_pretrained(name)
        return [
            extractor(sound.numpy(), sampling_rate=16_000, return_tensors="pt") for sound in probes["sounds"]
        ]
    return [{"pixel_values": image[None]} for image in probes["input"]]


@torch.no_grad()
def hidden_responses(model: Any, inputs: list[dict[str, Tensor]]) -> Tensor:
    """Return (units, probes)."""
    columns = []
    for arguments in inputs:
        if model.config.is_encoder_decoder:
            tokens = torch.tensor([[model.config.decoder_start_token_id, 10, 11, 12]])
            result = model(**arguments, decoder_input_ids=tokens, output_hidden_states=True)
            states = [*result.encoder_hidden_states[1:], *result.decoder_hidden_states[1:]]
        else:
            states = model(**arguments, output_hidden_states=True).hidden_states[1:]
        columns.append(
            torch.cat([each.float().mean((0, 2, 3) if each.ndim == 4 else (0, 1)) for each in states])
        )
    return torch.stack(columns, 1)


def error_of(found: Tensor, expected: Tensor) -> str:
    return f"{(found - expected).abs().max() / expected.abs().max():.1e}"


def check_model(name: str) -> str:
    trace = hiddenprobe.trace(name, PROBES)
    model = getattr(transformers, MODELS[name]).from_pretrained(name, dtype=torch.float32)
    return error_of(trace.hidden[0, ..., 0], hidden_responses(model, inputs_of(name, trace.probes)))


def check_loras(folder: Path, steps: tuple[int, ...] = (2, 10)) -> None:
    """Train a LoRA in bfloat16. Its trace is its difference from the base, and so is very small."""
    torch.manual_seed(0)
    base = transformers.AutoModelForCausalLM.from_pretrained(LORA_BASE, dtype=torch.bfloat16)
    model = peft.get_peft_model(base, peft.LoraConfig(task_type="CAUSAL_LM"))
    tokenizer = transformers.AutoTokenizer.from_pretrained(LORA_BASE)
    optimiser = torch.optim.AdamW([each for each in model.parameters() if each.requires_grad], 5e-5)
    for step, text in enumerate(neutral_prompts()[: max(steps)], 1):
        batch = tokenizer(text, return_tensors="pt")
        model(**batch, labels=batch["input_ids"]).loss.backward()
        optimiser.step()
        optimiser.zero_grad()
        if step in steps:
            model.save_pretrained(folder / str(step))
    for step in steps:
        trace = hiddenprobe.trace(folder / str(step), PROBES)
        exact, inputs = (
            peft.AutoPeftModelForCausalLM.from_pretrained(folder / str(step), dtype=torch.float32),
            inputs_of(LORA_BASE, trace.probes),
        )
        adapted = hidden_responses(exact, inputs)
        with exact.disable_adapter():
            change, found = adapted - hidden_responses(exact, inputs), trace.hidden[0, ..., 0]
        wrong_signs = (found.sign() != change.sign()).double().mean()
        print(f"a LoRA after {step} steps: {error_of(found, change)}, and {wrong_signs:.2%} wrong signs")
    pair = hiddenprobe.compare([folder / str(step) for step in steps], {"family": "huggingface"}).pairs
    print(f"their kinship: {pair['kinship'][0].as_py():.2f}")


def main() -> None:
    parser = argparse.ArgumentParser(prog="python -m benchmarks.hub_models", description=__doc__)
    parser.add_argument("names", nargs="*", default=[*MODELS, LORA_BASE])
    with quietly(), tempfile.TemporaryDirectory() as folder:
        for name in parser.parse_args().names:
            try:
                if name == LORA_BASE:
                    check_loras(Path(folder))
                else:
                    print(f"{name}: {check_model(name)}", flush=True)
            except hiddenprobe.InputError as error:
                print(error)


if __name__ == "__main__":
    main()
