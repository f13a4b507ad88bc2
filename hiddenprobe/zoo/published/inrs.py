"""The MNIST and Fashion-MNIST SIRENs of Navon et al. (2023), with the split of Kofinas et al. (2024)."""

import re
from collections.abc import Iterator

import numpy as np
import pyarrow as pa

from hiddenprobe.core.errors import Unreadable
from hiddenprobe.io.archives import Archive
from hiddenprobe.io.checkpoints import Checkpoint
from hiddenprobe.networks.families.mlp.architecture import MlpArchitecture, siren
from hiddenprobe.zoo.published import reading
from hiddenprobe.zoo.published.reading import Files, Finding, Item, Survey, Tally
from hiddenprobe.zoo.published.settings import InrZoo

EXTRAS: dict[str, pa.DataType] = {}
SIREN = siren(outputs=1, output_shift=0.5)
TENSORS = dict(
    zip(
        (f"seq.{i}.{part}" for i in range(3) for part in ("weight", "bias")),
        SIREN.tensors().values(),
        strict=True,
    )
)
# The MNIST archive also holds CIFAR-10 folders with the same inner file name.
MEMBER = re.compile(
    r"(?:^|/)(?:(mnist_png_(?:training|testing)_\d_\d+)/checkpoints/model_final|((?:train|test)/model_\d+))\.pth$"
)


def _image(path: str) -> str:
    found = MEMBER.search(path.replace("\\", "/"))
    return (found[1] or found[2]) if found else path


def survey(settings: InrZoo, files: Files, size: int) -> Survey:
    def select(archive: Archive) -> Iterator[Item | Tally]:
        rows, seen = reading.split_rows(files[1], _image, "label"), set()
        for entry in archive.entries():
            image = _image(entry.name)
            if not MEMBER.search(entry.name) or "__MACOSX" in entry.name:
                yield Tally("skipped", "not a network of this zoo")
            elif image not in rows:
                yield Tally("skipped", "not in the split")
            else:
                seen.add(image)
                yield Item(entry, image, *rows[image])
        yield Tally("skipped", reading.ABSENT, len(rows) - len(seen))

    return reading.survey_items(files[0], size, select)


def read(settings: InrZoo, files: Files, items: list[Item]) -> Iterator[Finding]:
    def parse(checkpoint: Checkpoint, item: Item, tallies: list[Tally]) -> tuple[MlpArchitecture, np.ndarray]:
        weights = checkpoint.weights(checkpoint.root, TENSORS)
        own = checkpoint.root.get("label")
        if item.label not in range(10) or (isinstance(own, int) and own != item.label):
            raise Unreadable(
                "bad label", f"the split file's label, {item.label:g}, is not this network's class"
            )
        return SIREN, weights

    return reading.read_items(settings, files[0], items, parse)
