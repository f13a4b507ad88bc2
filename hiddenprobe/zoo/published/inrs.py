"""The MNIST and Fashion-MNIST SIRENs of Navon et al. (2023), with the split of Kofinas et al. (2024)."""

import re
from collections.abc import Iterator

import numpy as np
import pyarrow as pa

from hiddenprobe.core.errors import Unreadable
from hiddenprobe.io.archives import Archive
from hiddenprobe.io.formats.torch_files import TorchCheckpoint
from hiddenprobe.networks.families.mlp.architecture import MlpArchitecture, siren
from hiddenprobe.zoo.published import reading
from hiddenprobe.zoo.published.reading import Files, Finding, SelectedFile, Survey, Tally
from hiddenprobe.zoo.published.settings import InrZoo

EXTRAS: dict[str, pa.DataType] = {}
SIREN = siren(outputs=1, output_shift=0.5)
_NAMES = (f"seq.{layer}.{part}" for layer in range(3) for part in ("weight", "bias"))
TENSORS = dict(zip(_NAMES, SIREN.tensors().values(), strict=True))
# The MNIST archive also holds CIFAR-10 folders with the same inner file name.
CHECKPOINT_PATH = re.compile(
    r"(?:^|/)(?:(mnist_png_(?:training|testing)_\d_\d+)/checkpoints/model_final|((?:train|test)/model_\d+))\.pth$"
)


def _image_id(path: str) -> str:
    """Return the part of a path that names the image, which archive and split file agree on."""
    match = CHECKPOINT_PATH.search(path.replace("\\", "/"))
    return (match[1] or match[2]) if match else path


def survey(settings: InrZoo, files: Files, shard_size: int) -> Survey:
    def select(archive: Archive) -> Iterator[SelectedFile | Tally]:
        rows, seen = reading.split_rows(files[1], _image_id, "label"), set()
        for entry in archive.entries():
            image = _image_id(entry.name)
            if not CHECKPOINT_PATH.search(entry.name) or "__MACOSX" in entry.name:
                yield Tally("skipped", "not a network of this zoo")
            elif image not in rows:
                yield Tally("skipped", "not in the split")
            else:
                seen.add(image)
                yield SelectedFile(entry, image, *rows[image])
        yield Tally("skipped", reading.ABSENT_FROM_ARCHIVE, len(rows) - len(seen))

    return reading.survey_archive(files[0], shard_size, select)


def read(settings: InrZoo, files: Files, selected_files: list[SelectedFile]) -> Iterator[Finding]:
    def parse(
        checkpoint: TorchCheckpoint, selected: SelectedFile, tallies: list[Tally]
    ) -> tuple[MlpArchitecture, np.ndarray]:
        weights = checkpoint.weights(checkpoint.root, TENSORS)
        stored_label = checkpoint.root.get("label")
        if selected.label not in range(10) or (
            isinstance(stored_label, int) and stored_label != selected.label
        ):
            raise Unreadable(
                "bad label", f"the split file's label, {selected.label:g}, is not this network's class"
            )
        return SIREN, weights

    return reading.read_selected(settings, files[0], selected_files, parse)
