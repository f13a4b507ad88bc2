"""The CIFAR-10 SIRENs of Zhou et al. (2023). One tar holds both the plain and the augmented zoo."""

import re
from collections.abc import Iterator

import pyarrow as pa

from hiddenprobe.io.archives import Archive
from hiddenprobe.networks.families.mlp.architecture import siren
from hiddenprobe.zoo.published import reading
from hiddenprobe.zoo.published.reading import Files, Finding, SelectedFile, Survey, Tally
from hiddenprobe.zoo.published.settings import CifarInr

EXTRAS: dict[str, pa.DataType] = {}
SIREN = siren(outputs=3, output_shift=0.0)
_NAMES = (
    f"{layer}.{part}" for layer in ("net.0.linear", "net.1.linear", "net.2") for part in ("weight", "bias")
)
TENSORS = dict(zip(_NAMES, SIREN.tensors().values(), strict=True))
CHECKPOINT_PATH = re.compile(r"(?:^|/)randinit_smaller_(?:aug(\d{1,9})_)?(\d)s/net(\d{1,9})\.pth$")


def survey(settings: CifarInr, files: Files, shard_size: int) -> Survey:
    def select(archive: Archive) -> Iterator[SelectedFile | Tally]:
        for entry in archive.entries():
            match = CHECKPOINT_PATH.search(entry.name)
            if not match or "__MACOSX" in entry.name:
                yield Tally("skipped", "not a network of this zoo")
                continue
            augmentation, label, index = match.groups()
            split = "train" if int(index) < 45_000 else "val" if int(index) < 50_000 else "test"
            if augmentation is None or (split == "train" and int(augmentation) < settings.copies):
                yield SelectedFile(entry, index, split, int(label))
            else:
                yield Tally("skipped", "a further fit that this zoo does not use")

    return reading.survey_archive(files[0], shard_size, select)


def read(settings: CifarInr, files: Files, selected_files: list[SelectedFile]) -> Iterator[Finding]:
    return reading.read_selected(
        settings,
        files[0],
        selected_files,
        lambda checkpoint, *_: (SIREN, checkpoint.weights(checkpoint.root, TENSORS)),
    )
