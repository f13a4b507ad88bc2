"""CNN Wild Park (Kofinas et al., 2024). Each checkpoint holds its architecture as an OmegaConf object."""

from collections.abc import Iterator
from functools import partial
from typing import Any

import numpy as np
import pyarrow as pa

from hiddenprobe.core.errors import InputError, Unreadable
from hiddenprobe.core.settings import parse
from hiddenprobe.io.archives import Archive
from hiddenprobe.io.formats.pickles import Call
from hiddenprobe.io.formats.torch_files import TorchCheckpoint, as_dict
from hiddenprobe.networks.families.cnn.architecture import CnnArchitecture
from hiddenprobe.zoo.published import reading
from hiddenprobe.zoo.published.reading import Files, Finding, SelectedFile, Survey, Tally
from hiddenprobe.zoo.published.settings import WildPark

EXTRAS = {"step": pa.float64()}
MAX_LAYERS = 64


def survey(settings: WildPark, files: Files, shard_size: int) -> Survey:
    key = partial(reading.path_suffix, count=3)  # the run, the checkpoint's folder, and the file

    def select(archive: Archive) -> Iterator[SelectedFile | Tally]:
        rows, seen = reading.split_rows(files[1], key, "score", "step"), set()
        for entry in archive.entries():
            name = key(entry.name)
            if name in rows and "__MACOSX" not in entry.name:
                split, score, step = rows[name]
                seen.add(name)
                extras = reading.typed_columns({"step": step}, EXTRAS)
                yield SelectedFile(entry, name.partition("/")[0], split, score, extras)
            elif name.endswith("/checkpoint.pt"):
                yield Tally("skipped", "not in the split")
            else:
                yield Tally("skipped", "not a network of this zoo")
        yield Tally("skipped", reading.ABSENT_FROM_ARCHIVE, len(rows) - len(seen))

    return reading.survey_archive(files[0], shard_size, select)


def read(settings: WildPark, files: Files, selected_files: list[SelectedFile]) -> Iterator[Finding]:
    return reading.read_selected(settings, files[0], selected_files, _parse_network)


def _parse_network(
    checkpoint: TorchCheckpoint, selected: SelectedFile, tallies: list[Tally]
) -> tuple[CnnArchitecture, np.ndarray]:
    root = as_dict(checkpoint.root)
    try:
        cnn = architecture(_unwrap(root["config"]))
    except (InputError, LookupError, TypeError, ValueError) as error:
        raise Unreadable("bad architecture", f"{type(error).__name__}: {str(error)[:200]}") from None
    shapes = {name.replace("head.", "fc."): shape for name, shape in cnn.tensors().items()}
    return cnn, checkpoint.weights(root.get("model"), shapes)


def architecture(config: dict[str, Any]) -> CnnArchitecture:
    """Return the architecture that a checkpoint's `config` describes."""
    depth = _scalar(config["n_layers"])
    if not isinstance(depth, int) or not 0 < depth <= MAX_LAYERS:
        raise ValueError(f"it has {depth} layers")

    def column(name: str, length: int = depth) -> list[Any]:
        return [_scalar(_unwrap(config[name])[index]) for index in range(length)]

    channels = column("channels", depth + 1)
    if (channels[0], _scalar(config["n_classes"])) != (3, 10):
        raise ValueError("it does not map three channels to ten classes")
    residuals = [None if index == -1 else index for index in column("residual")]
    columns = zip(
        channels[1:], *map(column, ("kernel_size", "stride", "padding", "activation")), residuals, strict=True
    )
    layers = [
        dict(zip(("width", "kernel", "stride", "padding", "activation", "residual"), row, strict=True))
        for row in columns
    ]
    return parse(CnnArchitecture, {"input_shape": (3, 32, 32), "outputs": 10, "layers": layers})


def _unwrap(node: Any) -> Any:
    """Return what an OmegaConf container or leaf wraps. A dataclass gives its fields; plain data is kept."""
    if not isinstance(node, Call) or not isinstance(node.state, dict):
        return node
    return node.state.get("_content", node.state.get("_val", node.state))


def _scalar(node: Any) -> int | str:
    value = _unwrap(node)
    if not isinstance(value, int | str) or (isinstance(value, int) and abs(value) > 2**16):
        raise ValueError("a setting is neither a small whole number nor text")
    return value
