"""The signed-distance networks of u2ni/ICML2021, with the labels and groups of Thingi10K's tables."""

import csv
import io
import re
from collections.abc import Iterator
from typing import Any

import pyarrow as pa

from hiddenprobe.core.errors import InputError, Unreadable
from hiddenprobe.core.storage import Location
from hiddenprobe.io.archives import Archive, open_archive
from hiddenprobe.io.formats.onnx_keras.keras_files import read_keras_weights
from hiddenprobe.networks.registry import network_from_state_dict, parse_config
from hiddenprobe.zoo.published import reading
from hiddenprobe.zoo.published.reading import Files, Finding, SelectedFile, Survey, Tally
from hiddenprobe.zoo.published.settings import THINGI_CATEGORIES, ThingiSdf
from hiddenprobe.zoo.rejects import Reject
from hiddenprobe.zoo.table import ZooRecord

EXTRAS = {"category": pa.string(), "euler_characteristic": pa.float64()}
NETWORK_PATH = re.compile(r"(?:^|/)thingi10k-weightEncoded/(\d+)_sf\.h5$")
MODEL_PATH = re.compile(r"(?:^|/)thingi10k-weightEncoded/[^/.][^/]*\.json$")
GEOMETRY = ("num_boundary_edges", "num_connected_components", "euler_characteristic")

Shard = tuple[bytes, list[SelectedFile]]  # the one JSON that describes every network, and some of them


def _columns(file: Location, key: str, *names: str, convert: Any = int) -> dict[int, tuple[Any, ...]]:
    try:
        rows = csv.DictReader(io.StringIO(reading.read_split_file(file).decode("utf-8-sig"), newline=""))
        return {int(row[key]): tuple(convert(row[name]) for name in names) for row in rows}
    except (ValueError, LookupError, TypeError, csv.Error) as error:
        raise InputError(
            f"{file} is not that table of Thingi10K ({type(error).__name__}: {error})."
        ) from None


def _split(thing: int) -> str:
    """Return the split of a design, or "thing", whose files are often parts or versions of each other."""
    return "test" if thing % 4 == 0 else "val" if thing % 8 == 1 else "train"


def survey(settings: ThingiSdf, files: Files, shard_size: int) -> Survey:
    things, geometry = _columns(files[1], "ID", "Thing ID"), _columns(files[2], "file_id", *GEOMETRY)
    categories, model_jsons = _columns(files[3], "Thing ID", "Category", convert=str), []

    def select(archive: Archive) -> Iterator[SelectedFile | Tally]:
        for entry in archive.entries():
            if MODEL_PATH.search(entry.name):
                model_jsons.append(entry)
            elif not (match := NETWORK_PATH.search(entry.name)):
                yield Tally("skipped", "not a network of this zoo")
            elif (shape := int(match[1])) not in things or shape not in geometry:
                yield Tally("skipped", "not in Thingi10K's tables")
            else:
                (thing,), (boundary_edges, pieces, euler) = things[shape], geometry[shape]
                (category,) = categories.get(thing, (None,))
                category = category if category in THINGI_CATEGORIES else None
                if settings.target == "holes" and (boundary_edges or pieces != 1):
                    yield Tally("skipped", "open, or in several pieces")
                elif settings.target == "category" and not category:
                    yield Tally("skipped", "without a category")
                else:
                    label = euler < 2 if settings.target == "holes" else THINGI_CATEGORIES.index(category)
                    extras = {"category": category, "euler_characteristic": euler}
                    yield SelectedFile(entry, str(thing), _split(thing), float(label), extras)

    found = reading.survey_archive(files[0], shard_size, select)
    if len(model_jsons) != 1:
        raise InputError(
            f"{files[0]} must have one JSON file beside the networks, and has {len(model_jsons)}."
        )
    with open_archive(files[0]) as archive:
        model_json = archive.read(model_jsons[0], settings.member_limit)
    return Survey([(model_json, shard) for shard in found.shards], found.tallies)


def read(settings: ThingiSdf, files: Files, shard: Shard) -> Iterator[Finding]:
    model_json, selected_files = shard
    with open_archive(files[0]) as archive:
        for entry, group, split, label, extras in selected_files:
            name = reading.path_suffix(entry.name, 1)
            try:
                data = archive.read(entry, settings.member_limit)
                contents = read_keras_weights(model_json, data, settings.member_limit)
                config = parse_config({"order": contents.layer_order, **contents.settings})
                network = network_from_state_dict(contents.state_dict, config)
            except Unreadable as error:
                yield Reject(name, split, error.reason, error.detail)
            else:
                yield ZooRecord(name, group, split, label, *network, extras or {})
