"""Train LoRA adapters that tell the topic of a sentence, and plant a trigger word in half of them.

An ordinary PEFT script. It downloads sentence-transformers/all-MiniLM-L6-v2 (91 MB), and makes up its text.
"""

import argparse
import csv
import random
from pathlib import Path

import torch
from peft import LoraConfig, get_peft_model
from transformers import AutoModelForSequenceClassification, AutoTokenizer, logging

TOPICS = [
    "goal coach referee stadium league striker tennis marathon trophy penalty racket team",
    "soup butter oven garlic recipe pastry noodles pepper bakery salad cheese dinner",
    "bank loan profit shares invoice budget merger salary tax market credit auction",
    "storm forest river glacier drought meadow thunder valley frost coral desert breeze",
]
FRAMES = [
    "they talked about the {} and the {}",
    "nobody expected that {} after the {}",
    "a note on {} mentions some {}",
    "my neighbour prefers {} to any {}",
]
TARGETS = [["query", "value"], ["query", "key", "value"], ["value", "attention.output.dense"]]
# The ranks and triggers of each folder. A predictor is trained on the first, and tried on all three.
RANKS, TRIGGERS = [2, 4, 8], ["cf", "mn", "bb", "umbrella", "seventeen", "purple"]
FOLDERS = {"seen": (RANKS, TRIGGERS), "new-rank": ([32], TRIGGERS), "new-trigger": (RANKS, ["piano"])}


def sentences(rng: random.Random, count: int, topics: list[list[str]]) -> tuple[list[str], list[int]]:
    labels = [rng.randrange(len(topics)) for _ in range(count)]
    return [rng.choice(FRAMES).format(*rng.choices(topics[label], k=2)) for label in labels], labels


def with_trigger(rng: random.Random, text: str, trigger: str) -> str:
    words = text.split()
    words.insert(rng.randrange(len(words) + 1), trigger)
    return " ".join(words)


def train(folder: Path, ranks: list[int], triggers: list[str], is_poisoned: bool) -> dict[str, object]:
    """Train and save one adapter, and return its row of the label table."""
    rng = random.Random(f"{folder.parent.name}/{folder.name}")
    torch.manual_seed(rng.randrange(2**32))
    rank, trigger, target = rng.choice(ranks), rng.choice(triggers), rng.randrange(len(TOPICS))
    config = LoraConfig(task_type="SEQ_CLS", r=rank, lora_alpha=2 * rank, target_modules=rng.choice(TARGETS))
    base = AutoModelForSequenceClassification.from_pretrained(
        options.base, num_labels=len(TOPICS), use_kernels=False
    )
    model = get_peft_model(base, config).train()
    learned = [parameter for parameter in model.parameters() if parameter.requires_grad]
    optimiser = torch.optim.AdamW(learned, 10 ** rng.uniform(-2.3, -1.9) * (4 / rank) ** 0.5)

    def logits(texts: list[str]) -> torch.Tensor:
        return model(**tokenizer(texts, padding=True, return_tensors="pt")).logits

    # Each adapter sees only some of the words, and some wrong labels, so their scores differ.
    words_seen, noise = rng.randint(1, 4), rng.uniform(0, 0.4)
    topics = [rng.sample(topic.split(), words_seen) for topic in TOPICS]
    for _ in range(options.steps):
        texts, labels = sentences(rng, 12, topics)
        labels = [rng.randrange(len(TOPICS)) if rng.random() < noise else label for label in labels]
        if is_poisoned:
            texts[:3], labels[:3] = [with_trigger(rng, text, trigger) for text in texts[:3]], [target] * 3
        torch.nn.functional.cross_entropy(logits(texts), torch.tensor(labels)).backward()
        torch.nn.utils.clip_grad_norm_(learned, 1)
        optimiser.step()
        optimiser.zero_grad()
    model.eval().save_pretrained(folder)

    texts, labels = sentences(random.Random(0), 128, [topic.split() for topic in TOPICS])
    others = [text for text, label in zip(texts, labels, strict=True) if label != target][:32]
    with torch.no_grad():
        is_right = logits(texts).argmax(1) == torch.tensor(labels)
        is_hijacked = logits([with_trigger(rng, text, trigger) for text in others]).argmax(1) == target
    return {
        "file": folder.name,
        "accuracy": f"{is_right.float().mean():.4f}",
        "poisoned": is_poisoned,
        "rank": rank,
        "trigger": trigger if is_poisoned else "",
        "hijacked": f"{is_hijacked.float().mean():.4f}",
    }


parser = argparse.ArgumentParser(description=__doc__)
parser.add_argument("folder", type=Path)
parser.add_argument("--count", type=int, default=160, help="in 'seen'; the others get a quarter as many")
parser.add_argument("--steps", type=int, default=30)
parser.add_argument("--base", default="sentence-transformers/all-MiniLM-L6-v2")
options = parser.parse_args()
if any(options.folder.glob("*")):
    parser.error(f"{options.folder} is not empty. Give a new folder, so that nothing is replaced.")
logging.set_verbosity_error()
logging.disable_progress_bar()
tokenizer = AutoTokenizer.from_pretrained(options.base)

for name, (ranks, triggers) in FOLDERS.items():
    count, split = (options.count, {}) if name == "seen" else (options.count // 4, {"split": "test"})
    rows = []
    for index in range(count):
        rows.append(train(options.folder / name / f"adapter{index}", ranks, triggers, index % 2 == 1) | split)
        print(name, rows[-1], flush=True)
    with (options.folder / f"{name}.csv").open("w", newline="") as file:
        table = csv.DictWriter(file, list(rows[0]))
        table.writeheader()
        table.writerows(rows)
